"""Keeping a hook to its `rate=`. Each run books its share of a second, and starts when that time begins."""

import asyncio
import math
from collections.abc import Callable
from time import monotonic

from tenterhook._registry.hook import Hook

# Under a high rate, this much time is booked at once, and its runs start together.
_BOOKING_S = 0.02
# Permits that were kept for longer would add to a later second's runs.
_VALID_S = 0.1
# Runs start a little late or early, and at exactly the rate that would put one too many in some seconds.
_MARGIN = 1.02


class Rates:
    """Those of one process. A host may keep them where several processes share them."""

    CATCH_UP_S = 0.05
    """A booking that comes this late still follows on from the last, so that a slow turn of a loop costs no runs."""

    def __init__(self) -> None:
        self._booked_until: dict[str, float] = {}

    async def reserve(self, name: str, seconds: float) -> float:
        """Books the first free time of that length. Returns how long it is until that begins."""
        now, begins = monotonic(), self._booked_until.get(name, -math.inf)
        if begins < now - self.CATCH_UP_S:
            begins = now
        self._booked_until[name] = begins + seconds
        return max(0.0, begins - now)


class Permits:
    """The runs that one lane may start now. It books one stretch at a time, so lanes that share a rate take turns."""

    def __init__(self, rates: Rates, on_granted: Callable[[], None]) -> None:
        self.left = 0
        self._rates, self._on_granted = rates, on_granted
        self._valid_until = 0.0
        self._booking: asyncio.Task[None] | None = None

    @property
    def are_awaited(self) -> bool:
        return self._booking is not None

    def allow(self, hook: Hook, runs: int) -> int:
        """How many of them may start. If none, more permits are on their way."""
        if not hook.rate:
            return runs
        if self.left > 0 and monotonic() < self._valid_until:
            return min(runs, self.left)
        if not self._booking:
            runs = min(runs, math.ceil(hook.rate * _BOOKING_S))
            self._booking = asyncio.create_task(self._book(hook.rate_name, runs, runs * _MARGIN / hook.rate))
        return 0

    def cancel(self) -> None:
        if self._booking:
            self._booking.cancel()
        self._booking, self.left = None, 0

    async def _book(self, name: str, runs: int, seconds: float) -> None:
        await asyncio.sleep(await self._rates.reserve(name, seconds))
        self._booking, self.left, self._valid_until = None, runs, monotonic() + _VALID_S
        self._on_granted()
