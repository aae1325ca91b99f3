"""The front end's end of the queue."""

import asyncio
import secrets
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from time import monotonic
from typing import Any

import msgpack
from redis.asyncio import Redis

from tenterhook_workers.queue.connection import Connection, RedisFull, RedisUnavailable, Shard, raise_any
from tenterhook_workers.queue.envelope import Envelope
from tenterhook_workers.queue.keys import line_name
from tenterhook_workers.queue.scripts import QUEUE_SCRIPTS
from tenterhook_workers.queue.snapshot import DROP_REASONS

# Callers are promised an answer within a second.
_DEADLINE_S = 0.8
_LINGER_S, _CROWDED_S, _ENOUGH = 0.005, 0.05, 32
_PROBE_EVERY_S = 0.1
_PUT_EVENTS = 512
_PUT_BYTES = 4 * 1024 * 1024
_DROP_REASONS = {ord(reason[0]): reason for reason in DROP_REASONS}  # put.lua answers with its first letter.

CountPut = Callable[[str, str, str | None, int], None]
"""Told of a point, an org, why its events were dropped if they were, and how many there were."""


@dataclass(frozen=True, slots=True)
class Bound:
    events: int = 100_000
    bytes: int = 256 * 1024 * 1024
    per_org: int = 0
    bytes_per_org: int = 0
    """For both, 0 is no limit."""

    def share_of(self, shard: Shard) -> tuple[int, ...]:
        return (
            shard.share_of(self.events, "--max-queued"),
            shard.share_of(self.bytes, "--max-queued-bytes"),
            shard.share_of(self.per_org, "--max-queued-per-org"),
            shard.share_of(self.bytes_per_org, "--max-queued-bytes-per-org"),
        )


@dataclass(slots=True)
class _Put:
    """The events that will share one Lua call, and the callers who wait for it."""

    deadline: float
    points: list[str] = field(default_factory=list)
    arguments: list[str | bytes] = field(default_factory=list)
    for_lines: dict[int, dict[str, Any]] = field(default_factory=dict)
    """By an event's number from 1: its copies for ordered hooks, and the share name that makes them count once."""
    size: int = 0
    callers: list[asyncio.Future[None]] = field(default_factory=list)


class Producer:
    def __init__(self, connection: Connection, bound: Bound, count: CountPut, min_replicas: int = 0) -> None:
        self.ordered: frozenset[str] = frozenset()
        """The hooks with `order=`. Their pairs join their lines in the put itself, which is what fixes the order."""
        self._connection = connection
        self._sender_of = cache(lambda shard: _Sender(shard, bound, count, min_replicas))

    async def publish_bound(self) -> None:
        """A put of no events, so that `status` and `dead retry` know the bound before the first one."""
        connection = self._connection
        await connection.from_any(lambda shard: self._sender_of(shard).publish_bound(), connection.shards_up)

    async def put(self, envelopes: Sequence[Envelope], *, may_be_partial: bool = False) -> list[int]:
        """Each is then in Redis or counted as dropped, or else it raises `RedisUnavailable`.

        With `may_be_partial` it returns the positions of those whose shard is away, while any other shard is not.
        """
        connection = self._connection
        if len(connection.shards) == 1:
            await self._sender_of(connection.shards[0]).put(envelopes, self.ordered)
            return []
        positions: defaultdict[Shard, list[int]] = defaultdict(list)
        for position, envelope in enumerate(envelopes):
            positions[connection.shard_of(envelope.org_id, envelope.session_id)].append(position)
        errors = {shard: error for shard in positions if (error := self._sender_of(shard).failure)}
        if not may_be_partial:  # The caller will send them all again, so the others would be stored twice.
            raise_any(errors)
        puts = {
            shard: self._sender_of(shard).put([envelopes[each] for each in of_shard], self.ordered)
            for shard, of_shard in positions.items()
            if shard not in errors
        }
        for shard, outcome in zip(puts, await asyncio.gather(*puts.values(), return_exceptions=True), strict=True):
            if isinstance(outcome, RedisUnavailable):
                errors[shard] = outcome
            elif outcome:
                raise outcome
        if errors and (not may_be_partial or all(shard.is_away for shard in connection.shards)):
            raise_any(errors)
        return sorted(position for shard in errors for position in positions[shard])


