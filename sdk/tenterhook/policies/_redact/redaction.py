"""Replacing what is found with placeholders, wherever it is in one event. What is unchanged is the same object."""

import json
import math
import re
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

from tenterhook import PayloadError
from tenterhook._chat.walk import ChatRewriter, each_of
from tenterhook.policies._redact.finder import PLACEHOLDER, Finder, Found, check_time, encode
from tenterhook.policies._redact.marks import is_marking, marked_in

_MAX_JSON_IN_JSON = 8
_JSON_START = re.compile(r'\s*+[\[{"]')
_JSON_TOKEN = re.compile(r'("[^"\\]*+(?:\\.[^"\\]*+)*+")(\s*+:\s*+)?|-?\d[\d.eE+-]*+|[][{}]', re.DOTALL)
_NOWHERE = (sys.maxsize, sys.maxsize)
_SMALLEST_NUMBER = 100_000
_WRITERS = {is_ascii: json.JSONEncoder(ensure_ascii=is_ascii).encode for is_ascii in (True, False)}
"""`json.dumps` may make a new one at each call."""

Find = tuple[tuple[str, bytes], bytes]
"""A label and a value, with its placeholder."""
Detect = Callable[[str], list[Found]]
"""Finds what no pattern can."""


class Redaction(ChatRewriter):
    """Numbers go by first appearance, so that a conversation's earlier messages stay the same as it grows."""

    def __init__(self, finder: Finder, ends: float = math.inf, detect: Detect | None = None) -> None:
        self._finder, self._ends, self._detect = finder, ends, detect
        self._looks_further = detect is not None
        self._seen: dict[str, str | None] = {}
        """What each plain text became, or None if it had nothing in it. Keys and small values repeat a lot."""
        self.finds: list[Find] = []
        """In order. They are all that the redaction of later text depends on."""
        self._placeholders: dict[tuple[str, bytes], bytes] = {}
        self._numbers: dict[str, int] = {}
        self._depth = 0

    @property
    def context(self) -> Hashable:
        """What, besides a value and the numbers of its placeholders, its redaction depends on."""
        return None

    def resume(self, finds: list[Find]) -> None:
        """Goes on from where a redaction was when it had these."""
        self.finds, self._placeholders, self._numbers = finds, dict(finds), {}

    def repeats(self, finds: Sequence[Find]) -> bool:
        """Takes the finds of a value that was scanned before. False, and no change, if a placeholder differs."""
        before, placeholders, numbers = len(self.finds), len(self._placeholders), dict(self._numbers)
        if all(self._placeholder(*found) == placeholder for found, placeholder in finds):
            return True
        del self.finds[before:]
        while len(self._placeholders) > placeholders:
            self._placeholders.popitem()
        self._numbers = numbers
        return False

    def forget_texts(self) -> None:
        """So that `finds` gets all that the next value holds."""
        self._seen.clear()

    def data(self, value: Any, key: str = "") -> Any:
        """Any JSON value, with its keys and its numbers. `key` is the one that holds it, or the list that it is in."""
        if isinstance(value, str):
            return self._marked(key, value) or self.text(value)
        if isinstance(value, list):
            return each_of(value, partial(self.data, key=_singular(key)))
        if isinstance(value, dict):
            pairs = [(self.text(name), self.data(item, name)) for name, item in value.items()]
            is_same = all(new[0] is old[0] and new[1] is old[1] for new, old in zip(pairs, value.items(), strict=True))
            return value if is_same else dict(pairs)
        if _may_be_digits(value):
            digits = str(int(value))
            return value if (new := self.data(digits, key)) is digits else new
        return value

    def text(self, text: str) -> str:
        if text in self._seen:
            return self._seen[text] or text
        check_time(self._ends)
        data = encode(text)
        has_others = self._looks_further and self._may_have_others(text, data)
        may_find = has_others or self._finder.may_find(data)
        # An escape can hide a value from a search of the JSON as it is written.
        if (may_find or "\\" in text or self._finder.anchors) and is_json(text):
            return self._json(text, has_others=has_others)
        redacted = None
        if may_find:
            redacted = self.replaced(data, self._finder.find(data, self._ends, self._others(text, data)))
        self._seen[text] = redacted
        return redacted or text

    def _may_have_others(self, text: str, data: bytes) -> bool:
        return self._detect is not None

    def _others(self, text: str, data: bytes) -> list[Found]:
        """What the finder's patterns would not find."""
        return self._detect(text) if self._detect else []

    def replaced(self, data: bytes, found: list[Found], position: int = 0) -> str | None:
        """The text from `position` on, or None if nothing in it changes."""
        pieces: list[bytes] = []
        for start, end, label in found:
            if label == PLACEHOLDER:
                self._placeholder(label, data[start:end])
            else:
                pieces += data[position:start], self._placeholder(label, data[start:end])
                position = end
        return b"".join([*pieces, data[position:]]).decode(errors="surrogatepass") if pieces else None

    def _json(self, text: str, *, has_others: bool) -> str:
        """Token by token, so that it still parses and its spacing, numbers and order stay as they were."""
        if self._depth >= _MAX_JSON_IN_JSON:
            raise PayloadError(f"JSON is nested in strings more than {_MAX_JSON_IN_JSON} times")
        keys = [""]  # For each open list or object: the key of the value that is being read, if it marks a secret.
        # Where the text is as it reads, one search tells which tokens are worth a look.
        is_literal = text.isascii() and "\\" not in text and not (self._finder.anchors or has_others)
        suspects = self._finder.suspects(text.encode()) if is_literal else iter([(0, len(text))])
        suspect = next(suspects, _NOWHERE)
        pieces: list[str] = []
        position = 0
        self._depth += 1
        for token in _JSON_TOKEN.finditer(text):
            start, end = token.span()
            if text[start] in "[{":
                keys.append(_singular(keys[-1]))
                continue
            if text[start] in "]}":
                keys.pop()
                continue
            if colon := token[2] or "":
                keys[-1] = ""
            while suspect[1] <= start:
                suspect = next(suspects, _NOWHERE)
            if end <= suspect[0] and not keys[-1]:
                if suspect is _NOWHERE and not any(keys):
                    break
                continue
            check_time(self._ends)
            literal = token[1] or ""
            old: Any = _string(literal) if literal else _number(token[0])
            new = self.data(old, keys[-1])
            if colon and is_marking(_singular(old)):
                keys[-1] = old
            if new is not old and (written := _WRITERS[literal.isascii()](new) + colon) != token[0]:
                pieces += text[position:start], written
                position = end
        self._depth -= 1
        return "".join([*pieces, text[position:]]) if pieces else text

    def _marked(self, key: str, value: str) -> str | None:
        """The redacted value, if its key says what it is."""
        if not (key and (mark := marked_in(key, value, self._finder.labels))):
            return None
        label, start = mark
        if self._finder.allows(data := encode(value[start:])):
            return None
        return value[:start] + self._placeholder(label, data).decode()

    def _placeholder(self, label: str, value: bytes) -> bytes:
        if (placeholder := self._placeholders.get(found := (label, value))) is None:
            placeholder = self._placeholders[found] = self._new_placeholder(label, value) if label else value
        self.finds.append((found, placeholder))
        return placeholder

    def _new_placeholder(self, label: str, value: bytes) -> bytes:
        while True:
            number = self._numbers[label] = (self._numbers.get(label) or self._last_number(label)) + 1
            # One that came earlier in the text stands for something else.
            if (PLACEHOLDER, placeholder := f"[{label}_{number}]".encode()) not in self._placeholders:
                return placeholder

    def _last_number(self, label: str) -> int:
        given = (placeholder for found, placeholder in reversed(self._placeholders.items()) if found[0] == label)
        return int(next(given, b"_0]").rpartition(b"_")[2][:-1])


