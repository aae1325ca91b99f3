"""The hooks' end: it puts a conversation together from what is remembered, and says what hooks changed in it."""

import random
from array import array
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, compress, count
from typing import Any, NamedTuple

from msgspec import msgpack

from tenterhook._engine.chain import Verdict
from tenterhook._engine.engine import Engine
from tenterhook._engine.rewrite import Encode
from tenterhook._history.changes import REWRITTEN, Edit, Forgotten, History, size_on_wire
from tenterhook._model.events import Header
from tenterhook._model.frozen import FrozenList
from tenterhook._model.payload import Payload, UnreadablePayload
from tenterhook._wire import check_size, msgpack_reader
from tenterhook._wire.json_values import TOO_MANY
from tenterhook._work.memory import size_of
from tenterhook._work.work import Note, Work, continued, shared_start
from tenterhook.errors import PayloadError

# A byte of msgpack can become 72 of memory.
_MAX_MEMORY_BYTES = 128 * 2**20
_GROUP_BYTES, _GROUP_MESSAGES = 8192, 16
_edit_ids = count(random.getrandbits(62) + 1)


class _Answered(NamedTuple):
    """The messages that the last `Edit` gave."""

    id: int = 0
    messages: Sequence[Any] = ()
    sources: "array[int]" = array("i")
    given: int = 0
    """How many messages that call had."""
    valid_below: int = 0
    """The sources below this still mean the same messages."""
    size: int = 0


class _Conversation:
    __slots__ = ("answered", "lengths", "messages", "notes", "sizes")

    def __init__(self) -> None:
        self.messages: list[Any] = FrozenList()
        self.lengths, self.sizes = array("q", [0]), array("q", [0])
        """Of the first N messages, on the wire and in memory."""
        self.notes: dict[Hashable, Note] = {}
        self.answered = _Answered()

    @property
    def size(self) -> int:
        return self.sizes[-1] + self.answered.size + sum([note.size for note in self.notes.values()]) + 1000


