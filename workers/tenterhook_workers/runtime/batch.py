"""A batch that a worker holds, and the outcome of each of its pairs."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

import msgpack

from tenterhook import Event
from tenterhook.host import Hook, payload_from
from tenterhook_workers.queue.consumer import MAX_EVENTS, Taken
from tenterhook_workers.queue.dead import HOOK_MISSING, UNREADABLE_ENTRY, Failure, failure_of, summarize
from tenterhook_workers.queue.envelope import Entry
from tenterhook_workers.queue.keys import line_name
from tenterhook_workers.queue.settlement import NewLetter, Parking, Settlement, org_of

HooksAt = Callable[[str], Sequence[str]]
"""This worker's hooks at a point, for an event that names none."""


class Batch:
    """A pair is an entry's index and a hook's name. Each must be given one outcome."""

    def __init__(self, taken: Taken, hooks_at: HooksAt) -> None:
        self.id, self.token, self.deaths = taken.id, taken.token, taken.deaths
        self.entries: dict[int, Entry] = {}
        self.open_pairs = 0
        self.lost = False
        self.alone: tuple[int, str] | None = None
        """The pair that runs with nothing beside it, and so is to blame if the worker dies."""
        self.changed = asyncio.Event()
        self.idle = asyncio.Event()
        """Set when every pair has its outcome, or the lease is lost."""
        self._sizes = list(map(len, taken.entries))
        self._owed: dict[int, list[str]] = {}
        self._resumed = taken.owed is not None
        self._unsettled = Settlement(self.id, self.token)
        self._copies: Counter[int] = Counter()
        self._copied: set[int] = set()
        self._retries: dict[tuple[str, int, int], Parking] = {}
        self._deferred: dict[str, list[int]] = {}
        self._chunks: dict[str, int] = {}

        self._admit(taken, hooks_at)
        if taken.alone:
            index_text, _, hook = taken.alone.decode().partition(" ")
            self.alone = (int(index_text), hook)
        if not self.open_pairs:
            self._close()

    def pairs(self) -> dict[str, list[int]]:
        """The indexes owed to each hook. Ask before any of them is deferred."""
        by_hook: dict[str, list[int]] = defaultdict(list)
        for index, hooks in self._owed.items():
            for hook in hooks:
                by_hook[hook].append(index)
        return by_hook

    def event_for(self, index: int, hook: Hook) -> Event | None:
        if self.lost:
            return None
        entry = self.entries[index]
        envelope, header = entry.envelope, entry.header()
        if envelope.point != hook.point.name:  # Another hooks file uses this name for another point.
            self.bury(index, hook.name, HOOK_MISSING, ran=False)
        elif envelope.hooks is None and not hook.covers(header):
            self.succeed(index, hook.name)
        else:
            payload = payload_from(envelope.encoding, envelope.payload, read_only=False)
            return hook.point.event(header, payload, envelope.attempt, envelope.trace)
        return None

    def succeed(self, index: int, hook: str) -> None:
        self._discharge(index, hook)
        self._count_outcome()

    def retry(self, index: int, hook: str, delay_s: float, asked_s: int = 0) -> None:
        """Pairs that fail together, and asked for the same wait, share a batch and the first one's delay."""
        attempt = self.entries[index].envelope.attempt + 1
        parking = self._retries.setdefault((hook, attempt, asked_s), Parking(hook, max(delay_s, asked_s), []))
        parking.entries.append(self._copy(index, hook, attempt))
        self._count_outcome()

    def give_up(self, index: int, hook: str, error: BaseException | None) -> None:
        self.bury(index, hook, failure_of(error))

    def bury(self, index: int, hook: str, failure: Failure, *, ran: bool = True) -> None:
        entry = self.entries[index]
        summary = summarize(entry, hook, entry.envelope.attempt - (not ran), failure)
        # Stored ready for `dead retry`: this hook alone, with all of its attempts ahead.
        stored, envelope = entry.for_hook(hook, 1, None).pack(), entry.envelope
        self._unsettled.buried.append(
            NewLetter(hook, envelope.org_id, summary, stored, envelope.session_id, entry.time_us)
        )
        self.succeed(index, hook)

    def defer(self, index: int, hook: str, chunk: int = MAX_EVENTS) -> None:
        """To the hook's backlog, spending no attempt, in batches of `chunk` if it has to be copied."""
        self._deferred.setdefault(hook, []).append(index)
        self._chunks[hook] = chunk
        self._count_outcome()

    def line_up(self, index: int, hook: str) -> None:
        """To the end of its session's line: it was queued by something that did not know its hook to be ordered."""
        envelope = self.entries[index].envelope
        line = line_name(hook, envelope.org_id, envelope.session_id)
        self._unsettled.parked.append(Parking(hook, 0.0, [self._copy(index, hook, envelope.attempt)], line))
        self._count_outcome()

    def lose(self) -> None:
        self.lost = True
        self._close()

    def settlement(self) -> Settlement:
        """Everything since the one before."""
        self.changed.clear()
        step = self._unsettled
        step.is_last, step.alone = not self.open_pairs, self.alone
        # The last hook that is left gets the batch itself, which saves copying it.
        if step.is_last and self._deferred:
            step.leave_to, left = self._deferred.popitem()
            step.leave_as = org_of(map(self.entries.__getitem__, left))
        step.parked += [*self._retries.values(), *self._copy_deferred()]
        step.still_owed = msgpack.packb(list(self._owed.items()))
        self._count_leavers(step)
        self._unsettled, self._retries = Settlement(self.id, self.token, step.step + 1), {}
        return step

    def _admit(self, taken: Taken, hooks_at: HooksAt) -> None:
        still_owed = dict(msgpack.unpackb(taken.owed)) if taken.owed else None
        for index, (data, time_us) in enumerate(zip(taken.entries, taken.times_us(), strict=True)):
            if not data:
                continue
            try:
                entry = Entry.unpack(data, time_us)
                hooks = entry.envelope.hooks if still_owed is None else still_owed[index]
                owed = list(hooks_at(entry.envelope.point) if hooks is None else hooks)
                self.entries[index] = entry
            except (ValueError, TypeError, KeyError):
                self._unsettled.buried.append(NewLetter("", "", summarize(None, "", 0, UNREADABLE_ENTRY), data))
                owed = []
            if owed:
                self._owed[index] = owed
            else:
                self._unsettled.cleared.append(index)
        self.open_pairs = sum(map(len, self._owed.values()))

    def _discharge(self, index: int, hook: str) -> None:
        hooks = self._owed[index]
        hooks.remove(hook)
        if not hooks:
            del self._owed[index]
            self._unsettled.cleared.append(index)

    def _count_outcome(self) -> None:
        self.open_pairs -= 1
        self.changed.set()
        if not self.open_pairs:
            self.idle.set()

    def _close(self) -> None:
        self.changed.set()
        self.idle.set()

    def _share_name(self, index: int) -> str:
        return self.entries[index].envelope.share or f"{self.id}:{index}"

    def _copy(self, index: int, hook: str, attempt: int) -> Entry:
        self._copies[index] += 1
        self._copied.add(index)
        self._discharge(index, hook)
        return self.entries[index].for_hook(hook, attempt, self._share_name(index))

    def _copy_deferred(self) -> Iterator[Parking]:
        deferred, self._deferred = self._deferred, {}
        for hook, indexes in deferred.items():
            copies = [self._copy(index, hook, self.entries[index].envelope.attempt) for index in indexes]
            chunk = self._chunks[hook]
            for start in range(0, len(copies), chunk):
                yield Parking(hook, 0.0, copies[start : start + chunk])

    def _count_leavers(self, step: Settlement) -> None:
        """An event is finished once it is cleared, unless it has copies: then Redis knows which is the last."""
        changes, self._copies = self._copies, Counter()
        sizes, cleared_bytes = self._sizes, step.cleared_bytes
        for index in step.cleared:
            entry = self.entries.get(index)
            org = entry.envelope.org_id if entry else ""
            cleared_bytes[org] = cleared_bytes.get(org, 0) + sizes[index]
            if entry and (self._resumed or entry.envelope.share or index in self._copied):
                changes[index] -= 1
            else:
                step.finished[org] = step.finished.get(org, 0) + 1
        step.shares = [
            {"name": self._share_name(index), "change": change, "org": self.entries[index].envelope.org_id}
            for index, change in changes.items()
            if change
        ]
        for index in step.cleared:
            self.entries.pop(index, None)


class LineBatch(Batch):
    """The first events of a line: one session's, for one hook with `order=`.

    Its line waits until it is empty. So a pair that must wait is not copied out: it stays, with all behind it.
    """

    def __init__(self, taken: Taken, hooks_at: HooksAt) -> None:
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


def batch_of(taken: Taken, hooks_at: HooksAt) -> Batch:
    return (Batch if taken.line_waited_ms is None else LineBatch)(taken, hooks_at)
