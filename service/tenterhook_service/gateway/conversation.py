"""A request's conversation. It is remembered, so that the next request costs only what is new in it."""

from bisect import bisect_right
from collections.abc import Collection, Hashable, Iterable, Sequence
from itertools import compress, count, groupby
from operator import attrgetter, is_not, ne
from typing import Any, NamedTuple, Self

from tenterhook import PayloadError
from tenterhook.host import Api, Chat, Entry, Native, continued, freeze, patched
from tenterhook_service.gateway.document import (
    SHAPE_ERRORS,
    Raw,
    array_of,
    decoded,
    encode,
    refuse_shape,
    size_in_memory,
)

SYSTEM_ROLES = ("system", "developer")

_REFERENCE = b"tool_reference"
_END = attrgetter("end")
_Edit = tuple[int | None, Chat | None]
"""The number of an entry, or None for a new one; and its new view, or None if it has not changed."""


class Rewritten(NamedTuple):
    items: list[Any] | None
    """As JSON. None if they have not changed."""
    system: list[Chat] | None
    """What belongs in the API's field for the system prompt. None if it has not changed."""


class Conversation:
    """Once it is remembered, other requests read it, so only `_written` changes."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self.raws: Sequence[Raw] = ()
        self.entries: list[Entry] = []
        """A system prompt that has a field of its own comes first, and ends at 0."""
        self.shown: list[int] = []
        """The entries that hooks see."""
        self.views: list[Chat] = []
        """Theirs, as the client sent them."""
        self.messages: list[Chat] = []
        """The same after `on_session_start` and `on_tool_result`. It lacks the new ones until they are screened."""
        self.with_tools: list[int] = []
        self.notes: dict[Hashable, Any] = {}
        self.size = 0
        self._referring: list[int] = []
        self._written: dict[int, tuple[list[Any], list[bytes]]] = {}
        """By the start of an item: the edits that were last made to it, and their JSON."""

    def shared_with(self, raws: Sequence[Raw]) -> int:
        """How many entries stay."""
        same = next(compress(count(), map(ne, self.raws, raws)), min(len(self.raws), len(raws)))
        keep = bisect_right(self.entries, same, key=_END)
        view = self.entries[keep - 1].view if keep else None
        may_grow = view is None or view["role"] == "assistant"  # In Responses, a reply is several items.
        return bisect_right(self.entries, max(same - 1, 0), key=_END) if may_grow else keep

    def followed_by(self, raws: Sequence[Raw], keep: int, system: Any) -> Self:
        """It may run on another thread."""
        new, start = type(self)(self.api), self.entries[keep - 1].end if keep else 0
        visible = bisect_right(self.shown, keep - 1)
        new.raws, new.entries = raws, self.entries[:keep]
        new.shown, new.views = self.shown[:visible], self.views[:visible]
        new.messages, new.notes = continued(self.messages, visible, []), self.notes.copy()
        new.with_tools = [each for each in self.with_tools if each < keep]
        new._referring = [each for each in self._referring if each < keep]
        new._written = {place: each for place, each in self._written.copy().items() if place < start}
        new.size = self.size - size_in_memory(array_of(self.raws[start:])) if keep else 0
        new.size += size_in_memory(data := array_of(raws[start:]))
        try:
            entries = self.api.entries(decoded(raws[start:]), start)
            if system and not keep:
                (prompt,) = self.api.entries([{"role": "system", "content": system}], 0)
                entries.insert(0, prompt._replace(end=0))
            any_refers = _REFERENCE in data
            for entry in entries:
                new._add(entry, may_refer=any_refers and entry.end > 0 and _REFERENCE in bytes(raws[entry.start]))
        except (*SHAPE_ERRORS, ValueError):
            refuse_shape(self.api.conversation_field)
        return new

    def is_cut_from_result(self, place: int) -> bool:
        """Whether this message came in one item with a tool's result, as a client's reminder does."""
        number = self.shown[place]
        return number > 0 and self.entries[number - 1][:2] == self.entries[number][:2]

    def rewritten(self, after: Sequence[Chat], tools: dict[int, list[Native]], hidden: Collection[str]) -> Rewritten:
        """`tools` are new definitions for the entries that hold some, and `hidden` the names of those taken out."""
        touched = {*tools, *(self._referring if hidden else ())}
        changes = self._changes_in_place(after)
        if changes is None:
            return self._rearranged(after, tools, hidden, touched)
        system = [changes.pop(0)] if 0 in changes and not self.entries[0].end else None
        if not (changes or touched):
            return Rewritten(None, system)
        items, end = list[Any](), 0
        for number in sorted({*changes, *touched}):
            if (entry := self.entries[number]).start >= end:
                edits: list[_Edit] = [(each, changes.get(each)) for each in self._cut_from_one(number)]
                items += self.raws[end : entry.start]
                items += self._json(edits, tools, hidden, touched)
                end = entry.end
        return Rewritten([*items, *self.raws[end:]], system)

    def _add(self, entry: Entry, *, may_refer: bool) -> None:
        number = len(self.entries)
        self.entries.append(entry)
        if entry.view is not None:
            self.shown.append(number)
            self.views.append(freeze(entry.view))
        if entry.tools:
            self.with_tools.append(number)
        if may_refer:
            self._referring.append(number)

    def _changes_in_place(self, after: Sequence[Chat]) -> dict[int, Chat] | None:
        """By entry. None if messages were added, taken out or moved."""
        if len(after) != len(self.views):
            return None
        changes = {}
        for place in compress(count(), map(is_not, self.views, after)):
            old, new = self.views[place], after[place]
            is_same_role = isinstance(new, dict) and new.get("role") == old["role"]
            if not is_same_role or new.get("tool_call_id") != old.get("tool_call_id"):
                return None
            if new != old:
                changes[self.shown[place]] = new
        return changes

    def _rearranged(
        self, after: Sequence[Chat], tools: dict[int, list[Native]], hidden: Collection[str], touched: set[int]
    ) -> Rewritten:
        if not all(isinstance(each, dict) for each in after):
            raise PayloadError("each message must be an object")
        before: list[Chat | None] = [None] * len(self.entries)
        for number, view in zip(self.shown, self.views, strict=True):
            before[number] = view
        unchanged: list[_Edit] = [(number, None) for number in range(len(before))]
        edits = patched(unchanged, before, after, lambda view, was: (was[0] if was else None, view))
        system, others = list[Chat](), list[_Edit]()
        for origin, new in edits:
            is_new_prompt = origin is None and new and new.get("role") in SYSTEM_ROLES
            if self.api.takes_as_system() if is_new_prompt else origin == 0 == self.entries[0].end:
                system.append(new or self.views[0])
            else:
                others.append((origin, new))
        runs = groupby(others, lambda edit: object() if edit[0] is None else self.entries[edit[0]].start)
        items = [item for _, run in runs for item in self._json(list(run), tools, hidden, touched)]
        had = self.views[:1] if self.entries and not self.entries[0].end else []
        return Rewritten(items, None if system == had else system)

    def _cut_from_one(self, number: int) -> range:
        last = self.entries[number].end
        return range(bisect_right(self.entries, last - 1, key=_END), bisect_right(self.entries, last, key=_END))

    def _json(
        self, edits: list[_Edit], tools: dict[int, list[Native]], hidden: Collection[str], touched: set[int]
    ) -> Iterable[Any]:
        """For a new entry, or for those that were cut from one item."""
        if (first := edits[0][0]) is None or not touched.isdisjoint(number for number, _ in edits):
            return self._encoded(edits, tools, hidden)
        entry = self.entries[first]
        if (last := self._written.get(entry.start)) and last[0] == edits:
            return last[1]
        if edits == [(number, None) for number in self._cut_from_one(first)]:
            return self.raws[entry.start : entry.end]
        self._written[entry.start] = edits, (items := self._encoded(edits, tools, ()))
        return items

    def _encoded(self, edits: list[_Edit], tools: dict[int, list[Native]], hidden: Collection[str]) -> list[bytes]:
        api, natives = self.api, []
        for number, view in edits:
            native = None if number is None else self.entries[number].native
            if view is not None:
                native = api.written(view, native)
            if number in tools:
                native = api.with_tools(native, tools[number])
            if native and hidden:
                native = api.without_references(native, hidden)
            natives += [native] if native else []
        return list(map(encode, api.items(natives)))
