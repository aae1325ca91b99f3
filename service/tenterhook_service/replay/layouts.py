"""The layouts in which people keep conversations, each made into the body of a request."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from tenterhook.host import chat, member

Record = tuple[int, Any]
"""With the line on which it begins."""

_SPEAKERS = {"human": "user", "observation": "tool", "function_response": "tool"}
_SPEAKERS |= dict.fromkeys(("gpt", "chatgpt", "bard", "bing", "model"), "assistant")
# Claude Code's notes to itself, most of which have a sessionId instead.
_BOOKKEEPING = ("summary", "file-history-snapshot")


def records_in(values: Iterable[Record]) -> Iterator[Record]:
    """One for each conversation. Those that have a message on each line are gathered, and come last."""
    gathered: dict[object, Record] = {}
    replies: dict[object, dict[str, Any]] = {}
    for line, value in values:
        if isinstance(value, list) and not (value and _is_message(value[0])):
            yield from ((line, _whole(each)) for each in value)
        elif _is_message(value):
            gathered.setdefault(None, (line, {"messages": []}))[1]["messages"].append(value)
        elif session := _claude_code_session(value):
            if isinstance(message := member(value, "message"), dict):  # A sub-agent has a thread of its own.
                thread = session, str(member(value, "agentId")) if member(value, "isSidechain") else ""
                record = gathered.setdefault(thread, (line, {"session_id": session, "messages": []}))[1]
                _add_to_transcript(record, message, replies)
        elif member(value, "type") not in _BOOKKEEPING:
            yield line, _whole(value)
    yield from ((line, _whole(record)) for line, record in gathered.values())


def _is_message(value: Any) -> bool:
    return bool(member(value, "role") or member(value, "call_id") or (member(value, "from") and member(value, "value")))


def _claude_code_session(value: Any) -> str:
    is_entry = isinstance(value, dict) and {"sessionId", "type"} <= value.keys() and "messages" not in value
    return str(value["sessionId"]) if is_entry else ""


def _add_to_transcript(record: dict[str, Any], message: dict[str, Any], replies: dict[object, dict[str, Any]]) -> None:
    """Each part of a reply has a line of its own, with the reply's id."""
    content, reply_id = message.get("content"), str(message.get("id") or "")
    if (earlier := replies.get(reply_id)) and isinstance(content, list):
        earlier["content"] += content
        return
    record["messages"].append(kept := {"role": message.get("role"), "content": content})
    if reply_id and isinstance(content, list):
        replies[reply_id] = kept
    if message.get("model") not in (None, "<synthetic>"):
        record.setdefault("model", message["model"])


def _whole(value: Any) -> Any:
    if isinstance(value, list):
        value = {"messages": value}
    if not isinstance(value, dict):
        return value
    # A batch file or a log wraps the request.
    inner = next((each for key in ("body", "params", "request") if isinstance(each := member(value, key), dict)), {})
    record = {key.lower(): item for key, item in (value | inner).items()}
    if isinstance(record.get("tools"), str):
        record["tools"] = _parsed(record["tools"])
    turns = record.get("messages", record.get("conversations", record.get("conversation")))
    if isinstance(turns, list):
        record["messages"] = [_from_share_gpt(turn) if member(turn, "from") else turn for turn in turns]
    return record


def _from_share_gpt(turn: Any) -> Any:
    speaker, said = str(member(turn, "from")).lower(), member(turn, "value")
    if speaker != "function_call":
        return {"role": _SPEAKERS.get(speaker, speaker), "content": said}
    calls = asked if isinstance(asked := _parsed(said), list) else [asked]
    return chat.assistant([chat.tool_call("", member(call, "name") or "", member(call, "arguments")) for call in calls])


def _parsed(value: Any) -> Any:
    with suppress(ValueError, RecursionError, TypeError):
        return json.loads(value)
    return value
