"""A request through its points: `on_session_start`, `on_tool_result` for each result, and `pre_llm_call`."""

from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple

from tenterhook import Denied, PayloadError
from tenterhook.host import (
    Api,
    Chat,
    Completions,
    ModelCall,
    Responses,
    ToolCall,
    ToolUse,
    Work,
    calls_in,
    chat,
    continued,
    digest_of,
    fold,
    freeze,
    paragraphs_like,
    paragraphs_of,
    parse_arguments,
    role_of,
    text_of,
)
from tenterhook_service.frontend.errors import Invalid
from tenterhook_service.gateway.conversation import SYSTEM_ROLES, Conversation
from tenterhook_service.gateway.document import SHAPE_ERRORS, Document, Raw, array_of, decoded, encode, refuse_shape
from tenterhook_service.gateway.points import GatewayPoints
from tenterhook_service.gateway.tools import Tools

# Each API reads one or two of these. Hooks would never see what was sent in another.
_PROMPT_FIELDS = ("messages", "input", "system", "instructions", "prompt", "prediction")
_READ_FIELDS = frozenset({*_PROMPT_FIELDS, "model", "tools", "functions", "stream", "stream_options"})
_FOLDED = {fold(name): name for name in _READ_FIELDS}
_EMPTY = (b"null", b'""', b"[]", b"{}")
_MAX_FALLBACKS = 8
_START_ITEMS = 8
_TOOL_FAILED = "ToolError"


class Screened(NamedTuple):
    body: bytes
    call: ModelCall
    hidden_tools: frozenset[str]
    hides_usage: bool
    """Whether we asked for a last chunk with the usage, and the client did not."""


class _Setup(NamedTuple):
    model: str
    system: str
    tools: list[Chat]


