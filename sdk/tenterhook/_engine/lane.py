"""One async hook's pairs in one process: those that run, those that wait, and what becomes of each."""

import asyncio
import contextvars
import math
from collections import deque
from collections.abc import Iterable
from time import monotonic
from typing import Generic, Protocol, TypeVar, cast

from tenterhook._engine.backoff import delay_after, delay_asked, pause_asked
from tenterhook._engine.invoke import Invoker, Run
from tenterhook._engine.monitor import Monitor
from tenterhook._engine.rate import Permits, Rates
from tenterhook._model.events import Event
from tenterhook._model.payload import UnreadablePayload
from tenterhook._registry.hook import ASYNC_TIMEOUT_S, Hook
from tenterhook.errors import PayloadError, RetryAfter

# Runs start in bursts of about this long, or hooks that never wait would keep the event loop from all else.
_BURST_S = 0.001
# Pairs that have lingered elsewhere still wait this long for others that are on their way.
_LEAST_LINGER_S = 0.05
# After a pause it runs one at a time, and twice as many each second, so that few are refused if it must pause again.
_SLOW_START_S = 10


class Pairs(Protocol):
    """Where a lane's pairs come from and their outcomes go: a worker's batch, or a client's memory."""

    def event_for(self, index: int, hook: Hook, /) -> Event | None:
        """None if the pair is not to run, and needs no outcome from the lane."""

    def succeed(self, index: int, hook: str, /) -> None: ...
    def retry(self, index: int, hook: str, delay_s: float, asked_s: int, /) -> None: ...
    def give_up(self, index: int, hook: str, error: BaseException | None, /) -> None: ...
    def defer(self, index: int, hook: str, /) -> None:
        """It is to run later, with no attempt spent."""


P = TypeVar("P", bound=Pairs)


class _Events(list[Event]):
    """What a hook with `batch=` is called with. To the invoker, it stands for its first event."""

    def __init__(self, events: list[Event]) -> None:
        super().__init__(events)
        self._all = events  # The hook may edit the list that it gets.
        self._header, self._trace, self.attempt = events[0]._header, events[0]._trace, events[0].attempt


