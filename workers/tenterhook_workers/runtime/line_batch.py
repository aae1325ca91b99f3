"""The first events of a line: one session's, for one hook with `order=`."""

import math
from collections.abc import Callable, Sequence

import msgpack

from tenterhook import Event
from tenterhook.host import Hook
from tenterhook_workers.queue.consumer import MAX_EVENTS, Taken
from tenterhook_workers.queue.settlement import Settlement
from tenterhook_workers.runtime.batch import Batch


class LineBatch(Batch):
    """Its line waits until it is empty. So a pair that must wait is not copied out: it stays, with all behind it."""

    def __init__(self, taken: Taken, hooks_at: Callable[[str], Sequence[str]]) -> None:
        super().__init__(taken._replace(owed=None), hooks_at)
        self.waited_s = taken.line_waited_ms / 1000 if taken.line_waited_ms else 0.0
        self._first_left = math.inf
        self._left_to: str | None = None
        self._delay_s = 0.0
        for index, attempt in msgpack.unpackb(taken.owed) if taken.owed else ():
            self._set_attempt(index, attempt)

    def event_for(self, index: int, hook: Hook) -> Event | None:
        if index > self._first_left:
            self.defer(index, hook.name)
            return None
        return super().event_for(index, hook)

    def retry(self, index: int, hook: str, delay_s: float, asked_s: int = 0) -> None:
        self._set_attempt(index, self.entries[index].envelope.attempt + 1)
        self._delay_s = max(self._delay_s, delay_s, asked_s)
        self.defer(index, hook)

    def defer(self, index: int, hook: str, chunk: int = MAX_EVENTS) -> None:
        self._first_left, self._left_to = min(self._first_left, index), hook
        self._count_outcome()

    def settlement(self) -> Settlement:
        step = super().settlement()
        step.still_owed = msgpack.packb([(index, entry.envelope.attempt) for index, entry in self.entries.items()])
        if step.is_last:
            step.leave_to, step.leave_for_s = self._left_to, self._delay_s
        return step

    def _set_attempt(self, index: int, attempt: int) -> None:
        if entry := self.entries.get(index):
            self.entries[index] = entry._replace(envelope=entry.envelope._replace(attempt=attempt))
