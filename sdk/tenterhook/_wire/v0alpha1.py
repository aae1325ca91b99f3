"""The messages of `upsquad.runtime.hook.v0alpha1.HookService`, from and to bytes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from tenterhook._wire import MAX_MESSAGE_BYTES, structs
from tenterhook._wire.generated.raw_pb2 import RawCommon, RawRequest, RawResponse
from tenterhook.errors import PayloadError

SERVICE = "upsquad.runtime.hook.v0alpha1.HookService"
EVENT_ID_KEY = "tenterhook-event-id"
"""An optional header, since the messages have no field by which to know a retry."""


class Request(NamedTuple):
    point: str
    org_id: str
    agent_id: str
    session_id: str
    payload: bytes


def read_request(data: bytes) -> Request:
    try:
        request = RawRequest.FromString(data)
    except DecodeError:
        raise PayloadError("common does not parse: the bytes are not a request of this service") from None
    if not request.HasField("common"):
        raise PayloadError("common is required, with hook_name, session_id, org_id and agent_id")
    common = request.common
    return Request(common.hook_name, common.org_id, common.agent_id, common.session_id, b"".join(common.payload))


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
