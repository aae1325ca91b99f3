"""Who said what in a conversation."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from tenterhook._chat.messages import calls_in, check_readable, member, results_in, role_of
from tenterhook._chat.turns import SUMMARY
from tenterhook._model.patterns import Patterns
from tenterhook.policies._flow.values import Text


class Said(NamedTuple):
    kind: Literal["person", "summary", "call", "result"]
    text: str
    call_id: str = ""
    tool: str = ""


class Source(NamedTuple):
    trust: Literal["person", "trusted", "untrusted", "model"]
    text: Text
    name: str = ""
    """For a reason to quote, if it is untrusted."""


def said_in(message: Any) -> tuple[Said, ...]:
    """The model's own text is left out, since nothing comes from it."""
    check_readable(message)
    role, content = role_of(message), member(message, "content")
    if role == "assistant":
        calls = (Said("call", _flat(call.arguments), call.id, call.name) for call in calls_in(message))
        return (*calls, *_hosted(message))
    said = [Said("result", _flat(each.content), each.call_id, each.name) for each in results_in(message)]
    if str(member(message, "role")).lower() in ("system", "developer", "user"):
        # Not files or images: a person who attaches one has not vouched for what it says.
        parts = content if isinstance(content, list) else [content]
        texts = (part if isinstance(part, str) else member(part, "text") for part in parts)
        said += [
            Said("summary" if text.startswith(SUMMARY) else "person", text) for text in texts if isinstance(text, str)
        ]
    return tuple(said)


def sources_in(conversation: Sequence[Sequence[Said]], untrusted: Patterns) -> list[Source]:
    """A result is untrusted if it cannot be told which tool gave it."""
    sources: list[Source] = []
    tools: dict[str, list[str]] = {}
    answered: set[str] = set()
    for kind, text, call_id, tool in (each for message in conversation for each in message):
        if kind == "person":
            sources.append(Source("person", Text(text)))
        elif kind == "summary":
            sources.append(Source("untrusted", Text(text), "a summary of earlier messages"))
        elif kind == "call":
            # Models reuse ids, even within one reply.
            tools[call_id] = [tool] if call_id in answered else [*tools.get(call_id, ())[-8:], tool]
            answered.discard(call_id)
            sources.append(Source("model", Text(text)))
        else:
            answered.add(call_id)
            names = [*tools.get(call_id, ()), *filter(None, [tool])] or [""]
            if (name := next((each for each in names if not each or each in untrusted), None)) is None:
                sources.append(Source("trusted", Text(text)))
            else:
                named = repr(name[:100]) if name else "an unknown tool"
                sources.append(Source("untrusted", Text(text), f"the result of {named}"))
    return sources


def _hosted(message: Any) -> Iterator[Said]:
    """Tools that the provider ran, whose calls and results are inside its reply."""
    kind, content = str(member(message, "type")), member(message, "content")
    if kind.endswith("_call") and not member(message, "call_id"):
        tool = str(member(message, "name") or kind.removesuffix("_call"))
        yield Said("call", _flat([member(message, key) for key in ("arguments", "action", "code")]), "", tool)
        yield Said("result", _flat([member(message, key) for key in ("output", "outputs", "results")]), "", tool)
    for part in content if isinstance(content, list) else ():
        if (kind := str(member(part, "type"))).endswith("_tool_use"):
            yield Said("call", _flat(member(part, "input")), str(member(part, "id")), str(member(part, "name") or ""))
        elif kind.endswith("_tool_result"):
            yield Said("result", _flat(member(part, "content")), str(member(part, "tool_use_id")))


def _flat(value: Any) -> str:
    return "\n".join(_texts(value, 0))


def _texts(value: Any, depth: int) -> Iterator[str]:
    """JSON in a text is opened, so that its escapes hide nothing."""
    if isinstance(value, str) and depth < 32 and re.match(r"\s*[\[{]", value):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, dict | list) and depth < 200:
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _texts(item, depth + 1)
    elif value is not None:
        yield str(value)
