"""How a kind of sensitive value is described: a pattern in RE2's syntax, and a closer look at what it matched."""

from collections.abc import Callable
from typing import NamedTuple

Confirm = Callable[[bytes, int, int], tuple[int, int]]
"""From the text and a match's start and end, the true value's. They are equal if there is none."""

# A word may also begin after \n, in JSON that was cut short and so is read as plain text.
START = r"(?:\b|\\[nrt])"


class Pattern(NamedTuple):
    text: str
    """The value is its first group."""
    confirm: Confirm | None = None
    ahead: int = 1
    """How many bytes after the match `confirm` may read. A stream waits for them."""
    overlaps: bool = False
    """Whether a value may begin inside another match. Only for a pattern of bounded length."""
