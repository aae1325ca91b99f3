"""What every RPC goes through: admission, a metric, and a gRPC status for whatever goes wrong."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass
from time import monotonic
from typing import Any

import grpc
from grpc import StatusCode

from tenterhook.host import POINTS, Status, describe, log
from tenterhook_service.frontend import errors
from tenterhook_service.frontend.front_end import FrontEnd
from tenterhook_service.frontend.incoming import Caller
from tenterhook_service.wires.overload import Overload

CODES: dict[type[errors.Refused], StatusCode] = {
    errors.Invalid: StatusCode.INVALID_ARGUMENT,
    errors.Unauthenticated: StatusCode.UNAUTHENTICATED,
    errors.Forbidden: StatusCode.PERMISSION_DENIED,
    errors.NotStored: StatusCode.FAILED_PRECONDITION,
    # Not RESOURCE_EXHAUSTED, as gRPC's own limit would answer: callers do not retry that.
    errors.Overloaded: StatusCode.UNAVAILABLE,
    errors.QueueUnavailable: StatusCode.UNAVAILABLE,
}


@dataclass(slots=True)
class Rpc:
    context: Any
    point: str = ""
    """For the call's metric."""

    @property
    def deadline(self) -> float:
        remaining_s: float | None = self.context.time_remaining()
        return math.inf if remaining_s is None else monotonic() + remaining_s


Handler = Callable[[bytes, Caller, Rpc], Awaitable[bytes | Status]]
Methods = dict[str, tuple[Handler, bool]]
"""By name, each with whether it is blocking. They parse for themselves: when gRPC fails to, it answers UNKNOWN."""


def unary(
    method: str, handler: Handler, blocking: bool, front_end: FrontEnd, overload: Overload
) -> "grpc.RpcMethodHandler[bytes, bytes]":
    async def handle(request: bytes, context: Any) -> bytes:
        rpc, code, arrived = Rpc(context), "CANCELLED", monotonic()
        try:
            try:
                caller = front_end.caller(headers_of(context))
                with nullcontext() if blocking else front_end.admitted_to_emit(len(request)):
                    if overload.is_late(arrived):
                        raise errors.Overloaded
                    answer = await handler(request, caller, rpc)
            except (Exception, asyncio.CancelledError) as error:
                answer = status_for(error)
            if isinstance(answer, bytes):
                code = "OK"
                return answer
            code = answer.code.name
            context.set_code(answer.code)
            context.set_details(answer.message)
            context.set_trailing_metadata(answer.trailers)
            return b""
        finally:  # No label takes a value that a caller makes up.
            front_end.call_metrics.observe(
                method, rpc.point if rpc.point in POINTS else "", code, monotonic() - arrived
            )

    return grpc.unary_unary_rpc_method_handler(handle)


def headers_of(context: Any) -> dict[str, str]:
    return dict(reversed(context.invocation_metadata() or ()))


def status_for(error: BaseException) -> Status:
    if isinstance(error, errors.Refused):
        return Status(CODES[type(error)], str(error))
    if (task := asyncio.current_task()) and task.cancelling():
        raise error
    log.error("a call failed: %s", describe(error))
    return Status(StatusCode.INTERNAL, "the front end failed; its log says where")
