"""What hooks need open, such as a pool or a file."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any

from tenterhook.errors import ConfigError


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

    async def open(self) -> AsyncExitStack:
        """Closing the stack throws nothing in, so code after a bare `yield` always runs."""
        stack, manager = AsyncExitStack(), _context_manager(self._function())
        if isinstance(manager, AbstractAsyncContextManager):
            await stack.enter_async_context(manager)
        else:
            stack.enter_context(manager)
        return stack


def _context_manager(returned: Any) -> Any:
    """A lifespan may be a bare generator, or have `@contextmanager` on it already."""
    if isinstance(returned, AsyncIterator):
        return asynccontextmanager(lambda: returned)()
    if isinstance(returned, Iterator):
        return contextmanager(lambda: returned)()
    return returned
