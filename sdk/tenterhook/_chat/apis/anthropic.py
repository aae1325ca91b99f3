"""Anthropic's Messages."""

from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Any

from tenterhook._chat import build
from tenterhook._chat.apis.api import Entry, Native, objects, role_in, string
from tenterhook._chat.apis.parted import PartedApi
from tenterhook._chat.build import Chat
from tenterhook._chat.messages import parse_arguments
from tenterhook._chat.patching import patched

_HOSTED_CALLS = ("server_tool_use", "mcp_tool_use")
_APART = ("tool_result", "tool_addition", "tool_removal")
"""Blocks that are each an entry of their own."""


class Messages(PartedApi):
    conversation_field = "messages"
    system_field = "system"
    tool_fields = ("tools", "mcp_servers")
    held_elsewhere_fields = ("thread",)
    schema_key = "input_schema"
    parts_field = "content"
    neighbours_run_on = True  # Citations cut a sentence into blocks.

    def entries(self, items: Sequence[Native], start: int) -> list[Entry]:
        return [entry for place, item in enumerate(items, start) for entry in self._entries(item, place)]

    def written(self, view: Chat, old: Any) -> Any:
        if view["role"] == "tool":
            block = old["content"][0] if old else {"type": "tool_result", "tool_use_id": view["tool_call_id"]}
            content = self._with_content(block.get("content"), view)
            return {**(old or {"role": "user"}), "content": [{**block, "content": content}]}
        return {**(old or {"role": view["role"]}), "content": self._with_content(old and old.get("content"), view)}

    def items(self, natives: Sequence[Any]) -> list[Native]:
        if len(natives) < 2:
            return list(natives)
        return [{**natives[0], "content": [block for each in natives for block in each["content"]]}]

    def with_tools(self, native: Any, tools: list[Native]) -> Any:
        (block,) = native["content"]
        blocks = [{**block, "tool": {**block["tool"], "definition": tool}} for tool in tools]
        return {**native, "content": blocks} if blocks else None

    def without_references(self, native: Any, names: Collection[str]) -> Any:
        def kept(blocks: Any) -> Any:
            if not isinstance(blocks, list):
                return blocks
            return [
                {**block, "content": kept(block["content"])} if _has_blocks(block) else block
                for block in blocks
                if _referred_to(block) not in names
            ]

        return {**native, "content": content} if (content := kept(native.get("content"))) else None

    def takes_as_system(self) -> bool:
        return True  # Only some models take one among the messages.

    def system(self, views: Sequence[Chat], old: Any) -> Any:
        if len(views) == 1:
            return self._with_content(old, views[0])
        parts = [part for view in views for part in build.parts_of(view.get("content"))]
        return self._with_content(old, {"content": parts})

    def tool_view(self, field: str, tool: Native) -> Chat:
        if field == "mcp_servers":  # Its login is not for hooks to see or change.
            return {"type": "mcp", "server_label": tool.get("name")}
        return super().tool_view(field, {**tool, "type": None} if tool.get("type") == "custom" else tool)

    def tool(self, field: str, view: Chat, old: Native | None) -> Native:
        return old if old and field == "mcp_servers" else super().tool(field, view, old)

    def texts_of(self, part: Native) -> list[str]:
        return [string(part.get("text"))] if part.get("type") == "text" else []

    def with_texts(self, part: Native | None, texts: list[str]) -> Native:
        return {"type": "text", "text": texts[0]}  # Its citations describe the old text.

    def call_of(self, part: Native) -> Chat | None:
        if not (kind := string(part.get("type"))).endswith("tool_use") or kind in _HOSTED_CALLS:
            return None
        return build.tool_call(string(part.get("id")), string(part.get("name")), part.get("input"))

    def with_call(self, part: Native | None, call: Chat) -> Native:
        function = call["function"]
        old = part or {"type": "tool_use", "id": call["id"]}
        return {**old, "name": function["name"], "input": parse_arguments(function["arguments"])}

    def with_parts(self, body: Native, parts: list[Native]) -> Native:
        return {**body, "content": parts, "stop_reason": self.stop_reason(body.get("stop_reason"), parts)}

    def stop_reason(self, old: Any, parts: Sequence[Native]) -> Any:
        if old not in ("tool_use", "end_turn"):
            return old
        return "tool_use" if any(map(self.call_of, parts)) else "end_turn"

    def _entries(self, item: Native, place: int) -> list[Entry]:
        content = item.get("content")
        if not isinstance(content, list) or not any(block.get("type") in _APART for block in objects(content)):
            return [Entry(place, place + 1, item, self._view(item))]
        entries = []
        for is_apart, run in groupby(content, lambda block: block.get("type") in _APART):
            for blocks in ([block] for block in run) if is_apart else [list(run)]:
                native, block = {**item, "content": blocks}, blocks[0]
                if not is_apart:
                    entries.append(Entry(place, place + 1, native, self._view(native)))
                elif block["type"] == "tool_result":
                    view = build.tool_result(string(block.get("tool_use_id")), "", self._content(block.get("content")))
                    entries.append(Entry(place, place + 1, native, view, has_failed=block.get("is_error") is True))
                else:
                    defined = block["tool"].get("definition")
                    entries.append(Entry(place, place + 1, native, None, objects([defined] if defined else [])))
        return entries

    def _view(self, message: Native) -> Chat:
        role, content = role_in(message), message.get("content")
        if role == "assistant" and isinstance(content, list):
            return build.assistant(list(map(self._part, content)))
        return {"role": role, "content": self._content(content)}

    def _content(self, content: Any) -> Any:
        if isinstance(content, str):
            return content
        if any(map(self.call_of, blocks := objects(content))):  # Only the assistant makes calls.
            raise TypeError
        return build.content(map(self._part, blocks))

    def _part(self, block: Native) -> Chat | None:
        match block:
            case {"type": "text", "text": str(text)}:
                return build.text(text)
            case {"type": "image", "source": {"type": "base64", "media_type": str(kind), "data": str(data)}}:
                return build.image(f"data:{kind};base64,{data}")
            case {"type": "image", "source": {"type": "url", "url": str(url)}}:
                return build.image(url)
            case {"type": "redacted_thinking"}:
                return None
            case {"type": "thinking", "signature": str(signature)} if signature:
                return None
            case {"type": str(kind)} if kind not in ("text", "function", "image_url"):
                return self.call_of(block) or block
        raise TypeError

    def _with_content(self, old: Any, view: Chat) -> Any:
        content, calls = view.get("content"), build.calls_of(view)
        if not (isinstance(old, list) or isinstance(content, list) or calls):
            return content or ""
        blocks = old if isinstance(old, list) else []
        return patched(blocks, list(map(self._part, blocks)), [*build.parts_of(content), *calls], self._block)

    def _block(self, part: Chat, old: Native | None) -> Native:
        if part["type"] == "function":
            return self.with_call(old, part)
        kept = {"cache_control": old["cache_control"]} if old and "cache_control" in old else {}
        if part["type"] != "image_url":
            return {**part, **kept}
        url = part["image_url"]["url"]
        kind, is_inline, data = url.removeprefix("data:").partition(";base64,")
        source = {"type": "base64", "media_type": kind, "data": data} if is_inline else {"type": "url", "url": url}
        return {"type": "image", "source": source, **kept}


def _has_blocks(block: Native) -> bool:
    return block.get("type") == "tool_result" and isinstance(block.get("content"), list)


def _referred_to(block: Native) -> str | None:
    match block:
        case {"type": "tool_reference", "tool_name": str(name)}:
            return name
        case {"tool": {"type": "tool_reference", "name": str(name)}}:
            return name
    return None
