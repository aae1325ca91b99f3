"""Pydantic AI's messages and tools in the chat format, and rewrites put back onto them."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import messages as native
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from tenterhook._chat import build
from tenterhook._chat.build import Chat
from tenterhook._chat.messages import text_of
from tenterhook._chat.patching import patched
from tenterhook.errors import PayloadError


@dataclass(frozen=True, slots=True)
class _Piece:
    """What is one message in the chat format: the instructions, a response, or one part of a request."""

    value: Any
    request: native.ModelRequest | None = None


class Conversation:
    def __init__(self, messages: Sequence[native.ModelMessage], parameters: ModelRequestParameters) -> None:
        self._instructions = parameters.instruction_parts or []
        self._pieces = [_Piece(self._instructions)] if self._instructions else []
        for message in messages:
            if isinstance(message, native.ModelRequest):
                self._pieces += [_Piece(part, message) for part in message.parts]
            else:
                self._pieces.append(_Piece(message))
        self._views = [as_chat(piece.value) for piece in self._pieces]
        self.chat = [view for view in self._views if view]

    def rewritten(self, after: list[Chat]) -> tuple[list[native.ModelMessage], list[native.InstructionPart]]:
        def write(new: Chat, old: _Piece | None) -> _Piece:
            return _Piece(written(new, old and old.value), old.request if old else None)

        pieces = patched(self._pieces, self._views, after, write)
        instructions = next((piece.value for piece in pieces if isinstance(piece.value, list)), [])
        # Each request also holds its instructions as text.
        restated: Any = {} if instructions is self._instructions else {"instructions": _joined(instructions) or None}
        messages: list[Any] = []
        last = None
        for piece in pieces:
            if isinstance(piece.value, native.ModelResponse):
                messages.append(piece.value)
            elif piece.value is not instructions:
                if not messages or isinstance(messages[-1], native.ModelResponse) or piece.request is not last:
                    messages.append(replace(piece.request or native.ModelRequest([]), parts=[], **restated))
                messages[-1].parts.append(piece.value)
                last = piece.request
        return messages, instructions


def as_chat(value: Any) -> Chat | None:
    match value:
        case list():
            return {"role": "system", "content": _joined(value)}
        case native.ModelResponse():
            return build.assistant(list(map(_view_of_reply, value.parts)))
        case native.SystemPromptPart():
            return {"role": "system", "content": value.content}
        case native.UserPromptPart():
            return {"role": "user", "content": build.content(map(_view, _items(value.content)))}
        case native.ToolReturnPart():
            return build.tool_result(value.tool_call_id, value.tool_name, build.content(map(_view, _returned(value))))
        case native.RetryFeedbackPart():  # The framework speaks here, so it does not start a new turn.
            return {"role": "developer", "content": str(value.content)}
    return None


def written(new: Chat, old: Any) -> Any:
    content = new.get("content")
    if new["role"] == "assistant":
        old = old or native.ModelResponse([])
        after = [*build.parts_of(content), *build.calls_of(new)]
        return replace(old, parts=patched(old.parts, list(map(_view_of_reply, old.parts)), after, _part_of_reply))
    if new["role"] == "user":
        old = old or native.UserPromptPart("")
        items = _patched(_items(old.content), content)
        return replace(old, content=_plain(items) if isinstance(old.content, str) else items)
    if new["role"] == "tool":
        old = old or native.ToolReturnPart(new.get("name", ""), "", new["tool_call_id"])
        # As a plain part: a typed one, such as a tool search's, cannot hold text.
        kept: Any = {name: getattr(old, name) for name in ("metadata", "timestamp", "outcome", "ui_visibility")}
        return native.ToolReturnPart(old.tool_name, _plain(_patched(_returned(old), content)), old.tool_call_id, **kept)
    if isinstance(old, list):
        return _instructions(old, text_of(new))
    return replace(old or native.SystemPromptPart(""), content=text_of(new))


def result_of(returned: Any) -> Any:
    return build.content(map(_view, _items_of_result(returned)))


def with_result(returned: Any, content: Any) -> Any:
    items = _patched(_items_of_result(returned), content)
    if not isinstance(returned, native.ToolReturn):
        return _plain(items)
    own = len(items) - len(_items(returned.content or ""))
    value, extra = (items[:own], items[own:]) if own > 0 else (items, [])
    return replace(returned, return_value=_plain(value), content=extra or None)


def specs_of(parameters: ModelRequestParameters) -> list[Chat]:
    own = [build.tool_spec(t.name, t.description, t.parameters_json_schema) for t in parameters.function_tools]
    return own + [{"type": each.kind, "id": each.unique_id} for each in parameters.native_tools]


def with_tools(parameters: ModelRequestParameters, before: list[Chat], after: list[Chat]) -> ModelRequestParameters:
    natives: list[Any] = [*parameters.function_tools, *parameters.native_tools]
    tools = patched(natives, before, after, _tool)
    return replace(
        parameters,
        function_tools=[each for each in tools if isinstance(each, ToolDefinition)],
        native_tools=[each for each in tools if not isinstance(each, ToolDefinition)],
    )


def _tool(spec: Chat, old: Any) -> ToolDefinition:
    if "function" not in spec:
        raise PayloadError("a hook can remove a hosted tool, but not add or change one")
    function = spec["function"]
    schema = deepcopy(function.get("parameters") or {"type": "object", "properties": {}})
    tool: ToolDefinition = old or ToolDefinition(name=function["name"])
    return replace(tool, description=function.get("description"), parameters_json_schema=schema)


def _instructions(old: list[native.InstructionPart], text: str) -> list[native.InstructionPart]:
    """Each paragraph stays in its part, since a provider's cache ends where the static parts do."""
    paragraphs = [(index, each) for index, part in enumerate(old) for each in part.content.split("\n\n")]
    before, after = [build.text(each) for _, each in paragraphs], list(map(build.text, text.split("\n\n")))
    owned: dict[int, list[str]] = {}
    owner = 0
    for index, paragraph in patched(paragraphs, before, after, lambda new, was: (was[0] if was else 0, new["text"])):
        owned.setdefault(owner := max(owner, index), []).append(paragraph)
    return [replace(old[index], content="\n\n".join(each)) for index, each in owned.items()]


