"""The methods of `upsquad.runtime.hook.v0alpha1.HookService`."""

from tenterhook import PayloadError
from tenterhook.host import POINTS, STRUCT, UUID, Status, clip, status_of, structs, v0alpha1
from tenterhook_service.frontend.errors import Invalid
from tenterhook_service.frontend.front_end import FrontEnd
from tenterhook_service.frontend.incoming import Caller, Incoming
from tenterhook_service.wires.rpc import Methods, Rpc

SERVICE = v0alpha1.SERVICE

_IS_BLOCKING = {name: point.blocking for name, point in POINTS.items() if "v0alpha1" in point.wires}


def methods(front_end: FrontEnd) -> Methods:
    async def fire_hook(data: bytes, caller: Caller, rpc: Rpc) -> bytes | Status:
        event = _incoming(data, caller, rpc, blocking=True)
        (rewrite, refusal, hook), _ = await front_end.fire(caller, event, v0alpha1.write_response, rpc.deadline)
        return rewrite.encoded if refusal is None else status_of(refusal, hook)

    async def fire_hook_async(data: bytes, caller: Caller, rpc: Rpc) -> bytes:
        await front_end.emit(caller, _incoming(data, caller, rpc, blocking=False))
        return b""

    return {"FireHook": (fire_hook, True), "FireHookAsync": (fire_hook_async, False)}


def _incoming(data: bytes, caller: Caller, rpc: Rpc, *, blocking: bool) -> Incoming:
    try:
        request = v0alpha1.read_request(data)
        _check_point(request.point, blocking)
        for field in ("session_id", "org_id", "agent_id"):
            if not UUID.fullmatch(value := getattr(request, field)):
                raise Invalid(f"{field} must be a UUID, not {clip(value, 64)!r}" if value else f"{field} is required")
        rpc.point = request.point
        if not blocking:  # Parsing is cheap, and refuses now what no worker could read later.
            structs.parse(request.payload)
    except PayloadError as error:
        raise Invalid(str(error)) from None
    return Incoming(caller.headers.get(v0alpha1.EVENT_ID_KEY, ""), *request[:4], STRUCT, request.payload)


def _check_point(point: str, blocking: bool) -> None:
    if point not in _IS_BLOCKING:
        choices = " or ".join(name for name, kind in _IS_BLOCKING.items() if kind is blocking)
        raise Invalid(f"hook_name must be {choices}, not {clip(point, 64)!r}")
    if _IS_BLOCKING[point] is not blocking:
        kind, method = ("async", "FireHookAsync") if blocking else ("blocking", "FireHook")
        raise Invalid(f"hook_name {point!r} is {kind}: call {method}")
