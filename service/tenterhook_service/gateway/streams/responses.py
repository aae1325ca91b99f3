"""The events of Responses, which give each text and each call up to five times."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import Any

from tenterhook.host import Native, Responses, objects, string, text_key
from tenterhook_service.gateway.streams.parted import PartedReader
from tenterhook_service.gateway.streams.reader import Kind
from tenterhook_service.gateway.streams.sse import event_of

_ENDS = ("response.completed", "response.incomplete", "response.failed", "response.done")
# By the middle of an event's type: the type of its item, and the field in which its `.done` repeats the deltas.
_STREAMED = {
    "output_text": ("message", "text"),
    "refusal": ("message", "refusal"),
    "function_call_arguments": ("function_call", "arguments"),
    "custom_tool_call_input": ("custom_tool_call", "input"),
}
_STREAMED_BY_TYPE = {item: (middle, field) for middle, (item, field) in _STREAMED.items() if item != "message"}


class ResponsesReader(PartedReader):
    index_key = "output_index"

    def __init__(self, api: Responses) -> None:
        super().__init__(api)
        self._places: dict[Any, int] = {}
        """By output index, and by item id."""
        self._indexes: list[int] = []
        self._done: set[int] = set()
        self._pieces: defaultdict[tuple[int, str, Any], list[str]] = defaultdict(list)
        self._claims: defaultdict[int, list[str]] = defaultdict(list)
        """Each copy of an item's text, name or arguments."""
        self._first_text: Native | None = None
        """What every event about it has."""
        self._response: Native = {}
        self._sequence = 0

    def read(self, data: Native) -> tuple[int | None, Kind, str]:
        kind = string(data.get("type"))
        self._sequence = data.get("sequence_number", self._sequence)
        middle, _, step = kind.removeprefix("response.").rpartition(".")
        if middle in _STREAMED:
            return self._streamed(data, middle, step)
        if middle == "output_item" and data.get("item"):
            return self._item(data, step)
        if isinstance(response := data.get("response"), dict):
            return None, self._about_the_whole(kind, response), ""
        if "output_index" not in data and "item_id" not in data:
            self.error = data if kind == "error" or data.get("error") else self.error
            is_plain = data is not self.error and "audio" not in kind
            return None, Kind.PLAIN if is_plain else Kind.END, ""
        if middle == "output_item":
            return None, Kind.PLAIN, ""
        place = self._place(data, "message" if middle == "content_part" else "reasoning")
        if middle == "content_part" and self._kind_at(place) is Kind.WORDS:
            self._claims[place].append(text := string(data["part"].get(text_key(data["part"]))))
            if step == "added" and not text and self._is_first_text(data, place):
                return place, Kind.PLAIN, ""
        return place, self._kind_at(place), ""

    def finish(self) -> None:
        for (place, middle, _), pieces in self._pieces.items():
            self._claims[place].append(text := "".join(pieces))
            item, (kind, field) = self.parts[place], _STREAMED[middle]
            if place not in self._done and kind == "message":
                item["content"] = [*objects(item.get("content")), {"type": middle, field: text, "annotations": []}]
            elif place not in self._done:
                item[field] = text
        self._pieces.clear()
        for place, claims in self._claims.items():
            if not {*_said(self.api, self.parts[place]), ""}.issuperset(claims):
                self.suspect.add(place)
        last = objects(self._response.get("output"))
        known = {each.get("id") for each in self.parts} | {each.get("call_id") for each in self.parts}
        for item in last[len(self.parts) :]:
            if not known.intersection(filter(None, (item.get("id"), item.get("call_id")))):
                self.without_events.add(len(self.parts))
                self.parts.append(item)
        self.is_consistent = self.is_consistent and (not last or self.api.reply(last) == self.api.reply(self.parts))

    def index_of(self, place: int) -> int:
        return self._indexes[place]

    def text_event(self, text: str) -> bytes:
        delta = {"type": "response.output_text.delta", **(self._first_text or {}), "delta": text, "logprobs": []}
        return event_of({**delta, "sequence_number": self._sequence})

    def events_for(self, part: Native, sent: str) -> Iterator[Native]:
        about = {"item_id": part.get("id", "")}
        if texts := self.api.texts_of(part):
            contents = part["content"]
            if isinstance(contents, str):
                contents = [{"type": "output_text", "text": contents}]
            yield {"type": "response.output_item.added", "item": {**part, "content": [], "status": "in_progress"}}
            for number, (content, text) in enumerate(zip(contents, texts, strict=True)):
                key, at = text_key(content), {**about, "content_index": number}
                kind = "refusal" if key == "refusal" else "output_text"
                more: Native = {} if key == "refusal" else {"logprobs": []}
                yield {"type": "response.content_part.added", **at, "part": {**content, key: ""}}
                yield {"type": f"response.{kind}.delta", **at, "delta": text[0 if number else len(sent) :], **more}
                yield {"type": f"response.{kind}.done", **at, key: text, **more}
                yield {"type": "response.content_part.done", **at, "part": content}
        elif part.get("type") in _STREAMED_BY_TYPE:
            middle, field = _STREAMED_BY_TYPE[part["type"]]
            yield {"type": "response.output_item.added", "item": {**part, field: "", "status": "in_progress"}}
            yield {"type": f"response.{middle}.delta", **about, "delta": part.get(field, "")}
            yield {"type": f"response.{middle}.done", **about, field: part.get(field, ""), "name": part.get("name")}
        else:
            yield {"type": "response.output_item.added", "item": part}
        yield {"type": "response.output_item.done", "item": part}

    def about_the_whole(self, data: Native, parts: list[Native]) -> Native:
        if not (isinstance(response := data.get("response"), dict) and response.get("output")):
            return data
        return {**data, "response": self.api.with_parts(response, parts if data["type"] in _ENDS else [])}

    def numbered(self, events: list[Native | bytes]) -> list[Native | bytes]:
        """They go on from the last that was read, and so from any that the client has had."""
        numbers = count(self._sequence + 1 if isinstance(self._sequence, int) else 0)
        is_first = any(isinstance(each, dict) and each.get("type") == "response.created" for each in events[:1])
        numbers = count() if is_first else numbers
        return [each if isinstance(each, bytes) else {**each, "sequence_number": next(numbers)} for each in events]

    def error_event(self, body: dict[str, Any]) -> bytes:
        """The SDKs raise at the first, and Codex reads the second."""
        error = body["error"]
        code = "server_error" if error["type"] == "api_error" else "invalid_prompt"
        failed = {key: value for key, value in self._response.items() if key != "output_text"}
        failed |= {"status": "failed", "output": [], "error": {"code": code, "message": error["message"]}}
        events: list[Native | bytes] = [
            {"type": "error", "code": error["code"], "message": error["message"], "param": None, "error": error},
            {"type": "response.failed", "response": failed},
        ]
        return b"".join(event_of(each) for each in self.numbered(events) if isinstance(each, dict))

    def _about_the_whole(self, kind: str, response: Native) -> Kind:
        self._response, self.usage = response, response.get("usage") or self.usage
        self.is_over = kind in _ENDS
        self.error = response if response.get("error") else self.error
        if self.is_over:
            return Kind.END
        self.is_consistent = self.is_consistent and not response.get("output")
        return Kind.CALL if response.get("output") else Kind.PLAIN

    def _item(self, data: Native, step: str) -> tuple[int, Kind, str]:
        item = data["item"]
        place = self._place({**data, "item_id": item.get("id")}, item.get("type"), is_item=True)
        was = self._kind_at(place)
        if place in self._done:  # A client would act on both.
            raise IndexError
        self.parts[place] = item
        self._claims[place] += _said(self.api, item)
        if step == "done":
            self._done.add(place)
        kind = Kind.CALL if was is Kind.CALL else self._kind_at(place)
        is_empty_start = step == "added" and kind is Kind.WORDS and not item.get("content")
        return place, Kind.PLAIN if is_empty_start and self._first_text is None else kind, ""

    def _streamed(self, data: Native, middle: str, step: str) -> tuple[int, Kind, str]:
        item_type, field = _STREAMED[middle]
        place = self._place(data, item_type)
        if self.parts[place].get("type", item_type) != item_type:
            raise TypeError
        if step == "done":
            self._claims[place] += string(data.get(field)), string(data.get("name"))
        elif step == "delta":
            self._pieces[place, middle, data.get("content_index")].append(text := string(data["delta"]))
            if middle == "output_text" and self._is_first_text(data, place):
                return place, Kind.TEXT, text
        return place, Kind.WORDS if item_type == "message" else Kind.CALL, ""

    def _place(self, data: Native, item_type: Any, *, is_item: bool = False) -> int:
        """Some servers give no index, or no event that adds the item."""
        index, item_id = data.get("output_index"), data.get("item_id")
        place = self._places.get(item_id if index is None else index)
        last = len(self.parts) - 1
        is_open = last >= 0 and last not in self._done and self.parts[last].get("type") == item_type
        if place is None and index is None and is_open and not (is_item and data["type"].endswith("added")):
            place = last
        if place is None:
            place = len(self.parts)
            self.parts.append({"type": item_type, **({"id": item_id} if item_id else {})})
            self._indexes.append(place if index is None else index)
        self._places |= {key: place for key in (index, item_id) if key is not None}
        return place

    def _kind_at(self, place: int) -> Kind:
        item = self.parts[place]
        return Kind.CALL if self.api.call_of(item) else Kind.WORDS if item.get("type") == "message" else Kind.PLAIN

    def _is_first_text(self, data: Native, place: int) -> bool:
        about = {"item_id": data.get("item_id", ""), "output_index": self._indexes[place], "content_index": 0}
        self._first_text = self._first_text or about
        return self._first_text == about and not data.get("content_index")


def _said(api: Any, item: Native) -> list[str]:
    """What a client would show or run."""
    if not api.call_of(item):
        return list(api.texts_of(item))
    return [value for key in ("name", "arguments", "input") if isinstance(value := item.get(key), str)]
