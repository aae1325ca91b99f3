"""The hooks of one `redact` policy."""

import hmac
import json
import math
from collections.abc import Mapping
from functools import partial
from hashlib import sha256
from typing import Any

from tenterhook import (
    Denied,
    Event,
    OnLLMResponse,
    OnLLMResponseOut,
    OnToolResult,
    OnToolResultOut,
    PreToolCall,
    PreToolCallOut,
)
from tenterhook._chat.walk import each_of
from tenterhook._model.aliases import Unreadable, refuse_aliases
from tenterhook._model.masking import with_texts_changed
from tenterhook._model.patterns import Patterns
from tenterhook._model.payload import fold
from tenterhook._model.points import POINTS
from tenterhook._work.memory import size_of
from tenterhook.policies._redact.call import RedactedCall
from tenterhook.policies._redact.finder import PLACEHOLDER, Finder, Found, encode
from tenterhook.policies._redact.keyed import KeyedRedaction
from tenterhook.policies._redact.people import People, may_name
from tenterhook.policies._redact.redaction import Redaction
from tenterhook.policies._redact.restoring import Restoration, holds, placeholders, settled_length
from tenterhook.policies._redact.streaming import Stream
from tenterhook.policies._shared import needs_whole_conversation

# In the order in which a model reads them, which keeps the numbers of those that come first.
_REWRITTEN = ("Tools", "SystemPrompt", "Metadata", "Messages", "Message", "Arguments", "Result")
_SLOW_TO_DECODE_BYTES = 65_536
_PROMPTS = ("system", "instructions")
"""Where Anthropic and Responses keep the system prompt, beside the messages."""
_CHAT = frozenset({"tools", "messages", "message"})
_KEPT = frozenset(
    {"model", "toolname", "toolcallid", "inputtokens", "outputtokens", "durationms", "point", "hook", "revision"}
    | {"usagedetails", "policy", "used", "limit", "resetsat"}
)