class Request:
    def __init__(self, api: Api, data: bytes) -> None:
        self.api, self.document = api, (document := Document(data))
        for name in document.raw.keys() - _READ_FIELDS:
            if meant := _FOLDED.get(fold(name)):  # Some servers read a field in any letter case.
                raise Invalid(f"the field {meant} is spelt in another way")
        # Together, since each decoding has a fixed cost.
        names = ("model", "user", "safety_identifier", "metadata")
        model, *users, metadata = decoded([document.raw.get(name, b"null") for name in names])
        if not isinstance(model, str | None):
            refuse_shape("model")
        self.model = model or ""
        users.append(metadata.get("user_id") if isinstance(metadata, dict) else None)
        self.user_id = next((each for each in users if isinstance(each, str)), "")
        self.is_stream = document.bytes_of("stream") == b"true"
        field = api.conversation_field
        self._is_text = isinstance(api, Responses) and document.bytes_of(field)[:1] in b'"n'
        if self._is_text:
            text = document.bytes_of(field)
            self._raws = [] if text == b"null" else [Raw(b'{"role":"user","content":%b}' % text)]
        else:
            self._raws = document.items(field)
        start = array_of([document.raw.get(api.system_field or "", b""), *self._raws[:2]])
        self._start_digest = sha256(start).digest()
        """Tells apart the conversations of one session, such as those of its sub-agents."""

    def derived_session(self, work: Work) -> str:
        """From what a conversation keeps as it grows: its system prompt, and all up to the user's first message."""
        if held := self.document.value("conversation"):
            return _name_for([held.get("id") if isinstance(held, dict) else held])
        found = work.memory.get(work.org_id, key := (self.user_id, self._start_digest))
        if found and found[0][0] == self._raws[: len(found[0][0])]:
            return found[0][1]  # type: ignore[no-any-return]
        texts = [self.user_id, text_of({"content": self.document.value(self.api.system_field)})]
        for place, raw in enumerate(self._raws[:_START_ITEMS], 1):
            (item,) = decoded([raw])
            texts.append(text_of(item))
            if role_of(item) == "user":
                start = [each.copy() for each in self._raws[:place]]
                work.memory.put(work.org_id, key, (start, _name_for(texts)), sum(map(len, start)) + 500)
                break
        return _name_for(texts)

    async def screened(self, points: GatewayPoints, *, has_reply: bool) -> Screened:
        """Raises if it must not go upstream. A request that only counts tokens has no reply, and audits nothing."""
        api, document, work = self.api, self.document, points.work
        self._check_all_is_seen(points)
        points.user_id = self.user_id
        points.omits_messages = any(document.bytes_of(name) not in _EMPTY for name in api.held_elsewhere_fields)
        key = (points.coverage.generation, api, *points.ids[1:], points.omits_messages, self._start_digest)
        conversation = await self._conversation(work, key)
        work.notes, work.held_size = conversation.notes, conversation.size
        tools = Tools(api, document, conversation, work.memory, work.org_id)
        has_prompt = bool(conversation.views) and conversation.views[0]["role"] in SYSTEM_ROLES
        sent = _Setup(self.model, _prompt_of(conversation.views[0]) if has_prompt else "", tools.views)
        setup = await self._start(points, sent)
        for model in self._fallbacks() if points.watches("on_session_start") else ():
            if (await self._start(points, sent._replace(model=model))).model != model:
                raise Denied("model_not_allowed", "a hook would replace one of the request's fallback models")
        is_final = await _screen_results(points, conversation, is_audited=has_reply)
        messages = conversation.messages
        if setup.system != sent.system:
            prompt = _with_prompt(messages[0] if has_prompt else {"role": "system"}, setup.system)
            messages = freeze([*([prompt] if setup.system else []), *messages[has_prompt:]])
        call = ModelCall(points, setup.model, messages, setup.tools, _steps(conversation))
        try:
            await call.ask(None)
            changes, hidden = self._changes(conversation, tools, call)
        finally:
            if is_final and has_reply:
                size = conversation.size + len(document.data) + sum(note.size for note in conversation.notes.values())
                work.memory.put(work.org_id, key, conversation, size)
        options = self._asking_for_usage(points) if has_reply else {}
        return Screened(document.changed(changes | options), call, hidden, bool(options))

    def _check_all_is_seen(self, points: GatewayPoints) -> None:
        hook = points.coverage.needs_conversation
        for name in (*self.api.held_elsewhere_fields, "background") if hook else ():
            if self.document.bytes_of(name) not in (*_EMPTY, b"false"):
                raise Denied("unreadable", f"{hook} needs the whole conversation: send it all, and do not use {name}")
        if points.coverage.enforced.isdisjoint(("on_session_start", "on_tool_result", "pre_llm_call")):
            return
        read = (self.api.conversation_field, self.api.system_field)
        for name in _PROMPT_FIELDS:
            if name in self.document.raw and name not in read and self.document.bytes_of(name) not in _EMPTY:
                raise Denied("unreadable", f"hooks do not see the field {name}: put its text in {read[0]}")

    async def _conversation(self, work: Work, key: Any) -> Conversation:
        found = work.memory.get(work.org_id, key)
        old: Conversation = found[0] if found else Conversation(self.api)
        keep = old.shared_with(self._raws)
        system = None if keep else self.document.value(self.api.system_field)
        work.size = sum(map(len, self._raws[old.entries[keep - 1].end if keep else 0 :]))
        return await work.run(old.followed_by, self._raws, keep, system, size=work.size // 16)

    async def _start(self, points: GatewayPoints, sent: _Setup) -> _Setup:
        """The hooks are asked once for each set-up in a session, as far as this process remembers."""
        if not points.watches("on_session_start"):
            return sent
        memory, org_id = points.work.memory, points.work.org_id
        (digest, size), of_tools = digest_of([self.user_id, sent.model, sent.system]), digest_of(sent.tools)
        if not (found := memory.get(org_id, key := (points.coverage.generation, *points.ids[1:], digest, of_tools))):
            fields = {"Model": sent.model, "SystemPrompt": sent.system, "Tools": sent.tools}
            got = await points.fire("on_session_start", {**fields, "Metadata": {}, "UserID": self.user_id})
            passed = _Setup(*(got[name] for name in fields))
            changes = {field: new for field, new, old in zip(sent._fields, passed, sent, strict=True) if new is not old}
            memory.put(org_id, key, *(found := (changes, 200 + (3 * (size + of_tools[1]) if changes else 0))))
        return sent._replace(**found[0])

    def _fallbacks(self) -> list[str]:
        """Other models that the provider may use: Anthropic's field, and OpenRouter's."""
        lists = [self.document.value(name) for name in ("fallbacks", "models")]
        given = [each for found in lists if isinstance(found, list) for each in found]
        if len(given) > _MAX_FALLBACKS:
            raise Invalid(f"the request names more than {_MAX_FALLBACKS} fallback models")
        return [str(each.get("model") if isinstance(each, dict) else each) for each in given]

    def _changes(
        self, conversation: Conversation, tools: Tools, call: ModelCall
    ) -> tuple[dict[str, bytes | None], frozenset[str]]:
        api = self.api
        try:
            changes, in_entries, hidden = tools.changes(call.tools)
            items, system = conversation.rewritten(call.messages, in_entries, hidden)
            if system is not None and api.system_field:
                old = self.document.value(api.system_field)
                changes[api.system_field] = encode(api.system(system, old)) if system else None
        except PayloadError:
            raise
        except (*SHAPE_ERRORS, UnicodeEncodeError):
            raise PayloadError("a hook returned a message or a tool that is not in the chat format") from None
        if items is not None:
            changes[api.conversation_field] = array_of(items)
            match decoded(items) if self._is_text else None:
                case [{"role": "user", "content": str(text)}]:
                    changes[api.conversation_field] = encode(text)
        if call.model_name != self.model:
            changes["model"] = encode(call.model_name)
        return changes, hidden

    def _asking_for_usage(self, points: GatewayPoints) -> dict[str, bytes | None]:
        """A Chat Completions stream reports none unless it is asked to."""
        if not (self.is_stream and isinstance(self.api, Completions) and points.watches("post_llm_call")):
            return {}
        options = self.document.value("stream_options") or {}
        is_asked = not isinstance(options, dict) or options.get("include_usage")
        return {} if is_asked else {"stream_options": encode({**options, "include_usage": True})}


async def _screen_results(points: GatewayPoints, conversation: Conversation, *, is_audited: bool) -> bool:
    """Adds the new messages to the conversation. Returns False if a hook failed, since it may do better next time."""
    views, messages, pending, is_final = conversation.views, conversation.messages, list[Chat](), True
    known = len(messages)
    latest = next((place for place in reversed(range(len(views))) if views[place]["role"] == "assistant"), -1)
    is_audited = is_audited and (points.watches("post_tool_call") or points.watches("on_error"))
    calls = _Calls(views)
    for place, view in enumerate(views[known:], known):
        if view["role"].lower() in ("tool", "function"):
            use, replied = calls.answered_at(place)
            if view.get("name") == "" and use.name:
                view = views[place] = freeze({**view, "name": use.name})
            is_new = is_audited and place > latest
            if is_new or points.watches("on_tool_result"):
                if len(messages) < replied:
                    taken = replied - len(messages)
                    messages, pending = continued(messages, len(messages), pending[:taken]), pending[taken:]
                so_far = messages if len(messages) == replied else continued(messages, replied, [])
                call = ToolCall(points, use.name, use.id, so_far)
                has_failed = conversation.entries[conversation.shown[place]].has_failed
                view, is_decided = await _screen_result(points, call, use, view, place if is_new else None, has_failed)
                is_final = is_final and is_decided
        pending.append(view)
    conversation.messages = continued(messages, len(messages), pending)
    return is_final


async def _screen_result(
    points: GatewayPoints, call: ToolCall, use: ToolUse, view: Chat, place: int | None, has_failed: bool
) -> tuple[Chat, bool]:
    """With a `place` it is audited, unless this is a retry. A retry at another process gives the same event id."""
    with suppress(PayloadError):  # What a model wrote badly still had a result.
        given = parse_arguments(use.arguments) if isinstance(use.arguments, str) else use.arguments
        call.arguments = dict(given) if isinstance(given, Mapping) else {}
    memory, org_id = points.work.memory, points.work.org_id
    event_id = None if place is None else _name_for([*points.ids, place, view])
    points.event_id = None if event_id is None or memory.get(org_id, event_id) else event_id
    if points.event_id:
        memory.put(org_id, event_id, True, 100)
    try:
        call.ran_elsewhere()
        replacement = await call.screen(view.get("content"), _TOOL_FAILED if has_failed else None)
    finally:
        points.event_id = ""
    if replacement is None:
        return view, True
    return freeze({**view, "content": replacement.content}), isinstance(replacement.withheld_by, Denied | None)


class _Calls:
    """Finds the call that a result answers. Ids repeat, so it is the latest one before it."""

    def __init__(self, views: list[Chat]) -> None:
        self._views, self._found = views, dict[str, tuple[ToolUse, int]]()
        self._earliest = self._next = -1
        """The messages from `_earliest` up to `_next` have been read."""

    def answered_at(self, place: int) -> tuple[ToolUse, int]:
        """With the number of messages up to the reply that made it. Ask about places in order."""
        view = self._views[place]
        call_id, name = (value if isinstance(value := view.get(key), str) else "" for key in ("tool_call_id", "name"))
        if self._next < 0:
            self._earliest = self._next = place
        for each in range(self._next, place):
            self._found |= self._made_at(each)
        self._next = place
        while (call_id or name) not in self._found and self._earliest:
            self._earliest -= 1
            for key, found in self._made_at(self._earliest).items():
                self._found.setdefault(key, found)
        return self._found.get(call_id or name) or (ToolUse(call_id, name, {}), place)

    def _made_at(self, place: int) -> dict[str, tuple[ToolUse, int]]:
        calls = calls_in(view) if (view := self._views[place])["role"] == "assistant" else ()
        return {call.id or call.name: (call, place + 1) for call in calls}


def _name_for(value: Any) -> str:
    return digest_of(value)[0][:16].hex()


def _steps(conversation: Conversation) -> int:
    """How many replies the model has given since the user last spoke."""
    steps, views = 0, conversation.views
    for place in reversed(range(len(views))):
        if (role := views[place]["role"]) == "user" and not conversation.is_cut_from_result(place):
            break
        steps += role == "assistant"
    return steps


def _prompt_of(message: Chat) -> str:
    return "\n\n".join(paragraphs_of(message))


def _with_prompt(message: Chat, prompt: str) -> Chat:
    """Its parts stay apart, since each may be marked for the provider's cache."""
    if not (isinstance(content := message.get("content"), list) and content):
        return {**message, "content": prompt}
    pairs = zip(content, paragraphs_like(paragraphs_of(message), prompt), strict=True)
    parts = [{**(part if "text" in part else {}), **chat.text(text)} for part, text in pairs if text]
    return {**message, "content": parts}
