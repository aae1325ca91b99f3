"""Recorded conversations, as JSON Lines in the OpenAI chat format, and the events that each one holds."""

import gzip
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tenterhook import ConfigError
from tenterhook.host import suggest

MAX_LINE_CHARACTERS = 64 * 2**20
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")


class Conversation(NamedTuple):
    line: int
    model: str
    messages: list[dict[str, Any]]
    tools: list[Any] | None

    def events(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each point with its payload, in the order in which an agent would have fired them."""
        tools = {} if self.tools is None else {"Tools": self.tools}
        yield "on_session_start", {"Model": self.model, "SystemPrompt": self._system_prompt(), **tools}
        calls: dict[Any, dict[str, Any]] = {}
        steps = 0
        for position, message in enumerate(self.messages):
            role = message["role"]
            if results := _results_in(message):
                for call_id, content in results:
                    result = (calls.get(call_id) or _tool_call(call_id, message)) | {"Result": content}
                    yield "on_tool_result", result
                    yield "post_tool_call", result
            elif role == "user":
                steps = 0
            elif role == "assistant":
                request = {"Model": self.model, "Messages": self.messages[:position], "LoopCount": steps}
                yield "pre_llm_call", request | tools
                yield "on_llm_response", {"Model": self.model, "Message": message}
                yield "post_llm_call", {"Model": self.model, "Message": message}
                asked = [_tool_call(call.get("id"), call["function"]) for call in _calls_of(message)]
                for call in asked:
                    yield "pre_tool_call", call | {"LoopCount": steps}
                steps += 1
                # Ids repeat within a conversation, so a result belongs to the latest message that has its id.
                calls = {call["ToolCallID"]: call for call in asked}

    def _system_prompt(self) -> str:
        contents = (each.get("content") for each in self.messages if each["role"] in ("system", "developer"))
        content = next(contents, None)
        if isinstance(content, list):
            return "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
        return content if isinstance(content, str) else ""


def _calls_of(message: dict[str, Any]) -> Any:
    """The format's older form has one `function_call`, with no id. Anthropic's has `tool_use` parts."""
    if calls := message.get("tool_calls"):
        return calls
    if isinstance(older := message.get("function_call"), dict) and older.get("name"):
        return [{"function": older}]
    return [
        {"id": str(part.get("id") or ""), "function": {"name": part.get("name"), "arguments": part.get("input")}}
        for part in _parts(message, "tool_use")
    ]


def _results_in(message: dict[str, Any]) -> list[tuple[str, Any]]:
    """Each with the id of its call."""
    if message["role"] in ("tool", "function"):
        return [(message.get("tool_call_id") or "", message.get("content"))]
    parts = _parts(message, "tool_result") if message["role"] == "user" else []
    return [(str(part.get("tool_use_id") or ""), part.get("content")) for part in parts]


def _parts(message: dict[str, Any], kind: str) -> list[dict[str, Any]]:
    parts = content if isinstance(content := message.get("content"), list) else []
    return [part for part in parts if isinstance(part, dict) and part.get("type") == kind]


def _tool_call(call_id: str | None, function: dict[str, Any]) -> dict[str, Any]:
    return {
        "ToolName": function.get("name") or "",
        "ToolCallID": call_id or "",
        "Arguments": _arguments(function.get("arguments") or {}),
    }


def _arguments(recorded: Any) -> Any:
    """Arguments that a model wrote badly stay the string that they were."""
    try:
        return json.loads(recorded) if isinstance(recorded, str) else recorded
    except (ValueError, RecursionError):
        return recorded


def read_conversations(path: Path) -> Iterator[Conversation]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
                if line.strip():
                    yield _parse(path, number, line)
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: this is not UTF-8 text; save it as UTF-8, or name it .gz if it is gzip") from None
    except (OSError, EOFError, zlib.error) as error:
        raise ConfigError(f"{path}: {error}") from None


def _parse(path: Path, number: int, line: str) -> Conversation:
    def wrong(cause: str) -> ConfigError:
        return ConfigError(f"{path}:{number}: {cause}")

    if len(line) > MAX_LINE_CHARACTERS:
        raise wrong("the line is longer than the limit of 64 MiB")
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "too deep or too long")
        raise wrong(f"not JSON ({cause}); each line must hold one whole conversation") from None
    fields = {key.lower(): value for key, value in record.items()} if isinstance(record, dict) else {}
    messages = fields.get("messages")
    if not isinstance(messages, list):
        raise wrong('a conversation is an object with "messages", an array')
    for position, message in enumerate(messages, 1):
        if fault := _fault_of(message):
            raise wrong(f"message {position} has {fault}")
    messages = [message | {"role": message["role"].lower()} for message in messages]
    return Conversation(number, fields.get("model") or "", messages, fields.get("tools"))


def _fault_of(message: Any) -> str | None:
    """Passing over any of these would hide calls from a dry run."""
    if not (isinstance(message, dict) and isinstance(message.get("role"), str)):
        return 'no "role"'
    if message["role"].lower() not in _ROLES:
        return f'an unknown "role"; {suggest(message["role"], _ROLES)}'
    if not (isinstance(calls := _calls_of(message), list) and all(map(_is_tool_call, calls))):
        return '"tool_calls" that are not objects with an "id" and a "function"'
    if not isinstance(message.get("tool_call_id", ""), str | None):
        return 'a "tool_call_id" that is not a string'
    return None


def _is_tool_call(call: Any) -> bool:
    return isinstance(call, dict) and isinstance(call.get("function"), dict) and isinstance(call.get("id"), str | None)
