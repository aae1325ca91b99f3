"""OpenAI's Responses."""

import json
import uuid
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from tenterhook._chat import build
from tenterhook._chat.apis.api import Entry, Native, objects, role_in, string
from tenterhook._chat.apis.parted import PartedApi
from tenterhook._chat.apis.texts import BREAK
from tenterhook._chat.build import Chat
from tenterhook._chat.messages import parse_arguments, text_of
from tenterhook._chat.responses import content_of, with_content, with_output, written_reply
from tenterhook.errors import PayloadError

_WITH_TOOLS = ("additional_tools", "tool_search_output")
_SEALED = ("reasoning", "compaction", "item_reference")
_OF_THE_MODEL = ("_call", "_request", "_list_tools", "program", "program_output")
_WITH_JSON_ARGUMENTS = ("function_call", "mcp_approval_request")
# Of an item, all but what it says.
_FRAME = frozenset(
    {"type", "id", "call_id", "status", "role", "name", "namespace", "caller", "created_by", "execution", "async"}
    | {"approval_request_id", "encrypted_content", "fingerprint", "pending_safety_checks", "environment"}
    | {"internal_chat_message_metadata_passthrough", "metadata"}
)


class Responses(PartedApi):
    conversation_field = "input"
    system_field = "instructions"
    held_elsewhere_fields = ("previous_response_id", "conversation")
    parts_field = "output"
    neighbours_run_on = False

    def entries(self, items: Sequence[Native], start: int) -> list[Entry]:
        entries = []
        for is_reply, run in groupby(items, _is_the_models):
            for group in [list(run)] if is_reply else ([item] for item in run):
                end, tools = start + len(group), group[0].get("tools") if group[0].get("type") in _WITH_TOOLS else None
                entries.append(Entry(start, end, group, self._view(group), objects(tools)))
                start = end
        return entries

    def written(self, view: Chat, old: Any) -> Any:
        if view["role"] == "assistant":
            return written_reply(view, old or [], self._parts, self._item_for)
        if view["role"] == "tool":
            item = old[0] if old else {"type": "function_call_output", "call_id": view["tool_call_id"]}
            return [_with_output(item, view)]
        item = old[0] if old else {"role": view["role"]}
        if not _is_a_message(item):
            return [_with_fields(item, part) for part in build.parts_of(view.get("content"))]
        return [{**item, "content": with_content(item.get("content"), view.get("content"))}]

    def items(self, natives: Sequence[Any]) -> list[Native]:
        return [item for group in natives for item in group]

    def with_tools(self, native: Any, tools: list[Native]) -> Any:
        return [{**native[0], "tools": tools}] if tools or native[0]["type"] == "tool_search_output" else None

    def system(self, views: Sequence[Chat], old: Any) -> Any:
        return BREAK.join(map(text_of, views))

    def tool(self, field: str, view: Chat, old: Native | None) -> Native:
        return {"type": "function", **super().tool(field, view, old)}

    def texts_of(self, part: Native) -> list[str]:
        if not _is_a_message(part) or part.get("role", "assistant") != "assistant":
            return []
        content = part.get("content")
        if isinstance(content, str):
            return [content]
        return [string(each.get(text_key(each))) for each in objects(content)]

    def with_texts(self, part: Native | None, texts: list[str]) -> Native:
        if part is None:
            new = {"type": "message", "id": f"msg_{uuid.uuid4().hex}", "role": "assistant", "status": "completed"}
            return {**new, "content": [_with_text({}, text) for text in texts]}
        if isinstance(part["content"], str):
            return {**part, "content": texts[0]}
        return {**part, "content": list(map(_with_text, part["content"], texts))}

    def call_of(self, part: Native) -> Chat | None:
        kind = string(part.get("type"))
        call_id, name = string(part.get("call_id") or part.get("id")), string(part.get("name"))
        if kind in _WITH_JSON_ARGUMENTS:
            return build.tool_call(call_id, name, part.get("arguments"))
        is_hosted = part.get("execution") == "server" or "container" in str((part.get("environment") or {}).get("type"))
        if not kind.endswith("_call") or (kind != "custom_tool_call" and (is_hosted or not part.get("call_id"))):
            return None
        return build.tool_call(call_id, name or kind.removesuffix("_call"), _fields(part))

    def with_call(self, part: Native | None, call: Chat) -> Native:
        function = call["function"]
        part = part or {"type": "function_call", "call_id": call["id"], "status": "completed"}
        if part["type"] in _WITH_JSON_ARGUMENTS:
            return {**part, **function}
        named = {"name": function["name"]} if "name" in part else {}
        return _with_fields(part, {"fields": parse_arguments(function["arguments"])}) | named

    def with_parts(self, body: Native, parts: list[Native]) -> Native:
        copy = {"output_text": text_of(self.reply(parts))} if "output_text" in body else {}
        return {**body, "output": parts, **copy}

    def _view(self, group: list[Native]) -> Chat | None:
        first = group[0]
        if _is_the_models(first):
            parts = [part for item in group for part in self._parts(item)]
            return build.assistant(parts) if parts else None
        if first.get("type") in _WITH_TOOLS:
            return None
        if _is_a_message(first):
            return {"role": role_in(first), "content": _content(first.get("content"))}
        if "output" in first:
            return build.tool_result(string(first.get("call_id") or first.get("id")), "", _output(first))
        return {"role": "user", "content": [_as_part(first)]}

    def _parts(self, item: Native) -> list[Chat]:
        if _is_a_message(item):
            return build.parts_of(_content(item.get("content")))
        return [] if _is_sealed(item) else [self.call_of(item) or _as_part(item)]

    def _item_for(self, part: Chat, old: Native | None) -> Native:
        if part["type"] == "function":
            return self.with_call(old, part)
        if part["type"] == "item" and old:
            return _with_fields(old, part)
        return old or {"role": "assistant", "content": ""}


