"""Calling the user's tools, gate and context provider, plain or async."""

import asyncio
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any

from tenterhook._model.functions import is_async


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A plain function gets a thread of its own: in a pool, a few that wait for a person would stall the rest."""
    task = asyncio.current_task()
    assert task
    try:
        if is_async(function):
            value = function(*args, **kwargs)
        else:
            thread = ThreadPoolExecutor(1, "tenterhook tool")
            running = thread.submit(copy_context().run, partial(_plainly, function, args, kwargs))
            thread.shutdown(wait=False)
            value = await asyncio.wrap_future(running)
        return await value if inspect.isawaitable(value) else value
    except (asyncio.CancelledError, SystemExit) as error:
        if task.cancelling() and isinstance(error, asyncio.CancelledError):
            raise
        raise RuntimeError(f"it raised {type(error).__name__}") from error


def _plainly(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return function(*args, **kwargs)
    except StopIteration as error:  # A future cannot hold this one, and would never finish.
        raise RuntimeError("it raised StopIteration") from error