class Redactor:
    def __init__(
        self, finder: Finder, people: People | None, *, secret: bytes | None, tools: Patterns, is_stored: bool
    ) -> None:
        """With a `secret`, even an empty one, placeholders can be restored. `tools` are those that get the values."""
        self._finder, self._people, self._secret, self._tools = finder, people, secret, tools
        self._is_stored, self._placeholders = is_stored, placeholders(finder.labels)
        # Digests need no order. With the messages first, every point finds in them what it found at the last one.
        order = _REWRITTEN if secret is None else sorted(_REWRITTEN, key=lambda name: name != "Messages")
        self._fields = {name: [each for each in order if each in point.rewritable] for name, point in POINTS.items()}

    async def rewrite(self, event: Event) -> dict[str, Any] | None:
        if isinstance(event, PreToolCall) and self._secret is not None and event.tool_name in self._tools:
            return None
        rewritable, changes = self._fields[event.point], {}
        call = self._call(event, redaction := self._redaction(event, recalls=event.point != "on_llm_response"))
        for name in rewritable:
            if event._work.size > _SLOW_TO_DECODE_BYTES:  # A Struct is decoded only when it is read.
                await event._work.run(event._payload.field, name, size=event._work.size // 64)
            if (old := event._payload.field(name)) is None:
                refuse_aliases(event._payload, name)
            elif name == "Messages" and isinstance(old, list):
                if (new := await call.messages(old)) is not old:
                    changes[name] = new
            elif old and (new := await call.value(old, name, partial(_redacted, redaction, name))) is not old:
                changes[name] = new
        for name in _PROMPTS if "Messages" in rewritable else ():
            if (prompt := event._payload.field(name)) and await call.value(prompt, name, redaction.chat) is not prompt:
                raise Unreadable(f"{name} needs redacting, but no hook can rewrite it: send it in Messages")
        return changes or None

    async def rewrite_reply(self, event: OnLLMResponse) -> Mapping[str, Any] | None:
        if not event.partial:
            return await self.rewrite(event)
        stream, ends = Stream(event, (self, "redact")), event._ends
        redact = partial(stream.redacted, self._finder, self._redaction(event, recalls=False), ends)
        return await event._work.run(redact, size=len(stream.rest), ends=ends)  # type: ignore[no-any-return]

    def before_storage(self, event: Event) -> dict[str, Any] | None:
        redaction, payload = self._redaction(event), event.payload
        redaction.is_for_provider = False
        changes = {key: new for key, old in payload.items() if (new := _redacted(redaction, key, old)) is not old}
        return {**payload, **changes} if changes else None

    def before_verdict_is_stored(self, event: Event) -> dict[str, Any] | None:
        (redaction := self._redaction(event)).is_for_provider = False
        redacted = with_texts_changed(event.payload, partial(_redacted, redaction))
        return None if redacted == event.payload else redacted

    @needs_whole_conversation
    async def restore_arguments(self, event: PreToolCall) -> PreToolCallOut | None:
        if event.tool_name not in self._tools:
            return None
        if not holds(self._placeholders, event.arguments):
            # A call that resumes after an approval may hold the values already.
            return {"Restored": found} if (found := await self._restored_before(event)) else None
        restoration = await self._restoration(event)
        work, arguments = event._work, event.arguments
        arguments = await work.run(restoration.data, arguments, size=size_of(arguments), ends=event._ends)
        unknown = restoration.unknown
        if unknown and event.dry_run:  # An export of the record has placeholders where the values were.
            given = json.dumps([each for each in event.messages if each.get("role") != "assistant"])
            unknown = [each for each in unknown if each not in given]
        if unknown:
            raise Denied(
                "unknown_placeholder",
                f"{unknown[0]} stands for no value in this conversation. Copy a placeholder exactly as "
                "the user or a tool gave it, or else ask for the value again",
            )
        return {"Arguments": arguments, "Restored": self._restored(event, restoration)}

    @needs_whole_conversation
    async def restore_reply(self, event: OnLLMResponse) -> OnLLMResponseOut | None:
        """Its tool calls keep their placeholders, since it is `restore` that says which tools get values."""
        if event.partial:
            stream = Stream(event, (self, "restore"))
            length = settled_length(self._finder.labels, stream.rest)
            has_any = holds(self._placeholders, stream.rest[:length])
            return stream.restored(length, await self._restoration(event) if has_any else None)
        if not holds(self._placeholders, content := event.message.get("content")):
            return None
        restoration = await self._restoration(event)
        content = await event._work.run(_with_text, content, restoration, size=size_of(content), ends=event._ends)
        if not restoration.restored:
            return None
        return {"Message": {**event.message, "content": content}, "Restored": self._restored(event, restoration)}

    async def name_restored(self, event: OnToolResult) -> OnToolResultOut | None:
        """The gateway gets a result in a later request, when it no longer knows what it put back in the call."""
        return {"Restored": found} if (found := await self._restored_before(event)) else None

    async def _restored_before(self, event: PreToolCall | OnToolResult) -> dict[str, str]:
        """The values that a listed tool's arguments hold, and its audit must not."""
        if not (self._is_stored and event.tool_name in self._tools and event.messages):
            return {}
        call = self._call(event, redaction := self._redaction(event))
        await call.messages(event.messages)
        count = len(redaction.finds)
        await call.value(event.arguments, "Arguments", partial(_redacted, redaction, "Arguments"))
        found = {
            placeholder.decode(): value.decode(errors="surrogatepass")
            for (label, value), placeholder in redaction.finds[count:]
            if label not in (PLACEHOLDER, "EMAIL")
        }
        return found and event.restored | found

    async def _restoration(self, event: PreToolCall | OnLLMResponse) -> Restoration:
        if event._payload.field("Messages") is None:
            raise Unreadable("the values of placeholders are in the conversation: send Messages")
        await self._call(event, redaction := self._redaction(event)).messages(event.messages)
        return Restoration(self._placeholders, redaction.finds)

    def _restored(self, event: PreToolCall | OnLLMResponse, restoration: Restoration) -> dict[str, str]:
        return event.restored | restoration.restored if self._is_stored else event.restored

    def _call(self, event: Event, redaction: Redaction) -> RedactedCall:
        return RedactedCall(event, redaction, self, is_slow=self._people is not None)

    def _redaction(self, event: Event, *, recalls: bool = True) -> Redaction:
        ends = event._ends if POINTS[event.point].blocking else math.inf
        detect = partial(self._names_in, self._people, event, ends) if self._people else None
        if self._secret is None:
            return Redaction(self._finder, ends, detect)
        key = hmac.digest(self._secret, json.dumps([event.org_id, event.session_id]).encode(), "sha256")
        return KeyedRedaction(self._finder, ends, detect, key, recalls=recalls)

    def _names_in(self, people: People, event: Event, ends: float, text: str) -> list[Found]:
        """Remembered by itself, since a message is redacted again whenever its placeholders would differ."""
        if not may_name(text):
            return []
        if not POINTS[event.point].blocking:
            return people.find(text, ends)
        memory, key = event._work.memory, (people, sha256(encode(text)).digest())
        if (known := memory.get(event.org_id, key)) is None:
            known = (found := people.find(text, ends)), size_of(found)
            memory.put(event.org_id, key, *known)
        return list(known[0])


def _redacted(redaction: Redaction, field: str, value: Any) -> Any:
    name = fold(field)
    if name in _KEPT:
        return value
    return redaction.chat(value) if name in _CHAT else redaction.data(value, field)


def _with_text(content: Any, restoration: Restoration) -> Any:
    def restored(part: Any) -> Any:
        is_text = isinstance(part, dict) and part.get("type") in ("text", "output_text")
        return {**part, "text": restoration.data(part.get("text"))} if is_text else part

    return each_of(content, restored) if isinstance(content, list) else restoration.data(content)
