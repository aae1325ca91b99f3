"""What becomes of a pair: run, retried alone, or kept."""

import asyncio
import pkgutil
import threading
import time
from collections import Counter

import arq.worker
import pytest
import wrapt

from tenterhook import Hooks
from tenterhook._engine.backoff import delay_after
from tenterhook_workers.queue.consumer import Consumer, WorkerLimits
from tenterhook_workers.queue.scripts import QUEUE_SCRIPTS
from tests.support.queue import envelope, failing, recorder
from tests.support.waiting import eventually, until


async def test_with_no_fault_each_hook_sees_each_event_once(queue):
    inline, plain, awaited = recorder(queue.hooks), [], []
    queue.hooks.post_tool_call(lambda event: plain.append(event.id), name="plain", concurrency=4)

    @queue.hooks.post_tool_call(concurrency=8)
    async def waits(event):
        await asyncio.sleep(0.01)
        awaited.append(event.id)

    queue.work()
    queue.work()
    sent = [event for _ in range(10) for event in await queue.put(100)]
    await queue.is_clean()
    assert sorted(inline) == sorted(plain) == sorted(awaited) == sorted(sent)
    assert (await queue.status()).finished == 1000


async def test_a_hook_that_raises_is_retried_alone_and_then_kept(queue, caplog):
    healthy, failed = recorder(queue.hooks), failing(queue.hooks, attempts=3, backoff=0.01)
    (sent,) = await queue.put()
    await queue.drain()
    assert (healthy, failed) == ([sent], [(sent, 1), (sent, 2), (sent, 3)])
    (letter,) = await queue.letters()
    assert (letter["event_id"], letter["hook"], letter["attempts"]) == (sent, "failing", 3)
    assert letter["error_type"] == "ConnectionError"
    assert letter["raised_at"].endswith(" in fail")
    assert "secret" not in repr(letter) + caplog.text


@pytest.mark.parametrize("library", ["ipaddress.ip_address", "redis.from_url"])
async def test_a_dead_letter_points_at_the_hook_and_not_into_a_library(queue, library):
    @queue.hooks.post_tool_call(attempts=1)
    def parse(event):
        pkgutil.resolve_name(library)("neither an address nor a URL")

    await queue.put()
    await queue.drain()
    (letter,) = await queue.letters()
    assert letter["raised_at"] == f"{__file__}:{parse.__code__.co_firstlineno + 2} in parse"


async def test_a_retry_waits_for_its_backoff_and_keeps_its_time(queue, fleet):
    runs, client, backlog = [], fleet.redis.client, fleet.key("backlog:once")

    @queue.hooks.post_tool_call(backoff=200)
    async def once(event):
        runs.append((event.id, event.attempt, event.time))
        assert event.attempt == 2

    (sent,) = await queue.put()
    queue.work(lease_ms=800)
    ((batch, due_ms),) = await eventually(lambda: client.zrange(backlog, 0, -1, withscores=True))
    accepted = runs[0][2]
    assert accepted.timestamp() + 200 * 0.8 <= due_ms / 1000 <= time.time() + 200 * 1.25
    await queue.swept(times=3)
    assert runs == [(sent, 1, accepted)]

    client.zadd(backlog, {batch: 0}, xx=True)
    await queue.is_clean()
    assert (runs, await queue.letters()) == ([(sent, 1, accepted), (sent, 2, accepted)], [])


async def test_a_hook_under_a_wrapper_that_awaits_first_is_run_and_retried(queue):
    runs = []

    @wrapt.decorator
    async def traced(wrapped, _instance, args, kwargs):
        await asyncio.sleep(0)
        return await wrapped(*args, **kwargs)

    @queue.hooks.post_tool_call(attempts=2, backoff=0)
    @traced
    async def audit(event):
        runs.append((event.id, event.attempt))
        raise ConnectionError

    (sent,) = await queue.put()
    await queue.drain()
    assert runs == [(sent, 1), (sent, 2)]
    assert [(each["error_type"], each["attempts"]) for each in await queue.letters()] == [("ConnectionError", 2)]


@pytest.mark.parametrize(("attempt", "least_s"), [(1, 1), (2, 2), (5, 16), (10, 300), (5000, 300)])
def test_backoff_doubles_up_to_five_minutes_with_jitter(attempt, least_s):
    delays = {delay_after(attempt, 1) for _ in range(50)}
    assert len(delays) > 1
    assert all(least_s * 0.8 <= delay <= min(300, least_s * 1.25) for delay in delays)


