"""Logic that waits is written once, as a generator, and run by either a thread or a coroutine."""

import asyncio
import concurrent.futures
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future
from contextlib import closing, suppress
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")

Waits = Generator[tuple[Sequence[Future[Any]], float], None, T]
"""Yields futures and seconds, and goes on when one of them is done or the time has passed."""

_awaiting = threading.local()


def run(waits: Waits[T]) -> T:
    with closing(waits):
        while True:
            try:
                futures, seconds = next(waits)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            if len(futures) == 1:  # Far cheaper than `wait`.
                with suppress(TimeoutError, concurrent.futures.CancelledError):
                    futures[0].exception(seconds)
            elif futures:
                concurrent.futures.wait(futures, seconds, FIRST_COMPLETED)
            else:
                time.sleep(max(0, seconds))


async def run_async(waits: Waits[T]) -> T:
    loop = asyncio.get_running_loop()
    if (alarm := _alarms.get(loop)) is None:
        alarm = _alarms[loop] = _Alarm()
    with closing(waits):
        while True:
            try:
                _awaiting.loop = loop
                futures, seconds = next(waits)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            finally:
                _awaiting.loop = None
            woken = loop.create_future()
            for future in futures:
                future.add_done_callback(partial(alarm.wake, woken))
            timer = loop.call_later(seconds, _wake, woken)
            try:
                await woken
            finally:
                timer.cancel()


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
