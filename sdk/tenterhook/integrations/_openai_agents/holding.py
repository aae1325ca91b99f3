"""Holding the events of a stream, and making them again from a reply that the hooks rewrote."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from openai.types import responses

from tenterhook._calls.release import Release

_DELTA = "response.output_text.delta"
_EMPTY: dict[str, Any] = {
    "response": {"output": []},
    "item": {"content": []},
    "part": {"text": "", "annotations": [], "logprobs": []},
}


class Held:
    """Only the reply's first text is released early. Whatever came before it, such as reasoning, follows it."""

    def __init__(self, release: Release) -> None:
        self._release, self._numbers = release, count()
        self._events: list[Any] = []
        self._first: Any = None
        """The first delta of text."""

    async def add(self, event: Any) -> list[Any]:
        """The events that may be passed on now."""
        self._events.append(event)
        if event.type != _DELTA:
            return []
        self._first, has_begun = self._first or event, bool(self._release.shown)
        if _place_of(event) != _place_of(self._first):
            self._release.is_on = False
        if not (text := await self._release.add(event.delta)):
            return []
        opening = [] if has_begun else [_emptied(each) for each in self._events if self._opens(each)]
        return self._numbered([*opening, event.model_copy(update={"delta": text, "logprobs": []})])

    def rest(self, completed: Any, *, is_rewritten: bool) -> list[Any]:
        """All that is left, once the hooks have passed the whole reply."""
        events = list(events_of(completed.response)) if is_rewritten and self._events else self._events
        self._events, rest, shown = [], [], len(self._release.shown)
        if not shown:
            return [*events, completed]
        for event in events:
            if event.type == _DELTA and shown:
                text, shown = event.delta[shown:], max(shown - len(event.delta), 0)
                rest += [event.model_copy(update={"delta": text, "logprobs": []})] if text else []
            elif not self._opens(event):
                rest.append(event)
        return self._numbered([*rest, completed])

    def _opens(self, event: Any) -> bool:
        if event.type == "response.output_item.added":
            return bool(event.item.type == "message" and event.output_index == self._first.output_index)
        if event.type == "response.content_part.added":
            return bool(event.part.type == "output_text" and _place_of(event) == _place_of(self._first))
        return event.type in ("response.created", "response.in_progress")

    def _numbered(self, events: list[Any]) -> list[Any]:
        return [event.model_copy(update={"sequence_number": next(self._numbers)}) for event in events]


def _place_of(event: Any) -> tuple[int, int]:
    return event.output_index, event.content_index


def _emptied(event: Any) -> Any:
    """Some models put the whole text in the event that opens it, or go on changing that event's objects."""
    for name, empty in _EMPTY.items():
        if (held := getattr(event, name, None)) is not None:
            return event.model_copy(update={name: held.model_copy(update=empty)})
    return event


def events_of(response: responses.Response) -> Iterator[Any]:
    """All but the last, `response.completed`. Each text comes as one delta."""
    numbers = count()

    def event(kind: Any, name: str, **fields: Any) -> Any:
        return kind(type=f"response.{name}", sequence_number=next(numbers), **fields)

    begun = response.model_copy(update={"output": [], "status": "in_progress"})
    yield event(responses.ResponseCreatedEvent, "created", response=begun)
    for index, item in enumerate(response.output):
        empty = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item.type, {})
        added = item.model_copy(update=empty)  # type: ignore[arg-type]
        yield event(responses.ResponseOutputItemAddedEvent, "output_item.added", item=added, output_index=index)
        at = {"item_id": item.id or "", "output_index": index}
        if item.type == "function_call":
            kind = responses.ResponseFunctionCallArgumentsDeltaEvent
            yield event(kind, "function_call_arguments.delta", delta=item.arguments, **at)
        for place, part in enumerate(item.content if item.type == "message" else ()):
            at |= {"content_index": place}
            blank = part.model_copy(update={"text": ""}) if part.type == "output_text" else part
            yield event(responses.ResponseContentPartAddedEvent, "content_part.added", part=blank, **at)
            if part.type == "output_text":
                yield event(responses.ResponseTextDeltaEvent, "output_text.delta", delta=part.text, logprobs=[], **at)
                yield event(responses.ResponseTextDoneEvent, "output_text.done", text=part.text, logprobs=[], **at)
            yield event(responses.ResponseContentPartDoneEvent, "content_part.done", part=part, **at)
        yield event(responses.ResponseOutputItemDoneEvent, "output_item.done", item=item, output_index=index)
