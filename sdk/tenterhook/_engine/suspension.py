"""Telling an async hook that can suspend from one that cannot."""

import dis
import inspect
from collections.abc import Callable
from typing import Any


def never_awaits(function: Callable[..., Any]) -> bool:
    """An `async def` with no `await` in it needs no task and no timer, which cost more than most hooks."""
    code = getattr(function, "__code__", None)
    return (
        code is not None
        and bool(code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR))
        # `await`, `async with` and `async for` each compile to a SEND.
        and all(each.opname != "SEND" for each in dis.get_instructions(code))
    )
