"""Logic that waits is written once, as a generator, and run by either a thread or a coroutine."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Generic, Self, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")


class Pending(Generic[T]):
    """An outcome that another thread gives, to one waiter. The first counts. A `Future`'s locks cost far more."""

    def __init__(self) -> None:
        self.outcomes: list[T | BaseException] = []
        self._wake: Callable[[None], object] | None = None

    def end(self, outcome: T | BaseException) -> Self:
        self.outcomes.append(outcome)
        if self._wake:
            self._wake(None)
        return self

    def when_ended(self, wake: Callable[[None], object]) -> None:
        """It may be called twice."""
        self._wake = wake
        if self.outcomes:
            wake(None)

    def result(self) -> T:
        if isinstance(outcome := self.outcomes[0], BaseException):
            raise outcome
        return outcome

    def cancel(self) -> None:
        """Nobody waits for it any more."""


Waits = Generator[tuple[Sequence[Pending[Any]], float], None, T]
"""Yields outcomes and seconds, and goes on when one of them has come or the time has passed."""

_awaiting = threading.local()


def run(waits: Waits[T]) -> T:
    try:
        while True:
            pending, seconds = next(waits)
            woken: SimpleQueue[None] = SimpleQueue()
            for each in pending:
                each.when_ended(woken.put)
            with suppress(Empty):
                woken.get(timeout=min(max(0, seconds), threading.TIMEOUT_MAX))
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    finally:
        waits.close()


async def run_async(waits: Waits[T]) -> T:
    loop = asyncio.get_running_loop()
    if (alarm := _alarms.get(loop)) is None:
        alarm = _alarms[loop] = _Alarm()
    try:
        while True:
            _awaiting.loop = loop
            try:
                pending, seconds = next(waits)
            finally:
                _awaiting.loop = None
            woken = loop.create_future()
            for each in pending:
                each.when_ended(partial(alarm.wake, woken))
            timer = loop.call_later(seconds, _wake, woken)
            try:
                await woken
            finally:
                timer.cancel()
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    finally:
        waits.close()


def after_this_round(function: Callable[[], None]) -> None:
    """For an awaited call, once the loop's other tasks that are ready have made theirs. Otherwise at once."""
    if loop := getattr(_awaiting, "loop", None):
        loop.call_soon(function)
    else:
        function()


class _Alarm:
    """Wakes an event loop once for all the answers that come together, since each time is a system call."""

    def __init__(self) -> None:
        self._due: deque[asyncio.Future[None]] = deque()
        self._is_set = False

    def wake(self, woken: asyncio.Future[None], _: object) -> None:
        self._due.append(woken)
        if not self._is_set:
            self._is_set = True
            with suppress(RuntimeError):
                woken.get_loop().call_soon_threadsafe(self._ring)
        if woken.get_loop().is_closed():  # Or it would be kept for ever.
            self._due.clear()

    def _ring(self) -> None:
        self._is_set = False
        while self._due:
            _wake(self._due.popleft())


def _wake(woken: asyncio.Future[None]) -> None:
    if not woken.done():
        woken.set_result(None)


_alarms: WeakKeyDictionary[asyncio.AbstractEventLoop, _Alarm] = WeakKeyDictionary()
