"""Calling one hook under a time limit, so that nothing it does can hold up or crash its caller."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from queue import SimpleQueue
from time import monotonic
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from tenterhook._engine.suspension import never_awaits
from tenterhook._model import tracing
from tenterhook._model.events import Event
from tenterhook._registry.hook import Hook
from tenterhook.errors import PayloadError

_UNRUN = (CoroutineType, GeneratorType, AsyncGeneratorType)


class Run:
    """One call of a hook."""

    __slots__ = (
        "elapsed_s",
        "error",
        "event",
        "finished",
        "on_finish",
        "started",
        "task",
        "timed_out",
        "timeout_s",
        "timer",
        "value",
    )

    def __init__(self, event: Event, timeout_s: float) -> None:
        self.event = event
        self.timeout_s = timeout_s
        self.started = monotonic()
        self.elapsed_s = 0.0
        self.finished = False
        self.timed_out = False
        """It was still going when its time was up. One that blocked the loop ends late instead."""
        self.value: Any = None
        self.error: BaseException | None = None
        self.on_finish: Callable[[Run], None] | None = None
        self.task: asyncio.Task[None] | None = None
        self.timer: asyncio.TimerHandle | None = None


class Invoker:
    """Runs one hook on the current event loop, or on threads of its own if it is a plain function.

    A run that outlives its time limit keeps its slot until it really ends, so a hook that hangs uses up
    only its own `slots`.
    """

    def __init__(
        self, hook: Hook, slots: int, *, ready_threads: int = 1, on_free: Callable[[], None] | None = None
    ) -> None:
        self.hook = hook
        self.slots = slots
        self.busy = 0
        self._on_free = on_free
        self._function = tracing.traced(hook, is_async=is_async(hook.function)) if tracing.is_on() else hook.function
        self._loop = asyncio.get_running_loop()
        self._inline = never_awaits(self._function)
        self._threaded = not is_async(hook.function)
        self._waiting: dict[Run, None] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._jobs: SimpleQueue[tuple[Run, contextvars.Context] | None] = SimpleQueue()
        self._threads = 0
        if self._threaded:
            for _ in range(min(ready_threads, slots)):
                self._add_thread()

    def start(self, event: Event, timeout_s: float) -> Run:
        """The run may have finished by the time it is returned. If not, set its `on_finish`."""
        run = Run(event, timeout_s)
        if self._inline:
            try:
                contextvars.copy_context().run(self._function(event).send, None)
            except StopIteration as returned:
                run.value = returned.value
                _fail_if_unrun(run)
            except BaseException as error:
                run.error = error
            run.elapsed_s = monotonic() - run.started
            run.finished = True
        elif self.busy < self.slots:
            self._launch(run)
        else:
            self._arm(run)
            self._waiting[run] = None
        return run

    def abandon(self, run: Run) -> None:
        """Ends the wait for a run, and stops the hook if it can be stopped. `on_finish` is not called."""
        run.finished = True
        self._waiting.pop(run, None)
        if run.timer:
            run.timer.cancel()
        if run.task:
            run.task.cancel()

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        for _ in range(self._threads):
            self._jobs.put(None)

    def _launch(self, run: Run) -> None:
        self.busy += 1
        if self._threaded:
            if self.busy > self._threads:
                self._add_thread()
                run.started = monotonic()
            self._arm(run)
            self._jobs.put((run, contextvars.copy_context()))
        else:
            self._spawn(run, None)

    def _arm(self, run: Run) -> None:
        if run.timer is None:
            run.started = monotonic()
            run.timer = self._loop.call_later(run.timeout_s, self._time_out, run)

    def _spawn(self, run: Run, awaitable: Awaitable[Any] | None) -> None:
        self._tasks.add(task := self._loop.create_task(self._await(run, awaitable)))
        task.add_done_callback(self._tasks.discard)

    async def _await(self, run: Run, awaitable: Awaitable[Any] | None) -> None:
        # Known only from here on, since a task that is cancelled before it starts would not free its slot.
        run.task = asyncio.current_task()
        if not run.finished:
            self._arm(run)
            try:
                run.value = await (awaitable or self._function(run.event))
            except GeneratorExit:
                raise
            except BaseException as error:  # Even SystemExit and CancelledError are just the hook's failure.
                run.error = error
            run.elapsed_s = monotonic() - run.started
        run.task = None
        self._ended(run)

    def _add_thread(self) -> None:
        # Daemons, unlike an executor's threads, which would keep a process with a hung hook from exiting.
        with suppress(RuntimeError):  # Python 3.12 starts none at exit, so a flush makes do with those it has.
            threading.Thread(target=self._serve, name=f"hook {self.hook.name}", daemon=True).start()
            self._threads += 1

    def _serve(self) -> None:
        while job := self._jobs.get():
            run, context = job
            try:
                run.value = None if run.finished else context.run(self._function, run.event)
            except BaseException as error:
                run.error = error
            run.elapsed_s = monotonic() - run.started
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._returned, run)
            del job, run, context  # An idle thread should not keep a payload alive.

    def _returned(self, run: Run) -> None:
        if inspect.isawaitable(run.value):  # An async function behind a plain decorator has not run yet.
            awaitable, run.value, run.elapsed_s = run.value, None, 0.0
            self._spawn(run, awaitable)
        else:
            self._ended(run)

    def _time_out(self, run: Run) -> None:
        if run.elapsed_s and not inspect.isawaitable(run.value):
            return  # Its thread has ended, and the news is on its way.
        self.abandon(run)
        run.timed_out = True
        run.elapsed_s = monotonic() - run.started
        if run.on_finish:
            run.on_finish(run)

    def _ended(self, run: Run) -> None:
        self.busy -= 1
        if not run.finished:
            _fail_if_unrun(run)
            self.abandon(run)
            if run.on_finish:
                run.on_finish(run)
        run.on_finish = run.timer = None
        if self._waiting:
            following = next(iter(self._waiting))
            del self._waiting[following]
            self._launch(following)
        elif self._on_free:
            self._on_free()


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _fail_if_unrun(run: Run) -> None:
    """Its work is still inside what it returned, so a success would lose the event."""
    if type(value := run.value) in _UNRUN:
        if type(value) is CoroutineType:
            value.close()
        run.value = None
        run.error = PayloadError(
            f"the hook returned a {type(value).__name__} that never ran: await it, or loop over it"
        )
