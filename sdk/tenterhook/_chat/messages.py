"""Reading a message in any shape: who speaks, its text, its tool calls and its tool results."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tenterhook._model.frozen import freeze
from tenterhook._model.payload import fold
from tenterhook.errors import PayloadError

ROLES = ("system", "developer", "user", "assistant", "tool", "function")


class ToolUse(NamedTuple):
    id: str
    name: str
    arguments: Any
    """As the model wrote them: JSON text, an object, or a custom tool's free text."""


class ToolResult(NamedTuple):
    call_id: str
    name: str
    content: Any


def member(value: Any, name: str) -> Any:
    """A field of a message or a tool, under any spelling, as with a payload's own."""
    if not isinstance(value, Mapping):
        return None
    if name in value:
        return value[name]
    wanted = fold(name)
    return next((item for key, item in value.items() if fold(key) == wanted), None)


def role_of(message: Any) -> str:
    """A tool's result has the role `tool` in every shape, and an item that the model made has `assistant`."""
    role = member(message, "role")
    if role is None:
        return "tool" if _string(message, "type").endswith(("_output", "_response")) else "assistant"
    role = str(role).lower()
    return "tool" if role == "function" or (role == "user" and _parts(message, "tool_result")) else role


def text_of(message: Any) -> str:
    content = member(message, "content")
    if isinstance(content, list):
        return "".join(_string(part, "text") for part in content)
    return content if isinstance(content, str) else ""


def calls_in(message: Any) -> list[ToolUse]:
    if calls := member(message, "tool_calls"):
        if not (isinstance(calls, list) and all(isinstance(call, Mapping) for call in calls)):
            raise PayloadError("tool_calls must be a list of objects")
        return [_use(call, member(call, "function") or member(call, "custom") or call) for call in calls]
    if member(older := member(message, "function_call"), "name"):
        return [_use(older, older)]
    if member(message, "type") in ("function_call", "custom_tool_call"):
        return [_use(message, message)]
    return [_use(part, part) for part in _parts(message, "tool_use")]


def results_in(message: Any) -> list[ToolResult]:
    if role_of(message) != "tool":
        return []
    if parts := _parts(message, "tool_result"):
        return [ToolResult(_string(part, "tool_use_id"), "", member(part, "content")) for part in parts]
    if member(message, "role") is None:
        return [ToolResult(_string(message, "call_id"), "", member(message, "output"))]
    return [ToolResult(_string(message, "tool_call_id"), _string(message, "name"), member(message, "content"))]


def parse_arguments(text: str) -> Mapping[str, Any]:
    try:
        arguments = json.loads(text.strip() or "{}")
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        raise PayloadError("the arguments are not a JSON object")
    return freeze(arguments)  # type: ignore[no-any-return]


def steps_in(roles: Sequence[str]) -> int:
    """How many replies the model has given since the user last spoke."""
    count = 0
    for role in reversed(roles):
        if role == "user":
            break
        count += role == "assistant"
    return count


def kept_after_denial(roles: Sequence[str], *, was_admitted: bool) -> int:
    """How many messages stay in a thread: as in `AgentLoop`, the whole steps that the hooks have let through."""
    keep = len(roles)
    if not roles or roles[-1] == "assistant":
        return keep
    if roles[-1] == "tool" and not was_admitted:
        keep = max((index for index, role in enumerate(roles) if role == "assistant"), default=keep)
    while keep and roles[keep - 1] == "user":
        keep -= 1
    return keep


def _use(call: Any, function: Any) -> ToolUse:
    arguments = member(function, "arguments") or member(function, "input") or {}
    return ToolUse(_string(call, "call_id") or _string(call, "id"), _string(function, "name"), arguments)


def _parts(message: Any, kind: str) -> list[Any]:
    content = member(message, "content")
    return [part for part in content if member(part, "type") == kind] if isinstance(content, list) else []


def _string(value: Any, name: str) -> str:
    return found if isinstance(found := member(value, name), str) else ""
