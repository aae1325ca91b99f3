"""The events of Anthropic's Messages."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from tenterhook.host import Messages, Native, objects, string
from tenterhook_service.gateway.document import encode
from tenterhook_service.gateway.streams.parted import PartedReader
from tenterhook_service.gateway.streams.reader import Kind
from tenterhook_service.gateway.streams.sse import event_of

_PIECES = {"text_delta": "text", "input_json_delta": "partial_json", "thinking_delta": "thinking"}


class MessagesReader(PartedReader):
    index_key = "index"
    ping = event_of({"type": "ping"})
    api: Messages

    def __init__(self, api: Messages) -> None:
        super().__init__(api)
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._kinds: list[Kind] = []
        self._first_text: int | None = None

    def read(self, data: Native) -> tuple[int | None, Kind, str]:
        kind = data.get("type")
        if kind == "content_block_delta":
            return self._delta(data["index"], data["delta"])
        if kind == "content_block_start":
            if data["index"] != len(self.parts):  # Clients differ on where such a block goes.
                raise IndexError
            return data["index"], self._start(data["content_block"]), ""
        if kind == "content_block_stop":
            return data["index"], self._kind_at(data["index"]), ""
        if kind == "message_start":
            if self.parts:
                raise IndexError
            self.usage = dict(data["message"].get("usage") or {})
            kinds = [self._start(block) for block in objects(data["message"].get("content"))]
            self.without_events = set(range(len(kinds)))
            return None, Kind.CALL if kinds else Kind.PLAIN, ""
        if kind == "message_delta":
            self.usage |= {key: value for key, value in (data.get("usage") or {}).items() if value is not None}
        self.error = data if kind == "error" else self.error
        self.is_over = kind == "message_stop"
        return None, Kind.END if kind in ("message_delta", "message_stop", "error") else Kind.PLAIN, ""

    def finish(self) -> None:
        for (place, key), pieces in self._pieces.items():
            block, text = self.parts[place], "".join(pieces)
            if key != "partial_json":
                block[key] = string(block.get(key)) + text
            elif text.strip():
                if block.get("input") and self._kinds[place] is Kind.CALL:
                    self.suspect.add(place)
                block["input"] = text  # As it is, if the model ran out of tokens in the middle.
                with suppress(ValueError, RecursionError):
                    block["input"] = value if isinstance(value := msgspec.json.decode(text), dict) else text
        self._pieces.clear()

    def text_event(self, text: str) -> bytes:
        delta = {"type": "text_delta", "text": text}
        return event_of({"type": "content_block_delta", "index": self._first_text, "delta": delta})

    def events_for(self, part: Native, sent: str) -> Iterator[Native]:
        start, delta = part, None
        if part.get("type") == "text":
            start, delta = {**part, "text": ""}, {"type": "text_delta", "text": part["text"][len(sent) :]}
        elif "input" in part:
            start = {**part, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": encode(part["input"]).decode()}
        yield {"type": "content_block_start", "content_block": start}
        if delta:
            yield {"type": "content_block_delta", "delta": delta}
        yield {"type": "content_block_stop"}

    def about_the_whole(self, data: Native, parts: list[Native]) -> Native:
        key = {"message_start": "message", "message_delta": "delta"}.get(data.get("type", ""))
        if key is None:
            return data
        changes: Native = {"content": []} if key == "message" else {}
        if data[key].get("stop_reason"):
            changes["stop_reason"] = self.api.stop_reason(data[key]["stop_reason"], parts)
        return {**data, key: data[key] | changes}

    def _start(self, block: Native) -> Kind:
        is_text = block.get("type") == "text"
        self._kinds.append(Kind.CALL if self.api.call_of(block) else Kind.WORDS if is_text else Kind.PLAIN)
        self.parts.append(block)
        if is_text and self._first_text is None:
            self._first_text = len(self.parts) - 1
            return Kind.WORDS if block.get("text") or block.get("citations") else Kind.PLAIN
        return self._kinds[-1]

    def _delta(self, place: int, delta: Native) -> tuple[int, Kind, str]:
        kind, key = self._kind_at(place), _PIECES.get(delta["type"])
        if key == "text" and kind is not Kind.WORDS:
            raise TypeError
        if key:
            self._pieces[place, key].append(piece := string(delta[key]))
        return (place, Kind.TEXT, piece) if key == "text" and place == self._first_text else (place, kind, "")

    def _kind_at(self, place: int) -> Kind:
        if place < 0:
            raise IndexError
        return self._kinds[place]
