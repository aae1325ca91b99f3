"""Cuts long work on the event loop into slices, so that a blocking call waits for a slice and not for all of it."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from time import monotonic
from typing import TypeVar

T = TypeVar("T")

# gRPC needs several turns of the loop to serve one call, and each turn may hold a slice.
_SLICE_S = 0.0002


class Slices:
    def __init__(self) -> None:
        self._line = asyncio.Lock()

    async def each(self, items: Iterable[T]) -> AsyncIterator[T]:
        """The first slice starts at once. Later ones take turns, however many loops there are."""
        ends = monotonic() + _SLICE_S
        for item in items:
            if monotonic() > ends:
                async with self._line:
                    await asyncio.sleep(0)
                ends = monotonic() + _SLICE_S
            yield item
