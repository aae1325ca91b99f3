"""Calling one hook under a time limit, so that nothing it does can hold up or crash its caller."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from time import monotonic
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from tenterhook._engine.throttle import Throttle
from tenterhook._model import tracing
from tenterhook._model.events import Event
from tenterhook._model.failures import is_from_outside
from tenterhook._model.functions import is_async
from tenterhook._registry.hook import Hook
from tenterhook.errors import PayloadError

_UNRUN = (CoroutineType, GeneratorType, AsyncGeneratorType)
_FIRST_SLOTS = 4
_TIMER_SLACK_S = 0.001


@dataclass(slots=True, eq=False)
class Run:
    """One call of a hook."""

    event: Event
    timeout_s: float
    on_finish: "Callable[[Run], object]"
    spare_s: float = 0.0
    """Up to this much of the time that it spends decoding the payload is not charged to it."""
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    started: float = 0.0
    decoded_before_s: float = 0.0
    elapsed_s: float = 0.0
    finished: bool = False
    timed_out: bool = False
    """It was still going when its time was up. One that blocked the loop ends late instead."""
    value: Any = None
    error: BaseException | None = None
    is_awaited: bool = False
    """Its task is inside the hook, where it can be cancelled."""
    timer: asyncio.TimerHandle | None = None

    def charged_s(self) -> float:
        """So far. How much is left to decode depends on the wire, and a verdict must not."""
        free_s = self.spare_s and min(self.spare_s, self.event._payload.decoding_s() - self.decoded_before_s)
        return max(1e-9, monotonic() - self.started - free_s)  # Shadow hooks may decode beside it.


class Invoker:
    """Runs one hook: in a task if it is `async def`, and otherwise on threads of its own.

    A run that outlives its time limit keeps its slot until it really ends, so a hook that hangs uses up
    only its own `slots`. A plain hook gets fewer of them while it computes.
    """

    def __init__(
        self, hook: Hook, slots: int, *, ready_threads: int = 1, on_free: Callable[[], None] | None = None
    ) -> None:
        self.hook = hook
        self.slots = self._most_slots = slots
        self.busy = 0
        self._on_free = on_free
        self.function = _traced(hook) if tracing.is_on() else hook.function
        self._loop = asyncio.get_running_loop()
        self._threaded = not is_async(hook.function)
        self._waiting: dict[Run, None] = {}
        self._tasks: dict[Run, asyncio.Task[None]] = {}
        self._untimed: list[Run] = []
        self._jobs: SimpleQueue[Run | None] = SimpleQueue()
        self._threads = 0
        self._throttle = Throttle(slots if hook.point.blocking else _FIRST_SLOTS, self._resize)
        if self._threaded:
            if not hook.point.blocking:  # Its runs can wait a moment, until it is known not to compute.
                self.slots = min(slots, _FIRST_SLOTS)
            for _ in range(min(ready_threads, slots)):
                self._add_thread()

    def start(self, event: Event, timeout_s: float, on_finish: Callable[[Run], object], spare_s: float = 0.0) -> Run:
        run = Run(event, timeout_s, on_finish, spare_s)
        if self.busy < self.slots:
            self._launch(run)
        else:
            self._set_timer(run)
            self._waiting[run] = None
        return run

    async def call(self, event: Event, timeout_s: float, spare_s: float = 0.0) -> Run:
        finished = self._loop.create_future()
        run = self.start(event, timeout_s, lambda _: None if finished.done() else finished.set_result(None), spare_s)
        try:
            await finished
        finally:
            self.abandon(run)
        return run

    def abandon(self, run: Run) -> None:
        """Ends the wait for a run, and stops the hook if it can be stopped. `on_finish` is not called."""
        run.finished = True
        self._waiting.pop(run, None)
        if run.timer:
            run.timer.cancel()
        if run.is_awaited:  # Not before, since a task that is cancelled before it starts would not free its slot.
            run.is_awaited = False
            self._tasks[run].cancel()

    def close(self) -> None:
        self._throttle.close()
        for task in self._tasks.values():
            task.cancel()
        for _ in range(self._threads):
            self._jobs.put(None)

    def _launch(self, run: Run) -> None:
        self.busy += 1
        if self._threaded:
            self._throttle.watch()
            if self.busy > self._threads:
                self._add_thread()
            self._set_timer(run)
            self._jobs.put(run)
        else:
            self._tasks[run] = self._loop.create_task(self._await(run, None), context=run.context)

    def _resize(self, spare: int) -> None:
        used = min(self.slots, self.busy + self._throttle.ended)
        self.slots = min(self._most_slots, max(1, used + spare))
        self._fill()
        if self.slots <= self.busy and self.slots < self._most_slots:
            self._throttle.watch()

    def _fill(self) -> None:
        while self._waiting and self.busy < self.slots:
            following = next(iter(self._waiting))
            del self._waiting[following]
            self._launch(following)
        if self._on_free and self.busy < self.slots:
            self._on_free()

    def _set_timer(self, run: Run) -> None:
        if not (run.timer or run.finished):
            _start_clock(run)
            run.timer = self._loop.call_later(run.event._ends - monotonic(), self._time_out, run)

    def _set_timers(self) -> None:
        """A turn of the loop late, since most runs have ended by then, and a timer costs more than they do."""
        runs, self._untimed = self._untimed, []
        for run in runs:
            self._set_timer(run)

    async def _await(self, run: Run, awaitable: Awaitable[Any] | None) -> None:
        if not run.finished:
            if not self._untimed:
                self._loop.call_soon(self._set_timers)
            self._untimed.append(run)
            _start_clock(run)
            run.is_awaited = True
            try:
                run.value = await (self.function(run.event) if awaitable is None else awaitable)
            except BaseException as error:  # Even SystemExit and CancelledError are just the hook's failure.
                if is_from_outside(error):
                    raise
                run.error = error
            run.elapsed_s = run.charged_s()
            run.is_awaited = False
        del self._tasks[run]
        self._ended(run)

    def _add_thread(self) -> None:
        # Daemons, unlike an executor's threads, which would keep a process with a hung hook from exiting.
        with suppress(RuntimeError):  # Python 3.12 starts none at exit, so a flush makes do with those it has.
            threading.Thread(target=self._serve, name=f"hook {self.hook.name}", daemon=True).start()
            self._threads += 1

    def _serve(self) -> None:
        self._throttle.add_this_thread()
        while run := self._jobs.get():
            try:
                run.value = None if run.finished else run.context.run(self.function, run.event)
            except BaseException as error:
                run.error = error
            run.elapsed_s = run.charged_s()
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._returned, run)
            del run  # An idle thread should not keep a payload alive.

    def _returned(self, run: Run) -> None:
        self._throttle.ended += 1
        if inspect.isawaitable(run.value):  # An async function behind a plain decorator has not run yet.
            awaitable, run.value, run.elapsed_s = run.value, None, 0.0
            self._tasks[run] = self._loop.create_task(self._await(run, awaitable), context=run.context)
        else:
            self._ended(run)

    def _time_out(self, run: Run) -> None:
        if run.elapsed_s and not inspect.isawaitable(run.value):
            return  # Its thread has ended, and the news is on its way.
        elapsed_s = run.charged_s()
        if (left_s := run.timeout_s - elapsed_s) > _TIMER_SLACK_S:  # It has been decoding.
            run.timer = self._loop.call_later(left_s, self._time_out, run)
            return
        self.abandon(run)
        run.timed_out, run.elapsed_s = True, elapsed_s
        run.on_finish(run)

    def _ended(self, run: Run) -> None:
        self.busy -= 1
        if not run.finished:
            _fail_if_unrun(run)
            self.abandon(run)
            run.on_finish(run)
        run.timer = None
        self._fill()


def _start_clock(run: Run) -> None:
    if not run.started:
        run.started = monotonic()
        run.decoded_before_s = run.spare_s and run.event._payload.decoding_s()
        run.event._ends = run.started + run.timeout_s


def _fail_if_unrun(run: Run) -> None:
    """Its work is still inside what it returned, so a success would lose the event."""
    if type(value := run.value) in _UNRUN:
        if type(value) is CoroutineType:
            value.close()
        run.value = None
        run.error = PayloadError(
            f"the hook returned a {type(value).__name__} that never ran: await it, or loop over it"
        )


def _traced(hook: Hook) -> Callable[[Any], Any]:
    """The hook's function inside a span, so that any spans of its own are children of that."""
    # Now, rather than out of the first call's budget.
    import opentelemetry.trace.propagation.tracecontext  # noqa: F401

    def span_of(event: Event) -> AbstractContextManager[None]:
        # An async hook runs in whatever context its turn came in, so only its event can say whose child it is.
        kind, parent = ("INTERNAL", None) if hook.point.blocking else ("CONSUMER", event._trace or {})
        return tracing.span(f"hook {hook.name}", kind, event._header, parent, hook=hook.name, attempt=event.attempt)

    async def awaited(event: Event) -> Any:
        with span_of(event):
            return await hook.function(event)

    def plain(event: Event) -> Any:
        with span_of(event):
            return hook.function(event)

    return awaited if is_async(hook.function) else plain
