"""The messages of `tenterhook.v1.HookService`, as a front end reads and writes them."""

from collections.abc import Mapping
from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message
from grpc import StatusCode

from tenterhook._engine.chain import Verdict
from tenterhook._model.names import MAX_ID_BYTES, normal_id, suggest
from tenterhook._model.points import POINTS
from tenterhook._wire import documents, fitting
from tenterhook._wire.encodings import JSON, MSGPACK
from tenterhook._wire.generated.hook_service_pb2 import Denial, Event, FireResponse
from tenterhook._wire.status import Refused, Status, as_told, clip, status_of
from tenterhook.errors import Denied, NeedsApproval

M = TypeVar("M", bound=Message)

SERVICE = "tenterhook.v1.HookService"
DENIAL_KEY = "tenterhook-denial-bin"
MAX_EVENTS = 1000

_IS_BLOCKING = {name: point.blocking for name, point in POINTS.items() if "v1" in point.wires}


def parse(kind: type[M], data: bytes) -> M:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise invalid(f"the bytes do not parse as {kind.__name__}") from None


def read_point(point: str, *, blocking: bool) -> str:
    if _IS_BLOCKING.get(point) is blocking:
        return point
    if point in _IS_BLOCKING:
        raise invalid(f"point {point!r} is {'async: call Emit' if blocking else 'blocking: call Fire'}")
    choices = [name for name, kind in _IS_BLOCKING.items() if kind is blocking]
    raise invalid(f"point {clip(point, 64)!r} is not one that callers fire; {suggest(point, choices)}")


def check_id(field: str, value: str) -> str:
    if 0 < len(value.encode()) <= MAX_ID_BYTES:
        return value
    raise invalid(f"{field} is longer than {MAX_ID_BYTES} bytes" if value else f"{field} is required")


def read_id(field: str, value: str) -> str:
    # Most ids are in lower case already, and need no closer look.
    return value if check_id(field, value) == value.lower() else normal_id(value)


def read_payload(event: Event) -> tuple[str, bytes]:
    """Its encoding and its bytes."""
    return (MSGPACK, event.msgpack) if event.HasField("msgpack") else (JSON, event.json)


def write_changes(encoding: str, changes: Mapping[str, Any]) -> bytes:
    return fitting(documents.write_msgpack(changes) if encoding == MSGPACK else documents.write_json(changes))


def write_verdict(verdict: Verdict, encoding: str, *, can_ask: bool) -> bytes | Status:
    rewrite, refusal, hook = verdict
    changes: dict[str, Any] = {encoding: rewrite.encoded} if rewrite.encoded else {}
    if refusal is None:
        return FireResponse(**changes).SerializeToString()
    if not isinstance(refusal, Denied):
        return status_of(refusal, hook)
    told = as_told(refusal, hook)
    denial = Denial(hook=hook, code=told.code, reason=told.reason)
    if can_ask and isinstance(refusal, NeedsApproval):
        return FireResponse(**changes, needs_approval=denial).SerializeToString()
    status = status_of(refusal, hook)
    return status._replace(trailers=(*status.trailers, (DENIAL_KEY, denial.SerializeToString())))


def invalid(message: str) -> Refused:
    return Refused(StatusCode.INVALID_ARGUMENT, message)
