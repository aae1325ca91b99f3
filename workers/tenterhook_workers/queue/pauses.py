"""Pausing a hook for the whole fleet. Every shard is told, and a worker obeys a pause that any shard has."""

import math

from tenterhook_workers.queue.connection import TIMEOUT_S, Connection, Shard
from tenterhook_workers.queue.scripts import QUEUE_SCRIPTS

PAUSES_CHANGED = "pauses changed"
"""A notification that is no hook's name."""


async def pause(connection: Connection, hook: str) -> None:
    await connection.from_all(lambda shard: pause_in(shard, hook, math.inf))


async def resume(connection: Connection, hook: str) -> None:
    await connection.from_all(lambda shard: pause_in(shard, hook, 0))


async def pause_in(shard: Shard, hook: str, seconds: float, timeout_s: float = TIMEOUT_S) -> None:
    """0 resumes it."""
    for_ms = "inf" if seconds == math.inf else math.ceil(seconds * 1000)
    await QUEUE_SCRIPTS.run(shard, "pause", hook, PAUSES_CHANGED, for_ms, timeout_s=timeout_s)
