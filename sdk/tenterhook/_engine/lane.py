"""One async hook's pairs in one process: those that run, those that wait, and what becomes of each."""

import asyncio
import contextvars
from collections import deque
from collections.abc import Iterable
from time import monotonic
from typing import Generic, Protocol, TypeVar

from tenterhook._engine.backoff import delay_after, delay_asked
from tenterhook._engine.invoke import Invoker, Run
from tenterhook._engine.monitor import Monitor
from tenterhook._model.events import Event
from tenterhook._model.payload import UnreadablePayload
from tenterhook._registry.hook import ASYNC_TIMEOUT_S, Hook
from tenterhook.errors import PayloadError

# Runs start in bursts of about this long, or hooks that never wait would keep the event loop from all else.
_BURST_S = 0.001


class Pairs(Protocol):
    """Where a lane's pairs come from and their outcomes go: a worker's batch, or an event in a client's memory."""

    def event_for(self, index: int, hook: Hook, /) -> Event | None:
        """None if the pair is not to run, and needs no outcome from the lane."""

    def succeed(self, index: int, hook: str, /) -> None: ...
    def retry(self, index: int, hook: str, delay_s: float, asked_s: int, /) -> None: ...
    def give_up(self, index: int, hook: str, error: BaseException | None, /) -> None: ...


P = TypeVar("P", bound=Pairs)


class Lane(Generic[P]):
    def __init__(self, hook: Hook, monitor: Monitor) -> None:
        self.invoker = Invoker(hook, hook.concurrency, on_free=self.wake)
        self.waiting: deque[tuple[P, int, float]] = deque()
        """Each with its index, and the time at which it came."""
        self.running: dict[Run, tuple[P, int]] = {}
        self.progressed_at = monotonic()
        self.mean_s = 0.0
        self.failures_in_a_row = 0
        self._monitor = monitor
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()  # Or a run would get the variables that the one before it set.
        self.is_awake = False
        self._burst = 1

    @property
    def hook(self) -> Hook:
        return self.invoker.hook

    def add(self, pairs: P, indexes: Iterable[int]) -> None:
        now = monotonic()
        if not self.invoker.busy:
            self.progressed_at = now
        self.waiting.extend([(pairs, index, now) for index in indexes])
        self.wake()

    def adopt(self, hook: Hook) -> None:
        """Another version of its hook. Pairs that are running end on the old one."""
        old, self.invoker = self.invoker, Invoker(hook, hook.concurrency, on_free=self.wake)
        self._loop.call_later((old.hook.timeout or ASYNC_TIMEOUT_S) + 1, old.close)
        self.wake()

    def close(self) -> None:
        """Its pairs get no outcome."""
        self.waiting.clear()
        while self.running:
            self.invoker.abandon(self.running.popitem()[0])
        self.invoker.close()

    def wake(self) -> None:
        if not self.is_awake:
            self.is_awake = True
            self._loop.call_soon(self._start_burst, context=self._context)

    def on_progress(self) -> None:
        """For a host that feeds it: pairs have started, ended or been left waiting."""

    def _start_burst(self) -> None:
        waiting, invoker = self.waiting, self.invoker
        count = min(self._burst, len(waiting), invoker.slots - invoker.busy)
        self.is_awake = count > 0
        if count > 0:
            # The loop keeps order, so these two come just before and just after the runs' first steps.
            began: list[float] = []
            self._loop.call_soon(lambda: began.append(monotonic()))
            for _ in range(count):
                self._start(*waiting.popleft()[:2])
            self._loop.call_soon(self._end_burst, began, count)
        self.on_progress()

    def _end_burst(self, began: list[float], count: int) -> None:
        fitting = int(count * _BURST_S / max(monotonic() - began[0], 1e-6))
        self._burst = max(1, min(fitting, 2 * self._burst))
        self._start_burst()

    def _start(self, pairs: P, index: int) -> None:
        hook = self.invoker.hook
        if (event := pairs.event_for(index, hook)) is None:
            return
        try:
            is_in_scope = hook.covers_tool(event._payload)
        except PayloadError as error:
            self._fail(pairs, index, event, error, 0.0)
            return
        if is_in_scope:
            self.running[self.invoker.start(event, hook.timeout or ASYNC_TIMEOUT_S, self._finished)] = pairs, index
        else:
            pairs.succeed(index, hook.name)

    def _finished(self, run: Run) -> None:
        pairs, index = self.running.pop(run)
        self.progressed_at = run.started + run.elapsed_s
        self.mean_s += (run.elapsed_s - self.mean_s) * (0.1 if self.mean_s else 1)
        if run.timed_out or run.error is not None:
            self._fail(pairs, index, run.event, None if run.timed_out else run.error, run.elapsed_s)
            self.wake()  # For `on_progress`, since the slot of a run that timed out may never be freed.
        else:  # Even if it ended late: its work is done, and a retry would only repeat it.
            hook, self.failures_in_a_row = self.invoker.hook, 0
            self._monitor.ran(hook, "ok", run.elapsed_s)
            pairs.succeed(index, hook.name)

    def _fail(self, pairs: P, index: int, event: Event, error: BaseException | None, elapsed_s: float) -> None:
        """With no error, it timed out."""
        hook = self.hook
        self.failures_in_a_row += 1
        self._monitor.ran(hook, "timeout" if error is None else "error", elapsed_s)
        self._monitor.failed(hook, event._header, error)
        if hook.shadow:
            pairs.succeed(index, hook.name)
        elif event.attempt < hook.attempts and not isinstance(error, UnreadablePayload):
            pairs.retry(index, hook.name, delay_after(event.attempt, hook.backoff), delay_asked(error))
        else:
            pairs.give_up(index, hook.name, error)
