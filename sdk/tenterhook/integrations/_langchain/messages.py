"""LangChain's messages and tools in the chat format, and rewrites put back onto them."""

import json
from copy import deepcopy
from functools import lru_cache
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.messages.tool import invalid_tool_call, tool_call
from langchain_core.utils.function_calling import convert_to_openai_tool

from tenterhook._chat import build
from tenterhook._chat.build import Chat
from tenterhook._chat.messages import parse_arguments
from tenterhook._chat.patching import patched
from tenterhook.errors import PayloadError

_COPIES_OF_CALLS = ("tool_use", "tool_call", "function_call", "custom_tool_call", "invalid_tool_call")


def role_of(message: Any) -> str:
    if role := _role_of_kind(message.__class__):
        return role
    role = getattr(message, "role", "")
    return role if role in ("assistant", "system", "developer") else "user"


def as_chat(message: Any) -> Chat:
    if (role := _role_of_kind(message.__class__)) == "assistant":
        asked = [*message.tool_calls, *message.invalid_tool_calls]
        calls = [build.tool_call(call["id"] or "", call["name"] or "", call["args"]) for call in asked]
        return build.assistant([*_views(message), *calls])
    if role == "tool":
        return build.tool_result(message.tool_call_id, message.name or "", content_of(message))
    return {"role": role_of(message), "content": content_of(message)}


def content_of(message: BaseMessage) -> Any:
    return message.content if type(message.content) is str else build.content(_views(message))


def written(new: Chat, old: BaseMessage | None) -> BaseMessage:
    if old is None:
        if new["role"] == "tool":
            old = ToolMessage("", tool_call_id=new["tool_call_id"], name=new.get("name"))
        else:
            old = {"assistant": AIMessage, "user": HumanMessage}.get(new["role"], SystemMessage)("")
    message = with_content(old, new.get("content"))
    if isinstance(message, AIMessage) and build.calls_of(new) != (before := build.calls_of(as_chat(old))):
        _set_calls(message, build.calls_of(new), before)
    return message


def with_content(old: BaseMessage, content: Any) -> BaseMessage:
    if isinstance(old.content, str) and not isinstance(content, list):
        return old.model_copy(update={"content": content or ""})
    blocks = patched(_blocks(old), _views(old), build.parts_of(content), _block)
    return old.model_copy(update={"content": blocks or ""})


def spec_of(tool: Any) -> Chat:
    """A hosted tool is a dict in its provider's own format."""
    if isinstance(tool, dict) and not tool.keys() & {"parameters", "input_schema"}:
        return tool
    return convert_to_openai_tool(tool)


@lru_cache(64)
def _role_of_kind(kind: Any) -> str:
    """Kept, since `isinstance` is slow on these classes, and a history has thousands of messages."""
    roles = {AIMessage: "assistant", ToolMessage: "tool", SystemMessage: "system"}
    return next((role for base, role in roles.items() if issubclass(kind, base)), "")


def _blocks(message: BaseMessage) -> list[Any]:
    content = message.content
    return content if isinstance(content, list) else [content] if content else []


def _views(message: BaseMessage) -> list[Chat | None]:
    is_reply = _role_of_kind(message.__class__) == "assistant"
    return [_view(block, is_reply) for block in _blocks(message)]


def _view(block: Any, is_reply: bool) -> Chat | None:
    match block:
        case str(text) | {"type": "text" | "input_text" | "output_text", "text": str(text)}:
            return build.text(text)
        case {"type": "custom_tool_call_output", "output": str(text)}:
            return build.text(text)
        case {"type": "image_url", "image_url": str(url) | {"url": str(url)}} | {"type": "image", "url": str(url)}:
            return build.image(url)
        case {"type": "image", "base64": str(data), "mime_type": str(kind)}:
            return build.image(f"data:{kind};base64,{data}")
        case {"type": "image", "source": {"data": str(data), "media_type": str(kind)}}:
            return build.image(f"data:{kind};base64,{data}")
        case {"text": str(text)} if "type" not in block:
            return build.text(text)
        case {"type": str()} if not is_reply:
            return block  # type: ignore[no-any-return]
    return None


def _block(part: Chat, old: Any) -> Any:
    if part["type"] == "text" and isinstance(old, dict):
        return {**old, "output" if old.get("type") == "custom_tool_call_output" else "text": part["text"]}
    return deepcopy(part)


def _set_calls(message: AIMessage, calls: list[Chat], before: list[Chat]) -> None:
    message.tool_calls, message.invalid_tool_calls = [], []
    for call in calls:
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        try:
            parsed = deepcopy(dict(parse_arguments(arguments)))
            message.tool_calls.append(tool_call(name=name, args=parsed, id=call["id"]))
        except PayloadError:
            message.invalid_tool_calls.append(invalid_tool_call(name=name, args=arguments, id=call["id"]))
    # Providers keep their own copy of each call, which would bring the old arguments back.
    stale = {call["id"] for call in before if call not in calls}
    message.additional_kwargs = {
        key: value for key, value in message.additional_kwargs.items() if key not in ("tool_calls", "function_call")
    }
    if isinstance(message.content, list):
        now = {call["id"]: call for call in message.tool_calls}
        copies = (_copy_of(block, now) if _id_of_copy(block) in stale else block for block in message.content)
        message.content = [block for block in copies if block is not None]


def _id_of_copy(block: Any) -> Any:
    is_call = isinstance(block, dict) and block.get("type") in _COPIES_OF_CALLS
    return block.get("call_id", block.get("id")) if is_call else None


def _copy_of(block: Any, calls: dict[Any, Any]) -> Any:
    """Brought up to date, since it may hold an id, a signature or a cache marker that the provider wants back."""
    if (call := calls.get(_id_of_copy(block))) is None or block["type"] == "invalid_tool_call":
        return None
    arguments = deepcopy(call["args"])
    field, value = {
        "tool_use": ("input", arguments),
        "tool_call": ("args", arguments),
        "function_call": ("arguments", json.dumps(arguments, ensure_ascii=False)),
        "custom_tool_call": ("input", next(iter(arguments.values()), "")),
    }[block["type"]]
    return {key: item for key, item in block.items() if key != "partial_json"} | {"name": call["name"], field: value}
