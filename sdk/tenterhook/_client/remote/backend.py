"""Each kind of call, on gRPC's threaded channels, which belong to no event loop."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import monotonic
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError
from grpc import StatusCode

from tenterhook._client.backend import STREAMS_REPLIES, Answer, Ids, Outgoing
from tenterhook._client.ledger import Ledger
from tenterhook._client.options import Options
from tenterhook._client.remote.attempt import Attempt, described
from tenterhook._client.remote.dialling import Dialler, addresses_in, check_not_forked
from tenterhook._client.remote.front_ends import HEALTH_CHECK, FrontEnd, FrontEnds
from tenterhook._client.remote.outbox import NotSent, Outbox
from tenterhook._client.remote.versions import WIRE_VERSIONS
from tenterhook._client.waiting import Pending
from tenterhook._model.denials import clip
from tenterhook._wire import v1
from tenterhook._wire.generated.hook_service_pb2 import (
    GetApprovalRequest,
    GetApprovalResponse,
    ListEnforcingPointsRequest,
    ListEnforcingPointsResponse,
    Rejection,
)
from tenterhook._wire.status import RETRY
from tenterhook.errors import Unavailable

T = TypeVar("T")


class Remote:
    def __init__(self, target: str | Sequence[str], options: Options, ledger: Ledger) -> None:
        check_not_forked()
        self._version, self._ledger = WIRE_VERSIONS[options.wire], ledger
        self._dialler = Dialler(options)
        self._front_ends = FrontEnds(addresses_in(target), self._dialler)
        self._outbox = Outbox(self._send, ledger, self._version.batch_events, self._version.batches_in_flight)
        self._attempted: dict[str, FrontEnd] = {}

    @property
    def has_others(self) -> bool:
        return self._front_ends.are_several

    def encode(self, fields: Mapping[str, Any]) -> bytes:
        return self._version.encode(fields)

    def fire(self, event: Outgoing, timeout_s: float) -> Pending[Answer]:
        session = event.ids.session_id if event.sent else ""
        return self._attempt(event.id, timeout_s, partial(self._fire, event), session)

    def enforcing(self, ids: Ids, timeout_s: float) -> Pending[frozenset[str]]:
        def read(data: bytes) -> frozenset[str]:
            response = ListEnforcingPointsResponse.FromString(data)
            return frozenset([*response.points, *[STREAMS_REPLIES] * response.streams_replies])

        request = ListEnforcingPointsRequest(org_id=ids.org_id, agent_id=ids.agent_id).SerializeToString()
        return self._call(ids.session_id, f"/{v1.SERVICE}/ListEnforcingPoints", request, read, timeout_s)

    def is_pending(self, ids: Ids, approval_id: str, timeout_s: float) -> Pending[bool]:
        def read(data: bytes) -> bool:
            return GetApprovalResponse.FromString(data).pending

        request = GetApprovalRequest(org_id=ids.org_id, approval_id=approval_id).SerializeToString()
        return self._call(approval_id, f"/{v1.SERVICE}/GetApproval", request, read, timeout_s)

    def reach(self, timeout_s: float) -> Pending[None]:
        return self._call("", HEALTH_CHECK, b"", lambda _: None, timeout_s)

    def probe(self) -> None:
        self._front_ends.probe()

    def emit_now(self, event: Outgoing, timeout_s: float) -> Pending[None]:
        def read(data: bytes) -> None:
            for rejection in self._version.read_rejections(data):
                raise Unavailable(f"the event was rejected: {clip(rejection.message, 300)}")

        return self._call(
            event.id, self._version.emit_method, self._version.write_batch([event], False), read, timeout_s
        )

    def emit(self, event: Outgoing) -> None:
        self._outbox.add(event)

    def is_idle(self) -> bool:
        return not self._ledger.events

    def close(self, timeout_s: float) -> None:
        self._outbox.stop()
        self._front_ends.close()
        self._outbox.join(timeout_s)

    def _call(self, key: str, method: str, request: bytes, read: Callable[[bytes], T], timeout_s: float) -> Pending[T]:
        return self._attempt(key, timeout_s, lambda attempt: attempt.unary(method, request, self._metadata(key), read))

    def _attempt(
        self, key: str, timeout_s: float, start: Callable[[Attempt[T]], None], session: str = ""
    ) -> Pending[T]:
        """While one attempt with this `key` is under way, another goes to a different front end."""
        attempt: Attempt[T] = Attempt(monotonic() + timeout_s, partial(self._attempted.pop, key, None))
        try:
            attempt.front_end = self._attempted[key] = self._front_ends.pick(self._attempted.get(key), session)
        except Unavailable as error:
            attempt.fail(error)
        else:
            attempt.run(start)
        return attempt

    def _fire(self, event: Outgoing, attempt: Attempt[Answer]) -> None:
        version, sent = self._version, event.sent

        def unary(attempt: Attempt[Answer]) -> None:
            request = version.write_fire(event._replace(payload=sent.within(event.payload)) if sent else event)
            attempt.unary(version.fire_method, request, self._metadata(event.id), version.read_answer)

        if version.has_stream and (stream := attempt.front_end.stream()):
            attempt.streamed(stream, event, unary)
        else:
            unary(attempt)

    def _send(self, events: Sequence[Outgoing], timeout_s: float) -> Sequence[Rejection]:
        """Returns any that were rejected, or raises `NotSent`."""
        request = self._version.write_batch(events, True)
        try:
            front_end = self._front_ends.pick()
            reply = front_end.method(self._version.emit_method)(request, timeout_s, self._metadata(events[0].id))
            front_end.heard(StatusCode.OK)
            return self._version.read_rejections(reply)
        except grpc.RpcError as error:
            front_end.heard(code := error.code())
            front_end.is_suspect = RETRY[code] != "never"
            if code is StatusCode.DEADLINE_EXCEEDED:
                self.probe()
            raise NotSent(code, described(code, error.details(), front_end)) from None
        except DecodeError:
            raise NotSent(StatusCode.INTERNAL, f"the answer of {front_end.address} does not parse") from None
        except (Unavailable, ValueError) as error:  # The latter: its connection has just been closed.
            raise NotSent(StatusCode.UNAVAILABLE, str(error)) from None

    def _metadata(self, event_id: str) -> tuple[tuple[str, str], ...]:
        header = self._version.id_header
        return (*self._dialler.metadata, (header, event_id)) if header else self._dialler.metadata
