"""Checking messages and tools that will go to a model, in the Chat Completions shape."""

from typing import Any

from tenterhook._chat.build import Message, parts_of
from tenterhook._chat.tools import function_name
from tenterhook._model.frozen import FrozenList, freeze
from tenterhook.errors import PayloadError


def check_message(message: Any) -> None:
    match message:
        case {"role": "assistant"}:
            _call_ids(message)
        case {"role": "system" | "developer" | "user"} | {"role": "tool", "tool_call_id": str()}:
            pass
        case _:
            raise PayloadError("each message needs a known role, and a tool's result needs a tool_call_id")
    parts_of(message.get("content"))


def check_tool(tool: object) -> None:
    if not isinstance(tool, dict) or ("function" in tool and not function_name(tool)):
        raise PayloadError("each tool must be an object, and a function must have a name")


def user_message(given: object) -> Message:
    message = freeze({"role": "user", "content": given} if isinstance(given, str) else given)
    if not isinstance(message, dict) or message.get("role") != "user":
        raise PayloadError('a Turn starts with text, or with a message whose role is "user"')
    return message


def ai_message(given: object) -> Message:
    message = freeze(given)
    if not isinstance(message, dict) or message.get("role") != "assistant":
        raise PayloadError('a reply must be a message whose role is "assistant"')
    _call_ids(message)
    return message


def whole_history(given: object) -> FrozenList:
    """Messages from elsewhere, in which each tool call must be followed by its result."""
    messages = freeze(given)
    if not isinstance(messages, FrozenList):
        raise PayloadError("a history is a list of messages")
    owed: list[str] = []
    for message in messages:
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise PayloadError("each message must be an object with a role")
        if message["role"] != "tool":
            if owed:
                break
            owed = _call_ids(message)
        elif message.get("tool_call_id") in owed:
            owed.remove(message["tool_call_id"])
        else:
            raise PayloadError("a tool result has no call")
    if owed:
        raise PayloadError("a tool call has no result")
    return messages


def _call_ids(message: Message) -> list[str]:
    calls: Any = message.get("tool_calls") or []
    ids = []
    for call in calls if isinstance(calls, list) else [None]:
        match call:
            case {"id": str(call_id), "function": {"name": str(), "arguments": str()}}:
                ids.append(call_id)
            case _:
                raise PayloadError("each tool call needs an id, and a function with a name and arguments, all as text")
    return ids
