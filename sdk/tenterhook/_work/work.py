"""One blocking call's use of the memory and the time that calls share."""

import asyncio
import math
from array import array
from bisect import bisect_left
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from hashlib import sha256
from itertools import compress, count
from operator import is_not
from threading import get_ident
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from msgspec.msgpack import encode

from tenterhook._model.frozen import FrozenList, derived, is_recurring
from tenterhook._work.memory import Memory
from tenterhook._work.turns import Turns

T = TypeVar("T")

_LARGE_BYTES = 8192
"""Scanning a value of this size can take a millisecond."""
# Within an org, a call lets smaller ones pass for about as long as it will itself take.
_BYTES_PER_S = 2_000_000
_MAX_NOTES = 32
_origins = count()


class Note(NamedTuple):
    """What a hook made of a conversation's messages at an earlier call."""

    messages: Sequence[Any]
    value: Any
    size: int


class Work:
    __slots__ = ("_arrived", "_thread", "ends", "held_size", "memory", "notes", "org_id", "size", "turns")

    def __init__(self, memory: Memory, turns: Turns, org_id: str, size: int, ends: float = math.inf) -> None:
        """`size` is of the bytes that the call brought, and it must be answered when `time.monotonic` is `ends`."""
        self.memory, self.turns, self.org_id, self.size, self.ends = memory, turns, org_id, size, ends
        self.notes: dict[Hashable, Note] = {}
        """Those of its conversation, if it goes on from an earlier call."""
        self.held_size = 0
        """The memory of its conversation, which a hook's own copy of the messages is taken to need too."""
        self._arrived, self._thread = monotonic(), get_ident()
        turns.given += 1

    @property
    def must_give_way(self) -> bool:
        return monotonic() >= self.turns.ends

    @property
    def must_wait_to_begin(self) -> bool:
        return self._arrived >= self.turns.admits_until

    async def give_way(self, ends: float = math.inf) -> None:
        """Waits for this call's next turn. Raises `TimeoutError` if its time is up, or at `ends`."""
        ends = min(ends, self.ends)
        if get_ident() == self._thread:  # A plain hook may run a loop of its own, on its thread.
            await self.turns.wait(
                self.org_id, self._arrived + self.size / _BYTES_PER_S, 0.2 + self.size / _LARGE_BYTES, ends
            )
        if monotonic() >= ends:
            raise TimeoutError

    async def run(self, function: Callable[..., T], *arguments: Any, size: int, ends: float = math.inf) -> T:
        """Our own work on a value of this size, in a way that holds up no other call for long."""
        if self.must_give_way:
            await self.give_way(ends)
        if size > _LARGE_BYTES:
            left_s = min(ends, self.ends) - monotonic()
            async with asyncio.timeout(left_s if left_s < math.inf else None):
                return await self.turns.off_loop(self.org_id, partial(function, *arguments))
        return function(*arguments)

    def earlier(self, key: Hashable, messages: Sequence[Any]) -> tuple[int, Any]:
        """The value that was noted under this key, or None, and how many of these messages came first then too."""
        note = self.notes.get(key)
        return (shared_start(note.messages, messages), note.value) if note else (0, None)

    def note(self, key: Hashable, messages: Sequence[Any], value: Any, size: int) -> None:
        is_counted = hasattr(messages, "origins")
        self.notes.pop(key, None)
        self.notes[key] = Note(messages, value, size + 8 * len(messages) + (0 if is_counted else self.held_size))
        if len(self.notes) > _MAX_NOTES:
            del self.notes[next(iter(self.notes))]


def continued(old: Sequence[Any], keep: int, new: list[Any]) -> FrozenList:
    """The first `keep` of a list that this made, and then more. Whoever keeps it counts its items' memory.

    Each place is marked with the call that filled it, so two such lists are compared without reading them.
    """
    items = FrozenList(old if keep == len(old) else old[:keep])
    list.extend(items, new)
    items.origins = getattr(old, "origins", array("Q"))[:keep] + array("Q", [next(_origins)]) * len(new)
    return items


def shared_start(one: Any, other: Any) -> int:
    """How many items at the start are known to be the very same objects."""
    if hasattr(one, "origins") and hasattr(other, "origins"):
        return shared_origins(one.origins, other.origins)
    return next(compress(count(), map(is_not, one, other)), min(len(one), len(other)))


def shared_origins(one: Sequence[int], other: Sequence[int]) -> int:
    """As `shared_start`, from the marks of two lists. A place that has the same mark follows the same items."""
    most = min(len(one), len(other))
    if not most or one[most - 1] == other[most - 1]:
        return most
    return bisect_left(range(most), True, key=lambda place: one[place] != other[place])


def digest_of(value: Any) -> tuple[bytes, int]:
    """Of a JSON value, with its size as bytes."""
    return derived(value, _digest, partial(_digest, value)) if is_recurring(value) else _digest(value)


def _digest(value: Any) -> tuple[bytes, int]:
    return sha256(data := encode(value)).digest(), len(data)