async def test_an_event_that_awaits_two_retries_counts_once(queue):
    first, second = failing(queue.hooks, "first", backoff=3600), failing(queue.hooks, "second", backoff=3600)
    await queue.put(10)
    stop = queue.work()
    await eventually(lambda: len(first) == len(second) == 10)
    await stop()
    status = await queue.status()
    assert (status.events, queue.stored(), status.backlogs["first"].events) == (10, 10, 10)


async def test_a_timeout_is_a_failure(queue):
    @queue.hooks.post_tool_call(timeout=0.01, attempts=2, backoff=0)
    async def hangs(event):
        await asyncio.Event().wait()

    await queue.put()
    await queue.drain()
    assert [(each["error_type"], each["attempts"]) for each in await queue.letters()] == [("TimeoutError", 2)]


async def test_an_edit_reaches_no_other_hook_and_no_later_attempt(queue):
    seen = []

    async def edits(event):
        seen.append(list(event.arguments["list"]))
        event.arguments["list"].append("edited")
        assert event.attempt == 2

    for name in ("one", "two"):
        queue.hooks.post_tool_call(edits, name=name, backoff=0)
    await queue.put(fields={"Arguments": {"list": [1]}})
    await queue.drain()
    assert seen == [[1]] * 4


@pytest.mark.parametrize("damage", [{"payload": b"\xff\xff"}, {"encoding": "from the future"}])
async def test_an_event_that_cannot_be_decoded_is_a_dead_letter_alone(queue, damage):
    seen = []
    queue.hooks.post_tool_call(lambda event: seen.append(event.payload), name="audit")
    await queue.producer.put([envelope(), envelope(id="bad", **damage), envelope()])
    await queue.drain()
    assert [(each["event_id"], each["attempts"]) for each in await queue.letters()] == [("bad", 1)]
    assert seen == [{}, {}]


async def test_an_entry_that_is_not_an_envelope_is_a_dead_letter_alone(queue):
    seen = recorder(queue.hooks)
    await QUEUE_SCRIPTS.run(queue.shard, "put", 10, 1000, 0, 0, b"\x80", "org", b"\xc1")
    sent = await queue.put(2)
    await queue.drain()
    assert (seen, [each["error_type"] for each in await queue.letters()]) == (sent, ["UnreadableEntry"])


async def test_tools_narrow_a_hook_and_a_name_that_cannot_be_read_fails_it(queue):
    seen = recorder(queue.hooks, tools=["cancel_*"], attempts=1)
    sent = [await queue.put(fields={"tool_name": name}) for name in ("cancel_trip", "book", 5)]
    await queue.drain()
    assert (seen, [each["event_id"] for each in await queue.letters()]) == (sent[0], sent[2])


async def test_a_shadow_hook_that_fails_is_neither_retried_nor_kept(queue):
    seen = failing(queue.hooks, mode="shadow")
    await queue.put()
    await queue.drain()
    assert (len(seen), await queue.letters()) == (1, [])


async def test_if_the_front_end_had_no_hook_for_the_point_the_workers_own_run(queue):
    seen, other_org = recorder(queue.hooks), recorder(queue.hooks, "narrow", orgs=["other"])
    await queue.producer.put([envelope(None, id="open"), envelope([], id="none owed")])
    await queue.drain()
    assert (seen, other_org) == (["open"], [])


async def test_a_pair_whose_hook_this_worker_lacks_is_kept_for_another(queue):
    seen, newer = recorder(queue.hooks), Hooks()
    sent = await queue.put(5, ["audit", "added"])
    queue.work()
    await eventually(lambda: queue.fleet.backlog("added") == 5)
    added = recorder(newer, "added")
    await queue.drain(newer)
    assert seen == added == sent


async def test_it_is_a_dead_letter_after_an_hour_with_no_such_worker(queue, fleet):
    await queue.put(2, ["absent"])
    queue.work(lease_ms=800)
    backlog = fleet.key("backlog:absent")
    await eventually(lambda: fleet.redis.client.exists(backlog))
    fleet.redis.client.zincrby(backlog, -3_600_001, 1)
    await queue.is_clean()
    assert [(each["error_type"], each["attempts"]) for each in await queue.letters()] == [("HookMissing", 0)] * 2


