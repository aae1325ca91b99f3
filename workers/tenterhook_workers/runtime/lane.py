"""One async hook's pairs in one worker: those that run, and those that wait for their turn."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from time import monotonic

from tenterhook._engine.backoff import Fate, delay_after, delay_asked, fate_after
from tenterhook._engine.chain import Record
from tenterhook._engine.invoke import Invoker, Run
from tenterhook._model.failures import FailureLog, frames
from tenterhook._registry.hook import ASYNC_TIMEOUT_S, Hook
from tenterhook._wire.encodings import payload_from
from tenterhook.errors import PayloadError
from tenterhook_workers.queue.batch import MAX_EVENTS, Batch
from tenterhook_workers.queue.dead import HOOK_MISSING, TIMED_OUT, Failure

# How long pairs wait in place, holding up the worker's intake, before the lane counts as behind.
_PATIENCE_S = 0.1
# A lane that is behind keeps what it can start in this time, and leaves the rest to any worker.
_HORIZON_S = 0.5
_MAX_WAITING = 4 * MAX_EVENTS
# Hooks that never await give the loop back this often, or Redis would get no command until they were all done.
_SLICE_S = 0.0005
_DOWN_AFTER_FAILURES = 5
_DOWN_AFTER_STALL_S = 5.0


class Lane:
    def __init__(self, hook: Hook, record: Record, on_progress: Callable[[], None]) -> None:
        self.hook = hook
        self.behind = False
        """While it is, new pairs go straight to the hook's backlog, so that no other hook waits for it."""
        self.progressed_at = monotonic()
        self._record = record
        self._on_progress = on_progress
        self._loop = asyncio.get_running_loop()
        self._invoker = Invoker(hook, hook.concurrency, on_free=self._pump)
        self._failures = FailureLog(hook.name)
        self._waiting: deque[tuple[Batch, int, float]] = deque()
        self._running: dict[Run, tuple[Batch, int]] = {}
        self._mean_s = 0.0
        self._failures_in_a_row = 0
        self._pump_is_due = False
        self._review_is_due = False

    @property
    def is_idle(self) -> bool:
        return not (self._running or self._waiting)

    @property
    def holds_up_intake(self) -> bool:
        """Not for one batch, so that the next is on its way from Redis while that one runs."""
        return not self.behind and len(self._waiting) > MAX_EVENTS

    @property
    def is_down(self) -> bool:
        return self._failures_in_a_row >= _DOWN_AFTER_FAILURES or self._is_stalled(_DOWN_AFTER_STALL_S)

    def appetite(self) -> int:
        """How many pairs to take from the backlog now; none until it is close to running out."""
        soon, waiting = self._can_start_soon(), len(self._waiting)
        if waiting and waiting >= max(soon / 4, 0 if self.behind else _MAX_WAITING):
            return 0
        return min(_MAX_WAITING, max(0, self._invoker.slots - self._invoker.busy + soon // 2))

    def add(self, batch: Batch, indexes: Iterable[int]) -> None:
        now = monotonic()
        if not self._invoker.busy:
            self.progressed_at = now
        self._waiting.extend([(batch, index, now) for index in indexes])
        self._pump_soon()

    def defer_waiting(self, keep: int = 0, chunk: int = MAX_EVENTS) -> None:
        for batch, index, _ in reversed([self._waiting.pop() for _ in range(len(self._waiting) - keep)]):
            batch.defer(index, self.hook.name, chunk)

    def defer_running(self) -> None:
        while self._running:
            run, (batch, index) = self._running.popitem()
            self._invoker.abandon(run)
            batch.defer(index, self.hook.name)

    def adopt(self, hook: Hook) -> None:
        """Another version of its hook. Pairs that are running end on the old one."""
        old, self._invoker = self._invoker, Invoker(hook, hook.concurrency, on_free=self._pump)
        self._loop.call_later((self.hook.timeout or ASYNC_TIMEOUT_S) + 1, old.close)
        self.hook = hook
        self._pump_soon()

    def close(self) -> None:
        self._invoker.close()

    def _pump_soon(self) -> None:
        if not self._pump_is_due:
            self._pump_is_due = True
            self._loop.call_soon(self._pump, True)

    def _pump(self, was_due: bool = False) -> None:
        if was_due:
            self._pump_is_due = False
        waiting, invoker = self._waiting, self._invoker
        slice_ends = monotonic() + _SLICE_S
        while waiting and invoker.busy < invoker.slots:
            batch, index, _ = waiting.popleft()
            if not batch.lost:
                self._start(batch, index)
            if monotonic() > slice_ends:
                self._pump_soon()
                break
        if waiting and not self._review_is_due:
            self._review_is_due = True
            self._loop.call_later(_PATIENCE_S, self._review)
        self._on_progress()

    def _start(self, batch: Batch, index: int) -> None:
        hook, entry = self.hook, batch.entries[index]
        envelope = entry.envelope
        if envelope.point != hook.point.name:  # Another hooks file uses this name for another point.
            batch.bury(index, hook.name, HOOK_MISSING, ran=False)
            return
        payload = payload_from(envelope.encoding, envelope.payload, read_only=False)
        try:
            in_scope = hook.covers_tool(payload)
        except PayloadError as error:
            self._fail(batch, index, error, 0.0)
            return
        header = entry.header()
        if not (in_scope and (envelope.hooks is not None or hook.covers(header))):
            batch.succeed(index, hook.name)
            return
        event = hook.point.event(header, payload, envelope.attempt)
        if envelope.trace:
            event._trace = envelope.trace
        run = self._invoker.start(event, hook.timeout or ASYNC_TIMEOUT_S)
        if run.finished:
            self._conclude(batch, index, run)
        else:
            self._running[run] = (batch, index)
            run.on_finish = self._finished

    def _finished(self, run: Run) -> None:
        self._conclude(*self._running.pop(run), run)
        if run.timed_out:  # Its slot may never be freed.
            self._on_progress()

    def _conclude(self, batch: Batch, index: int, run: Run) -> None:
        self.progressed_at = monotonic()
        self._mean_s += (run.elapsed_s - self._mean_s) * (0.1 if self._mean_s else 1)
        if run.timed_out or run.error is not None:
            self._fail(batch, index, None if run.timed_out else run.error, run.elapsed_s)
        else:  # Even if it ended late: its work is done, and a retry would only repeat it.
            self._failures_in_a_row = 0
            self._record(self.hook, "ok", run.elapsed_s)
            batch.succeed(index, self.hook.name)

    def _fail(self, batch: Batch, index: int, error: BaseException | None, elapsed_s: float) -> None:
        """With no error, it timed out."""
        hook, entry = self.hook, batch.entries[index]
        attempt = entry.envelope.attempt
        self._failures_in_a_row += 1
        self._record(hook, "timeout" if error is None else "error", elapsed_s)
        self._failures.write(entry.header(), error)
        match fate_after(attempt, hook, error):
            case Fate.FINISHED:
                batch.succeed(index, hook.name)
            case Fate.RETRIED:
                batch.retry(index, hook.name, delay_after(attempt, hook.backoff), delay_asked(error))
            case Fate.GIVEN_UP:
                batch.bury(index, hook.name, _failure(error))

    def _review(self) -> None:
        self._review_is_due = False
        invoker, waiting = self._invoker, self._waiting
        if waiting and invoker.busy >= invoker.slots and monotonic() - waiting[0][2] >= _PATIENCE_S * 0.9:
            self.behind = True
            soon = self._can_start_soon()
            self.defer_waiting(keep=soon, chunk=min(MAX_EVENTS, max(invoker.slots, soon // 2)))
        self._pump()

    def _is_stalled(self, for_s: float) -> bool:
        """Every slot is taken, and none has come free for longer than is usual."""
        stalled_s = monotonic() - self.progressed_at
        return self._invoker.busy >= self._invoker.slots and stalled_s > max(for_s, 2 * self._mean_s)

    def _can_start_soon(self) -> int:
        if not self._mean_s or self._is_stalled(_PATIENCE_S):
            return 0
        return int(min(_MAX_WAITING, self._invoker.slots * _HORIZON_S / self._mean_s))


def _failure(error: BaseException | None) -> Failure:
    if error is None:
        return TIMED_OUT
    raised_at = "".join(frames(error)[-1:])
    return Failure(type(error).__name__, raised_at.encode(errors="replace").decode())
