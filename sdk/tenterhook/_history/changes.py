"""What passes between the two ends. The messages of the same names in hook_service.proto describe each field."""

from collections.abc import Sequence
from typing import NamedTuple

REWRITTEN = -1


class History(NamedTuple):
    id: bytes
    base: bytes
    keep: int
    messages: Sequence[bytes]
    forget: bytes
    last_edit: int


class Edit(NamedTuple):
    id: int
    keep: int
    sources: Sequence[int]
    messages: Sequence[bytes]


class Forgotten(Exception):
    """The base is not remembered here, so every message must be sent."""


def size_on_wire(history: History | None) -> int:
    """Of the messages that a call sends apart from its payload."""
    return sum(map(len, history.messages)) if history else 0
