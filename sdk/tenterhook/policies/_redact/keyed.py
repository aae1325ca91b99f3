"""Placeholders that can be turned back. Each is a digest of its value, so it means one thing in any history."""

import base64
import hmac
import re
from collections.abc import Hashable

from tenterhook.policies._redact.finder import DIGEST_LENGTH, PLACEHOLDER, Finder, Found, check_time
from tenterhook.policies._redact.redaction import Detect, Find, Redaction

_WORD = re.compile(rb"[A-Za-z0-9]+")
_SHORTEST = {"PERSON": 3, "SECRET": 6}
"""A shorter value is too likely to be an ordinary word elsewhere."""


class KeyedRedaction(Redaction):
    """It also finds a value wherever it comes again: once restored, it is echoed without the words that marked it."""

    def __init__(self, finder: Finder, ends: float, detect: Detect | None, key: bytes, *, recalls: bool) -> None:
        super().__init__(finder, ends, detect)
        self._key, self._recalls, self._counted, self._sum = key, recalls, 0, 0
        self._looks_further = True
        self._labels: dict[bytes, str] = {}
        self._by_word: dict[bytes, set[tuple[int, int]]] = {}
        """By a value's first word: how far into the value that word is, and the value's length."""

    @property
    def context(self) -> Hashable:
        self._catch_up()
        return self._key, self._recalls, self._sum

    def resume(self, finds: list[Find]) -> None:
        super().resume(finds)
        self._counted, self._sum, self._labels, self._by_word = 0, 0, {}, {}

    def _others(self, text: str, data: bytes) -> list[Found]:
        found = super()._others(text, data)
        if self._may_recall(data):
            for word in _WORD.finditer(data):
                check_time(self._ends)
                for offset, length in self._by_word.get(word[0], ()):
                    start, end = word.start() - offset, word.start() - offset + length
                    is_whole = start >= 0 and end <= len(data) and not data[end : end + 1].isalnum()
                    if is_whole and (label := self._labels.get(data[start:end])):
                        found.append((start, end, label))
        return found

    def _may_have_others(self, text: str, data: bytes) -> bool:
        return super()._may_have_others(text, data) or self._may_recall(data)

    def _may_recall(self, data: bytes) -> bool:
        self._catch_up()
        return bool(self._by_word) and not self._by_word.keys().isdisjoint(_WORD.findall(data))

    def _catch_up(self) -> None:
        if not self._recalls or self._counted == len(self.finds):
            return
        for (label, value), _ in self.finds[self._counted :]:
            # An address is found anywhere by its form, and there are many of them.
            if label in (PLACEHOLDER, "EMAIL") or value in self._labels or len(value) < _SHORTEST.get(label, 4):
                continue
            if word := _WORD.search(value):
                self._labels[value], self._sum = label, self._sum + hash((label, value))
                self._by_word.setdefault(word[0], set()).add((word.start(), len(value)))
                self.forget_texts()
        self._counted = len(self.finds)

    def _new_placeholder(self, label: str, value: bytes) -> bytes:
        digest = hmac.digest(self._key, b"%s %s" % (label.encode(), value), "sha256")
        return b"[%s_%s]" % (label.encode(), base64.b32encode(digest)[:DIGEST_LENGTH].lower())
