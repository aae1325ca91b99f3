"""Pausing a hook for the whole fleet. Workers learn who is paused from their sweep's snapshot."""

import math

from tenterhook_workers.queue.connection import Connection
from tenterhook_workers.queue.scripts import QUEUE_SCRIPTS

PAUSES_CHANGED = "pauses changed"
"""A notification that is no hook's name."""


async def pause(connection: Connection, hook: str, seconds: float = math.inf) -> None:
    for_ms = "inf" if seconds == math.inf else max(1, round(seconds * 1000))
    await QUEUE_SCRIPTS.run(connection, "pause", hook, PAUSES_CHANGED, for_ms)


async def resume(connection: Connection, hook: str) -> None:
    await QUEUE_SCRIPTS.run(connection, "pause", hook, PAUSES_CHANGED, 0)
