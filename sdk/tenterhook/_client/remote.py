"""The back end that calls front ends. It uses gRPC's threaded channels, which belong to no event loop."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from time import monotonic
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError
from grpc import StatusCode

from tenterhook._client.backend import Answer, Ids, Outgoing, Unreachable
from tenterhook._client.dialling import Dialler, addresses_in, check_not_forked
from tenterhook._client.front_ends import HEALTH_CHECK, FrontEnd, FrontEnds
from tenterhook._client.ledger import Ledger
from tenterhook._client.options import Options
from tenterhook._client.outbox import NotSent, Outbox
from tenterhook._client.versions import WIRE_VERSIONS
from tenterhook._model.denials import clip
from tenterhook._wire import v1
from tenterhook._wire.generated.hook_service_pb2 import ListEnforcingPointsRequest, ListEnforcingPointsResponse
from tenterhook._wire.status import DETAILS_KEY, RETRY, refusal_in
from tenterhook.errors import HookFailed, PayloadError, TenterhookError, Unavailable

T = TypeVar("T")

_ENDED = "the client is closed, or the process is exiting"
# A DEADLINE_EXCEEDED this close to our own deadline is our own, not a front end's report of a slow hook.
_OWN_DEADLINE_S = 0.01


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

    def fire(self, event: Outgoing, timeout_s: float) -> Future[Answer]:
        version = self._version
        return self._call(event.id, version.fire_method, version.write_fire(event), version.read_answer, timeout_s)

    def enforcing(self, ids: Ids, timeout_s: float) -> Future[frozenset[str]]:
        def read(data: bytes) -> frozenset[str]:
            return frozenset(ListEnforcingPointsResponse.FromString(data).points)

        request = ListEnforcingPointsRequest(org_id=ids.org_id, agent_id=ids.agent_id).SerializeToString()
        return self._call(ids.session_id, f"/{v1.SERVICE}/ListEnforcingPoints", request, read, timeout_s)

    def reach(self, timeout_s: float) -> Future[None]:
        return self._call("", HEALTH_CHECK, b"", lambda _: None, timeout_s)

    def probe(self) -> None:
        self._front_ends.probe()

    def emit_now(self, event: Outgoing, timeout_s: float) -> Future[None]:
        def read(data: bytes) -> None:
            for rejection in self._version.read_rejections(data):
                raise Unavailable(f"the event was rejected: {clip(rejection, 300)}")

        return self._call(event.id, self._version.emit_method, self._version.write_batch([event]), read, timeout_s)

    def emit(self, event: Outgoing) -> None:
        self._outbox.add(event)

    def is_idle(self) -> bool:
        return not self._ledger.events

    def close(self, timeout_s: float) -> None:
        self._outbox.stop()
        self._front_ends.close()
        self._outbox.join(timeout_s)

    def _call(self, key: str, method: str, request: bytes, read: Callable[[bytes], T], timeout_s: float) -> Future[T]:
        """While one attempt with this `key` is under way, another goes to a different front end."""
        outcome: Future[T] = Future()
        ends = monotonic() + timeout_s
        try:
            front_end = self._front_ends.pick(avoid=self._attempted.get(key))
            call = front_end.method(method).future(request, timeout_s, self._metadata(key))
        except ValueError:  # Its connection has just been closed, or replaced.
            outcome.set_exception(Unreachable(_ENDED))
            return outcome
        except (Unavailable, RuntimeError) as error:
            outcome.set_exception(error if isinstance(error, Unavailable) else Unavailable(_ENDED))
            return outcome
        self._attempted[key] = front_end

        def ended(call: Any) -> None:
            self._attempted.pop(key, None)
            failure = None if call.code() is StatusCode.OK else _failure(call, front_end, ends)
            front_end.heard(call.code() if isinstance(failure, Unreachable) else StatusCode.OK)
            with suppress(InvalidStateError):  # Nobody is waiting any more.
                if failure:
                    return outcome.set_exception(failure)
                try:
                    outcome.set_result(read(call.result()))
                except Unavailable as error:
                    outcome.set_exception(error)
                except (DecodeError, PayloadError):
                    outcome.set_exception(Unavailable(f"the answer of {front_end.address} does not parse"))

        outcome.add_done_callback(lambda outcome: outcome.cancelled() and call.cancel())
        call.add_done_callback(ended)
        return outcome

    def _send(self, events: Sequence[Outgoing], timeout_s: float) -> list[str]:
        """Returns why any were rejected, or raises `NotSent`."""
        request = self._version.write_batch(events)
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
            raise NotSent(code, _described(error, front_end)) from None
        except DecodeError:
            raise NotSent(StatusCode.INTERNAL, f"the answer of {front_end.address} does not parse") from None
        except (Unavailable, ValueError) as error:  # The latter: its connection has just been closed.
            raise NotSent(StatusCode.UNAVAILABLE, str(error)) from None

    def _metadata(self, event_id: str) -> tuple[tuple[str, str], ...]:
        header = self._version.id_header
        return (*self._dialler.metadata, (header, event_id)) if header else self._dialler.metadata


def _failure(call: Any, front_end: FrontEnd, ends: float) -> TenterhookError:
    code = call.code()
    if refusal := refusal_in(dict(call.trailing_metadata() or ()).get(DETAILS_KEY, b"")):
        return refusal
    # Another implementation says no more than these.
    if code is StatusCode.FAILED_PRECONDITION:
        failed = HookFailed("")
        failed.add_note(_described(call, front_end))
        return failed
    if code is StatusCode.DEADLINE_EXCEEDED and monotonic() < ends - _OWN_DEADLINE_S:
        return HookFailed("", "timeout")
    return (Unreachable if RETRY[code] == "always" else Unavailable)(_described(call, front_end))


def _described(call: Any, front_end: FrontEnd) -> str:
    hint = '; if it serves only v0alpha1, give wire="v0alpha1"' if call.code() is StatusCode.UNIMPLEMENTED else ""
    return f"{front_end.address}: {call.code().name}: {clip(call.details() or '', 300)}{hint}"
