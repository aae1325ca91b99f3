"""Recorded conversations, as JSON Lines in the OpenAI chat format, and the events that each one holds."""

import gzip
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tenterhook import ConfigError, PayloadError
from tenterhook.host import ROLES, calls_in, events_of, suggest

MAX_LINE_CHARACTERS = 64 * 2**20


class Conversation(NamedTuple):
    line: int
    model: str
    messages: list[dict[str, Any]]
    tools: list[Any] | None

    def events(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each point with its payload, in the order in which an agent would have fired them."""
        return events_of(self.model, self.messages, self.tools)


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
    if message["role"].lower() not in ROLES:
        return f'an unknown "role"; {suggest(message["role"], ROLES)}'
    try:
        calls_in(message)
    except PayloadError:
        return '"tool_calls" that are not a list of objects'
    if not isinstance(message.get("tool_call_id", ""), str | None):
        return 'a "tool_call_id" that is not a string'
    return None