@pytest.mark.parametrize("kind", ["async", "plain", "stubborn"])
async def test_a_hook_that_hangs_holds_up_no_other(queue, kind):
    release, hung = threading.Event(), []

    async def awaits(event):
        hung.append(event.id)
        while not release.is_set():
            try:
                await asyncio.sleep(0.1)
            except asyncio.CancelledError:
                if kind != "stubborn":
                    raise

    def blocks(event):
        hung.append(event.id)
        release.wait()

    timeout = 0.05 if kind == "stubborn" else 3600
    queue.hooks.post_tool_call(blocks if kind == "plain" else awaits, name="hangs", timeout=timeout, concurrency=4)
    seen = recorder(queue.hooks)
    queue.work()
    try:
        sent = [event for _ in range(30) for event in await queue.put(100)]
        await eventually(lambda: len(seen) == 3000)
        assert (sorted(seen), len(hung), (await queue.status()).events) == (sorted(sent), 4, 3000)
    finally:
        release.set()
    await queue.is_clean()
    assert (set(hung), len(seen), await queue.letters()) == (set(sent), 3000, [])


@pytest.mark.one_shard
async def test_a_busy_hook_spends_no_attempt_waiting_and_keeps_to_its_concurrency(queue):
    running, most, attempts = set(), [], Counter()

    @queue.hooks.post_tool_call(concurrency=3, attempts=1, timeout=20)
    async def slow(event):
        running.add(event.id)
        most.append(len(running))
        await asyncio.sleep(0.01)
        running.remove(event.id)
        attempts[event.attempt] += 1

    queue.limit(events=400)
    await queue.put(400)
    await queue.drain()
    assert (max(most), attempts, await queue.letters()) == (3, {1: 400}, [])


async def test_one_batch_of_slow_pairs_is_shared_among_workers(queue, fleet):
    started, release = [], asyncio.Event()
    sent = await queue.put(24, ["slow"])
    assert fleet.redis.client.zcard(fleet.key("batches")) == 1
    for worker in range(3):

        async def slow(event, worker=worker):
            started.append((worker, event.id, event.attempt))
            await release.wait()

        (hooks := Hooks()).post_tool_call(slow, concurrency=1, timeout=3600)
        queue.work(hooks)
    await eventually(lambda: len(started) >= 3)
    assert sorted(worker for worker, _, _ in started) == [0, 1, 2]
    release.set()
    await queue.is_clean()
    assert sorted(each[1:] for each in started) == [(event, 1) for event in sorted(sent)]


async def test_a_job_is_locked_by_one_worker_and_only_while_it_is_queued(queue, fleet):
    await queue.put(300)
    jobs = [job.decode() for job in fleet.redis.client.zrange(fleet.key("jobs"), 0, -1)]
    first, second = (Consumer(queue.shard, WorkerLimits()) for _ in range(2))
    assert await first.lock(["gone", *jobs]) == jobs[0]
    assert await second.lock(jobs) == jobs[1]
    assert (await first.take((1, jobs[0])))[0].id == 1
    assert await second.lock(jobs[:2]) is None
    assert 0 < fleet.redis.client.pttl(f"arq:in-progress:{jobs[1]}") <= WorkerLimits().lease_ms

    assert (await first.take(None))[0].id == 3
    assert await first.take(None) == (None, False)


async def test_one_job_takes_the_batches_behind_its_own(queue, monkeypatch):
    seen, run, run_job = recorder(queue.hooks), [], arq.worker.Worker.run_job
    monkeypatch.setattr(arq.worker.Worker, "run_job", lambda *job: run.append(job) or run_job(*job))
    sent = await queue.put(1000)
    await queue.drain()
    assert (sorted(seen), len(run)) == (sorted(sent), 1)


async def test_running_jobs_do_not_hide_the_next_from_arq(queue):
    started = []

    @queue.hooks.post_tool_call(timeout=3600)
    async def hangs(event):
        started.append(event.id)
        await asyncio.Event().wait()

    queue.work()
    for count in range(1, 121):
        await queue.put()
        await eventually(lambda count=count: len(started) == count)
    assert await queue.shard.redis.zcard(queue.shard.keys.jobs) == 0


