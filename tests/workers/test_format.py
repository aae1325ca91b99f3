"""format_N.jsonl is what format N stored, as Redis commands with bytes in Latin-1. Never change or regenerate one."""

import json
from pathlib import Path

import pytest

from tenterhook import ConfigError
from tenterhook_workers.queue import pauses


def load(fleet, name):
    client, fleet.namespace = fleet.own_redis().client, "default"
    for line in Path(__file__).with_name(name).read_text().splitlines():
        client.execute_command(*(part.encode("latin-1") for part in json.loads(line)))
    return client


def make_due(client, prefix, *names):
    """By any clock."""
    for name in names:
        client.zadd(prefix + name, dict.fromkeys(client.zrange(prefix + name, 0, -1), 0))
    client.hset(prefix + "state", mapping={"swept_at": 0, "quiet_until": 0})


async def test_format_1_opens_whole(fleet, open_queue):
    client = load(fleet, "format_1.jsonl")
    make_due(client, "tenterhook:default:1:", "leases", "backlog:a", "backlog:b")
    queue, seen = open_queue(), []
    for _ in range(2):
        await queue.prepared()
    assert client.mget("tenterhook:default:format", "tenterhook:default:shards") == [b"2", b"1"]
    assert queue.stored() == 8
    for hook in "ab":

        async def record(event, hook=hook):
            assert (event.org_id, event.agent_id, event.session_id) == ("acme", "agent", "session")
            assert (event.payload, event.time.year) == ({"Result": event.id}, 2026)
            seen.append((event.id, hook, event.attempt))

        queue.hooks.post_tool_call(record, name=hook)
    queue.work(lease_ms=1000)
    await queue.reaches(events=0, dead_letters=2)
    letters = await queue.letters()
    assert [(each["event_id"], each["hook"], each["error_type"], each["raised_at"]) for each in letters] == [
        (event, "b", "ConnectionError", "hooks.py:9 in b") for event in ("dead", "held")
    ]
    await queue.dead.retry([each["id"] for each in letters])
    await queue.is_clean()

    for_both = [(event, hook, 1) for event in ("running", "struct", "msgpack", "json", "any hook") for hook in "ab"]
    for_b = [(event, "b", 1) for event in ("half done", "dead", "held")]
    assert sorted(seen) == sorted([*for_both, *for_b, ("retried", "a", 2), ("retried", "b", 2)])


async def test_format_2_opens_whole(fleet, open_queue):
    client = load(fleet, "format_2.jsonl")
    make_due(client, fleet.key(""), "leases", "backlog:plain", "backlog:ordered")
    queue, seen = open_queue(), {"plain": [], "ordered": []}
    await queue.prepared()
    assert (queue.stored(), (await queue.status()).paused) == (7, {"ordered": None})
    for hook, options in (("plain", {}), ("ordered", {"order": "session"})):

        async def record(event, hook=hook):
            assert event.payload["Result"] == event.id
            seen[hook].append((event.id, event.attempt))

        queue.hooks.post_tool_call(record, name=hook, **options)
    queue.work(lease_ms=1000)
    await queue.reaches(events=4, dead_letters=1)
    assert seen["ordered"] == []
    await pauses.resume(queue.connection, "ordered")
    await queue.dead.retry([each["id"] for each in await queue.letters()])
    await queue.is_clean()

    assert seen["ordered"] == [("first", 2), ("second", 1), ("third", 1), ("fourth", 1)]
    fresh = [(event, 1) for event in ("dead", "running", "fourth", "other org")]
    assert sorted(seen["plain"]) == sorted([*fresh, ("retried", 2)])


async def test_an_upgrade_never_writes_over_a_queue_of_format_2(fleet, open_queue):
    load(fleet, "format_1.jsonl")
    queue = open_queue()
    await queue.put(3)
    with pytest.raises(ConfigError, match="both format 1 and format 2"):
        await queue.prepared()
    assert queue.stored() == 3
