"""The chunks of Chat Completions."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from tenterhook.host import Chat, Completions, Native, Reply, Revision, objects
from tenterhook_service.gateway.streams.reader import Kind, Reader
from tenterhook_service.gateway.streams.sse import DONE, data_of, event_of

_CALLS = ("tool_calls", "function_call")
# Some servers repeat the reply so far beside each delta.
_COPIES = ("message", "text")
_OF_EVERY_CHUNK = ("id", "object", "created", "model", "system_fingerprint", "service_tier")
_MAX_CHOICES = 128
_BY_CARE = (Kind.CALL, Kind.END, Kind.WORDS, Kind.ASIDE, Kind.TEXT, Kind.PLAIN)


class CompletionsReader(Reader):
    def __init__(self, api: Completions) -> None:
        super().__init__()
        self._api, self._frame = api, dict[str, Any]()
        self._choices: defaultdict[int, Reply] = defaultdict(Reply)
        self._finishes: dict[int, Any] = {}
        self._messages: list[Native] = []
        self._with_role: set[int] = set()
        """The choices whose role the client has had. OpenAI's SDK would join a second one to the first."""

    @property
    def is_whole(self) -> bool:
        return self.is_over or self._finishes.keys() == self._choices.keys()

    def add(self, data: Any) -> tuple[Kind, str]:
        if data is DONE:
            self.is_over = True
            return Kind.END, ""
        self.usage = data.get("usage") or self.usage
        self.error = data if data.get("error") else self.error
        if not (choices := objects(data.get("choices"))):
            return Kind.END if data.get("error") else Kind.USAGE if data.get("usage") else Kind.PLAIN, ""
        self._frame = self._frame or {key: data[key] for key in _OF_EVERY_CHUNK if key in data}
        kinds = list(map(self._add_choice, choices))
        if kinds == [Kind.TEXT]:
            return Kind.TEXT, choices[0]["delta"]["content"]
        kind = min(kinds, key=_BY_CARE.index)
        return Kind.WORDS if Kind.TEXT in kinds and kind in (Kind.TEXT, Kind.ASIDE) else kind, ""

    def replies(self) -> list[Chat]:
        self._messages = [dict(self._choices[index].message()) for index in sorted(self._choices)]
        return list(map(self._api.reply, self._messages))

    def passed(self, event: bytes) -> bytes:
        if not self._choices.keys() <= self._with_role and b'"role"' in event and not self.is_over:
            self._note_roles(objects((data_of(event) or {}).get("choices")))
        return event

    def text_event(self, text: str) -> bytes:
        return self._chunk(0, {"content": text})

    def rewritten(self, held: Sequence[bytes], revisions: Sequence[Revision], sent: str | None) -> list[bytes]:
        """What hooks screened is taken out of the chunks, and comes in one, ahead of its choice's end."""
        deltas, finishes = {}, {}
        for index, old, revision in zip(sorted(self._choices), self._messages, revisions, strict=True):
            choice = self._api.choice({"message": old, "finish_reason": self._finishes.get(index)}, revision)
            finishes[index] = choice["finish_reason"]
            deltas[index] = _delta(old, choice["message"], None if sent is None else "" if index else sent)
        events = []
        for event in held:
            data = data_of(event)
            if data is DONE or (data and data.get("error")):
                events += [self._chunk(index, deltas.pop(index)) for index in list(deltas)]
            if data is DONE or not (data and data.get("choices")):
                events.append(event)
                continue
            kept = [_without_screened(choice, screens_text=sent is not None) for choice in data["choices"]]
            ends = [choice for choice in kept if choice.get("finish_reason")]
            # Text that ends the reply must still come before what we add.
            last_words = [{**each, "finish_reason": None} for each in ends if each["delta"].get("content")]
            self._note_roles(last_words)
            events += [event_of({**self._frame, "choices": last_words}, is_named=False)] if last_words else []
            for choice in ends:
                index = choice.get("index") or 0
                events += [self._chunk(index, deltas.pop(index))] if index in deltas else []
                choice |= {"finish_reason": finishes[index], "delta": {}}
            self._note_roles(kept)
            if ends or data.get("usage") or data.get("error") or any(any(each["delta"].values()) for each in kept):
                events.append(event_of({**data, "choices": kept}, is_named=False))
        return [*events, *(self._chunk(index, delta) for index, delta in deltas.items())]

    def _add_choice(self, choice: Native) -> Kind:
        index, delta = choice.get("index") or 0, choice.get("delta") or {}
        if index not in range(_MAX_CHOICES):
            raise IndexError
        self._choices[index].add(delta)
        if finish := choice.get("finish_reason"):
            self._finishes[index] = finish
        copies = [choice[key] for key in _COPIES if choice.get(key)]
        self.is_consistent = self.is_consistent and not copies
        if any(holder.get(key) for holder in (delta, *copies) if isinstance(holder, dict) for key in _CALLS):
            return Kind.CALL
        if finish:
            return Kind.END
        said = [key for key, value in delta.items() if value and key != "role"]
        if copies or ("content" in said and (index or len(said) > 1 or not isinstance(delta["content"], str))):
            return Kind.WORDS
        if "content" in said:
            return Kind.TEXT
        return Kind.ASIDE if said or (choice.get("logprobs") or {}).get("content") else Kind.PLAIN

    def _note_roles(self, choices: Sequence[Native]) -> None:
        self._with_role.update(each.get("index") or 0 for each in choices if (each.get("delta") or {}).get("role"))

    def _chunk(self, index: int, delta: Native) -> bytes:
        if index not in self._with_role:
            self._with_role.add(index)
            delta = {"role": "assistant", **delta}
        choice = {"index": index, "delta": delta, "finish_reason": None}
        return event_of({**self._frame, "choices": [choice]}, is_named=False)


def _without_screened(choice: Native, *, screens_text: bool) -> Native:
    delta = choice.get("delta") or {}
    kept = {} if screens_text else {key: value for key, value in delta.items() if key not in _CALLS}
    others = {key: value for key, value in choice.items() if key not in _COPIES}
    return {**others, "delta": kept, **({"logprobs": None} if "logprobs" in choice else {})}


def _delta(old: Native, new: Native, sent: str | None) -> Native:
    """With no `sent`, the client gets all but the calls from the provider's own chunks."""
    delta = {key: value for key, value in new.items() if value and (sent is not None or key in _CALLS)}
    delta.pop("role", None)
    content, had = new.get("content"), old.get("content") if sent is None else sent
    if content:
        delta["content"] = content[len(had or "") :]
    if "tool_calls" in delta:
        delta["tool_calls"] = [{**call, "index": index} for index, call in enumerate(delta["tool_calls"])]
    return delta
