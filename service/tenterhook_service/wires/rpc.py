"""What every RPC goes through: a token, admission, a metric, and a status for whatever goes wrong."""

import asyncio
import logging
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager
from time import monotonic
from typing import Any

import grpc
from prometheus_client import CollectorRegistry
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector

from tenterhook._model import tracing
from tenterhook._model.events import Header
from tenterhook._model.failures import describe
from tenterhook._wire.status import Refused, Status
from tenterhook_service.config.settings import Settings
from tenterhook_service.frontend.access import Orgs, Tokens
from tenterhook_service.frontend.admission import Admission
from tenterhook_service.wires.overload import Overload
from tenterhook_workers.fleet.timings import Timings
from tenterhook_workers.queue.store import RedisUnavailable

log = logging.getLogger("tenterhook")

_MAX_TRACE_STATE = 512
_NO_QUEUE = Status(grpc.StatusCode.UNAVAILABLE, "the queue did not confirm the event, which may still have been stored")
_INTERNAL = Status(grpc.StatusCode.INTERNAL, "the front end failed; its log says where")


class Rpc:
    """One call. Its handler sets `point` once that is known to be valid, since it becomes a label."""

    __slots__ = ("_context", "arrived", "orgs", "point")

    def __init__(self, context: Any) -> None:
        self._context = context
        self.arrived = monotonic()
        self.orgs: Orgs = None
        self.point = ""

    def span(
        self, verb: str, header: Header, traceparent: str = "", tracestate: str = ""
    ) -> AbstractContextManager[None]:
        """For `fire` or `queue`. It continues the event's trace, or else that of the call's headers."""
        if not tracing.is_on():
            return tracing.NO_SPAN
        parent = {"traceparent": traceparent, "tracestate": tracestate[:_MAX_TRACE_STATE]}
        if not traceparent:
            parent = {key: value for key, value in self._context.invocation_metadata() or () if key in parent}
        return tracing.span(f"{verb} {header.point}", "SERVER" if verb == "fire" else "PRODUCER", header, parent)

    @property
    def deadline(self) -> float:
        remaining_s: float | None = self._context.time_remaining()
        return math.inf if remaining_s is None else monotonic() + remaining_s


Handler = Callable[[bytes, Rpc], Awaitable[bytes | Status]]


class Methods(Collector):
    """Handlers get bytes and parse them, since gRPC answers UNKNOWN when its own parsing fails."""

    def __init__(self, settings: Settings, tokens: Tokens | None, registry: CollectorRegistry) -> None:
        self._tokens = tokens
        self.overload = Overload(settings.max_wait_ms / 1000)
        # Apart, so that async calls which wait for a frozen Redis never crowd out a guard.
        self._admissions = {
            blocking: Admission(settings.max_in_flight, settings.max_in_flight_bytes, self.overload)
            for blocking in (True, False)
        }
        self._durations: defaultdict[tuple[str, str, str], Timings] = defaultdict(Timings)
        registry.register(self)

    def collect(self) -> Iterator[HistogramMetricFamily]:
        family = HistogramMetricFamily(
            "tenterhook_rpc_duration_seconds", "How long a call took.", labels=["method", "point", "code"]
        )
        for labels, timings in self._durations.items():
            timings.add_to(family, *labels)
        yield family

    def unary(self, method: str, handler: Handler, *, blocking: bool) -> "grpc.RpcMethodHandler[bytes, bytes]":
        tokens, admission = self._tokens, self._admissions[blocking]

        async def handle(request: bytes, context: Any) -> bytes:
            rpc, code = Rpc(context), "CANCELLED"
            try:
                try:
                    if tokens:
                        rpc.orgs = tokens.authenticate(context.invocation_metadata())
                    admission.enter(len(request), rpc.arrived)
                    try:
                        answer = await handler(request, rpc)
                    finally:
                        admission.leave(len(request))
                except (Exception, asyncio.CancelledError) as error:
                    answer = _status_for(error)
                if isinstance(answer, bytes):
                    code = "OK"
                    return answer
                code = answer.code.name
                context.set_code(answer.code)
                context.set_details(answer.message)
                context.set_trailing_metadata(answer.trailers)
                return b""
            finally:
                self._durations[method, rpc.point, code].observe(monotonic() - rpc.arrived)

        return grpc.unary_unary_rpc_method_handler(handle)


def _status_for(error: BaseException) -> Status:
    if isinstance(error, Refused):
        return error.status
    if isinstance(error, RedisUnavailable):
        return _NO_QUEUE
    if (task := asyncio.current_task()) and task.cancelling():
        raise error
    log.error("a call failed: %s", describe(error))
    return _INTERNAL
