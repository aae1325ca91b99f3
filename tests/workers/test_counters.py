"""Counters' bounds and stored form."""

import os
import time

from tenterhook.host import MAX_TOTALS
from tenterhook_workers.fleet import counters
from tests.support.policies import YEAR
from tests.support.queue import event, two_counters


def test_a_counter_with_too_many_keys_forgets_only_its_own():
    quota, busy, _ = two_counters()
    quota.add(event(), "org", 7)
    for number in range(MAX_TOTALS + 1):
        busy.add(event(), str(number))
    assert [quota.total("org"), busy.total("0"), busy.total("1")] == [7, 0, 1]


async def test_so_does_one_that_the_fleet_shares(queue, monkeypatch):
    most = MAX_TOTALS if os.environ.get("TEST_LONG") else 1200
    monkeypatch.setattr(counters, "MAX_TOTALS", most)
    monkeypatch.setattr("tenterhook._registry.counters.MAX_TOTALS", most)
    quota, busy, store = two_counters(queue)
    orgs, keys = [f"org {number}" for number in range(100)], [str(number) for number in range(most + 10)]
    for org in orgs:
        quota.add(event(), org, 7)
    for key in keys:
        busy.add(event(), key)
        if key.endswith("000"):
            await store.flush()
    await store.flush()
    *in_another_process, late = two_counters(queue)
    await late.catch_up()

    for each_quota, each_busy in ((quota, busy), in_another_process):
        assert {each_quota.total(org) for org in orgs} == {7}
        assert [each_busy.total(key) for key in keys] == [0] * 10 + [1] * most
    assert queue.fleet.redis.client.hlen(queue.fleet.key("counters:totals")) == most + len(orgs)


async def test_while_redis_is_away_each_counter_keeps_its_own_additions(queue, monkeypatch):
    monkeypatch.setattr(counters, "_MAX_UNSENT", 10)
    quota, busy, store = two_counters(queue)
    for _ in range(20):
        busy.add(event(), "key")
    quota.add(event(), "org", 7)
    await store.flush()
    busy.add(event(), "key")
    await store.flush()
    assert sorted(map(int, queue.fleet.redis.client.hvals(queue.fleet.key("counters:totals")))) == [7, 11]


async def test_totals_that_name_no_counter_open_whole_and_count_on(queue):
    """As the first release stored them. The digest is that of the counter `quota` and the key `org`."""
    client, key = queue.fleet.redis.client, queue.fleet.key
    ends = (int(time.time()) // YEAR + 1) * YEAR
    slot = b"%d %b" % (ends, bytes.fromhex("b0b53dee37bd3fde2c471183"))
    client.hset(key("counters:totals"), slot, 40)
    client.zadd(key("counters:ends"), {slot: ends * 1000})
    client.zadd(key("counters:changes"), {slot: 1})

    quota, _, store = two_counters(queue)
    await store.catch_up()
    assert quota.total("org") == 40
    quota.add(event(), "org", 2)
    await store.flush()
    assert (quota.total("org"), client.hgetall(key("counters:totals"))) == (42, {slot: b"42"})
