"""What a wire hands to the front end, and the checks that it must pass whichever wire that is."""

from collections.abc import Callable, Mapping
from time import time
from typing import NamedTuple

from tenterhook.host import MAX_ID_BYTES, POINTS, Header, clip, normal_id, suggest
from tenterhook_service.frontend.errors import Forbidden, Invalid

_IS_BLOCKING = {name: point.blocking for name, point in POINTS.items() if point.wires}


class Incoming(NamedTuple):
    """An event as it was sent."""

    id: str
    point: str
    org_id: str
    agent_id: str
    session_id: str
    encoding: str
    payload: bytes
    traceparent: str = ""
    tracestate: str = ""


class Caller(NamedTuple):
    orgs: frozenset[str] | None
    """Those that it may fire as. None is any."""
    headers: Mapping[str, str]

    def authorize(self, org_id: str) -> None:
        if self.orgs is not None and org_id not in self.orgs:
            raise Forbidden("this token may not fire for that org_id")


def header_of(event: Incoming, new_id: Callable[[], str], *, blocking: bool) -> Header:
    if _IS_BLOCKING.get(point := event.point) is not blocking:
        if point in _IS_BLOCKING:
            raise Invalid(f"point {point!r} is {'async: call Emit' if blocking else 'blocking: call Fire'}")
        choices = [name for name, kind in _IS_BLOCKING.items() if kind is blocking]
        raise Invalid(f"point {clip(point, 64)!r} is not one that callers fire; {suggest(point, choices)}")
    event_id, ids = event.id or new_id(), event[2:5]
    # Most are short, and in lower case already, which one look at them all shows.
    if not (all(ids) and len((joined := "".join(ids)).encode()) <= MAX_ID_BYTES and joined == joined.lower()):
        ids = read_id("org_id", ids[0]), read_id("agent_id", ids[1]), read_id("session_id", ids[2])
    return Header(_check_id("id", event_id), time(), point, *ids)


def read_id(field: str, value: str) -> str:
    return normal_id(_check_id(field, value))


def _check_id(field: str, value: str) -> str:
    if 0 < len(value.encode()) <= MAX_ID_BYTES:
        return value
    raise Invalid(f"{field} is longer than {MAX_ID_BYTES} bytes" if value else f"{field} is required")
