"""The queue and its workers, as Redis sees them at one moment."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from tenterhook_workers.queue.connection import TIMEOUT_S, Connection, RedisUnavailable, Shard
from tenterhook_workers.queue.scripts import QUEUE_SCRIPTS

DROP_REASONS = ("queue_full", "org_full", "redis_full")

_OF_A_SHARD = (
    *("events", "bytes", "max_queued", "max_queued_bytes", "oldest_seconds"),
    *("accepted", "finished", "dead_letters", "held_letters"),
)
_WORST = ("oldest_seconds", "at_maxmemory", "data_lost_at")
_ADDED = (
    *("events", "bytes", "max_queued", "max_queued_bytes", "max_queued_per_org", "max_queued_bytes_per_org"),
    *("accepted", "finished", "dead_letters", "dead_letter_bytes", "max_dead_letters", "max_dead_letter_bytes"),
    *("held_letters", "waiting_batches"),
)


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
    waiting_batches: int = 0
    shards: list[dict[str, Any]] = field(default_factory=list)
    """Each shard's part. The figures above leave out any that has an `error`."""

    @property
    def async_hooks(self) -> set[str]:
        return {*self.backlogs, *self.paused, *(hook for worker in self.workers for hook in worker["hooks"])}

    @classmethod
    def parse(cls, reply: list[Any]) -> Self:
        fields, oldest_ms, dead, held, backlogs, workers, at_maxmemory, policy, paused, jobs = reply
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
            waiting_batches=jobs,
        )

    @classmethod
    def of_all(cls, parts: Mapping[Shard, "Snapshot"], errors: Mapping[Shard, RedisUnavailable]) -> Self:
        """There must be a part."""
        each = list(parts.values())
        backlogs: dict[str, list[Backlog]] = {}
        for hook, backlog in (pair for part in each for pair in part.backlogs.items()):
            backlogs.setdefault(hook, []).append(backlog)
        pauses = [pair for part in each for pair in part.paused.items()]
        figures: dict[str, Any] = {name: sum(getattr(part, name) for part in each) for name in _ADDED}
        figures |= {name: max(getattr(part, name) for part in each) for name in _WORST}
        return cls(
            **figures,
            dropped={reason: sum(part.dropped[reason] for part in each) for reason in DROP_REASONS},
            backlogs={
                hook: Backlog(
                    sum(part.events for part in of_hook),
                    sum(part.bytes for part in of_hook),
                    max(part.overdue_seconds for part in of_hook),
                )
                for hook, of_hook in backlogs.items()
            },
            paused=dict(sorted(pauses, key=lambda pair: (pair[1] is None, pair[1]))),  # The longest wins.
            maxmemory_policy=max((part.maxmemory_policy for part in each), key=_eviction_rank),
            workers=list({(one["host"], one["pid"]): one for part in each for one in part.workers}.values()),
            shards=[
                {"number": shard.number, "node": shard.node, "error": str(errors[shard]) if shard in errors else None}
                | {name: getattr(parts.get(shard), name, None) for name in _OF_A_SHARD}
                | {"dropped": sum(parts[shard].dropped.values()) if shard in parts else None}
                for shard in sorted([*parts, *errors], key=lambda shard: shard.number)
            ],
        )


def fullness(part: Mapping[str, Any]) -> float:
    """Of the queue or one shard, by the nearer of its two bounds."""
    if not part["max_queued"]:
        return 0.0
    return float(max(part["events"] / part["max_queued"], part["bytes"] / part["max_queued_bytes"]))


def _eviction_rank(policy: str) -> tuple[bool, ...]:
    return policy.startswith("allkeys"), policy.startswith("volatile"), bool(policy)


async def snapshot(connection: Connection, timeout_s: float = TIMEOUT_S) -> Snapshot:
    """Of the shards that answer. It raises if none does."""
    replies, errors = await connection.from_any(lambda shard: QUEUE_SCRIPTS.run(shard, "snapshot", timeout_s=timeout_s))
    return Snapshot.of_all({shard: Snapshot.parse(reply) for shard, reply in replies.items()}, errors)
