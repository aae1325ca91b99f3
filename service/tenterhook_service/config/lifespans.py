"""Opening and closing what hooks need."""

import logging
from collections.abc import Iterable
from contextlib import AsyncExitStack

from tenterhook import Hooks
from tenterhook._model.failures import describe
from tenterhook_service.config.loader import mistake

log = logging.getLogger("tenterhook")


async def open_lifespans(parts: Iterable[Hooks]) -> AsyncExitStack:
    """All of them, or none."""
    stack = AsyncExitStack()
    try:
        for part in parts:
            await stack.enter_async_context(part._opened())
    except Exception as error:
        await close_lifespans(stack)
        raise mistake(error, "a lifespan") from None
    return stack


async def close_lifespans(stack: AsyncExitStack) -> None:
    try:
        await stack.aclose()
    except Exception as error:
        log.error("a lifespan failed to close: %s", describe(error))
