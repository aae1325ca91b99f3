"""The Responses API's items in the chat format, and rewrites put back onto them.

`Conversation` is the view of the Agents SDK's adapter and of `replay`, which leaves out the items that the chat format
has no word for. The gateway knows nothing of its client, so its view, in `apis/responses.py`, shows those too.
"""

import json
from collections.abc import Callable, Sequence
from copy import deepcopy
from itertools import groupby
from typing import Any

from tenterhook._chat import build
from tenterhook._chat.build import Chat
from tenterhook._chat.messages import calls_in, parse_arguments, role_of, text_of
from tenterhook._chat.patching import patched
from tenterhook.errors import PayloadError

Item = dict[str, Any]
_Piece = tuple[Item, Chat | None]

NEW_ID = "__fake_id__"
"""For an item that a hook added. The OpenAI Agents SDK leaves this id out of what it sends."""
_CALLS = {
    "custom_tool_call": "input",
    "shell_call": "action",
    "local_shell_call": "action",
    "apply_patch_call": "operation",
}
"""Calls that are not a function's, with the field that hooks see as their one argument."""
_RESULTS = {f"{kind}_output" for kind in ("function_call", *_CALLS)}


class Conversation:
    """Items in groups, each of which is one message in the chat format."""

    def __init__(self, items: Sequence[Any]) -> None:
        self.groups: list[list[Item]] = []
        self._views: list[Chat | None] = []
        names: dict[str, str] = {}
        for role, run in groupby(map(_as_dict, items), role_of):
            for group in [list(run)] if role == "assistant" else [[item] for item in run]:
                self.groups.append(group)
                self._views.append(_as_chat(role, group, names))
        self.chat = [view for view in self._views if view]

    def rewritten(self, after: list[Chat]) -> list[Item]:
        return [item for group in patched(self.groups, self._views, after, _written) for item in group]


def reply_of(output: Sequence[Any]) -> Chat:
    return build.assistant([view for item in map(_as_dict, output) for view in _views_of_reply(item)])


def with_reply(output: Sequence[Any], new: Chat) -> list[Any]:
    """An item that is unchanged is the same object, and any other is a dict."""
    items = list(map(_as_dict, output))
    unchanged = dict(zip(map(id, items), output, strict=True))
    return [unchanged.get(id(item), item) for item in _written(new, items)]


def content_of(content: Any) -> Any:
    return content if isinstance(content, str) else build.content(map(_view, content or ()))


def with_content(old: Any, content: Any, text_type: str = "input_text") -> Any:
    if not isinstance(old, list) and not isinstance(content, list):
        return content or ""
    parts = old if isinstance(old, list) else []

    def write(part: Chat, was: Item | None) -> Item:
        if part["type"] == "image_url":
            return {"type": "input_image", "image_url": part["image_url"]["url"], "detail": "auto"}
        if part["type"] != "text":
            return deepcopy(part)
        if text_type == "output_text":  # Its logprobs and annotations describe the old text.
            return {"type": text_type, "text": part["text"], "annotations": []}
        return {"type": text_type, **(was or {}), "text": part["text"]}

    return patched(parts, list(map(_view, parts)), build.parts_of(content), write)


def with_output(item: Item, result: Chat) -> Item:
    if item.get("type") == "shell_call_output":
        return {**item, "output": _shell_output(text_of(result))}
    return {**item, "output": with_content(item.get("output"), result.get("content"))}


def written_reply(
    new: Chat, old: list[Item], views_of: Callable[[Item], list[Chat]], item_for: Callable[[Chat, Item | None], Item]
) -> list[Item]:
    """Each part of a message item is patched by itself, and the item is then put together again.

    `item_for` gets a changed part with the item that it came from, and returns the item that it now belongs to.
    """
    pieces: list[_Piece] = []
    for item in old:
        pieces += [(item, view) for view in views_of(item)] or [(item, None)]

    def write(part: Chat, was: _Piece | None) -> _Piece:
        return item_for(part, was[0] if was else None), part

    owners: dict[int, tuple[Item, list[Chat]]] = {}
    after = [*build.parts_of(new.get("content")), *build.calls_of(new)]
    for item, view in patched(pieces, [view for _, view in pieces], after, write):
        owners.setdefault(id(item), (item, []))[1].extend([view] if view else [])
    return [
        item
        if item.get("type") not in (None, "message") or views == views_of(item)
        else {**item, "content": with_content(item["content"], build.content(views), "output_text")}
        for item, views in owners.values()
    ]


def _shell_output(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:  # A hook put words of its own in its place.
        return [{"stdout": text, "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]


def _as_dict(item: Any) -> Item:
    return item if isinstance(item, dict) else item.model_dump(exclude_unset=True) | {"type": item.type}


def _as_chat(role: str, group: list[Item], names: dict[str, str]) -> Chat | None:
    """`names` has the tool of each call so far, by its id."""
    first = group[0]
    if role == "assistant":
        views = [view for item in group for view in _views_of_reply(item)]
        names.update({view["id"]: view["function"]["name"] for view in views if view["type"] == "function"})
        return build.assistant(views) if views else None
    if first.get("type") in _RESULTS:
        call_id, output = first.get("call_id") or first["id"], first.get("output")
        content = json.dumps(output, ensure_ascii=False) if first["type"] == "shell_call_output" else content_of(output)
        return build.tool_result(call_id, names.get(call_id, ""), content)
    return None if role == "tool" or "content" not in first else {"role": role, "content": content_of(first["content"])}


def _view(part: Item) -> Chat:
    match part:
        case {"text": str(text)} | {"refusal": str(text)}:
            return build.text(text)
        case {"type": "input_image", "image_url": str(url)}:
            return build.image(url)
    return part


def _views_of_reply(item: Item) -> list[Chat]:
    if item.get("type") == "function_call":
        return [build.tool_call(item["call_id"], item["name"], item["arguments"])]
    if item.get("type") in _CALLS:
        return [build.tool_call(call.id, call.name, call.arguments) for call in calls_in(item)]
    if item.get("type", "message") == "message" and "content" in item:
        return build.parts_of(content_of(item["content"]))
    return []


def _written(new: Chat, old: list[Item] | None) -> list[Item]:
    if new["role"] == "assistant":
        return written_reply(new, old or [], _views_of_reply, _item_for)
    if new["role"] == "tool":
        item = old[0] if old else {"type": "function_call_output", "call_id": new["tool_call_id"]}
        return [with_output(item, new)]
    item = old[0] if old else {"role": new["role"]}
    return [{**item, "content": with_content(item.get("content"), new.get("content"))}]


def _item_for(part: Chat, old: Item | None) -> Item:
    if part["type"] == "text":
        return old or {"type": "message", "role": "assistant", "content": [], "id": NEW_ID}
    if part["type"] != "function":
        raise PayloadError("a hook can add only text and tool calls to a reply")
    call, function = old or {"type": "function_call", "call_id": part["id"]}, part["function"]
    if field := _CALLS.get(call["type"]):
        emptied = "" if isinstance(call[field], str) else call[field]
        return {**call, field: deepcopy(parse_arguments(function["arguments"]).get(field, emptied))}
    return {**call, "name": function["name"], "arguments": function["arguments"]}
