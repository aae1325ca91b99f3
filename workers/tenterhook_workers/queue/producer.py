"""The front end's end of the queue."""

import asyncio
import secrets
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import msgpack

from tenterhook_workers.queue.connection import Connection, RedisFull, RedisUnavailable
from tenterhook_workers.queue.envelope import Envelope
from tenterhook_workers.queue.keys import line_name
from tenterhook_workers.queue.scripts import QUEUE_SCRIPTS

# Callers are promised an answer within a second.
_DEADLINE_S = 0.8
_LINGER_S, _CROWDED_S, _ENOUGH = 0.005, 0.05, 32
_PUT_EVENTS = 512
_PUT_BYTES = 4 * 1024 * 1024
_DROP_REASONS = {ord("q"): "queue_full", ord("o"): "org_full", ord("r"): "redis_full"}

CountPut = Callable[[str, str, str | None, int], None]
"""Told of a point, an org, why its events were dropped if they were, and how many there were."""


@dataclass(frozen=True, slots=True)
class Bound:
    events: int = 100_000
    bytes: int = 256 * 1024 * 1024
    per_org: int = 0
    bytes_per_org: int = 0
    """For both, 0 is no limit."""

    def arguments(self) -> tuple[int, ...]:
        return self.events, self.bytes, self.per_org, self.bytes_per_org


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
    """A lone event goes at once. Those that arrive while a put is under way go together in the next."""

    def __init__(self, connection: Connection, bound: Bound, count: CountPut, min_replicas: int = 0) -> None:
        self.ordered: frozenset[str] = frozenset()
        """The hooks with `order=`. Their pairs join their lines in the put itself, which is what fixes the order."""
        self._connection = connection
        self._bound = bound
        self._count_put = count
        self._min_replicas = min_replicas
        self._puts: deque[_Put] = deque()
        self._sender: asyncio.Task[None] | None = None
        self._crowded_until = 0.0
        self._loop = asyncio.get_running_loop()

    async def publish_bound(self) -> None:
        """A put of no events, so that `status` and `dead retry` know the bound before the first one."""
        bound, watch = self._bound, self._connection.loss_watch
        known = watch.known
        _, accepted = await QUEUE_SCRIPTS.run(self._connection, "put", *bound.arguments(), msgpack.packb({}))
        if not self._min_replicas:  # With them, the total may hold events that were never acknowledged.
            watch.expect(known, "accepted", accepted)

    def put(self, envelopes: Sequence[Envelope]) -> asyncio.Future[None]:
        """Done once each is in Redis or counted as dropped; otherwise it raises `RedisUnavailable`."""
        puts = self._puts
        if not puts or len(puts[-1].points) >= _PUT_EVENTS or puts[-1].size >= _PUT_BYTES:
            puts.append(_Put(monotonic() + _DEADLINE_S))
        put = puts[-1]
        if put.callers:
            self._crowded_until = monotonic() + _CROWDED_S
        for envelope in envelopes:
            put.points.append(envelope.point)
            is_plain = not self.ordered or self.ordered.isdisjoint(envelope.hooks or ())
            packed = envelope.pack() if is_plain else self._copy_for_lines(envelope, put)
            put.arguments += envelope.org_id, packed
            put.size += len(packed)
        # A future each, so that a caller who gives up cancels nobody else.
        put.callers.append(caller := self._loop.create_future())
        if self._sender is None:
            self._sender = self._loop.create_task(self._send_all())
        return caller

    def _copy_for_lines(self, envelope: Envelope, put: _Put) -> bytes:
        """Returns the envelope for its other hooks, or nothing if it has none."""
        hooks = envelope.hooks or ()
        others = [hook for hook in hooks if hook not in self.ordered]
        share = secrets.token_hex(12) if len(hooks) > 1 else None
        copies = []
        for hook in self.ordered.intersection(hooks):
            packed = envelope._replace(hooks=(hook,), share=share).pack()
            copies.append(
                {"hook": hook, "line": line_name(hook, envelope.org_id, envelope.session_id), "envelope": packed}
            )
            put.size += len(packed)
        put.for_lines[len(put.points)] = {"share": share, "copies": copies}
        return envelope._replace(hooks=others, share=share).pack() if others else b""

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
                for caller in put.callers:
                    if caller.done():
                        continue
                    if failure:
                        caller.set_exception(failure.with_traceback(None))
                    else:
                        caller.set_result(None)
        finally:
            self._sender = None

    async def _linger(self) -> None:
        """A round trip costs the front end as much as several calls, so while callers overlap it waits for more."""
        is_crowded = monotonic() < self._crowded_until
        if is_crowded and len(self._puts) == 1 and len(self._puts[0].points) < _ENOUGH:
            await asyncio.sleep(_LINGER_S)

    async def _send(self, put: _Put) -> bytes:
        connection, bound = self._connection, self._bound
        for_lines = msgpack.packb(put.for_lines, use_bin_type=False)  # Lua reads strings, but not msgpack's binary.
        arguments = (*bound.arguments(), for_lines, *put.arguments)
        time_left_s = put.deadline - monotonic()
        if time_left_s <= 0:
            raise RedisUnavailable(f"{connection!r} did not answer in time")
        watch, replicas = connection.loss_watch, 0
        known = watch.known
        try:
            if not self._min_replicas:
                answers, before = await QUEUE_SCRIPTS.run(connection, "put", *arguments, timeout_s=time_left_s)
                known = watch.check(known, accepted=before)
            else:
                # WAIT vouches only for what its own connection wrote.
                async with connection.operation(time_left_s), connection.redis.client() as client:
                    answers, before = await QUEUE_SCRIPTS.run_on(client, connection, "put", *arguments)
                    known = watch.check(known, accepted=before)
                    if b"a" not in answers:
                        return bytes(answers)
                    wait_ms = max(1, int((put.deadline - monotonic()) * 900))
                    replicas = await client.wait(self._min_replicas, wait_ms)
        except RedisFull:
            return b"r" * len(put.points)
        if replicas < self._min_replicas:
            await connection.reconnect()
            raise RedisUnavailable(f"{replicas} of {self._min_replicas} replicas of {connection!r} confirmed in time")
        watch.expect(known, "accepted", before + answers.count(b"a"))
        return bytes(answers)

    def _count(self, put: _Put, answers: bytes) -> None:
        for (point, org_id, answer), events in Counter(
            zip(put.points, put.arguments[::2], answers, strict=True)
        ).items():
            self._count_put(point, str(org_id), _DROP_REASONS.get(answer), events)