class Lane(Generic[P]):
    """For a hook with `order=`, its host gives it at most one run's worth of a session at a time, in one `add`."""

    def __init__(self, hook: Hook, monitor: Monitor, rates: Rates) -> None:
        self.invoker = Invoker(hook, hook.concurrency, on_free=self.wake)
        self.waiting: deque[tuple[P, int, float]] = deque()
        """Each with its index, and the time at which it came."""
        self.running: dict[Run, list[tuple[P, int, float]]] = {}
        self.parts: deque[list[tuple[P, int, float]]] = deque()
        """Of batches that failed and were split. They run one at a time, which keeps them in order."""
        self.permits = Permits(rates, self.wake)
        self.paused_until = 0.0
        self.progressed_at = monotonic()
        self.mean_s = 0.0
        self.failures_in_a_row = 0
        self._monitor = monitor
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()  # Or a run would get the variables that the one before it set.
        self.is_awake = False
        self._burst = 1
        self._running_part: Run | None = None
        self._lingering_since = 0.0
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = math.inf

    @property
    def hook(self) -> Hook:
        return self.invoker.hook

    @property
    def run_size(self) -> int:
        return self.invoker.hook.batch or 1

    @property
    def is_paused(self) -> bool:
        return bool(self.paused_until) and monotonic() < self.paused_until

    @property
    def slots(self) -> int:
        if not self.paused_until:
            return self.invoker.slots
        return min(self.invoker.slots, 1 << int(min(max(0, monotonic() - self.paused_until), _SLOW_START_S)))

    def add(self, pairs: P, indexes: Iterable[int], waited_s: float = 0.0) -> None:
        """`waited_s` is taken off its hook's `linger`."""
        now = monotonic()
        if not self.invoker.busy:
            self.progressed_at = now
        if waited_s and self.hook.batch:
            now -= max(0, min(waited_s, self.hook.linger - _LEAST_LINGER_S))
        if not self.waiting or now < self._lingering_since:
            self._lingering_since = now
        self.waiting.extend([(pairs, index, now) for index in indexes])
        self.wake()

    def adopt(self, hook: Hook) -> None:
        """Another version of its hook. Pairs that are running end on the old one."""
        if hook.rate != self.hook.rate:
            self.permits.cancel()
        old, self.invoker = self.invoker, Invoker(hook, hook.concurrency, on_free=self.wake)
        self._loop.call_later((old.hook.timeout or ASYNC_TIMEOUT_S) + 1, old.close)
        self.wake()

    def close(self) -> None:
        """Its pairs get no outcome."""
        self.waiting.clear()
        self.parts.clear()
        self.permits.cancel()
        while self.running:
            self.invoker.abandon(self.running.popitem()[0])
        self.invoker.close()

    def pause(self, seconds: float) -> None:
        self.paused_until = max(self.paused_until, monotonic() + seconds)

    def stop_lingering(self) -> None:
        if self.hook.batch:
            self._lingering_since = -math.inf
            self.wake()

    def wake(self) -> None:
        if not self.is_awake:
            self.is_awake = True
            self._loop.call_soon(self._start_burst, context=self._context)

    def on_progress(self) -> None:
        """For a host that feeds it: pairs have started, ended or been left waiting."""

    def _wake_at(self, time: float) -> None:
        def ring() -> None:
            self._alarm_at = math.inf
            self.wake()

        if time < self._alarm_at:
            if self._alarm:
                self._alarm.cancel()
            self._alarm_at, self._alarm = time, self._loop.call_later(max(0.001, time - monotonic()), ring)

    def _start_burst(self) -> None:
        count = min(self._burst, self._runs_ready())
        self.is_awake = count > 0
        if count > 0:
            # The loop keeps order, so these two come just before and just after the runs' first steps.
            began: list[float] = []
            self._loop.call_soon(lambda: began.append(monotonic()))
            if self.hook.batch:
                self._start_batch()
            else:
                for _ in range(count):
                    if event := self._event_for(pair := self.waiting.popleft()):
                        self._start(event, [pair])
            self._loop.call_soon(self._end_burst, began, count)
        self.on_progress()

    def _end_burst(self, began: list[float], count: int) -> None:
        fitting = int(count * _BURST_S / max(monotonic() - began[0], 1e-6))
        self._burst = max(1, min(fitting, 2 * self._burst))
        self._start_burst()

    def _runs_ready(self) -> int:
        if self.paused_until:
            now = monotonic()
            if now < self.paused_until:
                self._wake_at(self.paused_until)
                return 0
            if now < self.paused_until + _SLOW_START_S:
                self._wake_at(now + 1)
            else:
                self.paused_until = 0.0
        runs = int(self._has_part() or self._has_batch()) if self.hook.batch else len(self.waiting)
        runs = min(runs, self.slots - self.invoker.busy)
        return self.permits.allow(self.hook, runs) if runs > 0 else 0

    def _has_part(self) -> bool:
        return bool(self.parts) and self._running_part not in self.running

    def _has_batch(self) -> bool:
        due = self._lingering_since + self.hook.linger
        if 0 < len(self.waiting) < self.run_size and monotonic() < due:
            self._wake_at(due)
            return False
        return bool(self.waiting)

    def _start_batch(self) -> None:
        is_part = self._has_part()
        pairs, events = [], []
        for pair in self.parts.popleft() if is_part else self._next_batch():
            if event := self._event_for(pair):
                pairs.append(pair)
                events.append(event)
        if events:
            run = self._start(cast(Event, _Events(events)), pairs)
            if is_part:
                self._running_part = run

    def _next_batch(self) -> list[tuple[P, int, float]]:
        waiting = self.waiting
        pairs = [waiting.popleft() for _ in range(min(self.run_size, len(waiting)))]
        # A session's pairs stay together, since two batches may run side by side.
        while self.hook.order and waiting and pairs[0][0] is not pairs[-1][0] is waiting[0][0]:
            waiting.appendleft(pairs.pop())
        self._lingering_since = min([came for _, _, came in waiting], default=0.0)
        return pairs

    def _event_for(self, pair: tuple[P, int, float]) -> Event | None:
        """None if it is not to run, and then it has had its outcome."""
        hook, (pairs, index, _) = self.invoker.hook, pair
        if (event := pairs.event_for(index, hook)) is None:
            return None
        try:
            if hook.covers_tool(event._header, event._payload):
                return event
        except PayloadError as error:
            self._fail([pair], [event], error, 0.0)
        else:
            pairs.succeed(index, hook.name)
        return None

    def _start(self, event: Event, pairs: list[tuple[P, int, float]]) -> Run:
        self.permits.left -= 1
        run = self.invoker.start(event, self.invoker.hook.timeout or ASYNC_TIMEOUT_S, self._finished)
        self.running[run] = pairs
        return run

    def _finished(self, run: Run) -> None:
        ran = self.running.pop(run)
        self.progressed_at = run.started + run.elapsed_s
        self.mean_s += (run.elapsed_s - self.mean_s) * (0.1 if self.mean_s else 1)
        if run.timed_out or run.error is not None:
            events = run.event._all if isinstance(run.event, _Events) else [run.event]
            self._fail(ran, events, None if run.timed_out else run.error, run.elapsed_s)
            self.wake()  # For `on_progress`, since the slot of a run that timed out may never be freed.
        else:  # Even if it ended late: its work is done, and a retry would only repeat it.
            hook, self.failures_in_a_row = self.invoker.hook, 0
            self._monitor.ran(hook, "ok", run.elapsed_s)
            for pairs, index, _ in ran:
                pairs.succeed(index, hook.name)

    def _fail(
        self, ran: list[tuple[P, int, float]], events: list[Event], error: BaseException | None, elapsed_s: float
    ) -> None:
        """With no error, it timed out."""
        hook, attempt = self.hook, max([event.attempt for event in events])
        self._monitor.ran(hook, "timeout" if error is None else "error", elapsed_s)
        self._monitor.failed(hook, events[0]._header, error)
        if not hook.shadow and (pause_s := pause_asked(error)):
            self.pause(pause_s)
            for pairs, index, _ in ran:
                pairs.defer(index, hook.name)
            return
        self.failures_in_a_row += 1
        is_last = attempt >= hook.attempts or isinstance(error, UnreadablePayload)
        if hook.shadow:
            for pairs, index, _ in ran:
                pairs.succeed(index, hook.name)
        elif len(ran) == 1 and is_last:
            ran[0][0].give_up(ran[0][1], hook.name, error)
        elif len(ran) > 1 and hook.batch and (is_last or self._may_be_one_event(attempt, error)):
            self.parts.extendleft((ran[len(ran) // 2 :], ran[: len(ran) // 2]))
        else:
            delay_s = delay_after(attempt, hook.backoff, hook.max_backoff)
            for pairs, index, _ in ran:
                pairs.retry(index, hook.name, delay_s, delay_asked(error))

    def _may_be_one_event(self, attempt: int, error: BaseException | None) -> bool:
        """Whether a batch's failure may be. More failures than it takes to find one mean that the hook is down."""
        is_down = self.failures_in_a_row > self.run_size.bit_length() + 3
        return attempt > 1 and not is_down and not isinstance(error, RetryAfter)
