"""Reading a message in any shape: who speaks, its text, its tool calls and its tool results."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tenterhook._model.aliases import Unreadable
from tenterhook._model.frozen import freeze
from tenterhook._model.payload import fold
from tenterhook.errors import PayloadError

ROLES = ("system", "developer", "user", "assistant", "tool", "function")

_PLAIN_ROLES = ("user", "assistant", "tool", "system")
_USUAL_KEYS = frozenset(
    {"role", "content", "tool_calls", "tool_call_id", "name", "id", "type", "function", "arguments", "text"}
)
_ARGUMENTS = ("arguments", "input", "args", "action", "operation")
_PARTS = re.compile(
    r"(input_|output_|summary_|reasoning_)?(text|image|audio|file)|image_url|refusal|document|search_result"
    r"|(redacted_)?thinking|reasoning|compaction|container_upload|tool_(use|result|reference|addition|removal)"
    r"|(server|mcp)_tool_use|\w+_tool_result"
)
_ITEMS = re.compile(
    r"message|reasoning|compaction|item_reference|additional_tools|mcp_(list_tools|approval_re(quest|sponse))"
    r"|\w+_call(_output)?|tool_search_output"
)
_MAY_BE_A_CALL = re.compile("tool|function|call|role|message", re.IGNORECASE)


class ToolUse(NamedTuple):
    id: str
    name: str
    arguments: Any
    """As the model wrote them: JSON text, or an object. A custom tool's free text is under `input`."""


class ToolResult(NamedTuple):
    call_id: str
    name: str
    content: Any


def member(value: Any, name: str) -> Any:
    """A field of a message or a tool, under any spelling, as with a payload's own."""
    if not isinstance(value, (dict, Mapping)):  # The first is far quicker to test.
        return None
    if name in value:
        return value[name]
    if _USUAL_KEYS.issuperset(value):
        return None
    wanted = fold(name)
    return next((item for key, item in value.items() if fold(key) == wanted), None)


def role_of(message: Any) -> str:
    """A tool's result has the role `tool` in every shape, and an item that the model made has `assistant`."""
    if _is_plain(message):
        return message["role"]  # type: ignore[no-any-return]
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


def paragraphs_of(message: Any) -> list[str]:
    """The text of each of its parts."""
    content = message.get("content")
    return [text_of({"content": [part]}) for part in content] if isinstance(content, list) else [text_of(message)]


def calls_in(message: Any) -> list[ToolUse]:
    if calls := member(message, "tool_calls"):
        if not (isinstance(calls, list) and all(isinstance(call, Mapping) for call in calls)):
            raise Unreadable("tool_calls must be a list of objects")
        return [_use(call, member(call, "function") or member(call, "custom") or call) for call in calls]
    if member(older := member(message, "function_call"), "name"):
        return [_use(older, older)]
    if (kind := _string(message, "type")).endswith("_call") and member(message, "call_id"):
        return [_use(message, message, kind.removesuffix("_call"))]
    return [_use(part, part) for part in _parts(message, "tool_use")]


def results_in(message: Any) -> list[ToolResult]:
    if role_of(message) != "tool":
        return []
    if parts := _parts(message, "tool_result"):
        return [ToolResult(_string(part, "tool_use_id"), "", member(part, "content")) for part in parts]
    if member(message, "role") is None:
        return [ToolResult(_string(message, "call_id"), "", member(message, "output"))]
    return [ToolResult(_string(message, "tool_call_id"), _string(message, "name"), member(message, "content"))]


def unread_in(message: Any) -> list[str]:
    """Names for whatever in a message is in none of the shapes that we know."""
    if not isinstance(message, Mapping):
        return ["a message that is not an object"]
    role, kind, content = member(message, "role"), _string(message, "type"), member(message, "content")
    if role is None:
        return [] if _ITEMS.fullmatch(kind) else [f"a message of type {kind[:40]!r} with no role"]
    if str(role).lower() not in ROLES:
        return [f"the role {str(role)[:40]!r}"]
    if content is None and member(message, "parts"):
        return ["a message with parts and no content"]
    if not isinstance(content, list) or str(role).lower() in ("tool", "function"):  # A tool returns what it likes.
        return []
    kinds = (_string(part, "type") or next(iter(part), "") for part in content if isinstance(part, Mapping))
    return [f"a part of type {kind[:40]!r}" for kind in kinds if not _PARTS.fullmatch(kind)]


def check_readable(message: Any) -> None:
    """Providers keep adding kinds of part, so only one that could be a tool's call or result is refused."""
    if _is_plain(message):
        return
    for unread in filter(_MAY_BE_A_CALL.search, unread_in(message)):
        raise Unreadable(f"Messages has {unread}: send Chat Completions, Responses or Anthropic messages")


def parse_arguments(text: str) -> Mapping[str, Any]:
    try:
        arguments = json.loads(text.strip() or "{}")
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        raise PayloadError("the arguments are not a JSON object")
    return freeze(arguments)  # type: ignore[no-any-return]


def _is_plain(message: Any) -> bool:
    """Text under a usual role, as most messages are. It needs no search for a spelling or a shape."""
    return isinstance(message, dict) and type(message.get("content")) is str and message.get("role") in _PLAIN_ROLES


def _use(call: Any, function: Any, kind: str = "") -> ToolUse:
    key = next((key for key in _ARGUMENTS if member(function, key)), "")
    arguments = member(function, key) or {}
    if key in ("action", "operation") or (key == "input" and isinstance(arguments, str)):
        arguments = {key: arguments}
    return ToolUse(_string(call, "call_id") or _string(call, "id"), _string(function, "name") or kind, arguments)


def _parts(message: Any, kind: str) -> list[Any]:
    content = member(message, "content")
    return [part for part in content if member(part, "type") == kind] if isinstance(content, list) else []


def _string(value: Any, name: str) -> str:
    return found if isinstance(found := member(value, name), str) else ""
