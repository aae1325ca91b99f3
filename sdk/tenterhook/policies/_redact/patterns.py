"""What each built-in kind of sensitive value looks like, in RE2's syntax."""

import ipaddress
import re
import string
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Literal

from tenterhook.policies._redact.phones import PHONES
from tenterhook.policies._redact.secrets import SECRETS
from tenterhook.policies._redact.shape import START, Pattern

Kind = Literal["email", "phone", "card", "iban", "secret", "ssn", "ip", "person"]
USUAL_KINDS: tuple[Kind, ...] = ("email", "phone", "card", "iban", "secret")

SSN_NAME = r"(?i:ssn|social[ _-]?security(?:[ _-]?(?:number|no\.?))?)"
SSN = r"\d{3}[ .-]?\d\d[ .-]?\d{4}"

_LETTER = r"A-Za-z\x{c0}-\x{24f}\x{370}-\x{52f}"
_GAP = r"[ \x{a0}-]"
_HEX = r"[0-9A-Fa-f]{1,4}"
_SEPARATORS = " -\xa0".encode()
_GROUP = (string.digits + string.ascii_letters).encode()
_FRACTION = re.compile(rb"\d\.\d")
_NOT_A_MAILBOX = re.compile(
    rb"git@.*|.*@(?:self\.(?!(?:com|org|net)$).*|.*\.(?:png|jpe?g|gif|svg|webp|avif|ico|css|js|json))"
)
_REMOTE_PATH = re.compile(rb":(?:~?/\w|[\w.-]+/[\w./-]*\.git\b)")
_VERSION = re.compile(rb"(?i:version|section|[=~]=|\d\.)[\"':= ]{0,4}$")
# With the digits too, since `translate` pays for an exception at each character that it does not find.
_IBAN_VALUES = {code: str(value) for value, code in enumerate(_GROUP[:10] + _GROUP[36:])}
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")


def _is_card(digits: bytes) -> bool:
    if len(digits) > 19:
        return False
    return (sum(digits[::-2]) + sum(digits[-2::-2].translate(_DOUBLED)) - ord("0") * len(digits)) % 10 == 0


def _is_iban(text: bytes) -> bool:
    return len(text) >= 15 and int((text[4:] + text[:4]).upper().decode().translate(_IBAN_VALUES)) % 97 == 1


def _groups(checksum: Callable[[bytes], bool], shortest: int, data: bytes, start: int, end: int) -> tuple[int, int]:
    """The longest run of whole groups with a right checksum, since a CVV or a word may follow it."""
    if start >= 2 and _FRACTION.match(data, start - 2):
        return start, start
    text = data[start:end]
    while len(compact := text.translate(None, _SEPARATORS)) >= shortest:
        if checksum(compact):
            return start, start + len(text)
        text = text.rstrip(_GROUP).rstrip(_SEPARATORS)
    return start, start


def _float(data: bytes, start: int, end: int) -> tuple[int, int]:
    number = Decimal(data[start:end].decode())
    return start, end if number == int(number) and _is_card(b"%d" % int(number)) else start


def _email(data: bytes, start: int, end: int) -> tuple[int, int]:
    is_other = (end - start < 300 and _NOT_A_MAILBOX.fullmatch(data, start, end)) or _REMOTE_PATH.match(
        data, end, end + 40
    )
    return start, start if is_other else end


def _ssn(data: bytes, start: int, end: int) -> tuple[int, int]:
    """No part is all zeros, and it is not the middle of a longer id."""
    value = data[start:end]
    is_issued = value[:3] not in (b"000", b"666") and value[4:6] != b"00" and value[7:] != b"0000"
    is_inside = re.search(rb"\d-$", data[max(start - 2, 0) : start]) or re.match(rb"-\d", data[end : end + 2])
    return start, end if is_issued and not is_inside else start


def _ip(data: bytes, start: int, end: int) -> tuple[int, int]:
    """A loopback address or a mask says nothing about anyone. Short ones with colons are slices in code."""
    value = data[start:end]
    try:
        address = ipaddress.ip_address(value.decode())
    except ValueError:
        return start, start
    is_other = (
        address.is_loopback
        or value.startswith((b"0.", b"255."))
        or (address.version == 6 and not re.match(rb"[23fF]\w{3}:", value))
        or _VERSION.search(data[max(start - 12, 0) : start].removesuffix(b". "))
        or re.match(rb"\.\d", data[end : end + 2])
    )
    return start, start if is_other else end


_card, _iban = partial(_groups, _is_card, 13), partial(_groups, _is_iban, 15)

# Patterns that look far ahead stay apart: as alternatives, each short match of one would pay again for a long failure
# of the other. A checksum passes by chance one time in ten, so a true value may begin inside such a match.
PATTERNS: dict[Kind, tuple[Pattern, ...]] = {
    "email": (
        Pattern(
            rf"(?:\\[nrt])?([{_LETTER}0-9_][{_LETTER}0-9._%+'-]*(?:@|%40)(?:[{_LETTER}0-9-]+\.)+[{_LETTER}]{{2,}})",
            _email,
            ahead=40,
        ),
    ),
    "phone": PHONES,
    "card": (
        Pattern(
            rf"{START}((?:2[2-7]|[3-6]\d)\d\d(?:\d{{9,15}}|(?:{_GAP}\d{{3,6}}){{2,4}})"
            rf"|81\d\d(?:\d{{12,15}}|(?:{_GAP}\d{{4}}){{3}}(?:{_GAP}?\d{{1,3}})?)|(?:1800|2131)\d{{11}})\b",
            _card,
            overlaps=True,
        ),
        Pattern(rf"{START}((?:2\.[2-7]|[3-6]\.\d)\d{{9,17}}[eE]\+?1[2-8])\b", _float),
        # Maestro's may be as short as an order's number, so it takes the word as well.
        Pattern(r"\b(?i:card|cc)\b[^\d\n]{1,12}\b(\d{12,19})\b", partial(_groups, _is_card, 12)),
        Pattern(rf"{START}((?:50(?:18|20|38)|5893|6304|6759|676[1-3]|0604)\d{{8}})\b", partial(_groups, _is_card, 12)),
    ),
    "iban": (
        Pattern(rf"{START}([A-Z]{{2}}\d\d(?:[ \x{{a0}}]?[A-Z0-9]){{11,30}})\b", _iban, overlaps=True),
        # In small letters it is too like a hash, so it takes a bank's letters or only digits.
        Pattern(rf"{START}([a-z]{{2}}\d\d(?:[a-z]{{4}}\d{{10,20}}|\d{{14,24}}))\b", _iban),
    ),
    "secret": SECRETS,
    "person": (),
    "ssn": (
        Pattern(rf"{START}(\d{{3}}-\d\d-\d{{4}})\b", _ssn, ahead=2),
        Pattern(rf"""(?:\b|_){SSN_NAME}(?:["']?: ?["']?| is | #?| ?= ?["'])({SSN})\b"""),
    ),
    "ip": (
        Pattern(rf"{START}(\d{{1,3}}(?:\.\d{{1,3}}){{3}})\b", _ip, ahead=2),
        Pattern(rf"{START}({_HEX}(?::{_HEX}){{7}}|{_HEX}(?::{_HEX}){{0,6}}:(?::{_HEX}){{1,6}})\b", _ip, ahead=2),
    ),
}
