"""What a front end does with an event, whichever wire it came by: run its hooks, or queue it."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from time import monotonic, time
from typing import Any

from prometheus_client import CollectorRegistry, Gauge

from tenterhook import Denied, HookFailed, NeedsApproval, PayloadError
from tenterhook.host import (
    MSGPACK,
    AnsweredCall,
    Edit,
    Encode,
    Engine,
    Header,
    History,
    HookSet,
    Payload,
    Verdict,
    Work,
    fire,
    payload_from,
    size_on_wire,
    tracing,
    write_fields,
)
from tenterhook_service.config.settings import Settings
from tenterhook_service.frontend.access import Tokens
from tenterhook_service.frontend.admission import Admission, Admitted
from tenterhook_service.frontend.errors import Invalid, NotStored, Overloaded, QueueUnavailable, Refused
from tenterhook_service.frontend.incoming import Caller, Incoming, header_of, read_id
from tenterhook_service.frontend.metrics import CallMetrics, MemoryMetrics
from tenterhook_service.frontend.notices import Notices
from tenterhook_service.frontend.operators import ask_operator
from tenterhook_service.frontend.outbox import Outbox, Unsent
from tenterhook_service.frontend.slices import TimeSlicer
from tenterhook_workers.fleet.approvals import Approvals
from tenterhook_workers.fleet.breakers import SharedBreaker
from tenterhook_workers.fleet.counters import SharedCounterStore
from tenterhook_workers.fleet.metrics import HookMetrics, QueueMetrics
from tenterhook_workers.fleet.publisher import Publisher, describe_hooks
from tenterhook_workers.queue.connection import Connection, RedisUnavailable
from tenterhook_workers.queue.envelope import Envelope
from tenterhook_workers.queue.producer import Producer

_VERDICTS_LINGER_S = 0.05
_LARGE_CALL_BYTES = 100_000
_MAX_TRACE_STATE = 512


class FrontEnd:
    """Its methods raise only kinds of `Refused`. A denial is not one: it is in the verdict."""

    def __init__(
        self, connection: Connection, settings: Settings, tokens: Tokens | None, registry: CollectorRegistry
    ) -> None:
        queue_metrics, self._hook_metrics = QueueMetrics(registry), HookMetrics(registry)
        self.breaker, self.counter_store, self.call_metrics = (
            SharedBreaker(connection),
            SharedCounterStore(connection),
            CallMetrics(),
        )
        self.producer = Producer(connection, settings.bound, queue_metrics.count_put, settings.min_replicas)
        self.publisher = Publisher(connection, self._hook_metrics, self._describe, queue_metrics.activity)
        self.publisher.wires.append(self.call_metrics.requests)
        self._tokens, self._activity, self._budget_s = tokens, queue_metrics.activity, settings.budget_ms / 1000
        # Apart, so that async calls which wait for a frozen Redis never crowd out a guard.
        self._firing, self._emitting, self._reading = (
            Admission(settings.max_in_flight, settings.max_in_flight_bytes) for _ in range(3)
        )
        self._max_wait_s = settings.max_wait_ms / 1000
        self._count_put = queue_metrics.count_put
        self.describers: dict[str, Callable[[], Any]] = {}
        """By name, what other parts add to this process's summary."""
        self._slices = TimeSlicer()
        # Apart, so that a flood of one kind drops none of another.
        self._denials = Outbox("on_denial event(s)", self.producer, self._count_put)
        self._verdicts = Outbox("on_verdict event(s)", self.producer, self._count_put, _VERDICTS_LINGER_S)
        self._own = Outbox("event(s) of the gateway", self.producer, self._count_put)
        self._approvals = Approvals(connection, settings.approval_limits)
        self._notices = Notices(connection, self._approvals, self._prepare, self.producer)
        self.approval_wait_s = settings.approval_wait_ms / 1000
        self._engine = Engine(
            self._hook_metrics,
            budget_s=self._budget_s,
            memory_bytes=settings.max_remembered_bytes,
            breaker=self.breaker,
            counter_store=self.counter_store,
            on_denial=self._queue_denial,
            on_verdict=self._queue_verdict,
            ask_operator=self._ask_operator,
        )
        registry.register(self.call_metrics)
        registry.register(MemoryMetrics(self._engine.memory))
        breakers = Gauge("tenterhook_open_breakers", "Hooks disabled for a session.", registry=registry)
        breakers.set_function(self.breaker.count_open)

    async def adopt(self, hook_set: HookSet) -> None:
        await self._engine.adopt(hook_set)
        self.producer.ordered = frozenset(hook.name for hook in hook_set.queued if hook.order)
        self._notices.adopt(hook_set)
        self._hook_metrics.track([*hook_set.blocking, *hook_set.before_storage])

    async def retire(self, old: HookSet) -> None:
        await self._engine.retire(old)

    async def close(self) -> None:
        self._notices.close()
        await asyncio.gather(*(outbox.close() for outbox in (self._denials, self._verdicts, self._own)))
        await self._engine.close()

    @property
    def is_busy(self) -> bool:
        """Whether calls are waiting for the CPU."""
        return self._engine.turns.is_busy

    @property
    def remembered_bytes(self) -> int:
        return self._engine.memory.size

    @property
    def hook_set(self) -> HookSet:
        return self._engine.hook_set

    def caller(self, headers: Mapping[str, str]) -> Caller:
        return Caller(self._tokens.authenticate(headers.get("authorization", "")) if self._tokens else None, headers)

    def admitted_to_emit(self, size: int) -> Admitted:
        """Events are parsed and queued inside this."""
        return self._emitting.admitted(size)

    def admitted_to_read(self, size: int) -> Admitted:
        """The body of a blocking call over HTTP is read inside this."""
        return self._reading.admitted(size)

    async def fire(
        self, caller: Caller, event: Incoming, encode: Encode, deadline: float, history: History | None = None
    ) -> tuple[Verdict, Edit | None]:
        """With a history, it may also raise `Forgotten`."""
        header = header_of(event, self._engine.new_id, blocking=True)
        caller.authorize(header.org_id)
        size = len(event.payload) + size_on_wire(history)
        with self._firing.admitted(size, header.org_id), _span("fire", "SERVER", header, event, caller):
            payload = payload_from(event.encoding, event.payload, read_only=True)
            work = self._engine.work(header.org_id, size, deadline)
            try:
                if work.must_wait_to_begin:
                    await work.give_way(self._shed_at(size))
                answer = await fire(self._engine, header, payload, encode, history, work)
            except PayloadError as error:
                raise Invalid(str(error)) from None
            except TimeoutError:
                if monotonic() < deadline:
                    raise Overloaded from None
                return Verdict.out_of_time(payload), None
        self._activity.count("calls", header.org_id)
        return answer

    async def work_in_turn(self, org_id: str, size: int) -> Work:
        """For all the points of a request to the gateway. It is shed here or never, since a reply is paid for."""
        work = self._engine.work(org_id, 0)
        try:
            if work.must_wait_to_begin:
                await work.give_way(self._shed_at(size))
        except TimeoutError:
            raise Overloaded from None
        return work

    async def fire_decoded(self, event: Incoming, fields: Mapping[str, Any], work: Work) -> Verdict:
        """For the gateway, which has authorized and admitted the request. The `fields` are read-only."""
        header = Header(event.id or self.new_id(), time(), event.point, event.org_id, event.agent_id, event.session_id)
        with _span("fire", "INTERNAL", header, event, Caller(None, {})):
            return await self._engine.fire(header, Payload.of(fields, read_only=True), lambda _: b"", work)

    def new_id(self) -> str:
        return self._engine.new_id()

    def count_call(self, org_id: str) -> None:
        self._activity.count("calls", org_id)

    def emit_later(self, event: Incoming, fields: Mapping[str, Any]) -> None:
        """For the gateway, which has authorized the request."""
        try:
            event = event._replace(payload=write_fields(fields))
        except (PayloadError, OverflowError, ValueError):
            self._count_put(event.point, event.org_id, "not_stored", 1)
            return
        accept = partial(self._accept, Caller(None, {}), event)
        self._own.add(Unsent(event.point, event.org_id, len(event.payload), accept))

    async def emit(self, caller: Caller, event: Incoming) -> None:
        await self._put([await self._accept(caller, event)])

    async def emit_batch(
        self, caller: Caller, events: Iterable[Incoming], *, can_keep: bool = False
    ) -> dict[int, Refused]:
        """By position, those that were rejected. The others are queued, or counted as dropped.

        For a caller who can keep them, the events of a shard that is away are rejected as `QueueUnavailable`.
        """
        envelopes, rejections = {}, {}
        async for index, event in self._slices.each(enumerate(events)):
            try:
                envelopes[index] = await self._accept(caller, event)
            except Refused as refused:
                rejections[index] = refused
        if envelopes and (unconfirmed := await self._put(list(envelopes.values()), can_keep)):
            indexes = list(envelopes)
            rejections |= {indexes[position]: QueueUnavailable() for position in unconfirmed}
        return dict(sorted(rejections.items()))

    def enforcing(self, caller: Caller, org_id: str, agent_id: str) -> tuple[list[str], bool]:
        """The points, and whether replies may stream."""
        org_id, agent_id = read_id("org_id", org_id), read_id("agent_id", agent_id)
        caller.authorize(org_id)
        hook_set = self._engine.hook_set
        return hook_set.enforcing(org_id, agent_id), hook_set.streams_replies(org_id, agent_id)

    async def awaits_operator(self, org_id: str, approval_id: str) -> bool:
        """True too while Redis is away, so that whoever waits goes on waiting."""
        try:
            return await self._approvals.is_pending(org_id, approval_id)
        except RedisUnavailable:
            return True

    def _shed_at(self, size: int) -> float:
        """A large call may wait longer for its first turn, since it costs more to send again."""
        return monotonic() + self._max_wait_s * (1 + size / _LARGE_CALL_BYTES)

    async def _ask_operator(
        self, header: Header, payload: Payload, request: NeedsApproval, deadline: float
    ) -> Denied | None:
        return await ask_operator(self._approvals, self._engine, header, payload, request, deadline)

    def _queue_denial(self, call: Header, header: Header, fields: dict[str, Any]) -> None:
        trace = tracing.current()

        async def prepare() -> Envelope:
            envelope = await self._prepare(header, MSGPACK, write_fields(fields))
            stored = payload_from(MSGPACK, envelope.payload, read_only=False).whole()
            self._activity.deny(call, fields | {name: stored.get(name, "") for name in ("Code", "Reason")})
            return envelope._replace(trace=trace)

        self._denials.add(Unsent(header.point, header.org_id, 0, prepare))  # Each is under 2 KB.

    def _queue_verdict(self, header: Header, call: AnsweredCall, size: int) -> None:
        async def prepare() -> Envelope:
            return await self._prepare(header, MSGPACK, write_fields(call.fields()))

        if not self._verdicts.add(Unsent(header.point, header.org_id, size, prepare)):
            call.numbered()

    async def _accept(self, caller: Caller, event: Incoming) -> Envelope:
        header = header_of(event, self._engine.new_id, blocking=False)
        caller.authorize(header.org_id)
        with _span("queue", "PRODUCER", header, event, caller):
            return await self._prepare(header, event.encoding, event.payload)

    async def _prepare(self, header: Header, encoding: str, data: bytes) -> Envelope:
        if self._engine.rewrites_before_storage(header.point):
            try:
                payload = payload_from(encoding, data, read_only=True)
                if rewritten := await self._engine.before_storage(header, payload, write_fields):
                    encoding, data = MSGPACK, rewritten
            except HookFailed as failure:
                raise NotStored(f"{failure}, so the event was not stored") from None
            except PayloadError as error:
                raise Invalid(str(error)) from None
        hooks = self._engine.hook_set.at(header.point)
        owed = [hook.name for hook in hooks if hook.covers(header)] if hooks else None
        return Envelope(header.id, *header[2:6], owed, tracing.current(), encoding, data)

    async def _put(self, envelopes: list[Envelope], may_be_partial: bool = False) -> list[int]:
        try:
            return await self.producer.put(envelopes, may_be_partial=may_be_partial)
        except RedisUnavailable:
            raise QueueUnavailable from None

    def _describe(self) -> dict[str, Any]:
        hook_set = self._engine.hook_set
        return {
            "kind": "front end",
            "revision": hook_set.revision or "",
            "hooks": describe_hooks([*hook_set.blocking, *hook_set.before_storage], self._budget_s),
            "open_breakers": self.breaker.count_open(),
            **{name: describe() for name, describe in self.describers.items()},
        }


def _span(verb: str, kind: str, header: Header, event: Incoming, caller: Caller) -> AbstractContextManager[None]:
    """It continues the event's trace, or else that of the call's headers."""
    if not tracing.is_on():
        return tracing.NO_SPAN
    parent = {"traceparent": event.traceparent, "tracestate": event.tracestate[:_MAX_TRACE_STATE]}
    if not event.traceparent:
        parent = {key: caller.headers[key] for key in parent if key in caller.headers}
    return tracing.span(f"{verb} {header.point}", kind, header, parent)
