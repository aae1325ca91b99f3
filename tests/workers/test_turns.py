"""Whose turn it is: between orgs, within a session, under a rate, and while a hook is paused."""

import asyncio
import time
from collections import Counter

import pytest

from tenterhook import RetryAfter
from tenterhook_workers.queue import pauses
from tenterhook_workers.queue.consumer import Consumer, WorkerLimits
from tenterhook_workers.queue.envelope import Entry
from tenterhook_workers.runtime.batch import Batch
from tests.support.queue import envelope, recorder
from tests.support.waiting import eventually


def orgs_in(taken):
    return {Entry.unpack(data).envelope.org_id for data in taken.entries}


@pytest.mark.one_shard
async def test_orgs_with_a_backlog_take_turns_and_a_quiet_one_goes_ahead(queue):
    consumer = Consumer(queue.shard, WorkerLimits())
    for org in "ab":
        await queue.put(128 * 6, org=org)
    taken = [orgs_in((await consumer.take(None))[0]) for _ in range(6)]
    assert Counter(org for orgs in taken for org in orgs) == {"a": 3, "b": 3}
    await queue.put(org="quiet")
    assert {"quiet"} in [orgs_in((await consumer.take(None))[0]) for _ in range(3)]


@pytest.mark.one_shard
async def test_a_few_large_events_are_a_backlog_too(queue):
    consumer = Consumer(queue.shard, WorkerLimits())
    await queue.put(8, org="large", payload=bytes(1_100_000))
    await queue.put(org="quiet")
    assert {"quiet"} in [orgs_in((await consumer.take(None))[0]) for _ in range(4)]


@pytest.mark.one_shard
async def test_orgs_with_no_backlog_share_full_batches(queue, fleet):
    await queue.producer.put([envelope(org=f"org {number}") for number in range(2560)])
    assert (fleet.redis.client.zcard(fleet.key("batches")), queue.stored()) == (20, 2560)


@pytest.mark.one_shard
async def test_orgs_take_turns_in_a_hooks_backlog(queue):
    consumer = Consumer(queue.shard, WorkerLimits())
    for org, batches, size in (("a", 4, 128), ("b", 2, 128), ("quiet", 3, 1)):
        for _ in range(batches):
            await queue.put(size, org=org)
            batch = Batch((await consumer.take(None))[0], lambda point: ())
            for index in batch.pairs()["audit"]:
                batch.defer(index, "audit")
            await consumer.settle(batch.settlement())
    taken, _ = await consumer.take_backlog("audit", 10_000)
    assert [org for each in taken for org in orgs_in(each)] == ["a", "b", *["quiet"] * 3, "a", "b", "a", "a"]


@pytest.mark.one_shard
async def test_one_orgs_large_events_cannot_fill_the_queue(queue):
    same = envelope(id="same", org="large", payload=bytes(1000))
    queue.limit(bytes_per_org=3 * len(Entry(0.0, same).pack()))
    await queue.producer.put([same] * 5)
    await queue.put(5, org="calm")
    assert (queue.dropped("org_full"), queue.stored()) == (2, 8)


@pytest.mark.one_shard
async def test_an_event_for_several_ordered_hooks_and_a_plain_one_counts_once(queue):
    seen = [recorder(queue.hooks, name, **({"order": "session"} if name != "c" else {})) for name in "abc"]
    queue.limit(events=30)
    sent = await queue.put(31)
    assert (queue.stored(), queue.dropped("queue_full")) == (30, 1)
    await queue.drain()
    assert seen[0] == seen[1] == sent[:30]
    assert (sorted(seen[2]), (await queue.status()).finished) == (sorted(sent[:30]), 30)


async def test_sessions_run_side_by_side_and_each_one_at_a_time_even_if_the_front_end_did_not_know(queue):
    started, release = [], asyncio.Event()

    @queue.hooks.post_tool_call(order="session", timeout=3600)
    async def audit(event):
        started.append(event.id)
        await release.wait()

    await queue.producer.put([envelope(id=f"{session}{n}", session_id=session) for n in range(3) for session in "ab"])
    queue.work()
    await eventually(lambda: len(started) >= 2)
    assert sorted(started) == ["a0", "b0"]
    release.set()
    await queue.is_clean()
    assert sorted(started, key=lambda each: each[0]) == ["a0", "a1", "a2", "b0", "b1", "b2"]


async def test_a_worker_that_stops_hands_its_sessions_back_in_order(queue):
    started, release = [], asyncio.Event()

    @queue.hooks.post_tool_call(order="session", timeout=3600)
    async def audit(event):
        started.append((event.id, event.attempt))
        await release.wait()

    sent = await queue.put(3)
    stop = queue.work()
    await eventually(lambda: started)
    await stop()
    release.set()
    await queue.drain()
    assert started == [(each, 1) for each in (sent[0], *sent)]


async def test_a_batch_spans_stored_batches_and_an_outage_does_not_shatter_it(queue):
    sizes = []

    @queue.hooks.post_tool_call(batch=300, linger=5, backoff=0.01, max_backoff=0.01, attempts=100)
    async def warehouse(events):
        sizes.append(len(events))
        if len(sizes) <= 40:
            raise ConnectionError

    await queue.put(300)
    await queue.drain()
    assert (sizes[:2], sizes[40:], await queue.letters()) == ([300, 300], [300], [])


@pytest.mark.one_shard
async def test_waiting_for_a_rate_is_not_being_down_and_holds_up_no_other_hook(queue, fleet):
    paced, plain = recorder(queue.hooks, "paced", rate=0.01), recorder(queue.hooks, "plain")
    queue.limit(events=600)
    await queue.put(600)
    for _ in range(3):
        queue.work(lease_ms=2000)
    await eventually(lambda: len(plain) == 600 and paced)
    await queue.swept(times=3)
    assert (len(paced), (await queue.status()).dead_letters) == (1, 0)


async def test_a_pause_that_a_hook_asks_for_reaches_other_workers_until_it_is_resumed(queue):
    runs = []

    @queue.hooks.post_tool_call(attempts=1)
    async def audit(event):
        runs.append(time.monotonic())
        if len(runs) == 1:
            raise RetryAfter(3000, pause=True)

    async def left_s():
        return (await queue.status()).paused.get("audit")

    await queue.put()
    stop = queue.work()
    assert 2900 < await eventually(left_s) <= 3000
    await stop()
    await queue.put(5)
    queue.work()
    await eventually(lambda: queue.fleet.backlog("audit") == 6)
    assert len(runs) == 1
    await pauses.resume(queue.connection, "audit")
    await queue.is_clean()
    assert (len(runs), await queue.letters()) == (7, [])


@pytest.mark.one_shard
async def test_a_paused_hook_stays_within_its_share_at_the_cost_of_the_largest_org(queue):
    paused, plain = recorder(queue.hooks, "paused"), recorder(queue.hooks, "plain")
    await pauses.pause(queue.connection, "paused")
    queue.limit(events=1000)
    queue.work(lease_ms=2000)
    await queue.put(5, org="quiet")
    await eventually(lambda: queue.fleet.backlog("paused") == 5)
    await queue.put(900, org="flood")

    async def is_within_its_share():
        return len(plain) == 905 and (await queue.status()).events <= 500

    await eventually(is_within_its_share)
    assert paused == []
    await pauses.resume(queue.connection, "paused")
    await queue.is_clean()
    letters = await queue.letters()
    assert {(each["org_id"], each["error_type"]) for each in letters} == {("flood", "BacklogFull")}
    assert len(paused) + len(letters) == 905
