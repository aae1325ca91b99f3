"""The queue and its workers, as Redis sees them at one moment."""

import json
from dataclasses import dataclass
from typing import Any, Self

from tenterhook_workers.queue.connection import TIMEOUT_S, Connection
from tenterhook_workers.queue.scripts import QUEUE_SCRIPTS

DROP_REASONS = ("queue_full", "org_full", "redis_full")


@dataclass(frozen=True, slots=True)
class Backlog:
    """One hook's pairs that await a retry, or their turn."""

    events: int
    bytes: int
    overdue_seconds: float


@dataclass(frozen=True, slots=True)
class Snapshot:
    """`tenterhook status --json` prints these names."""

    events: int
    bytes: int
    oldest_seconds: float
    max_queued: int
    max_queued_bytes: int
    max_queued_per_org: int
    max_queued_bytes_per_org: int
    accepted: int
    finished: int
    dropped: dict[str, int]
    dead_letters: int
    dead_letter_bytes: int
    max_dead_letters: int
    max_dead_letter_bytes: int
    held_letters: int
    backlogs: dict[str, Backlog]
    paused: dict[str, float | None]
    """The seconds left for each paused hook, or None if it waits for `tenterhook resume`."""
    workers: list[dict[str, Any]]
    at_maxmemory: bool
    maxmemory_policy: str
    """Empty if Redis has no maxmemory, or does not say."""
    data_lost_at: float
    """When a process last found that Redis had lost data, or 0."""

    @classmethod
    def parse(cls, reply: list[Any]) -> Self:
        fields, oldest_ms, dead, held, backlogs, workers, at_maxmemory, policy, paused = reply
        state = {name.decode(): value for name, value in zip(fields[::2], fields[1::2], strict=True)}

        def count(name: str) -> int:
            return int(state.get(name, 0))

        return cls(
            events=count("events"),
            bytes=count("bytes"),
            oldest_seconds=oldest_ms / 1000,
            max_queued=count("max_events"),
            max_queued_bytes=count("max_bytes"),
            max_queued_per_org=count("max_per_org"),
            max_queued_bytes_per_org=count("max_org_bytes"),
            accepted=count("accepted"),
            finished=count("finished"),
            dropped={reason: count(f"dropped:{reason}") for reason in DROP_REASONS},
            dead_letters=dead,
            dead_letter_bytes=count("dead_bytes"),
            max_dead_letters=count("max_dead"),
            max_dead_letter_bytes=count("max_dead_bytes"),
            held_letters=held,
            backlogs={
                hook.decode(): Backlog(events, size, max(0, overdue_ms) / 1000)
                for hook, events, size, overdue_ms in backlogs
            },
            paused={hook.decode(): None if left_ms < 0 else left_ms / 1000 for hook, left_ms in paused},
            workers=[json.loads(worker) for worker in workers],
            at_maxmemory=bool(at_maxmemory),
            maxmemory_policy=policy.decode(),
            data_lost_at=count("data_lost_ms") / 1000,
        )


async def snapshot(connection: Connection, timeout_s: float = TIMEOUT_S) -> Snapshot:
    return Snapshot.parse(await QUEUE_SCRIPTS.run(connection, "snapshot", timeout_s=timeout_s))
