from dataclasses import asdict, replace

import pytest
from prometheus_client.core import HistogramMetricFamily

from tenterhook import Hooks, policies
from tenterhook._registry.hooks import hook_set_of
from tenterhook_workers.fleet.findings import findings
from tenterhook_workers.fleet.publisher import describe_hooks
from tenterhook_workers.fleet.timings import Timings, percentile_s
from tenterhook_workers.queue.connection import Connection
from tenterhook_workers.queue.keys import Keys
from tenterhook_workers.queue.snapshot import Snapshot

EMPTY = Snapshot.parse([[], 0, 0, 0, [], [], 0, b"", [], 0])
WORKERS = [{"hooks": ["audit"]}]
HOOK = {"name": "audit", "runs": 100, "error": 0, "timeout": 0, "limit_ms": 30, "p95_ms": 1}
HOOK |= {"skipped": 0, "disabled_sessions": 0}
SHARD = {"number": 3, "node": "n:1", "error": None, "events": 0, "bytes": 0, "max_queued": 100, "max_queued_bytes": 9}
PROCESS = {"kind": "worker", "host": "h", "pid": 1, "revision": "a", "silent": False}


def found(queue=None, **changes):
    healthy = {"max_queued": 10_000, "max_queued_bytes": 1000, "max_dead_letters": 5, "workers": WORKERS}
    fleet = {
        "queue": asdict(EMPTY) | healthy | (queue or {}),
        "per_second": {"accepted": 10, "finished": 10, "dropped": 0},
        "window_seconds": 290,
        "hooks": [HOOK],
        "processes": [PROCESS],
        "most_dropped_orgs": [],
        "most_queued_orgs": [],
        "most_accepted_org": None,
        "requests": [],
    }
    return [f"{each['level']}: {each['text']}" for each in findings(fleet | changes)]


def test_a_healthy_fleet_has_none():
    assert found() == found({"data_lost_at": 1000}, time=4600) == []


@pytest.mark.parametrize(("keys", "is_slow"), [({}, False), ({"timeout": 0.03}, True)])
def test_a_built_in_policy_is_slow_only_against_a_timeout_of_its_own(keys, is_slow):
    (hooks := Hooks()).use(policies.loop_limit, steps=5, **keys)
    (described,) = describe_hooks(hook_set_of(hooks).hooks, budget_s=0.03)
    assert bool(found(hooks=[HOOK | described | {"p95_ms": 29}])) is is_slow


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"per_second": {"accepted": 0, "finished": 0, "dropped": 2}}, "critical: Dropping 2.0 events a second."),
        (
            {"most_dropped_orgs": [{"org_id": "acme", "count": 3}]},
            "warning: Events were dropped in the last 5 min: acme lost 3.",
        ),
        ({"queue": {"workers": [], "events": 1}}, "critical: No worker"),
        ({"queue": {"data_lost_at": 1000}, "time": 1600}, "critical: Redis lost data 10 min ago"),
        ({"queue": {"bytes": 900}}, "warning: The queue is 90% full"),
        ({"queue": {"oldest_seconds": 600}}, "warning: The oldest event has waited 10 min"),
        ({"queue": {"dead_letters": 5}}, "critical: The dead letters are full"),
        ({"hooks": [HOOK | {"error": 3, "timeout": 3}]}, "warning: Hook audit fails in 6%"),
        ({"hooks": [HOOK | {"error": 3, "skipped": 97}]}, "critical: Hook audit fails in 100%"),
        ({"hooks": [HOOK | {"disabled_sessions": 2}]}, "warning: Hook audit is disabled for 2 session(s)"),
        (
            {"requests": [{"call": "messages", "count": 10, "outcomes": {"upstream_error": 1}}]},
            "warning: The provider fails 10% of the gateway's messages requests",
        ),
        ({"hooks": [HOOK | {"p95_ms": 25}]}, "warning: Hook audit is slow"),
        ({"queue": {"backlogs": {"gone": {"events": 3}}}}, "critical: No worker has hook gone"),
        (
            {"queue": {"backlogs": {"audit": {"events": 3, "overdue_seconds": 9}}}},
            "warning: Hook audit is 3 events behind",
        ),
        (
            {"queue": {"events": 2000}, "per_second": {"accepted": 20, "finished": 10, "dropped": 0}},
            "warning: Events come",
        ),
        ({"queue": {"shards": [SHARD, SHARD | {"number": 4, "error": "…"}]}}, "critical: Shard 4 is away, on n:1. "),
        ({"queue": {"shards": [SHARD | {"events": 90}]}}, "warning: Shard 3 is 90% full"),
        ({"processes": [PROCESS, PROCESS | {"revision": "b"}]}, "warning: The fleet runs 2 revisions"),
        ({"processes": [PROCESS, PROCESS | {"revision": "b", "silent": True}]}, "warning: A worker on h (pid 1)"),
    ],
)
def test_each_trouble_has_one(changes, expected):
    (finding,) = found(**changes)
    assert finding.startswith(expected)


def test_one_primary_that_evicts_is_not_hidden_by_those_that_do_not():
    (connection := Connection("redis://127.0.0.1", Keys())).divide(3)
    parts = [replace(EMPTY, maxmemory_policy=policy) for policy in ("noeviction", "allkeys-lru", "volatile-lru")]
    assert Snapshot.of_all(dict(zip(connection.shards, parts, strict=True)), {}).maxmemory_policy == "allkeys-lru"


def test_after_a_flood_has_drained_its_sender_is_still_named():
    flood = {"most_dropped_orgs": [{"org_id": "calm", "count": 3}], "most_accepted_org": {"org_id": "big", "count": 90}}
    (full,), (own_bound,) = (
        found({"dropped": {"queue_full": 0, "org_full": 0, "redis_full": 0, reason: 3}}, **flood)
        for reason in ("queue_full", "org_full")
    )
    assert full.endswith("calm lost 3. Org big queued the most in that time: 90.")
    assert own_bound.endswith("calm lost 3.")


def test_a_percentile_is_within_a_quarter_of_the_truth():
    for seconds in (1.1, *(2e-6 * 1.03**power for power in range(720))):
        timings = Timings()
        timings.observe(seconds)
        assert [percentile_s(timings.counts, rank) for rank in (50, 95)] == pytest.approx([seconds] * 2, rel=0.25)


def test_prometheus_gets_few_buckets_and_every_count():
    timings, family = Timings(), HistogramMetricFamily("seconds", "")
    for seconds in (0.03, 0.031, 1.1, 1e6):
        timings.observe(seconds)
    timings.add_to(family)
    buckets = {each.labels["le"]: each.value for each in family.samples if each.labels}
    assert len(buckets) == 18
    assert [buckets[le] for le in ("2.5e-05", "0.03", "0.05", "1.0", "5.0", "30.0", "+Inf")] == [0, 1, 2, 2, 3, 3, 4]
