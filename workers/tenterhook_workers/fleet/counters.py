"""The Redis form of counters. Each process keeps a copy of the totals, so that no call waits for Redis."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import islice
from time import time

from tenterhook import Counter as HookCounter
from tenterhook.host import MAX_REMEMBERED, MAX_TOTALS, CounterStore, Slot
from tenterhook_workers.fleet.scripts import FLEET_SCRIPTS
from tenterhook_workers.queue.connection import Connection, RedisUnavailable

_POLL_S = 0.1
_CATCH_UP_S = 1.0
_PAGE = 500
_REMEMBER_MS = 3_600_000
_MAX_UNSENT = 100_000
"""Of each counter."""


class SharedCounterStore(CounterStore):
    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._is_used = False
        self._connection = connection
        self._unsent: deque[tuple[Slot, int, bytes, bytes]] = deque()
        self._unsent_by_owner: Counter[bytes] = Counter()
        self._unsent_totals: Counter[Slot] = Counter()
        self._sent = 0
        self._last_read = b"0"
        self._exchanging = asyncio.Lock()

    def serve(self, counters: Sequence[HookCounter]) -> None:
        super().serve(counters)
        self._is_used = bool(counters)  # Until some hook has a counter, Redis is not asked.

    async def flush(self) -> None:
        """Hooks that wait together share a round trip."""
        wanted = self._sent + len(self._unsent)
        async with self._exchanging:
            while self._sent < wanted and self._unsent:
                await self._exchange_page()

    async def catch_up(self) -> None:
        """Sends our counts and reads the others', as far as Redis allows."""
        with suppress(RedisUnavailable):
            more = self._is_used
            while more or self._unsent:
                async with self._exchanging:
                    more = await self._exchange_page()
                if not more and len(self._unsent) < _PAGE:
                    return

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self._catch_up_briefly()
        task = asyncio.create_task(self._keep_in_step())
        try:
            yield
        finally:
            task.cancel()
            await self._catch_up_briefly()

    async def _catch_up_briefly(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.catch_up(), _CATCH_UP_S)

    async def _keep_in_step(self) -> None:
        while True:
            await asyncio.sleep(_POLL_S)
            await self.catch_up()

    def _added(self, slot: Slot, amount: int, mark: bytes, owner: bytes) -> None:
        if self._unsent_by_owner[owner] < _MAX_UNSENT:
            self._unsent.append((slot, amount, mark, owner))
            self._unsent_by_owner[owner] += 1
            self._unsent_totals[slot] += amount

    async def _exchange_page(self) -> bool:
        """Whether there may be more to read. What fails is sent again, which its marks make harmless."""
        with self._lock:
            sending = list(islice(self._unsent, _PAGE))
        counts = (part for slot, *rest in sending for part in (b"%d %b" % slot, *rest))
        watch = self._connection.loss_watch
        known = watch.known
        self._last_read, more, slots, totals, owners, before, after = await FLEET_SCRIPTS.run(
            self._connection, "counters", MAX_TOTALS, MAX_REMEMBERED, _REMEMBER_MS, self._last_read, _PAGE, *counts
        )
        watch.expect(watch.check(known, counted=before), "counted", after)
        with self._lock:
            for _ in sending:
                slot, amount, _mark, owner = self._unsent.popleft()
                self._unsent_by_owner[owner] -= 1
                self._unsent_totals[slot] -= amount
                if not self._unsent_totals[slot]:
                    del self._unsent_totals[slot]
            self._sent += len(sending)
            for name, total, owner in zip(slots, totals, owners, strict=True):
                ends, _space, key = name.partition(b" ")
                if total and (slot := (int(ends), key))[0] > time():
                    self._set(slot, int(total) + self._unsent_totals[slot], owner or b"")
        return bool(more)
