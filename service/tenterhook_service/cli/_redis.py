"""Reaching the queue from a short command."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenterhook_service.config.settings import Settings
from tenterhook_service.process import private_redis
from tenterhook_workers.queue import preflight
from tenterhook_workers.queue.connection import Connection

T = TypeVar("T")


def with_connection(settings: Settings, action: Callable[[Connection], Awaitable[T]]) -> T:
    async def connected() -> T:
        connection = Connection(private_redis.url_for(settings), settings.keys)
        try:
            await preflight.refuse_unusable(connection)
            return await action(connection)
        finally:
            await connection.close()

    return asyncio.run(connected())
