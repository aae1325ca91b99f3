"""The caller's end. It compares bytes, so it notices any change, even one made in place."""

import os
import threading
from bisect import bisect_left
from collections import OrderedDict, deque
from collections.abc import Hashable, Mapping
from hashlib import sha256
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import msgspec
from msgspec.msgpack import decode, encode

from tenterhook._history.changes import REWRITTEN, Edit, History
from tenterhook._model.payload import fold
from tenterhook._wire.values import as_json
from tenterhook.errors import Unavailable

# A shorter conversation costs less to send than to keep track of.
_SMALLEST_BYTES = 2048
_KEPT_BYTES = 64 * 2**20
_BRANCHES = 4
# A call that drops more than this from the end of a conversation may be another branch of it.
_FORK_BYTES = 16_384


class _Rewrites(NamedTuple):
    """What the last `Edit` gave. Most messages hold only text, and copying those is quicker than decoding them."""

    id: int
    sources: list[int]
    flat: tuple[list[int], list[dict[str, Any]]]
    nested: tuple[list[int], list[bytes]]
    """Each is places, and what goes in them."""


_NO_REWRITES = _Rewrites(0, [], ([], []), ([], []))


class _Branch(NamedTuple):
    id: bytes
    data: memoryview
    """Its messages in msgpack, one after another."""
    starts: list[int]
    """Of each message in `data`, and then its end."""
    rewrites: _Rewrites = _NO_REWRITES

    @property
    def size(self) -> int:
        return len(self.data) * (2 if self.rewrites.id else 1) + 50 * len(self.starts) + 1000


_EMPTY = _Branch(b"", memoryview(b""), [0])


class Sent:
    """The messages of one call."""

    __slots__ = ("_base", "_keep", "_messages", "branch", "field", "forget")

    def __init__(
        self, field: str, messages: list[Any], branch: _Branch, base: _Branch, keep: int, forget: bytes
    ) -> None:
        self.field, self.branch, self.forget = field, branch, forget
        self._messages, self._base, self._keep = messages, base, keep

    def history(self, *, whole: bool = False) -> History:
        name, data, starts, rewrites = self.branch
        keep, base, last_edit = (0, b"", 0) if whole else (self._keep, self._base.id, rewrites.id)
        parts = [bytes(data[start:end]) for start, end in pairwise(starts[keep:])]
        return History(name, base, keep, parts, self.forget, last_edit)

    def within(self, payload: bytes) -> bytes:
        """The whole payload, for a front end that has no stream."""
        array = b"\xdd" + len(self._messages).to_bytes(4) + self.branch.data
        return encode(decode(payload) | {self.field: msgspec.Raw(array)})

    def edited(self, edit: Edit) -> list[Any]:
        """The caller's own messages where they are unchanged, and new objects where they are not."""
        try:
            return self._edited(edit)
        except (IndexError, msgspec.DecodeError):
            raise Unavailable("the front end's changes do not fit the messages that it was sent") from None

    def _edited(self, edit: Edit) -> list[Any]:
        old, rewritten = self.branch.rewrites, iter(edit.messages)
        flat: Any
        nested: Any
        flat, nested = ((at[: (kept := bisect_left(at, edit.keep))], items[:kept]) for at, items in old[2:])
        for place, source in enumerate(edit.sources, edit.keep):
            if source == REWRITTEN:
                message = decode(data := next(rewritten, b""))
                is_flat = type(message) is dict and not any(isinstance(each, list | dict) for each in message.values())
                (flat if is_flat else nested)[0].append(place)
                (flat if is_flat else nested)[1].append(message if is_flat else data)
        if edit.keep > len(old.sources):
            raise IndexError
        sources = [*old.sources[: edit.keep], *edit.sources]
        self.branch = self.branch._replace(rewrites=_Rewrites(edit.id, sources, flat, nested))
        messages = list(map(self._messages.__getitem__, sources))
        deque(map(messages.__setitem__, flat[0], map(dict.copy, flat[1])), 0)
        deque(map(messages.__setitem__, nested[0], map(decode, nested[1])), 0)
        return messages


class Histories:
    """What front ends were last sent of each session. A wrong guess costs a resend, and never a wrong result."""

    def __init__(self) -> None:
        self._sessions: OrderedDict[Hashable, tuple[_Branch, ...]] = OrderedDict()
        self._size, self._salt, self._lock = 0, os.urandom(16), threading.Lock()

    def split(self, session: Hashable, payload: Mapping[str, Any]) -> Sent | None:
        """None if the payload's messages are better sent in it."""
        fields = [key for key in payload if isinstance(key, str) and fold(key) == "messages"]
        if len(fields) != 1 or not isinstance(given := payload[fields[0]], list | tuple):
            return None
        branches, messages = self._sessions.get(session, ()), list(given)
        try:
            data = encode(messages)
        except Exception:  # Even a value's own code may have run.
            data = b""
        if 0 < len(data) < _SMALLEST_BYTES:
            return None
        if data and (sent := self._compared(fields[0], messages, data, branches)):
            return sent
        # They hold values that are not JSON's, so they are compared as they will be sent.
        messages = as_json({"": messages})[""]
        return self._compared(fields[0], messages, encode(messages), branches)

    def confirm(self, session: Hashable, sent: Sent) -> None:
        """Once the call has ended. Until then, other calls go on from what is known to have arrived."""
        with self._lock:
            old = self._sessions.pop(session, ())
            others = [each for each in old if each.id not in (sent.forget, sent.branch.id)]
            new = self._sessions[session] = (*others[1 - _BRANCHES :], sent.branch)
            self._size += sum(each.size for each in new) - sum(each.size for each in old)
            while self._size > _KEPT_BYTES:
                self._size -= sum(each.size for each in self._sessions.popitem(last=False)[1])

    def _compared(self, field: str, messages: list[Any], array: bytes, branches: tuple[_Branch, ...]) -> Sent | None:
        begins = 1 if len(messages) < 16 else 3 if len(messages) < 2**16 else 5
        data, base, keep = memoryview(array)[begins:], _EMPTY, 0
        for branch in reversed(branches):
            if branch.starts[shared := _shared(array, begins, branch)] > base.starts[keep]:
                base, keep = branch, shared
        new = as_json({"": messages[keep:]})[""]
        parts = list(map(encode, new))
        joined = b"".join(parts)
        if len(joined) != len(data) - base.starts[keep] or not array.endswith(joined) or new != messages[keep:]:
            return None
        if not parts and keep == len(base.starts) - 1:
            return Sent(field, messages, base, base, keep, b"")
        # Calls that are made at once, with the same new messages, arrive at the same name.
        name = sha256(b"".join([self._salt, base.id, keep.to_bytes(4), joined])).digest()[:16]
        starts = [*base.starts[:keep], *accumulate(map(len, parts), initial=base.starts[keep])]
        is_fork = base is _EMPTY or len(base.data) - base.starts[keep] > _FORK_BYTES
        forget = base.id if not is_fork else branches[0].id if len(branches) == _BRANCHES else b""
        return Sent(field, messages, _Branch(name, data, starts, base.rewrites), base, keep, forget)


def _shared(array: bytes, begins: int, branch: _Branch) -> int:
    """How many of the branch's messages the array begins with."""
    data, starts = branch.data, branch.starts
    if array.startswith(data, begins):
        return len(starts) - 1
    low, high = 0, len(starts) - 2
    while low < high:
        middle = (low + high + 1) // 2
        if array.startswith(data[starts[low] : starts[middle]], begins + starts[low]):
            low = middle
        else:
            high = middle - 1
    return low
