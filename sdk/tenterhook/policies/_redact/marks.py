"""Values in JSON that only their key gives away."""

import re
from collections.abc import Container
from functools import lru_cache

from tenterhook.policies._redact import secrets
from tenterhook.policies._redact.patterns import SSN, SSN_NAME
from tenterhook.policies._redact.phones import NUMBER, PHONE_NAME, is_number

_KEY = re.compile(
    f"(?:(?P<secret>{secrets.SECRET_NAME}|_PASS)|(?P<header>{secrets.AUTHORIZATION})|(?P<token>{secrets.TOKEN_NAME})"
    rf"|(?:\b|_)(?:(?P<phone>{PHONE_NAME})|(?P<ssn>{SSN_NAME})))$"
)
_CREDENTIALS, _TOKEN, _NUMBER, _SSN = (
    re.compile(each, re.ASCII) for each in (secrets.CREDENTIALS, secrets.TOKEN, NUMBER, SSN)
)
_SHORTEST_SECRET = 8
_END = 24
"""As much of a key as the longest name needs."""


def is_marking(key: str) -> bool:
    return _kind_of(key[-_END:]) is not None


def marked_in(key: str, value: str, labels: Container[str]) -> tuple[str, int] | None:
    """The label, and where in the value the sensitive part starts."""
    if len(value) < 7 or not (kind := _kind_of(key[-_END:])):
        return None
    data = value.encode(errors="replace")
    if kind == "phone":
        return ("PHONE", 0) if "PHONE" in labels and _NUMBER.fullmatch(value) and is_number(data) else None
    if kind == "ssn":
        return ("SSN", 0) if "SSN" in labels and _SSN.fullmatch(value) else None
    if "SECRET" not in labels:
        return None
    if kind == "secret":
        is_folder = key.lower() == "pwd" and value.startswith("/")
        return None if len(value) < _SHORTEST_SECRET or is_folder or secrets.is_template(data) else ("SECRET", 0)
    # A payment has an authorization too, so this one takes a scheme, such as Basic.
    if kind == "header" and (credentials := _CREDENTIALS.fullmatch(value)):
        return None if secrets.is_word(credentials[1].encode()) else ("SECRET", credentials.start(1))
    is_token = _TOKEN.fullmatch(value) and secrets.is_token(key.encode(errors="replace"), data)
    return ("SECRET", 0) if is_token else None


@lru_cache(4096)
def _kind_of(key: str) -> str | None:
    return match.lastgroup if (match := _KEY.search(key)) else None
