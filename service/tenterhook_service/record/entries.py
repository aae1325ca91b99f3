"""From an event to what the record keeps of it. Every text comes from `on_verdict`, which `redact` always rewrites."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from tenterhook import Event, OnApproval, OnError, OnVerdict, PayloadError, PostLLMCall, PostToolCall
from tenterhook.host import Prices, clip, dollars_of, usage_of
from tenterhook_service.record.differences import differences_in
from tenterhook_service.record.schema import digest_of

_NAME_BYTES = 256
_NAMED = {"model": "Model", "tool_name": "ToolName", "tool_call_id": "ToolCallID"}
_KINDS = {"post_llm_call": "usage", "post_tool_call": "tool", "on_error": "error", "on_approval": "approval"}
POINTS = ("on_verdict", *_KINDS)


class Entry(NamedTuple):
    event: Event
    at: float
    fields: dict[str, Any]
    bodies: dict[int, str]
    """Its messages and tools as JSON, by digest. They are stored once for a session."""


def entry_of(event: Event, prices: Prices) -> Entry:
    if isinstance(event, OnVerdict):
        return _of_call(event)
    fields: dict[str, Any] = {"kind": _KINDS[event.point], "event_id": event.id}
    with suppress(PayloadError):  # A caller's field of the wrong type costs only the details.
        fields |= _details(event, prices)
    return Entry(event, event.time.timestamp(), _present(fields), {})


def _details(event: Event, prices: Prices) -> dict[str, Any]:
    match event:
        case PostLLMCall():
            tokens, is_estimate = usage_of(event)
            dollars = dollars_of(event, prices)
            return {
                "model": _name(event.model),
                "input_tokens": tokens[0],
                "output_tokens": tokens[1],
                "is_estimate": is_estimate,
                "dollars": None if dollars is None else float(dollars),
                "duration_ms": round(event.duration_ms, 1) or None,
            }
        case PostToolCall():
            about = {"tool_name": _name(event.tool_name), "tool_call_id": _name(event.tool_call_id)}
            return about | {"has_failed": bool(event.error), "duration_ms": round(event.duration_ms, 1) or None}
        case OnError():
            return {"stage": _name(event.stage), "error_type": _name(event.error_type)}
    assert isinstance(event, OnApproval)
    names = ("approval_id", "status", "tool_name", "hook", "decided_by", "decision_reason")
    return {name: getattr(event, name) for name in names}


def _of_call(event: OnVerdict) -> Entry:
    bodies: dict[int, str] = {}

    def stored(value: Any) -> int:
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        bodies[digest := digest_of(json.dumps(value, sort_keys=True))] = text
        return digest

    sent = event.payload
    fields = {
        "kind": "call",
        "event_id": event.call_id,
        "point": event.judged_point,
        **{name: getattr(event, name) for name in ("outcome", "hook", "code", "reason", "revision", "shadow")},
        "duration_ms": event.duration_ms,
        **{name: _name(sent.get(field)) for name, field in _NAMED.items()},
        "arguments": sent.get("Arguments"),
        "steps": [_of_step(step) for step in event.steps],
        "log": sent.get("Log"),
        "messages": [stored(message) for message in event.messages],
        **{name.lower(): stored(sent[name]) for name in ("Message", "Tools") if name in sent},
    }
    # The front end's clock orders a session's calls. Redis's is the later, unless they disagree.
    return Entry(event, min(event.called_at, event.time.timestamp()), _present(fields), bodies)


def _of_step(step: dict[str, Any]) -> dict[str, Any]:
    changes = [each for change in step.get("Changes", ()) for each in differences_in(change)]
    return _present(
        {name.lower(): step.get(name) for name in ("Hook", "Outcome", "Code", "Reason")} | {"changes": changes}
    )


def _name(value: object) -> str:
    return clip(value, _NAME_BYTES) if isinstance(value, str) else ""


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if not (value in (None, "", []) or value is False)}
