"""Sharing an event loop between orgs. Work goes in short slices, and the orgs that have some take turns."""

import asyncio
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from heapq import heappop, heappush
from itertools import chain, count
from time import monotonic
from typing import TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

_SLICE_S = 0.0003
# When nothing else is waiting, an ordinary call ends in one go.
_FIRST_SLICE_S = 0.002
# Reading a call and writing its answer each take several rounds of the loop, which should not each wait for a slice.
_FREE_ROUNDS = 4
_BETWEEN_SWEEPS_S = 0.001
_THREADS = 2


class Turns:
    def __init__(self) -> None:
        self.ends = 0.0
        """When the present slice does. After that, `wait`."""
        self.admits_until = 0.0
        """Until then, a new call may join the slice. Users' hooks run after it, so only a few must."""
        self.given = 0
        """Grows whenever a call begins or goes on."""
        self._waiting: dict[str, list[tuple[float, int, asyncio.Future[None], float, float]]] = {}
        self._next_sweep = math.inf
        self._order = count()
        self._taken_on: asyncio.AbstractEventLoop | None = None
        """The loop, while a slice is under way. Asking asyncio for it is a system call."""
        self._threads = ThreadPoolExecutor(_THREADS, "tenterhook large values")
        self._on_a_thread: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting)

    async def wait(self, org_id: str, rank: float, share: float, until: float = math.inf) -> None:
        """For a new slice, or `until` at the latest. Within an org, the lowest `rank` goes first.

        `share` is how much of a slice the call is likely to need, so that small ones can go together.
        """
        slice_s = _SLICE_S if self._taken_on else _FIRST_SLICE_S
        if loop := self._taken_on:
            turn = loop.create_future()
            heappush(self._waiting.setdefault(org_id, []), (rank, next(self._order), turn, share, until))
            self._next_sweep = min(self._next_sweep, until)
            await turn
        else:
            loop = self._taken_on = asyncio.get_running_loop()
            loop.call_soon(self._pass_on, loop, _FREE_ROUNDS)
        self.ends, self.admits_until = (now := monotonic()) + slice_s, now + _SLICE_S
        self.given += 1

    async def off_loop(self, org_id: str, function: Callable[[], T]) -> T:
        """For what cannot be cut into slices. An org uses one thread at a time."""
        async with self._on_a_thread.setdefault(org_id, asyncio.Lock()):
            self.given += 1
            try:
                running = self._threads.submit(function)
            except RuntimeError:  # The main thread has ended, but an agent's other threads may go on.
                return function()
            return await asyncio.wrap_future(running)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _pass_on(self, loop: asyncio.AbstractEventLoop, free_rounds: int) -> None:
        """Once in each round of the loop, while any call is waiting."""
        if not self._waiting:
            self._taken_on = None
            return
        if (now := monotonic()) >= self._next_sweep:
            self._wake_overdue(now)
        if free_rounds and now >= self.ends:
            loop.call_soon(self._pass_on, loop, free_rounds - 1)
            return
        calls = self._waiting.pop(org_id := next(iter(self._waiting)))
        room = 1.0
        while calls and room >= min(1, calls[0][3]):
            _, _, turn, share, _ = heappop(calls)
            _wake(turn)
            room -= share
        if calls:
            self._waiting[org_id] = calls
        loop.call_soon(self._pass_on, loop, _FREE_ROUNDS)

    def _wake_overdue(self, now: float) -> None:
        """This costs less than a timer for each call, since few wait that long."""
        earliest = math.inf
        for _, _, turn, _, until in chain.from_iterable(self._waiting.values()):
            if until <= now:
                _wake(turn)
            elif until < earliest:
                earliest = until
        self._next_sweep = max(earliest, now + _BETWEEN_SWEEPS_S)


def _wake(turn: asyncio.Future[None]) -> None:
    if not turn.done():
        turn.set_result(None)
