"""Chat Completions. Hooks see it as it is, except that older and custom calls look like any other."""

from collections.abc import Sequence
from typing import Any

from tenterhook._chat import build
from tenterhook._chat.apis.api import Api, Entry, Native, Revision, objects, string
from tenterhook._chat.apis.texts import BREAK
from tenterhook._chat.build import Chat
from tenterhook._chat.messages import parse_arguments, text_of

_OLDER_CALL_ID = "function_call"
# They describe the text, or repeat it.
_ABOUT_THE_TEXT = ("annotations", "audio")


class Completions(Api):
    conversation_field = "messages"
    tool_fields = ("tools", "functions", "web_search_options")

    def entries(self, items: Sequence[Native], start: int) -> list[Entry]:
        if not all(isinstance(item.get("role"), str) for item in items):
            raise TypeError
        return [Entry(place, place + 1, item, item) for place, item in enumerate(items, start)]

    def written(self, view: Chat, old: Any) -> Any:
        return view

    def tool_view(self, field: str, tool: Native) -> Chat:
        if field == "web_search_options":
            return {"type": "web_search", "options": tool}
        return {"type": "function", "function": tool} if field == "functions" else tool

    def tool(self, field: str, view: Chat, old: Native | None) -> Native:
        return view if field == "tools" else view.get("function") or view.get("options") or {}

    def replies(self, body: Native) -> list[Chat]:
        return [self.reply(choice.get("message") or {}) for choice in objects(body.get("choices"))]

    def revised(self, body: Native, revisions: Sequence[Revision | None]) -> Native:
        pairs = zip(body["choices"], revisions, strict=True)
        return {**body, "choices": [self.choice(choice, each) if each else choice for choice, each in pairs]}

    def reply(self, message: Native) -> Chat:
        view = {"content": None, **message, "role": "assistant"}
        view.pop("function_call", None)
        if calls := [view for view, _ in _calls(message)]:
            view["tool_calls"] = calls
        return view

    def choice(self, choice: Native, revision: Revision) -> Native:
        old = choice.get("message") or {}
        new = {key: value for key, value in revision.message.items() if key != "tool_calls"}
        if revision.note and isinstance(new.get("content"), list):
            new["content"] = [*new["content"], build.text(revision.note)]
        elif revision.note:
            new["content"] = BREAK.join(filter(None, [new.get("content"), revision.note]))
        elif isinstance(new.get("content"), list) and not isinstance(old.get("content"), list):
            new["content"] = text_of(new)
        natives = {view["id"]: native for view, native in _calls(old)}
        for call in revision.message.get("tool_calls") or ():
            if call["id"] == _OLDER_CALL_ID and old.get("function_call"):
                new["function_call"] = call["function"]
            else:
                new.setdefault("tool_calls", []).append(_with_call(natives.get(call["id"], {}), call))
        changes: Native = {"message": new}
        if revision.message.get("content") != old.get("content"):
            changes["message"] = {key: value for key, value in new.items() if key not in _ABOUT_THE_TEXT}
        if choice.get("logprobs"):
            changes["logprobs"] = None
        if revision.message.get("tool_calls"):
            if not natives and choice.get("finish_reason") == "stop":
                changes["finish_reason"] = "tool_calls"
        elif choice.get("finish_reason") in ("tool_calls", "function_call"):
            changes["finish_reason"] = "stop"
        return {key: value for key, value in choice.items() if key not in ("text", "delta")} | changes


def _calls(message: Native) -> list[tuple[Chat, Native]]:
    """Each as hooks see it, and as it is."""
    calls = []
    for call in objects(message.get("tool_calls")):
        if _is_custom(call):
            custom = call["custom"]
            view = build.tool_call(string(call.get("id")), string(custom.get("name")), {"input": custom.get("input")})
        else:
            view = call | _function_call(string(call.get("id")), call["function"])
        calls.append((view, call))
    if older := message.get("function_call"):
        calls.append((_function_call(_OLDER_CALL_ID, older), older))
    return calls


def _function_call(call_id: str, function: Native) -> Chat:
    return build.tool_call(call_id, string(function.get("name")), function.get("arguments"))


def _is_custom(call: Native) -> bool:
    return bool(call.get("custom")) and (call.get("type") == "custom" or not call.get("function"))


def _with_call(old: Native, call: Chat) -> Native:
    if not _is_custom(old):
        return {**call, "type": "function"}
    function = call["function"]
    custom = {"name": function["name"], "input": parse_arguments(function["arguments"]).get("input", "")}
    return {"id": call["id"], "type": "custom", "custom": custom}
