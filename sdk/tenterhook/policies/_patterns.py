"""What each built-in kind of sensitive value looks like, in RE2's syntax."""

import base64
import re
import string
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Literal, NamedTuple

Kind = Literal["email", "phone", "card", "iban", "secret"]

Confirm = Callable[[bytes, int, int], int]
"""From the text and a match's start and end, where the true value ends: at its start, if there is none."""

SECRET_NAME = (
    r"(?i:api[_-]?key|secret(?:[_-]?(?:access[_-]?)?key)?|(?:access|auth|refresh|api)[_-]?token"
    r"|private[_-]?key|passw(?:or)?d)"
)
AUTHORIZATION = r"(?i:authorization)"
CREDENTIALS = r"(?i:basic|bearer|token|api-?key|negotiate|ntlm) +([\w.~+/-]{8,}=*)"

# A word may also begin after \n, in JSON that was cut short and so is read as plain text.
_START = r"(?:\b|\\[nrt])"
_LETTER = r"A-Za-z\x{c0}-\x{24f}\x{370}-\x{52f}"
_GAP = r"[ \x{a0}-]"
# Between a name and its value, which may be in quotes, and the first of a list.
_IS = r"""["']? ?[:=] ?(?:\[?["'])?"""
_KEYS = (
    r"sk-[\w-]{20,}",
    r"[sr]k_(?:live|test)_\w{16,}",
    r"whsec_[A-Za-z0-9+/=]{24,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16,}",
    r"gh[pousr]_\w{30,}",
    r"github_pat_\w{22,}",
    r"glpat-[\w-]{20,}",
    r"xox[abeprs]-[\w-]{10,}",
    r"AIza[\w-]{35,}",
    r"(?:hf|npm|gsk)_[A-Za-z0-9]{30,}",
)
_SEPARATORS = " -\xa0".encode()
_GROUP = (string.digits + string.ascii_uppercase).encode()
_SHORTEST_NUMBER = 13
_WORD = re.compile(rb"[A-Z]?[a-z-]+\.*")
_FRACTION = re.compile(rb"\d\.\d")
# With the digits too, since `translate` pays for an exception at each character that it does not find.
_IBAN_VALUES = {code: str(value) for value, code in enumerate(_GROUP)}
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")


def _is_card(digits: bytes) -> bool:
    if len(digits) > 19:
        return False
    return (sum(digits[::-2]) + sum(digits[-2::-2].translate(_DOUBLED)) - ord("0") * len(digits)) % 10 == 0


def _is_iban(text: bytes) -> bool:
    return len(text) >= 15 and int((text[4:] + text[:4]).decode().translate(_IBAN_VALUES)) % 97 == 1


def _end_of_groups(checksum: Callable[[bytes], bool], data: bytes, start: int, end: int) -> int:
    """The longest run of whole groups with a right checksum, since a CVV or a word may follow it."""
    if start >= 2 and _FRACTION.match(data, start - 2):
        return start
    text = data[start:end]
    while len(compact := text.translate(None, _SEPARATORS)) >= _SHORTEST_NUMBER:
        if checksum(compact):
            return start + len(text)
        text = text.rstrip(_GROUP).rstrip(_SEPARATORS)
    return start


def _end_of_float(data: bytes, start: int, end: int) -> int:
    number = Decimal(data[start:end].decode())
    return end if number == int(number) and _is_card(b"%d" % int(number)) else start


def is_word(text: bytes) -> bool:
    """As in "Authorization: token required", which holds no credentials."""
    return _WORD.fullmatch(text) is not None


def _end_of_credentials(data: bytes, start: int, end: int) -> int:
    return start if is_word(data[start:end]) else end


def _end_of_login(data: bytes, start: int, end: int) -> int:
    """`user:password` in base64, unlike the word after "basic" in a sentence."""
    try:
        login = base64.b64decode(data[start:end] + b"==").decode()
    except ValueError:
        return start
    return end if ":" in login and login.isprintable() else start


class Pattern(NamedTuple):
    text: str
    """The value is its first group."""
    confirm: Confirm | None = None


# Patterns that look far ahead stay apart: as alternatives, each short match of one would pay again for a long failure
# of the other.
PATTERNS: dict[Kind, tuple[Pattern, ...]] = {
    "email": (
        Pattern(
            rf"(?:\\[nrt])?([{_LETTER}0-9_][{_LETTER}0-9._%+'-]*(?:@|%40)(?:[{_LETTER}0-9-]+\.)+[{_LETTER}]{{2,}})"
        ),
    ),
    "phone": (
        Pattern(r"(\+[1-9](?:[ .-]?\(?\d\)?){7,14})\b"),
        Pattern(rf"(\(\d{{3}}\){_GAP}?\d{{3}}[ .-]\d{{4}})\b"),
        Pattern(rf"{_START}((?:1[ .-])?[2-9]\d\d[ .-][2-9]\d\d[ .-]\d{{4}}|[2-9]\d\d-\d{{3}}-\d{{4}})\b"),
        Pattern(rf"{_START}(0[1-9]\d{{1,3}} \d{{3,4}} ?\d{{3,4}})\b"),
    ),
    "card": (
        Pattern(
            rf"{_START}((?:2[2-7]|[3-6]\d)\d\d(?:\d{{9,15}}|(?:{_GAP}\d{{3,6}}){{2,4}}))\b",
            partial(_end_of_groups, _is_card),
        ),
        Pattern(rf"{_START}((?:2\.[2-7]|[3-6]\.\d)\d{{9,17}}[eE]\+?1[2-8])\b", _end_of_float),
    ),
    "iban": (
        Pattern(rf"{_START}([A-Z]{{2}}\d\d(?:[ \x{{a0}}]?[A-Z0-9]){{11,30}})\b", partial(_end_of_groups, _is_iban)),
    ),
    "secret": (
        Pattern(rf"{_START}({'|'.join(_KEYS)})"),
        Pattern(rf"{_START}(eyJ[\w-]{{8,}}\.eyJ[\w-]{{8,}}\.[\w-]*)"),
        Pattern(r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?s:.*?)(?:-----END [A-Z ]{0,30}-----|$))"),
        Pattern(r"\b[Bb]earer ([\w.~+/-]{20,}=*)"),
        Pattern(r"\b[Bb]asic ([A-Za-z0-9+/]{8,}=*)", _end_of_login),
        Pattern(rf"{AUTHORIZATION}{_IS}{CREDENTIALS}", _end_of_credentials),
        Pattern(r"""://[^\s:/@"']*:([^\s/@"'\[][^\s/@"']*)@"""),
        # The value may itself be a name and a value, and the search goes on only from its end.
        Pattern(rf"""{SECRET_NAME}{_IS}((?:[\w.-]*{SECRET_NAME}{_IS})*[^\s"'\\,;&\[{{(<$][^\s"'\\,;&]{{7,}})"""),
    ),
}