@pytest.mark.parametrize("kind", ["raises", "hangs"])
@pytest.mark.one_shard
async def test_a_hook_that_is_down_cannot_fill_the_queue(queue, kind, monkeypatch):
    monkeypatch.setattr("tenterhook_workers.runtime.pacing._DOWN_AFTER_STALL_S", 0.2)
    seen = recorder(queue.hooks)

    @queue.hooks.post_tool_call(backoff=3600, timeout=3600, concurrency=5)
    async def down(event):
        await asyncio.sleep(3600 if kind == "hangs" else 0)
        raise ConnectionError

    async def has_room():
        return (await queue.status()).events <= 110

    queue.limit(events=200)
    queue.work(lease_ms=2000)
    for _ in range(20):
        await queue.put(50)
        await eventually(has_room)
    await eventually(lambda: len(seen) == 1000)
    letters = await queue.letters()
    assert (queue.dropped("queue_full"), {each["error_type"] for each in letters}) == (0, {"BacklogFull"})
    assert len(letters) + (await queue.status()).events == 1000


async def test_a_batch_that_lost_its_job_gets_another(queue, fleet):
    seen = recorder(queue.hooks)
    sent = await queue.put(300)
    jobs = fleet.redis.client.zrange(fleet.key("jobs"), 0, -1)
    fleet.redis.client.zrem(fleet.key("jobs"), jobs[0])
    fleet.redis.client.delete(b"arq:job:" + jobs[1])
    fleet.redis.client.set(b"arq:job:" + jobs[2], "not a batch")
    await queue.drain(lease_ms=2000)
    assert sorted(seen) == sorted(sent)


@pytest.mark.parametrize("skew_ms", [-86_400_000, 86_400_000])
async def test_a_workers_clock_does_not_matter(queue, monkeypatch, skew_ms):
    monkeypatch.setattr(arq.worker, "timestamp_ms", lambda: int(time.time() * 1000) + skew_ms)
    seen = failing(queue.hooks, attempts=2, backoff=0.01)
    await queue.put()
    await queue.drain()
    assert len(seen) == 2


async def test_a_notification_wakes_an_idle_worker_which_does_not_poll(queue, fleet):
    seen = recorder(queue.hooks)
    queue.work(lease_ms=3_600_000)
    await eventually(lambda: fleet.redis.client.pubsub_shardnumsub(fleet.key("wake"))[0][1])
    for count in (1, 2, 3):
        await queue.put()
        await eventually(lambda count=count: len(seen) == count, timeout=4)


async def test_a_hook_that_blocks_the_loop_keeps_its_lease(queue, fleet):
    seen = []

    def leased_until():
        return fleet.redis.client.zscore(fleet.key("leases"), 1)

    @queue.hooks.post_tool_call(attempts=1)
    async def blocks(event):
        first = leased_until()
        until(lambda: leased_until() > first + 1000, timeout=20)
        seen.append(event.id)

    sent = await queue.put()
    await queue.drain(lease_ms=1000)
    assert seen == sent


class EmptyErrors(Exception):
    def __len__(self):
        return 0


async def save(event):
    raise AssertionError("nothing awaits it")


async def test_a_hook_that_did_not_do_its_work_is_never_taken_for_a_success(queue):
    @queue.hooks.post_tool_call(attempts=1)
    async def falsy(event):
        raise EmptyErrors

    @queue.hooks.post_tool_call(attempts=1)
    async def forgets_to_await(event):
        return save(event)

    @queue.hooks.post_tool_call(attempts=1)
    async def forgets_later(event):
        await asyncio.sleep(0)
        return save(event)

    queue.hooks.post_tool_call(lambda event: (each for each in ()), name="generator", attempts=1)
    (sent,) = await queue.put()
    await queue.drain()
    assert sorted((each["hook"], each["error_type"], each["event_id"]) for each in await queue.letters()) == [
        ("falsy", "EmptyErrors", sent),
        ("forgets_later", "PayloadError", sent),
        ("forgets_to_await", "PayloadError", sent),
        ("generator", "PayloadError", sent),
    ]


@pytest.mark.one_shard
async def test_a_hook_that_no_worker_has_cannot_fill_the_queue(queue):
    seen = recorder(queue.hooks)
    queue.limit(events=200)
    sent = await queue.put(200, ["audit", "absent"])
    queue.work(lease_ms=400)

    async def has_room():
        return (await queue.status()).events <= 100

    await eventually(has_room, timeout=10)
    letters = await queue.letters()
    assert (set(seen), {each["error_type"] for each in letters}) == (set(sent), {"HookMissing"})
    assert len(letters) + (await queue.status()).events == 200
