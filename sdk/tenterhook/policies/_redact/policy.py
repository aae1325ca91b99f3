from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal

from tenterhook import ConfigError, Event, Hooks
from tenterhook._model.aliases import Unreadable, refuse_aliases
from tenterhook._model.payload import fold
from tenterhook._model.points import POINTS
from tenterhook.policies._redact.call import RedactedCall
from tenterhook.policies._redact.finder import Finder
from tenterhook.policies._redact.patterns import USUAL_KINDS, Kind
from tenterhook.policies._redact.redaction import Redaction
from tenterhook.policies._shared import ASYNC_POINTS, LAST, AsyncPoint, BlockingPoint

# In the order in which a model reads them, which keeps the numbers of those that come first.
_REWRITTEN = ("Tools", "SystemPrompt", "Metadata", "Messages", "Message", "Arguments", "Result")
_REWRITABLE = {name: [each for each in _REWRITTEN if each in point.rewritable] for name, point in POINTS.items()}
_SLOW_TO_DECODE_BYTES = 65_536
_PROMPTS = ("system", "instructions")
"""Where Anthropic and Responses keep the system prompt, beside the messages."""
_CHAT = frozenset({"tools", "messages", "message"})
_KEPT = frozenset(
    {"model", "toolname", "toolcallid", "inputtokens", "outputtokens", "durationms", "point", "hook", "revision"}
)


def redact(
    hooks: Hooks,
    *,
    kinds: Sequence[Kind] = USUAL_KINDS,
    patterns: Mapping[str, str] | None = None,
    allow: Sequence[str] = (),
    points: Sequence[Literal[BlockingPoint, AsyncPoint]] = ("on_session_start", "pre_llm_call", *ASYNC_POINTS),
) -> None:
    """Replaces sensitive values with placeholders: in what goes to a model, and in async events before storage."""
    if not kinds and not patterns:
        raise ConfigError("kinds is empty and there are no patterns, so nothing would be redacted")
    finder, this_policy = Finder(kinds, patterns or {}, allow), object()

    async def rewrite(event: Event) -> dict[str, Any] | None:
        rewritable, changes = _REWRITABLE[event.point], {}
        call = RedactedCall(event, redaction := Redaction(finder, event._ends), this_policy)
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

    def before_storage(event: Event) -> dict[str, Any] | None:
        redaction, payload = Redaction(finder), event.payload
        redaction.is_for_provider = False
        changes = {key: new for key, old in payload.items() if (new := _redacted(redaction, key, old)) is not old}
        return {**payload, **changes} if changes else None

    for point in dict.fromkeys(points):
        if POINTS[point].blocking:
            getattr(hooks, point)(rewrite, name=point, priority=LAST)
        else:
            getattr(hooks, point)(before_storage, name=point, before_storage=True)


def _redacted(redaction: Redaction, field: str, value: Any) -> Any:
    name = fold(field)
    if name in _KEPT:
        return value
    return redaction.chat(value) if name in _CHAT else redaction.data(value, field)
