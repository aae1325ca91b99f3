"""Reaching the queue from a short command."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenterhook_service.config.settings import Settings
from tenterhook_service.process import private_redis
from tenterhook_workers.queue import preflight
from tenterhook_workers.queue.store import Store

T = TypeVar("T")


def with_store(settings: Settings, action: Callable[[Store], Awaitable[T]]) -> T:
    async def connected() -> T:
        store = Store(private_redis.url_for(settings), settings.keys)
        try:
            await preflight.refuse_unusable(store)
            return await action(store)
        finally:
            await store.close()

    return asyncio.run(connected())