def _joined(instructions: list[native.InstructionPart]) -> str:
    return "\n\n".join(part.content for part in instructions)


def _items(content: Any) -> list[Any]:
    return ([content] if content else []) if isinstance(content, str) else list(content)


def _plain(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 and isinstance(items[0], str) else items or ""


def _returned(part: native.ToolReturnPart) -> list[Any]:
    return [*_items(part.model_response_str(wrap_if_error=False)), *part.files]


def _items_of_result(returned: Any) -> list[Any]:
    if isinstance(returned, native.ToolReturn):
        return [*_items_of_result(returned.return_value), *_items(returned.content or "")]
    return _returned(native.ToolReturnPart("", returned, ""))


def _patched(items: list[Any], content: Any) -> list[Any]:
    new = patched(items, list(map(_view, items)), build.parts_of(content), _item)
    # A marker whose text has gone would come first, which providers refuse.
    return new[1:] if new and isinstance(new[0], native.CachePoint) and new[0] is not items[0] else new


def _view(item: Any) -> Chat | None:
    match item:
        case str():
            return build.text(item)
        case native.TextContent():
            return build.text(item.content)
        case native.ImageUrl():
            return build.image(item.url)
        case native.BinaryContent() if item.is_image:
            return build.image(item.data_uri)
        case native.CachePoint():
            return None
    return {"type": "file", "file": {"file_id": item.identifier}}


def _item(part: Chat, old: Any) -> Any:
    if part["type"] == "text":
        return replace(old, content=part["text"]) if isinstance(old, native.TextContent) else part["text"]
    if part["type"] == "image_url":
        url = part["image_url"]["url"]
        return native.BinaryContent.from_data_uri(url) if url.startswith("data:") else native.ImageUrl(url)
    raise PayloadError("a hook can add or change only text and images")


def _view_of_reply(part: Any) -> Chat | None:
    match part:
        case native.TextPart(content=text) | native.CompactionPart(content=str(text)):
            return build.text(text)
        case native.ToolCallPart():
            return build.tool_call(part.tool_call_id, part.tool_name, part.args)
    return None


def _part_of_reply(part: Chat, old: Any) -> Any:
    if part["type"] == "function":
        call = old or native.ToolCallPart(part["function"]["name"], tool_call_id=part["id"])
        return replace(call, tool_name=part["function"]["name"], args=part["function"]["arguments"])
    if part["type"] != "text":
        raise PayloadError("a hook can add only text and tool calls to a reply")
    if isinstance(old, native.TextPart):  # Its details, such as logprobs, and its citations describe the old text.
        return replace(old, content=part["text"], provider_details=None, citations=None)
    return replace(old or native.TextPart(""), content=part["text"])
