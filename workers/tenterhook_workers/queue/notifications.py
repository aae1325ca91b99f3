"""Hearing that there is new work. It only makes things prompt: the sweep finds whatever is missed here."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from tenterhook_workers.queue.connection import Connection, RedisUnavailable

_QUIET_S = 5.0


async def listen(connection: Connection, on_notification: Callable[[str], None], retry_s: float) -> None:
    """For ever. `on_notification` gets the name of a hook whose backlog has grown, or "" if there may be a new job."""
    while True:
        channel = connection.redis.pubsub()
        try:
            async with connection.operation():
                await channel.subscribe(connection.keys.wake)
            while True:
                # A ping's answer is a message too, so only a dead connection stays quiet twice.
                async with connection.operation(2 * _QUIET_S):
                    while not (message := await channel.get_message(timeout=_QUIET_S)):
                        await channel.ping()
                on_notification(message["data"].decode(errors="replace") if message["type"] == "message" else "")
        except RedisUnavailable:
            await asyncio.sleep(retry_s)
        finally:
            with suppress(RedisUnavailable):
                async with connection.operation(0.5):
                    await channel.aclose()  # type: ignore[no-untyped-call]
