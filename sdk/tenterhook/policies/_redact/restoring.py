"""Turning placeholders back into their values, which are found again in the conversation."""

import json
import re
from collections.abc import Collection, Iterable
from typing import Any

from tenterhook._chat.walk import each_of
from tenterhook.policies._redact.finder import DIGEST_LENGTH, PLACEHOLDER
from tenterhook.policies._redact.redaction import Find, is_json, with_strings

_LONGEST = 67


def placeholders(labels: Collection[str]) -> re.Pattern[str]:
    """Also what a model or a user makes up in their likeness, but not a name in code such as `[SECRET_KEY]`."""
    return re.compile(rf"\[(?:{'|'.join(labels)})_(?:[0-9a-z]{{1,32}}|[0-9A-Za-z]{{{DIGEST_LENGTH}}})\]")


def settled_length(labels: Collection[str], text: str) -> int:
    """Of a text that is still arriving: all but an end that could become a placeholder."""
    start = text.rfind("[", max(len(text) - _LONGEST, 0))
    begun = text[start + 1 :]
    could = (f"{label}_".startswith(begun) or re.fullmatch(rf"{label}_\w*", begun) for label in labels)
    return start if start >= 0 and any(could) else len(text)


class Restoration:
    """What is unchanged is the same object."""

    def __init__(self, pattern: re.Pattern[str], finds: Iterable[Find]) -> None:
        self._pattern = pattern
        self._values: dict[bytes, bytes | None] = {}
        for (label, value), placeholder in dict(finds).items():
            if label != PLACEHOLDER:  # If two values have one digest, neither comes back.
                self._values[placeholder] = None if placeholder in self._values else value
        self.restored: dict[str, str] = {}
        self.unknown: list[str] = []

    def data(self, value: Any) -> Any:
        if isinstance(value, list):
            return each_of(value, self.data)
        if isinstance(value, dict):
            new = {self.data(key): self.data(item) for key, item in value.items()}
            return value if new == value else new
        if not (isinstance(value, str) and self._pattern.search(value)):
            return value
        return with_strings(value, self.data) if is_json(value) else self.plain(value)

    def plain(self, text: str) -> str:
        new = self._pattern.sub(self._value_of, text)
        return text if new == text else new

    def _value_of(self, match: re.Match[str]) -> str:
        if (value := self._values.get(match[0].encode())) is None:
            self.unknown.append(match[0])
            return match[0]
        return self.restored.setdefault(match[0], value.decode(errors="surrogatepass"))


def holds(pattern: re.Pattern[str], value: Any) -> bool:
    return pattern.search(value if isinstance(value, str) else json.dumps(value)) is not None
