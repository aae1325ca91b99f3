"""Reading a tool's definition."""

from collections.abc import Callable
from typing import Any

from tenterhook._chat.messages import member
from tenterhook._model.aliases import Unreadable
from tenterhook._model.payload import fold

Test = Callable[[str], bool]

_DEFINITIONS = ("function", "custom", "toolSpec", "systemTool")
_GROUPS = ("tools", "functiondeclarations")
_HOSTED = (
    "cachepoint",
    "googlesearch",
    "googlesearchretrieval",
    "googlemaps",
    "filesearch",
    "computeruse",
    "retrieval",
)


def function_name(tool: object) -> str | None:
    """Of a function in the Chat Completions shape. A hosted tool has none."""
    match tool:
        case {"function": {"name": str(name)}}:
            return name
    return None


def kept_tools(tools: list[Any], permits: Test, denies: Test) -> list[Any]:
    """Those that are permitted, and of each group of tools its permitted members. Raises if one cannot be read."""
    return [kept for tool in tools if (kept := _kept(tool, permits, denies)) is not None]


def _kept(tool: Any, permits: Test, denies: Test) -> Any:
    if isinstance(tool, str):
        return tool if permits(tool) else None
    if not isinstance(tool, dict):
        raise _unreadable()
    if len(tool) == 2 and tool.get("type") == "function" and (name := function_name(tool)):  # As nearly all are.
        return tool if permits(name) else None
    if group := _key_of_list(tool, _GROUPS):
        if isinstance(name := member(tool, "name"), str):  # A namespace, whose members are also known as NAME.MEMBER.
            members = [] if denies(name) else kept_tools(tool[group], lambda each: not denies(f"{name}.{each}"), denies)
        else:
            members = tool[group]
        members = kept_tools(members, permits, denies)
        # Gemini can have hosted tools in the same object, as empty ones.
        hosted = {key: value for key, value in tool.items() if value == {} and permits(key)}
        others = {key: value for key, value in tool.items() if value != {}}
        return others | hosted | {group: members} if members else hosted or None
    if not all(map(permits, _names_of(tool))):
        return None
    if listed := _key_of_list(tool, ("allowedtools",)):  # Of a hosted MCP server. An empty list could mean all.
        members = kept_tools(tool[listed], lambda each: not denies(each), denies)
        return {**tool, listed: members} if members or not tool[listed] else None
    return tool


def _names_of(tool: dict[str, Any]) -> list[str]:
    """A hosted tool has no name, and is known by its type."""
    names = [member(each, "name") for each in (tool, *(member(tool, key) for key in _DEFINITIONS))]
    if found := [name for name in names if isinstance(name, str) and name.strip()]:
        return found
    kind = member(tool, "type")
    if any(member(value, "name") for value in tool.values()) or kind in ("function", "custom"):
        raise _unreadable()
    if isinstance(kind, str):
        return [kind]
    if tool and all(value == {} or fold(key) in _HOSTED for key, value in tool.items()):
        return list(tool)
    raise _unreadable()


def _key_of_list(tool: dict[str, Any], names: tuple[str, ...]) -> str | None:
    return next((key for key, value in tool.items() if isinstance(value, list) and fold(key) in names), None)


def _unreadable() -> Unreadable:
    return Unreadable(
        'an item of Tools has no name that can be read: send {"type": "function", "function": {"name": ...}}'
    )
