"""The Redis form of counters. Each process keeps a copy of the totals, so that no call waits for Redis.

An addition goes to its session's shard, so that a busy key burdens no one node. A total sums the shards' parts.
All the takes of a key go to one shard, which is what makes them exact.
"""

import asyncio
import json
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import islice
from operator import methodcaller
from time import time
from typing import Any

from tenterhook import Counter as HookCounter
from tenterhook import Unavailable
from tenterhook.host import MAX_REMEMBERED, MAX_TOTALS, Addition, CounterStore, Header, Slot
from tenterhook_workers.fleet import notices
from tenterhook_workers.fleet.scripts import FLEET_SCRIPTS
from tenterhook_workers.queue.connection import TIMEOUT_S, Connection, RedisUnavailable, Shard, raise_any
from tenterhook_workers.queue.notifications import listen

_PACE_S = 0.1
_CATCH_UP_S = 1.0
_TAKE_S = 1.0
_PAGE = 500
_REMEMBER_MS = 3_600_000
_MAX_UNSENT = 100_000
"""Of each counter."""

_added_to: ContextVar[frozenset[Shard]] = ContextVar("added_to", default=frozenset())
"""By the hook that is running, whose `flush` need wait for no other shard."""


@dataclass(slots=True)
class _Exchange:
    """With one shard."""

    unsent: deque[Addition] = field(default_factory=deque)
    sent: int = 0
    last_read: bytes = b"0"
    has_news: bool = True
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    takes: deque[tuple[Addition, int, asyncio.Future[bool]]] = field(default_factory=deque)
    """Those that wait for the next round trip, each with its limit."""
    taker: asyncio.Task[None] | None = None


