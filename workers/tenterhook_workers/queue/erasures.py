"""Erasing an org or a session from the dead letters, now and for the events that are still queued."""

from tenterhook_workers.queue.connection import Connection, Shard
from tenterhook_workers.queue.keys import subject_of
from tenterhook_workers.queue.scripts import QUEUE_SCRIPTS


async def begin(connection: Connection, org_id: str, session_id: str | None) -> float:
    """From now on, none of their queued events becomes a dead letter. Returns the time, by Redis's clocks."""

    async def mark(shard: Shard) -> int:
        return int(await QUEUE_SCRIPTS.run(shard, "erase", subject_of(org_id, session_id)))

    return max(await connection.from_all(mark)) / 1e6


async def erase_letters(connection: Connection, org_id: str, session_id: str | None) -> int:
    """Those that wait for room first, since each that leaves lets one of them in."""

    async def erase(shard: Shard) -> int:
        erased = 0
        for stream in ("held", "dead"):
            after = "-"
            while after:
                after, count = await QUEUE_SCRIPTS.run(shard, "erase_letters", stream, after, org_id, session_id or "")
                erased += count
        return erased

    return sum(await connection.from_all(erase))
