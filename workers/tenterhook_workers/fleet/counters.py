"""The Redis form of counters. Each process keeps a copy of the totals, so that no call waits for Redis."""

import asyncio
from collections import Counter, deque
from contextlib import suppress
from itertools import islice
from time import time

from tenterhook._registry.counters import MAX_REMEMBERED, MAX_TOTALS, Slot, Tallies
from tenterhook_workers.queue.store import RedisUnavailable, Store

_POLL_S = 0.1
_PAGE = 500
_REMEMBER_MS = 3_600_000
_MAX_UNSENT = 100_000


class SharedTallies(Tallies):
    def __init__(self, store: Store) -> None:
        super().__init__()
        self.is_used = False
        """Whether any hook has a counter. Until one does, Redis is not asked."""
        self._store = store
        self._unsent: deque[tuple[Slot, int, bytes]] = deque()
        self._unsent_totals: Counter[Slot] = Counter()
        self._sent = 0
        self._last_read = b"0"
        self._exchanging = asyncio.Lock()

    async def flush(self) -> None:
        """Hooks that wait together share a round trip."""
        wanted = self._sent + len(self._unsent)
        async with self._exchanging:
            while self._sent < wanted and self._unsent:
                await self._exchange_page()

    async def catch_up(self) -> None:
        """Sends our counts and reads the others', as far as Redis allows."""
        with suppress(RedisUnavailable):
            more = self.is_used
            while more or self._unsent:
                async with self._exchanging:
                    more = await self._exchange_page()
                if not more and len(self._unsent) < _PAGE:
                    return

    async def keep_in_step(self) -> None:
        while True:
            await asyncio.sleep(_POLL_S)
            await self.catch_up()

    def _added(self, slot: Slot, amount: int, mark: bytes) -> None:
        if len(self._unsent) < _MAX_UNSENT:
            self._unsent.append((slot, amount, mark))
            self._unsent_totals[slot] += amount

    async def _exchange_page(self) -> bool:
        """Whether there may be more to read. What fails is sent again, which its marks make harmless."""
        with self._lock:
            sending = list(islice(self._unsent, _PAGE))
        counts = (part for slot, amount, mark in sending for part in (b"%d %b" % slot, amount, mark))
        self._last_read, more, slots, totals = await self._store.run(
            "counters", MAX_TOTALS, MAX_REMEMBERED, _REMEMBER_MS, self._last_read, _PAGE, *counts
        )
        with self._lock:
            for _ in sending:
                slot, amount, _mark = self._unsent.popleft()
                self._unsent_totals[slot] -= amount
                if not self._unsent_totals[slot]:
                    del self._unsent_totals[slot]
            self._sent += len(sending)
            for name, total in zip(slots, totals, strict=True):
                ends, _space, key = name.partition(b" ")
                if total and (slot := (int(ends), key))[0] > time():
                    self._set(slot, int(total) + self._unsent_totals[slot])
        return bool(more)
