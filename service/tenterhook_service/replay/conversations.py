"""Recorded conversations, the events that each one holds, and what of it could not be read."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tenterhook import PayloadError
from tenterhook.host import ROLES, calls_in, events_of, member, messages_in, suggest, tools_in
from tenterhook_service.replay.json_files import read_values
from tenterhook_service.replay.layouts import records_in

_OTHER_APIS = re.compile(r"/(embeddings|moderations)$")
_CALL_AS_TEXT = re.compile(r"<(tool_call|functioncall)>")


class Conversation(NamedTuple):
    line: int
    model: str = ""
    messages: list[dict[str, Any]] | None = None
    """None if the record could not be read."""
    tools: list[Any] | None = None
    ids: dict[str, Any] = {}  # noqa: RUF012
    """Those of org_id, agent_id and session_id that were recorded."""
    unread: Sequence[str] = ()
    verdicts: list[Any] | None = None
    """The calls that were refused, if it comes from `tenterhook sessions export`."""

    def events(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each point with its payload, in the order in which an agent would have fired them."""
        return iter(()) if self.messages is None else events_of(self.model, self.messages, self.tools)


def read_conversations(path: Path) -> Iterator[Conversation]:
    for line, record in records_in(read_values(path)):
        try:
            found = messages_in(record, member(record, "response") or member(record, "reply"))
        except (KeyError, TypeError, AttributeError, PayloadError):
            yield Conversation(line, unread=["Responses items that lack a field, or have one of the wrong type"])
            continue
        if found is None or _OTHER_APIS.search(str(member(record, "url") or member(record, "path"))):
            yield Conversation(line, unread=['a record with no "messages", "input" or "conversations"'])
            continue
        messages, unread = found
        if faults := [f"message {n} has {fault}" for n, each in enumerate(messages, 1) if (fault := _fault_of(each))]:
            yield Conversation(line, unread=faults[:1])
            continue
        messages = [each | {"role": member(each, "role").lower()} for each in messages]
        said = (member(each, "content") for each in messages if each["role"] == "assistant")
        unread += [
            "a tool call written as text" for text in said if isinstance(text, str) and _CALL_AS_TEXT.search(text)
        ]
        ids = {name: given for name in ("org_id", "agent_id", "session_id") if (given := member(record, name))}
        verdicts = recorded if isinstance(recorded := member(record, "verdicts"), list) else None
        yield Conversation(line, member(record, "model") or "", messages, tools_in(record), ids, unread, verdicts)


def _fault_of(message: Any) -> str | None:
    """Any of these makes the whole record unread: leaving out only the message would hide calls from a dry run."""
    if not isinstance(role := member(message, "role"), str):
        return 'no "role"'
    if role.lower() not in ROLES:
        return f'an unknown "role"; {suggest(role, ROLES)}'
    try:
        calls_in(message)
    except PayloadError:
        return '"tool_calls" that are not a list of objects'
    if not isinstance(message.get("tool_call_id", ""), str | None):
        return 'a "tool_call_id" that is not a string'
    return None
