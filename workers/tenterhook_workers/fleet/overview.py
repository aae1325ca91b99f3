"""Reads the summaries that processes publish. docs/dashboard.md describes what these functions return."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from itertools import pairwise
from typing import Any, NamedTuple, get_args

import msgpack

from tenterhook.host import OPEN_S, Outcome
from tenterhook_workers.fleet.activity import ORG_COUNTS
from tenterhook_workers.fleet.scripts import FLEET_SCRIPTS
from tenterhook_workers.fleet.timings import BUCKET_NAMES, percentile_s
from tenterhook_workers.queue.connection import Connection
from tenterhook_workers.queue.snapshot import Snapshot

_TIMEOUT_S = 2.0
_OUTCOMES = get_args(Outcome)
_FLOWS = ("accepted", "finished", "dropped")

Json = dict[str, Any]


class Sample(NamedTuple):
    time_ms: int
    events: int
    max_queued: int
    oldest_ms: int
    accepted: int
    finished: int
    dropped: int

    def rates_since(self, earlier: "Sample") -> dict[str, float]:
        # A total falls only if Redis has lost data.
        seconds = max(1.0, (self.time_ms - earlier.time_ms) / 1000)
        return {flow: round(max(0, getattr(self, flow) - getattr(earlier, flow)) / seconds, 2) for flow in _FLOWS}


async def overview(connection: Connection, minutes: int) -> Json:
    reply = await FLEET_SCRIPTS.run(connection, "overview", minutes, int(OPEN_S * 1000), timeout_s=_TIMEOUT_S)
    queue, window_ms, latest, recent, hook_fields, described, busiest, most_dropped, denials, breakers = reply
    now = Sample(*msgpack.unpackb(latest))
    processes = sorted(
        (_process(each, now.time_ms) for each in described), key=lambda each: (each["kind"], each["host"], each["pid"])
    )
    return {
        "time": now.time_ms / 1000,
        "namespace": connection.keys.namespace,
        "window_seconds": window_ms / 1000,
        "queue": asdict(Snapshot.parse(queue)),
        "per_second": now.rates_since(Sample(*msgpack.unpackb(recent[-1][1][1])) if recent else now),
        "hooks": _hooks(hook_fields, processes, max(1.0, window_ms / 1000)),
        "processes": [{key: value for key, value in each.items() if key != "hooks"} for each in processes],
        "busiest_orgs": [_org(*each) for each in busiest],
        "most_dropped_orgs": [_org(*each) for each in most_dropped],
        "open_breakers": max((each.get("open_breakers", 0) for each in processes if not each["silent"]), default=0),
        "breakers": [
            dict(zip(("hook", "org_id", "session_id"), msgpack.unpackb(fields[1]), strict=True))
            | {"until": _time_of(opening) + OPEN_S}
            for opening, fields in breakers
        ],
        "denials": [json.loads(fields[1]) for _, fields in denials],
    }


async def timeline(connection: Connection, since_s: float = 0) -> list[Json]:
    """A sample every 5 s of the last hour. Each needs the one before it for its rates."""
    async with connection.operation(_TIMEOUT_S):
        stored = await connection.redis.xrange(connection.keys.timeline, str(int(since_s * 1000)))
    samples = (Sample(*msgpack.unpackb(fields[b"sample"])) for _, fields in stored)
    return [
        {
            "time": each.time_ms / 1000,
            "events": each.events,
            "max_queued": each.max_queued,
            "oldest_seconds": each.oldest_ms / 1000,
            **each.rates_since(earlier),
        }
        for earlier, each in pairwise(samples)
    ]


async def hook_history(connection: Connection, name: str) -> Json:
    minutes = await _by_minute(connection, "hook", name, (*_OUTCOMES, *BUCKET_NAMES))
    return {"name": name, "minutes": [{"time": time, **_digest(counts)} for time, counts in minutes.items()]}


async def org_history(connection: Connection, org_id: str) -> Json:
    minutes = await _by_minute(connection, "org", org_id, ORG_COUNTS)
    async with connection.operation(_TIMEOUT_S):
        (queued,) = await connection.redis.hmget(connection.keys.orgs, [org_id])  # type: ignore[misc]
        denials = await connection.redis.xrevrange(connection.keys.denials)
    return {
        "org_id": org_id,
        "queued": int(queued or 0),
        "minutes": [{"time": time, **counts} for time, counts in minutes.items()],
        "denials": [each for _, fields in denials if (each := json.loads(fields[b"denial"]))["org_id"] == org_id][:20],
    }


async def _by_minute(
    connection: Connection, kind: str, name: str, counts: tuple[str, ...]
) -> dict[int, dict[str, int]]:
    first, minutes = await FLEET_SCRIPTS.run(connection, "by_minute", kind, name, *counts, timeout_s=_TIMEOUT_S)
    return {minute * 60: dict(zip(counts, each, strict=True)) for minute, each in enumerate(minutes, first)}


def _process(described: bytes, now_ms: int) -> Json:
    seen_ms, _, about = described.partition(b" ")
    age_s = max(0, now_ms - int(seen_ms)) / 1000
    return {**json.loads(about), "heartbeat_seconds": age_s, "silent": age_s > 5}


def _hooks(fields: list[tuple[bytes, int]], processes: list[Json], window_s: float) -> list[Json]:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for field, count in fields:
        hook, _, name = field.decode().partition(" ")
        counts[hook][name] = count
    declared = {hook["name"]: hook for process in processes for hook in process["hooks"]}
    gone = {"point": None, "blocking": None, "shadow": False, "limit_ms": None}
    return [
        {"name": name, **declared.get(name, gone), **digest, "per_second": round(digest["runs"] / window_s, 2)}
        for name in declared | counts
        for digest in [_digest(counts[name])]
    ]


def _digest(counts: Mapping[str, int]) -> Json:
    outcomes = {outcome: counts[outcome] for outcome in _OUTCOMES}
    buckets = [counts[name] for name in BUCKET_NAMES]
    percentiles = {
        f"p{rank}_ms": round(percentile_s(buckets, rank) * 1000, 3) if any(buckets) else None for rank in (50, 95)
    }
    return {"runs": sum(outcomes.values()), **outcomes, **percentiles}


def _org(org_id: bytes, count: int, queued: int) -> Json:
    return {"org_id": org_id.decode(), "count": count, "queued": queued}


def _time_of(stream_id: bytes) -> float:
    return int(stream_id.partition(b"-")[0]) / 1000
