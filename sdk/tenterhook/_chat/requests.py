"""The body of a request to any of the three APIs, and of its response, as messages and tools."""

from typing import Any

from tenterhook._chat.build import Chat
from tenterhook._chat.messages import member, unread_in
from tenterhook._chat.responses import Conversation


def messages_in(request: Any, response: Any = None) -> tuple[list[Any], list[str]] | None:
    """With the system prompt first and the reply last, and names for what could not be read. None if it is no request.

    The items of the Responses shape become messages. The others stay as they are.
    """
    given = next((found for key in ("messages", "input") if (found := member(request, key)) is not None), None)
    if isinstance(given, str):
        given = [{"role": "user", "content": given}]
    if not isinstance(given, list):
        return None
    system = member(request, "system") or member(request, "instructions")
    messages = [*([{"role": "system", "content": system}] if system else []), *given, *_reply_in(response)]
    is_items = any(member(each, "type") and not member(each, "role") for each in messages)
    if not is_items and member(request, "messages") is not None:
        return messages, [name for each in messages for name in unread_in(each)]
    unread = [unread_in(each) for each in messages]
    known = [each for each, names in zip(messages, unread, strict=True) if not names or member(each, "role")]
    return Conversation(known).chat, [name for names in unread for name in names]


def tools_in(request: Any) -> list[Any] | None:
    """Wherever the API allows them."""
    lists = [member(request, "tools")]
    if isinstance(older := member(request, "functions"), list):
        lists.append([{"type": "function", "function": each} for each in older])
    if isinstance(items := member(request, "input"), list):
        lists += [member(each, "tools") for each in items if member(each, "type") == "additional_tools"]
    found = [each for each in lists if isinstance(each, list)]
    return [tool for each in found for tool in each] if found else None


def _reply_in(response: Any) -> list[Chat]:
    match response:
        case {"choices": [{"message": dict(message)}, *_]}:
            return [message]
        case {"output": list(items)}:
            return items
        case {"role": "assistant", "content": content}:
            return [{"role": "assistant", "content": content}]
    return []
