"""What phone numbers look like. The `phonenumbers` library judges those whose form alone does not settle it."""

import re

from tenterhook.policies._redact.shape import START, Pattern
from tenterhook.policies._shared import library

PHONE_NAME = r"(?i:phone|mobile|cell|fax|tel|whatsapp)(?:[ _-]?(?i:number|no\.?))?"
NUMBER = r"\+?\(?\d(?:\)?[ .-]?\(?\d){6,14}"

_EXTENSION = r"(?: ?(?:x|ext\.? ?)\d{1,5})?"
_REGIONS = ("GB", "DE", "FR", "IT", "NL", "BE", "CH", "SE", "AU", "JP", "IN", "ZA")
"""Those whose national numbers begin with 0."""
_DIGITS = re.compile(rb"\d+")
_DATE_OR_AMOUNT = re.compile(rb"(?:19|20)\d\d([.-])[01]\d\1[0-3]\d\b|[0-3]?\d([.-])[0-3]?\d\2(?:19|20)\d\d\b|\d+\.\d+$")
_IN_A_NUMBER = re.compile(rb"(?:[+-]|\d[.,:])$")


def is_number(value: bytes) -> bool:
    return not _DATE_OR_AMOUNT.match(value)


def _international(data: bytes, start: int, end: int) -> tuple[int, int]:
    """In one or two groups, it could as well be a signed number."""
    value = data[start:end]
    if len(_DIGITS.findall(value)) >= 3:
        return start, end
    phonenumbers = library("phonenumbers")
    try:
        reason = phonenumbers.is_possible_number_with_reason(phonenumbers.parse(value.decode()))
    except phonenumbers.NumberParseException:
        return start, start
    is_fraction = value.count(b".") == 1 and not value.startswith(b"+1.")
    is_possible = reason == phonenumbers.ValidationResult.IS_POSSIBLE
    return start, end if is_possible and not (is_fraction and len(value) < 12) else start


def _apart(data: bytes, start: int, end: int) -> tuple[int, int]:
    """Not a time zone, nor the end of a longer number."""
    return start, start if _IN_A_NUMBER.search(data[max(start - 2, 0) : start]) and data[start + 4] == 32 else end


def _national(data: bytes, start: int, end: int) -> tuple[int, int]:
    value = data[start:end]
    digits, before = b"".join(_DIGITS.findall(value)), data[max(start - 2, 0) : start]
    if not (9 <= len(digits) <= 11 and is_number(value)) or re.search(rb"\+$|\d[ .,:-]$", before):
        return start, start
    phonenumbers = library("phonenumbers")
    for region in _REGIONS:
        number = phonenumbers.PhoneNumber(phonenumbers.country_code_for_region(region), int(digits))
        if phonenumbers.is_valid_number_for_region(number, region):
            return start, end
    return start, start


def _named(data: bytes, start: int, end: int) -> tuple[int, int]:
    return start, end if is_number(data[start:end]) else start


PHONES = (
    Pattern(rf"(\+[1-9](?:[ .-]?\(?\d\)?){{7,14}}{_EXTENSION})\b", _international),
    Pattern(rf"(\(\d{{2,4}}\)[ \x{{a0}}-]?\d{{3,5}}[ .-]\d{{3,4}}{_EXTENSION})\b"),
    Pattern(
        rf"{START}((?:(?:(?:00)?1[ .-])?[2-9]\d\d[ .-][2-9]\d\d[ .-]\d{{4}}|[2-9]\d\d-\d{{3}}-\d{{4}}"
        rf"|[2-9]\d\d\.\d{{3}}\.\d{{4}}){_EXTENSION})\b"
    ),
    Pattern(rf"{START}(0[1-9]\d{{1,3}} \d{{3,4}} ?\d{{3,4}})\b", _apart),
    Pattern(
        rf"{START}(0[1-9](?:\d{{0,3}}(?: \d{{2,4}}){{3,4}}|(?:\.\d\d){{4}}|(?:-\d\d){{4}}"
        r"|\d{0,2}-\d{3,4}-\d{4}))\b",
        _national,
    ),
    Pattern(rf"""(?:\b|_){PHONE_NAME}(?:["']?:\s{{0,2}}["']?| is | |=["']| = ["'])({NUMBER}{_EXTENSION})\b""", _named),
    Pattern(rf"\b(?i:call|text|ring|reach|dial)(?: (?:me|us|him|her|them))? (?:on|at) ({NUMBER})\b", _named),
    Pattern(rf"{START}(\d{{2,4}}(?:[ -]\d{{2,4}}){{2,4}})(?:[ -]| ?\()(?i:office|mobile|cell|fax)\b", _named),
)
