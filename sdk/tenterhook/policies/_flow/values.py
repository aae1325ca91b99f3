"""The values in a guarded argument, and finding one in a text."""

import re
import string
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_SCHEME = re.compile(r"https?://", re.IGNORECASE)
_FIELD_NAME = re.compile(r"[A-Za-z_]+")
# An IBAN, or the number of a card or a phone, which people write in groups.
_GROUPED = re.compile(r"(?=.{10,42}$)(?:\+|[A-Za-z]{2}\d\d[ -]?(?:[A-Za-z]{4})?)?(?:[ -]?\d)+", re.ASCII)
# What ends a value whatever follows. A comma between digits does not.
_BREAK = re.compile(r"""[\s"`<>()\[\]{}|;]|(?<!\d),|,(?!\d)|\\[nrt]""")
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_LEADS_IN = re.compile(r"[^\w.+-]*(?:[a-z_]+'?[:=]'?)?(?:https?://)?", re.IGNORECASE)
_UNSPACED_SCRIPTS = "\u2e80"
"""From here on are Chinese, Japanese and Korean, whose words may touch an address."""
_AROUND, _MOST_PLACES, _SHORT = 200, 10_000, 6


def values_in(argument: Any) -> Iterator[Any]:
    """Each text, number and boolean. A key counts too, unless it is a plain word, as a field's name is."""
    if isinstance(argument, dict):
        yield from (key for key in argument if not _FIELD_NAME.fullmatch(key))
        argument = list(argument.values())
    if isinstance(argument, list):
        for item in argument:
            yield from values_in(item)
    elif isinstance(argument, str):
        addresses = [each.strip() for each in re.split("[,;]", argument)]
        yield from filter(None, addresses if all("@" in each for each in addresses) else [argument.strip()])
    elif argument is not None:
        yield argument


def _lowered(text: str) -> str:
    """Only ASCII, since other letters may fold to it while they name another domain."""
    return text.lower() if text.isascii() else text.translate(_ASCII_LOWER)


class Text:
    """Its other forms are made once, however many values are looked for."""

    def __init__(self, plain: str) -> None:
        self.plain = plain

    @cached_property
    def lowered(self) -> str:
        return _lowered(self.plain)

    @cached_property
    def squashed(self) -> str:
        return _NOT_ALPHANUMERIC.sub("", self.plain.casefold())


class Value:
    def __init__(self, value: str | int | float | bool) -> None:
        if isinstance(value, str):
            forms = [value[scheme.end() :].removesuffix("/") if (scheme := _SCHEME.match(value)) else value]
        elif isinstance(value, bool):  # It is no copy of anything.
            forms = []
        else:
            written = (f"{value:.0f}", f"{value:.2f}", f"{value:,.0f}", f"{value:,.2f}")
            forms = [str(value), *(each for each in written if float(each.replace(",", "")) == value)]
        self._forms = list(dict.fromkeys(filter(None, forms)))
        text = self._forms[0] if self._forms else ""
        self._minds_case = "/" in text  # As the path of a URL does.
        self._grouped = None
        if isinstance(value, str) and _GROUPED.fullmatch(text):
            self._grouped = re.compile("[ -]?".join(map(re.escape, re.sub("[ -]", "", _lowered(text)))))
        self._squashed = Text(text).squashed

    def is_whole_in(self, said: Text) -> bool:
        """And not as a part of a longer one: neither bob@x.co in bob@x.com, nor 13 in 13.50."""
        text = said.plain if self._minds_case else said.lowered
        if self._grouped:
            spans = (found.span() for found in self._grouped.finditer(text))
            spans = ((start, end) for start, end in spans if not _has_more_groups(text, start, end))
        else:
            forms = self._forms if self._minds_case else map(_lowered, self._forms)
            spans = (span for form in forms for span in _spans(text, form))
        return any(_stands_alone(text, *span) for span in islice(spans, _MOST_PLACES))

    def is_anywhere_in(self, said: Text) -> bool:
        """However it is spaced or punctuated. A short value would be in any text, so that must be a word."""
        if len(self._squashed) >= _SHORT:
            return self._squashed in said.squashed
        words = (rf"(?<![^\W_]){re.escape(form)}(?![^\W_])" for form in self._forms)
        return self.is_whole_in(said) or any(re.search(word, said.plain, re.IGNORECASE) for word in words)


def _spans(text: str, form: str) -> Iterator[tuple[int, int]]:
    start = text.find(form)
    while start >= 0:
        yield start, start + len(form)
        start = text.find(form, start + len(form))


def _has_more_groups(text: str, start: int, end: int) -> bool:
    return bool(re.fullmatch(r"\d ", text[max(start - 2, 0) : start]) or re.fullmatch(r" \d", text[end : end + 2]))


def _stands_alone(text: str, start: int, end: int) -> bool:
    """Only punctuation lies between it and a break on each side, or a label such as `to:` before it."""
    earliest, latest = max(start - _AROUND, 0), end + _AROUND
    ends = (found.end() for found in _BREAK.finditer(text, earliest, start + 1))
    following = _BREAK.search(text, end, latest)
    before = text[max((each for each in ends if each <= start), default=earliest) : start]
    after = text[end : following.start() if following else latest]
    if text[start] < _UNSPACED_SCRIPTS:
        before = re.split(f"[{_UNSPACED_SCRIPTS}-\U0010ffff]", before)[-1]
    if text[end - 1] < _UNSPACED_SCRIPTS:
        after = re.split(f"[{_UNSPACED_SCRIPTS}-\U0010ffff]", after)[0]
    return bool(_LEADS_IN.fullmatch(before)) and not re.search(r"\w", re.sub("^['\u2019]s", "", after))
