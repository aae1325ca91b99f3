"""Cuts long work on the event loop into slices, so that a blocking call waits for a slice and not for all of it."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from time import monotonic
from typing import TypeVar

T = TypeVar("T")

# gRPC needs several turns of the loop to serve one call, and each turn may hold a slice.
_SLICE_S = 0.0002
_MAX_DELAY_S = 0.1


class TimeSlicer:
    def __init__(self) -> None:
        self._begun = 0

    async def each(self, items: Iterable[T]) -> AsyncIterator[T]:
        """It stops giving way once a later loop has begun, or once giving way has delayed it too long.

        Loops that shared the CPU would all end late together, past their callers' deadlines. This way a backlog
        stays in gRPC's line, where `Overload` sees it.
        """
        self._begun = number = self._begun + 1
        resumed, delay_s = monotonic(), 0.0
        for item in items:
            if (paused := monotonic()) > resumed + _SLICE_S and number == self._begun and delay_s < _MAX_DELAY_S:
                await asyncio.sleep(0)
                resumed = monotonic()
                delay_s += resumed - paused
            yield item
