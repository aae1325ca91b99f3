"""Running an event loop that hooks share, and so must not be able to stop."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

from tenterhook._model.failures import describe, log

_LEFTOVERS_S = 0.5


def run_loop(loop: asyncio.AbstractEventLoop, main: Awaitable[None]) -> None:
    """Until `main` ends. Ctrl-C must have a handler of its own, or this must not be the main thread."""
    asyncio.set_event_loop(loop)
    loop.set_exception_handler(_log_stray_error)
    try:
        _run_until_done(loop, main)
    finally:
        # Unlike asyncio.run, this does not wait for ever for a task that swallows its cancellation.
        if leftovers := asyncio.all_tasks(loop):
            for task in leftovers:
                task.cancel()
            _run_until_done(loop, asyncio.wait(leftovers, timeout=_LEFTOVERS_S))


def _run_until_done(loop: asyncio.AbstractEventLoop, job: Awaitable[Any]) -> None:
    task = asyncio.ensure_future(job, loop=loop)
    while not task.done():
        # asyncio lets these two out of the loop from any task or callback, such as one that a hook started.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_until_complete(task)
    task.result()


def _log_stray_error(_: asyncio.AbstractEventLoop, context: dict[str, object]) -> None:
    """asyncio's own handler would print the text of an exception from a task that a hook started."""
    if isinstance(error := context.get("exception"), BaseException):
        log.error("a background task failed: %s", describe(error))
