"""What hooks need open, such as a pool or a file."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import copy_context
from typing import Any

from tenterhook._model.failures import describe, is_from_outside, log
from tenterhook.errors import ConfigError

Close = Callable[[], Awaitable[None]]


class Lifespan:
    def __init__(self, function: Callable[[], Any]) -> None:
        inner = inspect.unwrap(function)
        if not (inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)):
            raise ConfigError("a lifespan must yield once, between opening and closing")
        try:
            inspect.signature(function).bind()
        except TypeError:
            raise ConfigError("a lifespan takes no arguments") from None
        self._function = function

    async def open(self) -> Close:
        """It lives in a task of its own, since a TaskGroup around its yield cancels that task when a child fails."""
        loop, context, closing = asyncio.get_running_loop(), copy_context(), asyncio.Event()
        opened: asyncio.Future[BaseException | None] = loop.create_future()
        task = loop.create_task(self._live(opened, closing), context=context)
        try:
            error = await asyncio.shield(opened)
        finally:
            if not opened.done():
                task.cancel()
        if isinstance(error, Exception):
            raise error
        if error is not None:
            raise ConfigError(f"a lifespan raised {type(error).__name__}").with_traceback(error.__traceback__)
        for variable, value in context.items():
            variable.set(value)

        async def close() -> None:
            closing.set()
            await task

        return close

    async def _live(self, opened: asyncio.Future[BaseException | None], closing: asyncio.Event) -> None:
        """Nothing is thrown in, so code after a bare `yield` always runs."""
        try:
            stack, manager = AsyncExitStack(), _context_manager(self._function())
            if isinstance(manager, AbstractAsyncContextManager):
                await stack.enter_async_context(manager)
            else:
                stack.enter_context(manager)
            opened.set_result(None)
            with suppress(asyncio.CancelledError):
                await closing.wait()
            await stack.aclose()
        except BaseException as error:
            if is_from_outside(error):
                raise
            if opened.done():
                log.error("a lifespan failed%s: %s", " to close" if closing.is_set() else "", describe(error))
            else:
                opened.set_result(error)


def _context_manager(returned: Any) -> Any:
    """A lifespan may be a bare generator, or have `@contextmanager` on it already."""
    if isinstance(returned, AsyncIterator):
        return asynccontextmanager(lambda: returned)()
    if isinstance(returned, Iterator):
        return contextmanager(lambda: returned)()
    return returned
