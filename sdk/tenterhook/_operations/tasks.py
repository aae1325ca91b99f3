"""A task for a guard or an observer that awaits."""

import asyncio
from collections.abc import Coroutine
from contextvars import Context
from typing import Any, TypeVar

T = TypeVar("T")

_running: set[asyncio.Task[Any]] = set()


def spawn(work: Coroutine[Any, Any, T], context: Context) -> asyncio.Task[T]:
    """In a task of its own, a hook never receives the operation's cancellation, and so cannot swallow it."""
    task = asyncio.get_running_loop().create_task(work, context=context)
    _running.add(task)
    task.add_done_callback(_running.discard)
    return task
