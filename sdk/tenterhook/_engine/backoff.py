"""When a failed pair runs again."""

import math
import random

from tenterhook._registry.hook import MAX_BACKOFF_S
from tenterhook.errors import RetryAfter

_JITTER = 1.25
_MAX_ASKED_S = 3600
_LEAST_PAUSE_S = 0.05


def delay_asked(error: BaseException | None) -> int:
    """The whole seconds that a hook asked to wait, or 0."""
    return math.ceil(_seconds_in(error))


def pause_asked(error: BaseException | None) -> float:
    """The seconds for which a hook asked to be paused, or 0."""
    is_pause = isinstance(error, RetryAfter) and error.pause is True
    return max(_LEAST_PAUSE_S, _seconds_in(error)) if is_pause else 0.0


def delay_after(attempt: int, first_delay_s: float, max_delay_s: float = MAX_BACKOFF_S) -> float:
    """Doubles with each attempt. Jitter adds up to a quarter, and stays under the ceiling."""
    doubled_s = first_delay_s * 2.0 ** min(attempt - 1, 64)
    if first_delay_s > max_delay_s:  # The default ceiling gives way to a longer `backoff=`.
        return first_delay_s * random.uniform(1.0, _JITTER)
    return min(max_delay_s, max(first_delay_s, min(doubled_s, max_delay_s / _JITTER)) * random.uniform(1.0, _JITTER))


def _seconds_in(error: BaseException | None) -> float:
    # A subclass with an __init__ of its own may not have set it.
    seconds = getattr(error, "seconds", 0) if isinstance(error, RetryAfter) else 0
    return min(seconds, _MAX_ASKED_S) if isinstance(seconds, int | float) and seconds > 0 else 0
