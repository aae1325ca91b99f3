"""Refusals as gRPC statuses, and which statuses are worth a retry."""

from typing import Literal, NamedTuple

from google.protobuf.any_pb2 import Any as AnyMessage
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2  # type: ignore[import-untyped]
from grpc import StatusCode

from tenterhook._model.denials import clip, for_caller
from tenterhook.errors import Denied, HookFailed

DOMAIN = "tenterhook"
DETAILS_KEY = "grpc-status-details-bin"

# Trailers past about 8 KB turn into RESOURCE_EXHAUSTED at random. The message is percent-encoded, at up
# to three times its size, and repeated in the details, so it gets less of the reason than ErrorInfo does.
_REASON_BYTES_IN_MESSAGE = 512

RETRY: dict[StatusCode, Literal["always", "briefly", "never"]] = {
    # Nothing answered, or it asked us to come back.
    StatusCode.UNAVAILABLE: "always",
    StatusCode.DEADLINE_EXCEEDED: "always",
    StatusCode.CANCELLED: "always",
    # Perhaps only this front end or proxy, or only for a moment. A fire is not retried; an emitted event is.
    StatusCode.UNAUTHENTICATED: "briefly",
    StatusCode.UNIMPLEMENTED: "briefly",
    StatusCode.INTERNAL: "briefly",
    StatusCode.UNKNOWN: "briefly",
    StatusCode.ABORTED: "briefly",
    StatusCode.DATA_LOSS: "briefly",
    # About the event.
    StatusCode.INVALID_ARGUMENT: "never",
    StatusCode.FAILED_PRECONDITION: "never",
    StatusCode.PERMISSION_DENIED: "never",
    StatusCode.RESOURCE_EXHAUSTED: "never",
    StatusCode.OUT_OF_RANGE: "never",
    StatusCode.NOT_FOUND: "never",
    StatusCode.ALREADY_EXISTS: "never",
}
"""For both wires."""


class Status(NamedTuple):
    code: StatusCode
    message: str
    trailers: tuple[tuple[str, bytes], ...] = ()


def status_of(refusal: Denied | HookFailed, hook: str) -> Status:
    if isinstance(refusal, HookFailed):
        code = StatusCode.DEADLINE_EXCEEDED if refusal.cause == "timeout" else StatusCode.FAILED_PRECONDITION
        return _with_info(code, str(refusal), "HOOK_FAILED", kind="failure", hook=hook, cause=refusal.cause)
    denial = for_caller(refusal, hook)
    message = f"denied by hook {hook!r}: {Denied(denial.code, clip(denial.reason, _REASON_BYTES_IN_MESSAGE))}"
    about = {"kind": "denial", "hook": hook, "code": denial.code, "reason": denial.reason}
    return _with_info(StatusCode.FAILED_PRECONDITION, message, denial.code, **about)


def refusal_in(details: bytes) -> Denied | HookFailed | None:
    """The reverse of `status_of`, from the trailer `DETAILS_KEY`. None if the status is not one of those."""
    info = error_details_pb2.ErrorInfo()
    try:
        if not any(
            each.Unpack(info) and info.domain == DOMAIN for each in status_pb2.Status.FromString(details).details
        ):
            return None
    except DecodeError:
        return None
    about = info.metadata
    if about["kind"] == "denial":
        return for_caller(Denied(about["code"], about["reason"]), about["hook"])
    return HookFailed(about["hook"], about["cause"])


def _with_info(status_code: StatusCode, message: str, info_reason: str, /, **metadata: str) -> Status:
    detail = AnyMessage()
    detail.Pack(error_details_pb2.ErrorInfo(reason=info_reason, domain=DOMAIN, metadata=metadata))
    details = status_pb2.Status(code=status_code.value[0], message=message, details=[detail])
    return Status(status_code, message, ((DETAILS_KEY, details.SerializeToString()),))
