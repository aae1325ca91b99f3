"""Redacting the fields of one blocking call. What was scanned before, for this org, is not scanned again."""

import sys
from array import array
from collections.abc import Callable, Hashable, Sequence
from operator import is_not
from typing import Any, NamedTuple

from tenterhook import Event
from tenterhook._model.frozen import freeze
from tenterhook._work.memory import size_of
from tenterhook._work.work import Work, continued, digest_of
from tenterhook.policies._redact.redaction import Find, Redaction

_NOTHING_FOUND = (None, ()), size_of((None, ()))


class _Progress(NamedTuple):
    """Through a conversation's messages. The last three lists begin with the state before the first."""

    finds: list[Find]
    redacted: Sequence[Any]
    find_counts: "array[int]"
    change_counts: "array[int]"
    sizes: "array[int]"


class RedactedCall:
    def __init__(self, event: Event, redaction: Redaction, policy: Hashable, *, is_slow: bool) -> None:
        """If it `is_slow`, even a small value is redacted off the event loop."""
        self._least_size = sys.maxsize if is_slow else 0
        self._work: Work = event._work
        self._ends, self._redaction, self._policy = event._ends, redaction, policy

    async def value(self, value: Any, way: str, redact: Callable[[Any], Any]) -> Any:
        """`way` tells apart the functions that may be given the same value."""
        return (await self._remembered(value, way, redact))[0]

    async def messages(self, messages: list[Any]) -> Sequence[Any]:
        redaction, work = self._redaction, self._work
        if not work.held_size:  # No later call goes on from this one, so there is no progress to note.
            whole = [(await self._remembered(message, "chat", redaction.chat))[0] for message in messages]
            return whole if any(map(is_not, whole, messages)) else messages
        known, old = work.earlier(key := (self._policy, redaction.context), messages)
        if old and old.finds[: old.find_counts[0]] == redaction.finds:
            redaction.resume(old.finds[: old.find_counts[known]])
            earlier, (find_counts, change_counts, sizes) = old.redacted, [each[: known + 1] for each in old[2:]]
        else:
            known, earlier = 0, ()
            find_counts, change_counts, sizes = array("q", [len(redaction.finds)]), array("q", [0]), array("q", [0])
        new = []
        for message in messages[known:]:
            redacted, size = await self._remembered(message, "chat", redaction.chat)
            new.append(redacted)
            find_counts.append(len(redaction.finds))
            change_counts.append(change_counts[-1] + (redacted is not message))
            sizes.append(sizes[-1] + size + 100)
        progress = _Progress(redaction.finds[:], continued(earlier, known, new), find_counts, change_counts, sizes)
        work.note(key, messages, progress, sizes[-1])
        return progress.redacted if change_counts[-1] else messages

    async def _remembered(self, value: Any, way: str, redact: Callable[[Any], Any]) -> tuple[Any, int]:
        """With the memory that the result takes."""
        redaction, work = self._redaction, self._work
        if work.must_give_way:
            await work.give_way(self._ends)
        digest, length = digest_of(value)
        found = work.memory.get(work.org_id, key := (self._policy, way, digest, redaction.context))
        # Its numbers depend on what came before it, which is nearly always what came before it last time.
        if not found or (found[0][1] and not redaction.repeats(found[0][1])):
            before = len(redaction.finds)
            redaction.forget_texts()
            new = await work.run(redact, value, size=max(length, self._least_size), ends=self._ends)
            result = None if new is value else freeze(new), tuple(redaction.finds[before:])
            found = _NOTHING_FOUND if result == _NOTHING_FOUND[0] else (result, size_of(result))
            work.memory.put(work.org_id, key, *found)
        return value if found[0][0] is None else found[0][0], found[1]
