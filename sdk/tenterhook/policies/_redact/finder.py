"""Finding sensitive values in text. Every search is RE2's, on UTF-8 bytes, so its time is linear."""

import re
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from time import monotonic
from typing import Any, NamedTuple

from tenterhook import ConfigError
from tenterhook._model.patterns import Patterns
from tenterhook.policies._redact.patterns import PATTERNS, Kind
from tenterhook.policies._redact.secrets import AUTHORIZATION, SECRET_NAME
from tenterhook.policies._redact.shape import Pattern
from tenterhook.policies._redact.unfinished import unfinished
from tenterhook.policies._shared import library

PLACEHOLDER = ""
"""The label of a placeholder that the text holds already."""
DIGEST_LENGTH = 12
"""In base 32, which makes 60 bits."""
_MEMORY = 32 << 20
"""The most that RE2 may use for one pattern's states. If they do not fit, it searches far more slowly."""

# Plain tuples, since a large table has one for each cell, and naming their fields would take as long as the search.
Found = tuple[int, int, str]
"""A value's start, end and label."""
_Match = tuple[int, int, int, Found]
"""Its start and end with the words around the value, the length of text that settles it, and the value.

The value is empty if it was only a look-alike.
"""


class _Detector(NamedTuple):
    label: str
    compiled: Any
    group: int
    pattern: Pattern


class Finder:
    def __init__(self, kinds: Sequence[Kind], patterns: Mapping[str, str], allow: Sequence[str] = ()) -> None:
        self._re2 = library("re2")
        self._options = self._re2.Options()
        self._options.log_errors = False
        self._options.max_mem = _MEMORY
        self._allowed = Patterns(allow, any_case=True) if allow else None
        if "phone" in kinds:
            library("phonenumbers")
        self._own = [
            _Detector(name.upper(), self._checked(name, text), 0, Pattern(text)) for name, text in patterns.items()
        ]
        self.labels = {kind.upper() for kind in (*kinds, *patterns)}
        built_in = [(kind.upper(), pattern) for kind in dict.fromkeys(kinds) for pattern in PATTERNS[kind]]
        labels = "|".join(sorted(self.labels))
        built_in.append((PLACEHOLDER, Pattern(rf"(\[(?:{labels})_(?:\d{{1,9}}|[a-z2-7]{{{DIGEST_LENGTH}}})\])")))
        self._built_in = [_Detector(label, self._compile(each.text), 1, each) for label, each in built_in]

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

    def find(self, data: bytes, ends: float, others: Sequence[Found] = ()) -> list[Found]:
        """In order, with the `others` that were found in another way. Those that overlap become one."""
        return self._merged(data, [*map(itemgetter(3), self._matches(data, 0, ends)), *others])

    def expect_streams(self) -> None:
        """Call it before `settled`."""
        patterns = [each.pattern.text for each in (*self._built_in, *self._own)]
        try:
            self._unfinished = self._compile(unfinished(patterns))
        except self._re2.error:
            raise ConfigError("patterns: they are too large to be searched for in a stream") from None

    def settled(self, data: bytes, start: int, ends: float) -> tuple[int, list[Found]]:
        """Where the text ends that nothing which follows could change, and what is in it from `start` on."""
        end = self._unfinished.search(data, start).start()
        matches = self._matches(data, start, ends) if self._any.search(data, start) else []
        for before, after, needs, _ in sorted(matches, reverse=True):
            if before < end and (after > end or needs > len(data)):
                end = before
        return end, self._merged(data, [found for before, _, _, found in matches if before < end])

    def _matches(self, data: bytes, start: int, ends: float) -> list[_Match]:
        matches: list[_Match] = []
        # One pass says which to run. It gives the same answer for a failure as for none, so then they all do.
        matching = sorted(self._which.Match(data) or range(len(self._built_in)))
        for detector in (*map(self._built_in.__getitem__, matching), *self._own):
            matches += _search(detector, data, start, ends)
        return matches

    def _merged(self, data: bytes, spans: list[Found]) -> list[Found]:
        passwords = {end for start, end, label in spans if label == "SECRET" and end > start}
        spans.sort(key=itemgetter(1), reverse=True)  # Of those that start together, the longest comes first.
        spans.sort(key=itemgetter(0))
        merged: list[Found] = []
        reached = 0
        for found in spans:
            start, end, label = found
            if end <= start or end <= reached:
                continue
            if passwords and label == "EMAIL" and data.find(b"@", start, end) in passwords:
                continue  # The end of a URL's password, and its host.
            if self._allowed is not None and label and self.allows(data[start:end]):
                continue
            if start >= reached:
                merged.append(found)
            else:
                merged[-1] = merged[-1][0], end, merged[-1][2] or label
            reached = end
        return merged

    def allows(self, value: bytes) -> bool:
        return self._allowed is not None and value.decode(errors="replace") in self._allowed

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


def encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")  # JSON in a string can spell a lone one.


def check_time(ends: float) -> None:
    """A late result is discarded, and other calls are waiting for the event loop."""
    if monotonic() > ends:
        raise TimeoutError


def _search(detector: _Detector, data: bytes, position: int, ends: float) -> Iterator[_Match]:
    label, compiled, group, (_, confirm, ahead, overlaps) = detector
    following, after = iter(()), -1
    while position < len(data):
        if position != after:  # Going on from the last match is cheaper than a new search.
            following = compiled.finditer(data, position)
        if (match := next(following, None)) is None:
            return
        check_time(ends)
        (before, after), (first, last) = match.span(), match.span(group)
        start, end = confirm(data, first, last) if confirm else (first, last)
        yield before, max(after, end), max(after + ahead, end + 1), (start, end, label)
        if overlaps:
            position = first + 1
        elif end > start:
            position = max(end, first + 1)
        elif first > before + 2 and last - first < 64:
            position = first  # What followed a name was code, which may hold another name.
        else:
            position = max(last, first + 1)
