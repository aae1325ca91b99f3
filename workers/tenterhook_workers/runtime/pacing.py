"""How many of one hook's pairs a worker keeps. The rest wait in the hook's backlog, where any worker can take them."""

import asyncio
from collections.abc import Callable
from time import monotonic

from tenterhook.host import Hook, Lane, Monitor
from tenterhook_workers.queue.consumer import MAX_EVENTS
from tenterhook_workers.runtime.batch import Batch

# How long pairs wait in place, holding up the worker's intake, before the lane counts as behind.
_PATIENCE_S = 0.1
# A lane that is behind keeps what it can start in this time, and leaves the rest to any worker.
_HORIZON_S = 0.5
_MAX_WAITING = 4 * MAX_EVENTS
_DOWN_AFTER_FAILURES = 5
_DOWN_AFTER_STALL_S = 5.0


class PacedLane(Lane[Batch]):
    def __init__(self, hook: Hook, monitor: Monitor, notify: Callable[[], None]) -> None:
        super().__init__(hook, monitor)
        self.behind = False
        """While it is, new pairs go straight to the hook's backlog, so that no other hook waits for it."""
        self._notify = notify
        self._review_is_due = False

    @property
    def is_idle(self) -> bool:
        return not (self.running or self.waiting)

    @property
    def holds_up_intake(self) -> bool:
        """Not for one batch, so that the next is on its way from Redis while that one runs."""
        return not self.behind and len(self.waiting) > MAX_EVENTS

    @property
    def is_down(self) -> bool:
        return self.failures_in_a_row >= _DOWN_AFTER_FAILURES or self._is_stalled(_DOWN_AFTER_STALL_S)

    def pairs_wanted(self) -> int:
        """How many pairs to take from the backlog now; none until it is close to running out."""
        soon, waiting = self._can_start_soon(), len(self.waiting)
        if waiting and waiting >= max(soon / 4, 0 if self.behind else _MAX_WAITING):
            return 0
        return min(_MAX_WAITING, max(0, self.invoker.slots - self.invoker.busy + soon // 2))

    def defer_waiting(self, keep: int = 0, chunk: int = MAX_EVENTS) -> None:
        for batch, index, _ in reversed([self.waiting.pop() for _ in range(len(self.waiting) - keep)]):
            batch.defer(index, self.hook.name, chunk)

    def defer_running(self) -> None:
        while self.running:
            run, (batch, index) = self.running.popitem()
            self.invoker.abandon(run)
            batch.defer(index, self.hook.name)

    def on_progress(self) -> None:
        if self.waiting and not self._review_is_due:
            self._review_is_due = True
            asyncio.get_running_loop().call_later(_PATIENCE_S, self._review)
        self._notify()

    def _review(self) -> None:
        self._review_is_due = False
        # A burst that has only just started may fill the slots, though it will have ended in a moment.
        is_full = self.invoker.busy >= self.invoker.slots and not self.is_awake
        if self.waiting and is_full and monotonic() - self.waiting[0][2] >= _PATIENCE_S * 0.9:
            self.behind = True
            soon = self._can_start_soon()
            self.defer_waiting(keep=soon, chunk=min(MAX_EVENTS, max(self.invoker.slots, soon // 2)))
        self.wake()

    def _is_stalled(self, for_s: float) -> bool:
        """Every slot is taken, and none has come free for longer than is usual."""
        stalled_s = monotonic() - self.progressed_at
        return self.invoker.busy >= self.invoker.slots and stalled_s > max(for_s, 2 * self.mean_s)

    def _can_start_soon(self) -> int:
        if not self.mean_s or self._is_stalled(_PATIENCE_S):
            return 0
        return int(min(_MAX_WAITING, self.invoker.slots * _HORIZON_S / self.mean_s))