def text_key(part: Native) -> str:
    return "refusal" if part.get("type") == "refusal" else "text"


def _is_a_message(item: Native) -> bool:
    return item.get("type") == "message" or (item.get("type") is None and "role" in item)


def _is_sealed(item: Native) -> bool:
    """Reasoning, or a reference to something that the provider holds."""
    return item.get("type") in _SEALED or item.keys() <= {"id", "type"}


def _is_the_models(item: Native) -> bool:
    if _is_a_message(item):
        return item.get("role") == "assistant"
    return _is_sealed(item) or string(item.get("type")).endswith(_OF_THE_MODEL)


def _content(content: Any) -> Any:
    return content_of(content if isinstance(content, str) else objects(content))


def _fields(item: Native) -> Native:
    picture = "result" if item.get("type") == "image_generation_call" else None
    return {key: value for key, value in item.items() if key not in _FRAME and key != picture}


def _as_part(item: Native) -> Chat:
    """For an item that the chat format has no word for. Hooks still see what it says."""
    return {"type": "item", "item_type": item.get("type"), "fields": _fields(item)}


def _with_fields(item: Native, part: Chat) -> Native:
    if not isinstance(part.get("fields"), dict):
        raise PayloadError("a hook may change only the fields of a part whose type is item")
    old = _fields(item)
    return {**{key: value for key, value in item.items() if key not in old}, **part["fields"]}


def _is_content(output: Any) -> bool:
    is_parts = isinstance(output, list) and all(isinstance(each, dict) and "type" in each for each in output)
    return is_parts or isinstance(output, str | None)


def _output(item: Native) -> Any:
    output = item["output"]
    if item.get("type") == "computer_call_output":
        return objects([output])
    return content_of(output) if _is_content(output) else json.dumps(output, ensure_ascii=False)


def _with_output(item: Native, view: Chat) -> Native:
    if item.get("type") == "computer_call_output":  # It has no room for words, so a withheld one is an empty picture.
        picture = view["content"][0] if isinstance(view["content"], list) else {"type": "computer_screenshot"}
        return {**item, "output": picture}
    return with_output(item if _is_content(item.get("output")) else {**item, "output": None}, view)


def _with_text(part: Native, text: str) -> Native:
    """Its annotations and logprobs describe the old text."""
    if part.get(text_key(part)) == text:
        return part
    if part.get("type") == "refusal":
        return {"type": "refusal", "refusal": text}
    return {"type": "output_text", "text": text, "annotations": []}
