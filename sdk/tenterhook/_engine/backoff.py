"""Whether a failed pair runs again, and when. Workers and in-process clients both decide it here."""

import math
import random
from enum import Enum, auto

from tenterhook._model.payload import UnreadablePayload
from tenterhook._registry.hook import Hook
from tenterhook.errors import RetryAfter

MAX_DELAY_S = 300.0
_JITTER = 1.25
_MAX_ASKED_S = 3600


class Fate(Enum):
    FINISHED = auto()
    RETRIED = auto()
    GIVEN_UP = auto()


def fate_after(attempt: int, hook: Hook, error: BaseException | None) -> Fate:
    """What becomes of a pair whose attempt failed. With no error, it timed out."""
    if hook.shadow:
        return Fate.FINISHED
    if attempt < hook.attempts and not isinstance(error, UnreadablePayload):
        return Fate.RETRIED
    return Fate.GIVEN_UP


def delay_asked(error: BaseException | None) -> int:
    """The whole seconds that a hook asked to wait, or 0."""
    if isinstance(error, RetryAfter) and isinstance(error.seconds, int | float) and error.seconds > 0:
        return math.ceil(min(error.seconds, _MAX_ASKED_S))
    return 0


def delay_after(attempt: int, first_delay_s: float) -> float:
    """Doubles with each attempt. Jitter adds up to a quarter, and stays under the ceiling."""
    doubled_s = first_delay_s * 2.0 ** min(attempt - 1, 64)
    return max(first_delay_s, min(doubled_s, MAX_DELAY_S / _JITTER)) * random.uniform(1.0, _JITTER)
