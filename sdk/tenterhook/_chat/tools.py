"""Reading a tool's definition."""

from typing import Any

from tenterhook._chat.messages import member


def function_name(tool: object) -> str | None:
    """Of a function in the Chat Completions shape. A hosted tool has none."""
    match tool:
        case {"function": {"name": str(name)}}:
            return name
    return None


def tool_name(tool: Any) -> str:
    """A tool is a name, or a definition in any shape. A hosted tool has only a type."""
    definition = member(tool, "function") or member(tool, "custom") or tool
    name = tool if isinstance(tool, str) else member(definition, "name") or member(tool, "type")
    return name if isinstance(name, str) else ""