class SharedCounterStore(CounterStore):
    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._is_used = False
        self._connection = connection
        self._exchanges: defaultdict[Shard, _Exchange] = defaultdict(_Exchange)
        self._unplaced: list[Addition] = []
        """What was added before the number of shards was known."""
        self._unsent_by_owner: Counter[bytes] = Counter()
        self._unsent_totals: Counter[Slot] = Counter()
        self._parts: dict[Slot, dict[Shard, int]] = {}
        self._prune_at = _PAGE
        self._unposted: dict[Slot, tuple[Header, dict[str, Any]]] = {}
        self._posting = asyncio.Lock()

    def serve(self, counters: Sequence[HookCounter]) -> None:
        super().serve(counters)
        self._is_used = bool(counters)  # Until some hook has a counter, Redis is not asked.
        with suppress(RuntimeError):
            self._loop = asyncio.get_running_loop()

    async def take(self, addition: Addition, limit: int) -> bool:
        """Takes that wait together share a round trip. One that fails is not sent again, and may have counted."""
        if asyncio.get_running_loop() is not self._loop:  # A plain hook may run a loop of its own, on its thread.
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self.take(addition, limit), self._loop))
        exchange = self._exchanges[shard := self._connection.shard_of(addition.slot[1].hex())]
        fits: asyncio.Future[bool] = self._loop.create_future()
        exchange.takes.append((addition, limit, fits))
        if exchange.taker is None or exchange.taker.done():
            exchange.taker = asyncio.create_task(self._send_takes(shard))
        return await fits

    async def flush(self) -> None:
        """Hooks that wait together share a round trip."""
        for shard in _added_to.get() or self._connection.shards:
            exchange = self._exchanges[shard]
            wanted = exchange.sent + len(exchange.unsent)
            async with exchange.lock:
                while exchange.sent < wanted:
                    await self._exchange_page(shard)
        if self._unposted:
            await self._post()

    async def catch_up(self) -> None:
        """Sends our counts and reads the others', as far as Redis allows."""
        if self._is_ready():
            for shard in self._connection.shards:
                self._exchanges[shard].has_news = True
            await asyncio.gather(*map(self._catch_up_with, self._connection.shards), self._try_to_post())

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
        """It asks only the shards that have announced a change, so an idle process asks none."""

        def heard(shard: Shard, _: str | None) -> None:
            self._exchanges[shard].has_news = True

        while not (self._is_used and self._is_ready()):
            await asyncio.sleep(_PACE_S)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(listen(self._connection, lambda shard: shard.keys.counted, heard, _PACE_S))
            while True:
                for shard, exchange in list(self._exchanges.items()):
                    if (exchange.has_news or exchange.unsent) and not exchange.lock.locked():
                        tasks.create_task(self._catch_up_with(shard))
                if self._unposted and not self._posting.locked():
                    tasks.create_task(self._try_to_post())
                await asyncio.sleep(_PACE_S)

    async def _catch_up_with(self, shard: Shard) -> None:
        exchange = self._exchanges[shard]
        with suppress(RedisUnavailable):
            more = (self._is_used and exchange.has_news) or bool(exchange.unsent)
            while more:
                async with exchange.lock:
                    more = await self._exchange_page(shard) or len(exchange.unsent) >= _PAGE

    def _is_ready(self) -> bool:
        with self._lock:
            if not self._connection.awaits_preflight:
                for addition in self._unplaced:
                    self._place(addition)
                self._unplaced.clear()
        return not self._connection.awaits_preflight

    def _added(self, addition: Addition) -> None:
        if self._unsent_by_owner[addition.owner] < _MAX_UNSENT:
            self._unsent_by_owner[addition.owner] += 1
            self._unsent_totals[addition.slot] += addition.amount
            if self._connection.awaits_preflight:
                self._unplaced.append(addition)
            else:
                _added_to.set(_added_to.get() | {self._place(addition)})

    def _place(self, addition: Addition) -> Shard:
        shard = self._connection.shard_of(*addition.session)
        self._exchanges[shard].unsent.append(addition)
        return shard

    def _announced(self, slot: Slot, header: Header, fields: dict[str, Any]) -> None:
        if len(self._unposted) < _MAX_UNSENT:
            self._unposted[slot] = header, fields

    async def _post(self) -> None:
        """One whose shard is away holds up no other."""
        errors: dict[Shard, RedisUnavailable] = {}
        async with self._posting:
            for slot, (header, fields) in list(self._unposted.items()):
                if (shard := self._connection.shard_of(header.org_id)) not in errors:
                    try:
                        await notices.post_once(shard, header, fields, until=slot[0])
                        del self._unposted[slot]
                    except RedisUnavailable as error:
                        errors[shard] = error
        raise_any(errors)

    async def _try_to_post(self) -> None:
        with suppress(RedisUnavailable):
            await self._post()

    async def _send_takes(self, shard: Shard) -> None:
        waiting = self._exchanges[shard].takes
        while waiting:
            takes = [waiting.popleft() for _ in range(min(len(waiting), _PAGE))]
            if not (takes := [each for each in takes if not each[2].done()]):
                continue
            try:
                counts = [(addition, limit - self._elsewhere(addition.slot, shard)) for addition, limit, _ in takes]
                *_, totals, fitted = await self._run(shard, counts, b"+inf", _TAKE_S)
                with self._lock:
                    self._set_parts(shard, totals)
                answers: list[bool | None] = list(map(bool, fitted))
            except RedisUnavailable:
                answers = [None] * len(takes)
            for (*_, fits), answer in zip(takes, answers, strict=True):
                if fits.done():
                    continue
                if answer is None:
                    fits.set_exception(Unavailable("a counter cannot take while Redis is away"))
                else:
                    fits.set_result(answer)

    def _elsewhere(self, slot: Slot, shard: Shard) -> int:
        """What `add` has counted for it, outside this shard."""
        parts = self._parts.get(slot, {})
        return sum(parts.values()) - parts.get(shard, 0) + self._unsent_totals[slot]

    async def _exchange_page(self, shard: Shard) -> bool:
        """Whether there may be more to read. What fails is sent again, which its marks make harmless."""
        exchange = self._exchanges[shard]
        with self._lock:
            sending = [(addition, None) for addition in islice(exchange.unsent, _PAGE)]
        exchange.has_news = False
        try:
            exchange.last_read, more, totals, _ = await self._run(shard, sending, exchange.last_read)
        except BaseException:
            exchange.has_news = True
            raise
        exchange.has_news |= more
        with self._lock:
            for _ in sending:
                slot, amount, _mark, owner, *_ = exchange.unsent.popleft()
                self._unsent_by_owner[owner] -= 1
                self._unsent_totals[slot] -= amount
                if not self._unsent_totals[slot]:
                    del self._unsent_totals[slot]
            exchange.sent += len(sending)
            self._set_parts(shard, totals)
        return more

    async def _run(
        self,
        shard: Shard,
        counts: Sequence[tuple[Addition, int | None]],
        last_read: bytes,
        timeout_s: float = TIMEOUT_S,
    ) -> tuple[bytes, bool, list[tuple[bytes, ...]], list[int]]:
        watch = shard.loss_watch
        known = watch.known
        last_read, more, slots, totals, owners, before, after, fitted = await FLEET_SCRIPTS.run(
            shard, "counters", *script_arguments(counts, last_read), timeout_s=timeout_s
        )
        watch.expect(watch.check(known, counted=before), "counted", after)
        return last_read, bool(more), list(zip(slots, totals, owners, strict=True)), fitted

    def _set_parts(self, shard: Shard, totals: list[tuple[bytes, ...]]) -> None:
        for name, total, owner in totals:
            ends, _space, key = name.partition(b" ")
            if total and (slot := (int(ends), key))[0] > time():
                self._set_part(slot, shard, int(total), owner or b"")

    def _set_part(self, slot: Slot, shard: Shard, part: int, owner: bytes) -> None:
        parts = self._parts.setdefault(slot, {})
        parts[shard] = part
        self._set(slot, sum(parts.values()) + self._unsent_totals[slot], owner)
        if len(self._parts) > self._prune_at:  # Those of totals that have ended, or been forgotten.
            self._parts = {each: parts for each, parts in self._parts.items() if self.total(each)}
            self._prune_at = _PAGE + len(self._parts) * 3 // 2


def script_arguments(counts: Sequence[tuple[Addition, int | None]], last_read: bytes = b"+inf") -> list[object]:
    """For counters.lua. Each addition comes with its limit, if it is a take."""
    arguments: list[object] = [MAX_TOTALS, MAX_REMEMBERED, _REMEMBER_MS, last_read, _PAGE]
    for each, limit in counts:
        arguments += _field(each.slot), each.amount, each.mark, each.owner, each.label, "" if limit is None else limit
    return arguments


async def users_of_quotas(connection: Connection, window_ends: Collection[int]) -> set[tuple[str, str]]:
    """The orgs that have used some in these windows, each with an agent if the quota is for each agent."""

    async def read(shard: Shard) -> set[bytes]:
        return {label for ends in window_ends async for _, label in shard.scan_hash(f"counters:labels:{ends}")}

    return {tuple(json.loads(label)) for label in set().union(*await connection.from_all(read))}


async def totals_of(connection: Connection, slots: Sequence[Slot]) -> list[int]:
    fields = list(map(_field, slots))

    async def read(shard: Shard) -> Any:
        return await shard.call(methodcaller("hmget", f"{shard.keys.prefix}counters:totals", fields))

    parts = await connection.from_all(read) if slots else []
    return [sum(int(part or 0) for part in each) for each in zip(*parts, strict=True)]


def _field(slot: Slot) -> bytes:
    return b"%d %b" % slot
