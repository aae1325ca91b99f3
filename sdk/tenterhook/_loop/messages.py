"""The little of the chat format that the loop relies on."""

from collections.abc import Mapping
from typing import Any

from tenterhook._model.frozen import FrozenList, freeze
from tenterhook._operations.payloads import Message
from tenterhook.errors import PayloadError


def text_of(message: Message) -> str:
    content = message.get("content")
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content if isinstance(part, Mapping))
    return content if isinstance(content, str) else ""


def name_in(spec: object) -> str | None:
    """Of a tool's description. A hosted tool has none."""
    match spec:
        case {"function": {"name": str(name)}}:
            return name
    return None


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
