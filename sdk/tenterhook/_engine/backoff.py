"""When a failed pair runs again."""

import math
import random

from tenterhook.errors import RetryAfter

MAX_DELAY_S = 300.0
_JITTER = 1.25
_MAX_ASKED_S = 3600


def delay_asked(error: BaseException | None) -> int:
    """The whole seconds that a hook asked to wait, or 0."""
    # A subclass with an __init__ of its own may not have set it.
    seconds = getattr(error, "seconds", 0) if isinstance(error, RetryAfter) else 0
    if isinstance(seconds, int | float) and seconds > 0:
        return math.ceil(min(seconds, _MAX_ASKED_S))
    return 0


def delay_after(attempt: int, first_delay_s: float) -> float:
    """Doubles with each attempt. Jitter adds up to a quarter, and stays under the ceiling."""
    doubled_s = first_delay_s * 2.0 ** min(attempt - 1, 64)
    return max(first_delay_s, min(doubled_s, MAX_DELAY_S / _JITTER)) * random.uniform(1.0, _JITTER)
