"""When a call is tried again, inside its deadline."""

import math
import random
from collections.abc import Callable
from time import monotonic
from typing import TypeVar

from tenterhook._client.backend import Backend, Unreachable
from tenterhook._client.waiting import Pending, Waits
from tenterhook.errors import HookFailed

T = TypeVar("T")

_FIRST_PAUSE_S = 0.002
_LONGEST_PAUSE_S = 0.25


def pause_after(failures: int) -> float:
    return min(_FIRST_PAUSE_S * 2.0 ** min(failures, 16), _LONGEST_PAUSE_S) * random.uniform(0.5, 1)


def with_retries(backend: Backend, attempt: Callable[[float], Pending[T]], timeout_s: float) -> Waits[T]:
    """Tries for as long as nothing can be reached. A slow call gets one more try.

    A front end that is silent may be frozen, or may be running a slow hook. So after half of the time the extra try
    goes to another one, and the first is left running.
    """
    ends = (start_at := monotonic()) + timeout_s
    silent_at, has_extra_try, failures = math.inf, True, 0
    running: list[Pending[T]] = []
    overrun: HookFailed | None = None
    why = ""
    try:
        while (now := monotonic()) < ends:
            if now >= start_at:
                running.append(attempt(ends - now))
                start_at, silent_at = math.inf, (now + ends) / 2
            elif now >= silent_at:
                silent_at = math.inf
                backend.probe()
                if running and has_extra_try and backend.has_others:
                    has_extra_try = False
                    running.append(attempt(ends - now))
            yield running, min(start_at, silent_at, ends) - now
            for done in [each for each in running if each.outcomes]:
                running.remove(done)
                try:
                    return done.result()
                except Unreachable as error:
                    why, failures = f" ({error})", failures + 1
                    if not running:
                        start_at = monotonic() + pause_after(failures)
                except HookFailed as error:
                    if error.cause != "timeout" or not (has_extra_try or running):
                        raise
                    overrun = error
                    if has_extra_try:
                        has_extra_try, start_at = False, now
    finally:
        for each in running:
            each.cancel()
    raise overrun or Unreachable(f"no answer within {timeout_s:g} s{why}")
