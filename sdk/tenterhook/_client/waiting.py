"""Logic that waits is written once, as a generator, and run by either a thread or a coroutine."""

import asyncio
import concurrent.futures
import time
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future
from contextlib import closing, suppress
from typing import Any, TypeVar

T = TypeVar("T")

Waits = Generator[tuple[Sequence[Future[Any]], float], None, T]
"""Yields futures and seconds, and goes on when one of them is done or the time has passed."""


def run(waits: Waits[T]) -> T:
    with closing(waits):
        while True:
            try:
                futures, seconds = next(waits)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            if futures:
                concurrent.futures.wait(futures, seconds, FIRST_COMPLETED)
            else:
                time.sleep(max(0, seconds))


async def run_async(waits: Waits[T]) -> T:
    loop, woken = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(woken.set)

    with closing(waits):
        while True:
            try:
                futures, seconds = next(waits)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            woken.clear()
            for future in futures:
                future.add_done_callback(wake)
            timer = loop.call_later(seconds, woken.set)
            try:
                await woken.wait()
            finally:
                timer.cancel()
