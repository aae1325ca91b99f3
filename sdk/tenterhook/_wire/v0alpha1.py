"""The messages of `upsquad.runtime.hook.v0alpha1.HookService`, from and to bytes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from grpc import StatusCode

from tenterhook._model.names import UUID
from tenterhook._model.points import POINTS
from tenterhook._wire import MAX_MESSAGE_BYTES, structs
from tenterhook._wire.generated.raw_pb2 import RawCommon, RawRequest, RawResponse
from tenterhook._wire.status import Refused, clip
from tenterhook.errors import PayloadError

SERVICE = "upsquad.runtime.hook.v0alpha1.HookService"

_IS_BLOCKING = {name: point.blocking for name, point in POINTS.items() if "v0alpha1" in point.wires}


class Request(NamedTuple):
    point: str
    org_id: str
    agent_id: str
    session_id: str
    payload: bytes


def read_request(data: bytes, *, blocking: bool) -> Request:
    try:
        request = RawRequest.FromString(data)
    except DecodeError:
        raise _invalid("common does not parse: the bytes are not a request of this service") from None
    if not request.HasField("common"):
        raise _invalid("common is required, with hook_name, session_id, org_id and agent_id")
    common = request.common
    point = common.hook_name
    if _IS_BLOCKING.get(point) is not blocking:
        raise _wrong_point(point, blocking)
    session_id = _uuid("session_id", common.session_id)
    org_id = _uuid("org_id", common.org_id)
    return Request(point, org_id, _uuid("agent_id", common.agent_id), session_id, b"".join(common.payload))


def write_request(request: Request) -> bytes:
    common = RawCommon(
        hook_name=request.point,
        session_id=request.session_id,
        org_id=request.org_id,
        agent_id=request.agent_id,
        payload=[request.payload],
    )
    return RawRequest(common=common).SerializeToString()


def write_response(changes: Mapping[str, Any]) -> bytes:
    data = RawResponse(output=[structs.encode(changes)]).SerializeToString()
    if len(data) > MAX_MESSAGE_BYTES:
        raise PayloadError("the changes are larger than the limit of 16 MiB")
    return data


def read_response(data: bytes) -> dict[str, Any]:
    keys, read = structs.source(structs.parse(b"".join(RawResponse.FromString(data).output)), read_only=False)
    return {key: read(key) for key in keys}


def _uuid(field: str, value: str) -> str:
    if UUID.fullmatch(value):
        return value.lower()
    raise _invalid(f"{field} must be a UUID, not {clip(value, 64)!r}" if value else f"{field} is required")


def _wrong_point(point: str, blocking: bool) -> Refused:
    if point in _IS_BLOCKING:
        kind, method = ("async", "FireHookAsync") if blocking else ("blocking", "FireHook")
        return _invalid(f"hook_name {point!r} is {kind}: call {method}")
    choices = " or ".join(name for name, kind in _IS_BLOCKING.items() if kind is blocking)
    return _invalid(f"hook_name must be {choices}, not {clip(point, 64)!r}")


def _invalid(message: str) -> Refused:
    return Refused(StatusCode.INVALID_ARGUMENT, message)
