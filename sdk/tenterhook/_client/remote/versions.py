"""Each version of the wire, as a client writes and reads it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tenterhook._client.backend import Answer, Outgoing
from tenterhook._model.denials import for_caller
from tenterhook._wire import documents, structs, v0alpha1, v1
from tenterhook._wire.encodings import MSGPACK, payload_from
from tenterhook._wire.generated.hook_service_pb2 import EmitRequest, EmitResponse, FireRequest, FireResponse, Rejection
from tenterhook.errors import NeedsApproval


class WireVersion(NamedTuple):
    encode: Callable[[Mapping[str, Any]], bytes]
    fire_method: str
    write_fire: Callable[[Outgoing], bytes]
    read_answer: Callable[[bytes], Answer]
    emit_method: str
    write_batch: Callable[[Sequence[Outgoing], bool], bytes]
    """Its second argument says whether we can keep some of them."""
    read_rejections: Callable[[bytes], Sequence[Rejection]]
    batch_events: int
    batches_in_flight: int
    has_stream: bool = False
    id_header: str = ""
    """For a version whose messages have no event id."""


def _fields(event: Outgoing) -> dict[str, Any]:
    event_id, point, (org_id, agent_id, session_id), payload, trace = event[:5]
    return {
        "id": event_id,
        "point": point,
        "org_id": org_id,
        "agent_id": agent_id,
        "session_id": session_id,
        "msgpack": payload,
        **(trace or {}),
    }


def fire_request(event: Outgoing) -> dict[str, Any]:
    return {"event": _fields(event), "can_ask": True, "can_wait": True}


def answer_in(response: FireResponse) -> Answer:
    changes = payload_from(MSGPACK, data, read_only=False).whole() if (data := response.msgpack) else {}
    if not response.HasField("needs_approval"):
        return Answer(changes)
    denial = response.needs_approval
    asks = NeedsApproval(denial.code, denial.reason, approver="operator" if denial.approval_id else "caller")
    asks.approval_id = denial.approval_id
    return Answer(changes, for_caller(asks, denial.hook))


def _write_v0alpha1(event: Outgoing) -> bytes:
    return v0alpha1.write_request(v0alpha1.Request(event.point, *event.ids, event.payload))


WIRE_VERSIONS = {
    "v1": WireVersion(
        encode=documents.write_msgpack,
        fire_method=f"/{v1.SERVICE}/Fire",
        write_fire=lambda event: FireRequest(**fire_request(event)).SerializeToString(),
        read_answer=lambda data: answer_in(FireResponse.FromString(data)),
        emit_method=f"/{v1.SERVICE}/Emit",
        write_batch=lambda events, can_keep: EmitRequest(
            events=map(_fields, events), can_keep=can_keep
        ).SerializeToString(),
        read_rejections=lambda data: EmitResponse.FromString(data).rejections,
        batch_events=512,
        batches_in_flight=1,  # So that all of a client's events are accepted in order, whatever their sessions.
        has_stream=True,
    ),
    "v0alpha1": WireVersion(
        encode=structs.encode,
        fire_method=f"/{v0alpha1.SERVICE}/FireHook",
        write_fire=_write_v0alpha1,
        read_answer=lambda data: Answer(v0alpha1.read_response(data)),
        emit_method=f"/{v0alpha1.SERVICE}/FireHookAsync",
        write_batch=lambda events, _: _write_v0alpha1(events[0]),
        read_rejections=lambda data: [],
        batch_events=1,
        batches_in_flight=8,
        id_header=v0alpha1.EVENT_ID_KEY,
    ),
}