def _may_be_digits(value: Any) -> bool:
    """A Struct, a spreadsheet or a data frame makes a float of any number. One in whole millions is an amount."""
    is_whole = type(value) is int or (type(value) is float and value % 1 == 0 and value % 1e6 != 0)
    return is_whole and abs(value) >= _SMALLEST_NUMBER


def _singular(key: str) -> str:
    """A list of `api_keys` holds secrets, but a lone value of `remaining_api_tokens` is none."""
    return key[:-1] if key.endswith(("s", "S")) else key


def _string(literal: str) -> str:
    return json.loads(literal) if "\\" in literal else literal[1:-1]


def _number(written: str) -> float:
    return int(written) if written.lstrip("-").isdigit() else float(written)


def starts_like_json(text: str) -> bool:
    return _JSON_START.match(text) is not None


def is_json(text: str) -> bool:
    if not starts_like_json(text):
        return False
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def with_strings(text: str, rewrite: Callable[[str], str]) -> str:
    """JSON text, with each of its strings rewritten and all else as it was."""

    def replace(token: re.Match[str]) -> str:
        literal, colon = token.groups("")
        if not literal or (new := rewrite(old := _string(literal))) == old:
            return token[0]
        return json.dumps(new, ensure_ascii=False) + colon

    return _JSON_TOKEN.sub(replace, text)
