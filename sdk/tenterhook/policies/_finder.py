"""Finding sensitive values in text. Every search is RE2's, on UTF-8 bytes, so its time is linear."""

import re
from collections.abc import Iterator, Mapping, Sequence
from time import monotonic
from typing import Any, NamedTuple

from tenterhook import ConfigError
from tenterhook.policies._patterns import AUTHORIZATION, PATTERNS, SECRET_NAME, Confirm, Kind, Pattern
from tenterhook.policies._shared import library

PLACEHOLDER = ""
"""The label of a placeholder that the text holds already."""


class Found(NamedTuple):
    start: int
    end: int
    label: str


class _Detector(NamedTuple):
    label: str
    pattern: Any
    group: int
    confirm: Confirm | None = None


class Finder:
    def __init__(self, kinds: Sequence[Kind], patterns: Mapping[str, str]) -> None:
        self._re2 = library("re2")
        self._options = self._re2.Options()
        self._options.log_errors = False
        self._own = [_Detector(name.upper(), self._checked(name, text), 0) for name, text in patterns.items()]
        self.labels = {kind.upper() for kind in (*kinds, *patterns)}
        built_in = [(kind.upper(), pattern) for kind in dict.fromkeys(kinds) for pattern in PATTERNS[kind]]
        built_in.append((PLACEHOLDER, Pattern(rf"(\[(?:{'|'.join(sorted(self.labels))})_\d{{1,9}}\])")))
        self._built_in = [_Detector(label, self._compile(text), 1, confirm) for label, (text, confirm) in built_in]

        self._options.never_capture = True
        self._which = self._re2.Set.SearchSet(self._options)
        for _, pattern in built_in:
            self._which.Add(pattern.text)
        self._which.Compile()
        signs = [*(pattern.text for _, pattern in built_in), *patterns.values()]
        if "SECRET" in self.labels:  # In JSON, the key alone marks its value.
            signs.append(rf'(?:{SECRET_NAME}[sS]?|{AUTHORIZATION})"\s*:')
        self._any = self._compile("|".join(f"(?:{sign})" for sign in signs))
        self.anchors = any(anchor in text for text in patterns.values() for anchor in ("^", "$", r"\A", r"\z"))
        """Whether a pattern may match a string inside JSON but not the JSON itself."""

    def may_find(self, data: bytes) -> bool:
        """One pass, which is all that most text needs."""
        return self._any.search(data) is not None

    def suspects(self, data: bytes) -> Iterator[tuple[int, int]]:
        """Spans, in order, such that whatever `find` would return overlaps one."""
        return (match.span() for match in self._any.finditer(data))

    def find(self, data: bytes, ends: float) -> list[Found]:
        """In order. Those that overlap become one, so that no part of either is left."""
        # One pass says which to run. It gives the same answer for a failure as for none, so then they all do.
        matching = sorted(self._which.Match(data) or range(len(self._built_in)))
        detectors = [*(self._built_in[index] for index in matching), *self._own]
        spans = [found for detector in detectors for found in _search(detector, data, ends)]
        merged: list[Found] = []
        for found in sorted(spans, key=lambda found: (found.start, -found.end)):
            if not merged or found.start >= merged[-1].end:
                merged.append(found)
            elif found.end > merged[-1].end:
                merged[-1] = Found(merged[-1].start, found.end, merged[-1].label or found.label)
        return merged

    def _compile(self, pattern: str) -> Any:
        return self._re2.compile(pattern.encode(), self._options)

    def _checked(self, name: str, pattern: str) -> Any:
        if not re.fullmatch(r"[A-Za-z]\w{0,31}", name, re.ASCII):
            raise ConfigError(f"patterns: the name {name!r} must be a letter and up to 31 of A-Z a-z 0-9 _")
        try:
            compiled = self._compile(pattern)
        except self._re2.error as error:
            cause = error.args[0].decode(errors="replace")
            raise ConfigError(f"patterns: {name}: {cause}; RE2 has no look-around or back-references") from None
        if compiled.search(b""):
            raise ConfigError(f"patterns: {name} matches empty text")
        return compiled


def check_time(ends: float) -> None:
    """A late result is discarded, and other calls are waiting for the event loop."""
    if monotonic() > ends:
        raise TimeoutError


def _search(detector: _Detector, data: bytes, ends: float) -> Iterator[Found]:
    position = 0
    while position < len(data) and (match := detector.pattern.search(data, position)):
        check_time(ends)
        start, end = match.span(detector.group)
        if detector.confirm:
            end = detector.confirm(data, start, end)
        if end > start:
            yield Found(start, end, detector.label)
        # A checksum passes by chance one time in ten, so a true value may begin inside this one.
        position = start + 1 if detector.confirm else max(end, start + 1)
