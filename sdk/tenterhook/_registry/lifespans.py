"""Opening and closing what hooks need, such as a pool or a file."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any

from tenterhook.errors import ConfigError


def check_lifespan(function: Callable[[], Any]) -> None:
    inner = inspect.unwrap(function)
    if not (inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)):
        raise ConfigError("a lifespan must yield once, between opening and closing")
    try:
        inspect.signature(function).bind()
    except TypeError:
        raise ConfigError("a lifespan takes no arguments") from None


@asynccontextmanager
async def opened(lifespans: Iterable[Callable[[], Any]]) -> AsyncIterator[None]:
    """Enters them in order, and leaves them in reverse."""
    stack = AsyncExitStack()
    try:
        for lifespan in lifespans:
            manager = _context_manager(lifespan())
            if isinstance(manager, AbstractAsyncContextManager):
                await stack.enter_async_context(manager)
            else:
                stack.enter_context(manager)
        yield
    finally:
        # Our exceptions are not thrown in, so code after a bare `yield` always runs.
        await stack.aclose()


def _context_manager(returned: Any) -> Any:
    """A lifespan may be a bare generator, or have `@contextmanager` on it already."""
    if isinstance(returned, AsyncIterator):
        return asynccontextmanager(lambda: returned)()
    if isinstance(returned, Iterator):
        return contextmanager(lambda: returned)()
    return returned
