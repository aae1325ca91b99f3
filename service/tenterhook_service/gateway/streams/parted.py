"""A stream whose events each belong to one part of the reply: a content block, or an output item."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from tenterhook.host import Chat, Native, PartedApi, Revision
from tenterhook_service.gateway.streams.reader import Kind, Reader
from tenterhook_service.gateway.streams.sse import DONE, data_of, event_of

_OPENINGS = ("message_start", "response.created", "response.queued", "response.in_progress")


class PartedReader(Reader):
    index_key: ClassVar[str]

    def __init__(self, api: PartedApi) -> None:
        super().__init__()
        self.api = api
        self.parts: list[Native] = []
        self.suspect: set[int] = set()
        """The places of parts whose events say more than the part does."""
        self.without_events: set[int] = set()
        """Those of parts that came only inside an event about the whole reply."""
        self._log: list[tuple[int | None, tuple[str, Any]]] = []
        """For each event: the place of its part, and what it is there for."""

    @abstractmethod
    def read(self, data: Native) -> tuple[int | None, Kind, str]:
        """With the place of the event's part."""

    @abstractmethod
    def finish(self) -> None:
        """Makes `parts` whole."""

    @abstractmethod
    def events_for(self, part: Native, sent: str) -> Iterable[Native]:
        """All of a part's events, with no index, and without the text that was `sent`."""

    @abstractmethod
    def about_the_whole(self, data: Native, parts: list[Native]) -> Native:
        """An event that belongs to no one part, for a reply that now has these."""

    def index_of(self, place: int) -> int:
        return place

    def numbered(self, events: list[Native | bytes]) -> list[Native | bytes]:
        """For an API whose events carry a sequence number."""
        return events

    def add(self, data: Any) -> tuple[Kind, str]:
        if data is DONE:
            return Kind.END, ""
        if _is_ping(data):
            return Kind.PING, ""
        place, kind, text = self.read(data)
        self._log.append((place, _purpose(data)))
        return kind, text

    def replies(self) -> list[Chat]:
        self.finish()
        self.is_consistent = self.is_consistent and not self.suspect
        return [self.api.reply(self.parts)]

    def namespaces(self) -> dict[str, str]:
        return self.api.namespaces(self.parts)

    def rewritten(self, held: Sequence[bytes], revisions: Sequence[Revision], sent: str | None) -> list[bytes]:
        """A part that is unchanged keeps its own events, under its new index."""
        parsed = list(map(data_of, held))
        waiting = [data for data in parsed if isinstance(data, dict) and not _is_ping(data)]
        passed = self._log[: len(self._log) - len(waiting)]
        own: defaultdict[int | None, list[Native]] = defaultdict(list)
        for (place, _), data in zip(self._log[len(passed) :], waiting, strict=True):
            own[place].append(data)
        had, begun = set(passed), max((place + 1 for place, _ in passed if place is not None), default=0)
        placed = self.api.placed(self.parts, revisions[0], begun, sent or "")
        first_text = next((place for place, part in enumerate(self.parts) if self.api.texts_of(part)), None)
        wholes = [self.about_the_whole(data, [part for _, part in placed]) for data in own[None]]
        events: list[Native | bytes] = [data for data in wholes if data.get("type") in _OPENINGS]
        events += [event for event, data in zip(held, parsed, strict=True) if data is None or _is_ping(data)]
        index = -1
        for place, part in placed:
            is_begun = place is not None and place < begun
            index = self.index_of(place) if place is not None and is_begun else index + 1
            shown = sent if sent and is_begun and place == first_text else ""
            is_unscreened = is_begun and sent is None and not self.api.call_of(part)
            if is_unscreened or (self._is_as_it_came(place, part) and not shown):
                made = own[place]
            else:
                made = [e for e in self.events_for(part, shown) if "delta" in e or (place, _purpose(e)) not in had]
            events += [{**each, self.index_key: index} for each in made]
        events += [data for data in wholes if data.get("type") not in _OPENINGS]
        events += [event for event, data in zip(held, parsed, strict=True) if data is DONE]
        return [each if isinstance(each, bytes) else event_of(each) for each in self.numbered(events)]

    def _is_as_it_came(self, place: int | None, part: Native) -> bool:
        return place is not None and part is self.parts[place] and place not in self.suspect | self.without_events


def _is_ping(data: Any) -> bool:
    return isinstance(data, dict) and data.get("type") in ("ping", "keepalive")


def _purpose(data: Native) -> tuple[str, Any]:
    return data.get("type", ""), data.get("content_index")
