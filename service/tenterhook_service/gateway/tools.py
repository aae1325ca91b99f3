"""A request's tool definitions, from wherever its API allows them, as the one list that hooks see."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from tenterhook import PayloadError
from tenterhook.host import Api, Chat, Memory, Native, derived, freeze, is_recurring, objects, patched, recurring
from tenterhook_service.gateway.conversation import Conversation
from tenterhook_service.gateway.document import (
    SHAPE_ERRORS,
    Document,
    Raw,
    array_of,
    decoded,
    encode,
    refuse_shape,
    size_in_memory,
)

# A provider refuses these in a request that has no tools.
_NEED_TOOLS = {"tools": ("tool_choice", "parallel_tool_calls"), "functions": ("function_call",)}
_SINGLE = "web_search_options"
"""The one field that holds a tool, and not a list of them."""
_KIND = ("type", "name", "server_label")


class _Tool(NamedTuple):
    source: str | int
    """A field of the request, or the number of an entry."""
    native: Native
    view: Chat
    raw: Raw | None = None


class ToolChanges(NamedTuple):
    fields: dict[str, bytes | None]
    entries: dict[int, list[Native]]
    hidden: frozenset[str]
    """The names that hooks took out. A member of a namespace is also NAMESPACE.NAME."""


class Tools:
    def __init__(self, api: Api, document: Document, conversation: Conversation, memory: Memory, org_id: str) -> None:
        self._api, self._document = api, document
        sent = [self._in(field, memory, org_id) for field in api.tool_fields if field in document.raw]
        if len(sent) == 1 and not conversation.with_tools:
            self._tools, self.views = sent[0]
            return
        self._tools = [tool for tools, _ in sent for tool in tools]
        for number in conversation.with_tools:
            self._tools += self._viewed(number, conversation.entries[number].tools, ())
        self.views = freeze([tool.view for tool in self._tools])

    def changes(self, after: Sequence[Chat]) -> ToolChanges:
        if after is self.views or after == self.views:
            return ToolChanges({}, {}, frozenset())
        # `after` is kept with its changes, so that no other list can come to have its id.
        holder = self.views if is_recurring(after) else None
        _, (fields, entries, hidden) = derived(holder, id(after), lambda: (after, self._changes(after)))
        dropped = {
            name: None
            for source, items in fields.items()
            for name in _NEED_TOOLS.get(source, ())
            if name in self._document.raw and not (items and hidden.isdisjoint(_chosen(self._document.value(name))))
        }
        return ToolChanges(fields | dropped, entries, hidden)

    def _changes(self, after: Sequence[Chat]) -> ToolChanges:
        if not all(isinstance(each, dict) for each in after):
            raise PayloadError("each tool must be an object")
        tools = patched(self._tools, self.views, after, self._written)
        changes = ToolChanges({}, {}, frozenset(_known_as(self.views) - _known_as(after)))
        for source in dict.fromkeys(tool.source for tool in (*self._tools, *tools)):
            old, new = ([tool for tool in each if tool.source == source] for each in (self._tools, tools))
            if old == new:
                continue
            if isinstance(source, int):
                changes.entries[source] = [tool.native for tool in new]
                continue
            items = [tool.raw or encode(tool.native) for tool in new]
            changes.fields[source] = None if not items else bytes(items[0]) if source == _SINGLE else array_of(items)
        return changes

    def _in(self, field: str, memory: Memory, org_id: str) -> tuple[list[_Tool], list[Chat]]:
        """With their views. An agent sends the same tools with every request."""
        data = self._document.bytes_of(field)
        if found := memory.get(org_id, key := (self._api, field, data)):
            return found[0]  # type: ignore[no-any-return]
        if data == b"null":
            raws = []
        else:
            raws = [self._document.raw[field]] if field == _SINGLE else self._document.items(field)
        tools = self._viewed(field, decoded(raws), [raw.copy() for raw in raws])
        memory.put(org_id, key, both := (tools, recurring(tool.view for tool in tools)), 2 * size_in_memory(data))
        return both

    def _viewed(self, source: str | int, natives: Sequence[Native], raws: Sequence[Raw]) -> list[_Tool]:
        try:
            views = [freeze(self._api.tool_view(_field(source), each)) for each in objects(natives)]
        except SHAPE_ERRORS:
            refuse_shape("tools")
        return [_Tool(source, *each) for each in zip_longest(natives, views, raws)]

    def _written(self, view: Chat, old: _Tool | None) -> _Tool:
        if old is None:  # A hook's copy of a group, with fewer members, stays where the group was.
            kin = (each for each in self._tools if all(each.view.get(key) == view.get(key) for key in _KIND))
            old = None if "function" in view else next(kin, None)
        source = old.source if old else "tools"
        return _Tool(source, self._api.tool(_field(source), view, old.native if old else None), view)


def _field(source: str | int) -> str:
    return source if isinstance(source, str) else "tools"


def _names(views: Iterable[Any], prefix: str = "") -> Iterator[str]:
    for view in views:
        match view:
            case {"name": str(name), "tools": list(members)}:
                yield from _names(members, f"{name}.")
            case {"function": {"name": str(name)}} | {"custom": {"name": str(name)}}:
                yield prefix + name
            case {"name": str(name)} | {"type": str(name)}:
                yield prefix + name


def _known_as(views: Iterable[Any]) -> set[str]:
    return {each for name in _names(views) for each in (name, name.partition(".")[2] or name)}


def _chosen(choice: Any) -> Iterator[str]:
    """The tools that a `tool_choice` names."""
    match choice:
        case {"allowed_tools": {"tools": list(listed)}} | {"tools": list(listed)}:
            return _names(listed)
    return _names([choice])
