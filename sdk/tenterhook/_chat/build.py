"""Making messages in the Chat Completions shape, which hooks see whatever the framework."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tenterhook.errors import PayloadError

Message = Mapping[str, Any]
Chat = dict[str, Any]
"""A message, a part of one, a tool call or a tool's description."""


def text(value: str) -> Chat:
    return {"type": "text", "text": value}


def image(url: str) -> Chat:
    return {"type": "image_url", "image_url": {"url": url}}


def tool_call(call_id: str, name: str, arguments: object) -> Chat:
    written = arguments if isinstance(arguments, str) else json.dumps(arguments or {}, ensure_ascii=False, default=str)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": written}}


def tool_spec(name: str, description: str | None, parameters: Mapping[str, Any]) -> Chat:
    return {"type": "function", "function": {"name": name, "description": description or "", "parameters": parameters}}


def content(parts: Iterable[Chat | None]) -> Any:
    """Plain text if that is all there is. None stands for a part that hooks do not see."""
    shown = [part for part in parts if part and part["type"] != "function"]
    if len(shown) == 1 and shown[0]["type"] == "text":
        return shown[0]["text"]
    return shown or ""


def assistant(parts: Sequence[Chat | None]) -> Chat:
    calls = [part for part in parts if part and part["type"] == "function"]
    if not calls:
        return {"role": "assistant", "content": content(parts)}
    return {"role": "assistant", "content": content(parts) or None, "tool_calls": calls}


def tool_result(call_id: str, name: str, result: object) -> Chat:
    return {"role": "tool", "tool_call_id": call_id, "name": name, "content": result}


def parts_of(given: object) -> list[Chat]:
    """The parts of some content that a hook returned."""
    if given is None or isinstance(given, str):
        return [text(given)] if given else []
    if isinstance(given, list) and all(map(_is_part, given)):
        return list(given)
    raise PayloadError("a message's content must be text, or a list of parts that each have a type")


def calls_of(message: Message) -> list[Chat]:
    return [{**call, "type": "function"} for call in message.get("tool_calls") or ()]


def _is_part(part: object) -> bool:
    match part:
        case {"type": "text", "text": str()} | {"type": "image_url", "image_url": {"url": str()}}:
            return True
        case {"type": str(kind)}:
            return kind not in ("text", "image_url", "function")
    return False