class _Sender:
    """To one shard. A lone event goes at once. Those that arrive while a put is under way go together in the next."""

    def __init__(self, shard: Shard, bound: Bound, count: CountPut, min_replicas: int) -> None:
        self.failure: RedisUnavailable | None = None
        """That of the last put, until a put of no events works. So only one call waits to find that a shard is away."""
        self._shard = shard
        self._bound = bound.share_of(shard)
        self._count_put = count
        self._min_replicas = min_replicas
        self._puts: deque[_Put] = deque()
        self._sender: asyncio.Task[None] | None = None
        self._probe: asyncio.Task[None] | None = None
        self._crowded_until = 0.0
        self._loop = asyncio.get_running_loop()

    async def publish_bound(self) -> None:
        watch = self._shard.loss_watch
        known = watch.known
        _, accepted = await QUEUE_SCRIPTS.run(self._shard, "put", *self._bound, msgpack.packb({}), timeout_s=2)
        if not self._min_replicas:  # With them, the total may hold events that were never acknowledged.
            watch.expect(known, "accepted", accepted)

    def put(self, envelopes: Sequence[Envelope], ordered: frozenset[str]) -> asyncio.Future[None]:
        puts = self._puts
        if not puts or len(puts[-1].points) >= _PUT_EVENTS or puts[-1].size >= _PUT_BYTES:
            puts.append(_Put(monotonic() + _DEADLINE_S))
        put = puts[-1]
        if put.callers:
            self._crowded_until = monotonic() + _CROWDED_S
        for envelope in envelopes:
            put.points.append(envelope.point)
            is_plain = not ordered or ordered.isdisjoint(envelope.hooks or ())
            packed = envelope.as_entry() if is_plain else self._copy_for_lines(envelope, put, ordered)
            put.arguments += envelope.org_id, packed
            put.size += len(packed)
        # A future each, so that a caller who gives up cancels nobody else.
        put.callers.append(caller := self._loop.create_future())
        if self._sender is None:
            self._sender = self._loop.create_task(self._send_all())
        return caller

    def _copy_for_lines(self, envelope: Envelope, put: _Put, ordered: frozenset[str]) -> bytes:
        """Returns the entry for its other hooks, or nothing if it has none."""
        hooks = envelope.hooks or ()
        others = [hook for hook in hooks if hook not in ordered]
        share = secrets.token_hex(12) if len(hooks) > 1 else None
        copies = []
        for hook in ordered.intersection(hooks):
            packed = envelope._replace(hooks=(hook,), share=share).pack()
            copies.append(
                {"hook": hook, "line": line_name(hook, envelope.org_id, envelope.session_id), "envelope": packed}
            )
            put.size += len(packed)
        put.for_lines[len(put.points)] = {"share": share, "copies": copies}
        return envelope._replace(hooks=others, share=share).as_entry() if others else b""

    async def _send_all(self) -> None:
        try:
            while self._puts:
                await self._linger()
                put = self._puts.popleft()
                failure: Exception | None = None
                try:
                    self._count(put, await self._send(put))
                except Exception as error:
                    failure = error
                    if isinstance(error, RedisUnavailable) and len(self._shard.connection.shards) > 1:
                        self._fail(error)
                for caller in put.callers:
                    if caller.done():
                        continue
                    if failure:
                        caller.set_exception(failure.with_traceback(None))
                    else:
                        caller.set_result(None)
        finally:
            self._sender = None

    def _fail(self, error: RedisUnavailable) -> None:
        self.failure = error
        self._shard.report(error)
        if self._probe is None or self._probe.done():
            self._probe = self._loop.create_task(self._try_until_it_works())

    async def _try_until_it_works(self) -> None:
        while not self._shard.connection.is_closed:
            with suppress(RedisUnavailable):
                await self._send(_Put(monotonic() + _DEADLINE_S))
                self.failure = None
                self._shard.report(None)
                return
            await asyncio.sleep(_PROBE_EVERY_S)

    async def _linger(self) -> None:
        """A round trip costs the front end as much as several calls, so while callers overlap it waits for more."""
        is_crowded = monotonic() < self._crowded_until
        if is_crowded and len(self._puts) == 1 and len(self._puts[0].points) < _ENOUGH:
            await asyncio.sleep(_LINGER_S)

    async def _send(self, put: _Put) -> bytes:
        shard, watch = self._shard, self._shard.loss_watch
        for_lines = msgpack.packb(put.for_lines, use_bin_type=False)  # Lua reads strings, but not msgpack's binary.
        arguments = (*self._bound, for_lines, *put.arguments)
        time_left_s = put.deadline - monotonic()
        if time_left_s <= 0:
            raise RedisUnavailable(f"{shard!r} did not answer in time")
        known, answers, accepted = watch.known, b"", 0

        async def store(client: Redis) -> None:
            nonlocal known, answers, accepted
            answers, before = await QUEUE_SCRIPTS.run_on(client, shard, "put", *arguments)
            known, accepted = watch.check(known, accepted=before), before + answers.count(b"a")

        async def store_and_replicate(server: Redis) -> None:
            async with server.client() as client:  # WAIT vouches only for what its own connection wrote.
                await store(client)
                if answers and b"a" not in answers:
                    return
                replicas = await client.wait(self._min_replicas, max(1, int((put.deadline - monotonic()) * 900)))
            if replicas < self._min_replicas:
                await shard.reconnect()
                raise RedisUnavailable(f"{replicas} of {self._min_replicas} replicas of {shard!r} confirmed in time")

        try:
            await shard.call(store_and_replicate if self._min_replicas else store, time_left_s)
        except RedisFull:
            return b"r" * len(put.points)
        if b"a" in answers or not self._min_replicas:
            watch.expect(known, "accepted", accepted)
        return bytes(answers)

    def _count(self, put: _Put, answers: bytes) -> None:
        for (point, org_id, answer), events in Counter(
            zip(put.points, put.arguments[::2], answers, strict=True)
        ).items():
            self._count_put(point, str(org_id), _DROP_REASONS.get(answer), events)