async def fire(
    engine: Engine, header: Header, payload: Payload, encode: Encode, history: History | None, work: Work
) -> tuple[Verdict, Edit | None]:
    """Decodes a call in its turn, and runs its hooks. It raises `Forgotten` or `PayloadError` before any has run.

    With a history, changes to `Messages` are in the edit, and not in the verdict's bytes.
    """
    size = work.size - size_on_wire(history)
    try:
        # Now, or a caller's mistake would count against the first hook to read it.
        await work.run(payload.check, size=size // 8)
        conversation = await _received(header.session_id, history, work) if history else None
    except TimeoutError:
        return Verdict.out_of_time(payload), None
    if not (history and conversation):
        return await engine.fire(header, payload, encode, work), None
    memory, org_id, key = work.memory, header.org_id, (header.session_id, history.id)
    work.notes, work.held_size = conversation.notes, conversation.sizes[-1]
    answered = conversation.answered if conversation.answered.id == history.last_edit else _Answered()
    edits: list[tuple[Edit, _Answered]] = []

    def write(changes: Mapping[str, Any]) -> bytes:
        others = {name: value for name, value in changes.items() if name != "Messages"}
        data = encode(others) if others else b""
        if "Messages" in changes and not (edits and edits[0][1].messages is changes["Messages"]):
            edits[:] = [_edit(conversation.messages, changes["Messages"], answered, len(data))]
        return data

    try:
        verdict = await engine.fire(header, payload.changed({"Messages": conversation.messages}), write, work)
        if "Messages" not in verdict.rewrite.changes or not verdict.has_changes:
            return verdict, None
        write(verdict.rewrite.changes)  # The last that was written may have been an optional hook's, which then failed.
        edit, conversation.answered = edits[0]
        return verdict, edit
    finally:
        if memory.remove(org_id, key):
            memory.put(org_id, key, conversation, conversation.size)


async def _received(session_id: str, history: History, work: Work) -> _Conversation:
    memory, org_id, keep = work.memory, work.org_id, history.keep
    if found := memory.get(org_id, (session_id, history.id)):  # From an earlier try, or a call beside this one.
        return found[0]  # type: ignore[no-any-return]
    found = memory.get(org_id, (session_id, history.base)) if keep else None
    base: _Conversation = found[0] if found else _Conversation()
    if keep > len(base.messages):
        raise Forgotten
    new = _Conversation()
    new.lengths, new.sizes, messages = base.lengths[:keep], base.sizes[: keep + 1], []
    new.lengths.extend(accumulate(map(len, history.messages), initial=base.lengths[keep]))
    check_size(new.lengths[-1])
    for group, length in _groups(history.messages):
        for message, size in await work.run(partial(_decoded, group), size=length // 8):
            messages.append(message)
            new.sizes.append(new.sizes[-1] + size)
        if new.sizes[-1] > _MAX_MEMORY_BYTES:
            raise UnreadablePayload(TOO_MANY)
    # Until they are written again, the notes keep the messages that were dropped alive.
    dropped = base.sizes[-1] - base.sizes[keep]
    new.notes = {key: Note(note.messages, note.value, note.size + dropped) for key, note in base.notes.items()}
    new.answered = base.answered._replace(
        valid_below=min(base.answered.valid_below, keep), size=base.answered.size + dropped
    )
    new.messages = continued(base.messages, keep, messages)
    memory.remove(org_id, (session_id, history.forget))
    memory.put(org_id, (session_id, history.id), new, new.size)
    return new


def _groups(parts: Sequence[bytes]) -> Iterator[tuple[list[bytes], int]]:
    group, length = [], 0
    for part in parts:
        group.append(part)
        if (length := length + len(part)) > _GROUP_BYTES or len(group) == _GROUP_MESSAGES:
            yield group, length
            group, length = [], 0
    if group:
        yield group, length


def _decoded(parts: list[bytes]) -> list[tuple[Any, int]]:
    """Inside an object and an array, as in a whole payload. With the memory that each takes."""
    fields: Any = msgpack_reader.read(b"".join([b"\x81\xa0\xdc", len(parts).to_bytes(2), *parts]), True)
    return [(message, size_of(message) + 100) for message in fields[""]]


def _edit(given: list[Any], rewritten: Sequence[Any], last: _Answered, other_bytes: int) -> tuple[Edit, _Answered]:
    reusable = len(last.sources)
    if last.valid_below < last.given and max(last.sources, default=REWRITTEN) >= last.valid_below:
        reusable = next(compress(count(), map(last.valid_below.__le__, last.sources)))
    keep = min(reusable, shared_start(last.messages, rewritten))
    places = dict(zip(map(id, given), count(), strict=False)) if len(given) != len(rewritten) else {}
    sources: list[int] = []
    parts: list[bytes] = []
    try:
        for place, message in enumerate(rewritten[keep:], keep):
            source = place if place < len(given) and given[place] is message else places.get(id(message), REWRITTEN)
            data = msgpack.encode(message) if source == REWRITTEN else b""
            if data and place < len(given) and given[place] == message and msgpack.encode(given[place]) == data:
                source, data = place, b""
            # A hook that does not use `map_messages` makes the same messages anew at each call.
            is_repeated = place == keep < reusable and last.sources[place] == source
            if is_repeated and (not data or msgpack.encode(last.messages[place]) == data):
                keep += 1
            else:
                sources.append(source)
                parts += [data] if data else []
    except UnicodeEncodeError:
        raise PayloadError("a string holds a lone surrogate, which UTF-8 cannot carry") from None
    length = sum(map(len, parts))
    check_size(other_bytes + length + 4 * (len(sources) + len(parts)))
    size = last.size * keep // (len(last.sources) or 1) + length + 300 * len(parts) + 50 * len(sources)
    edit = Edit(next(_edit_ids), keep, sources, parts)
    return edit, _Answered(edit.id, rewritten, last.sources[:keep] + array("i", sources), len(given), len(given), size)
