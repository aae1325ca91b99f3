"""A Redis that loses what it had acknowledged is noticed, and one that loses nothing is not blamed."""

import json
import shutil
from contextlib import suppress

import pytest
from grpc import StatusCode
from playwright.sync_api import expect

from tenterhook import Client
from tenterhook.host import Addition
from tenterhook_workers.fleet.counters import SharedCounterStore
from tenterhook_workers.queue.connection import RedisUnavailable
from tests.support.browser import chromium
from tests.support.sentinel import Replicated
from tests.support.v0alpha1 import Stub, failure
from tests.support.waiting import eventually, until

LOST = "has lost data"
METRIC = "tenterhook_redis_data_lost_timestamp_seconds"
HOOKS = """
calls = hooks.counter("calls", window=31622400)

@hooks.post_tool_call
async def audit(event):
    calls.add(event, "")
    await calls.flush()
"""


def send(front_end, events):
    with Client(front_end.target) as client:
        for _ in range(events):
            client.session(org_id="acme", agent_id="a").emit("post_tool_call", {})
        until(client.flush)


def until_each_has_published_twice(fleet, processes):
    """A loss is seen at the first, and told to the fleet at the second."""

    def heartbeats():
        return set(fleet.redis.client.hvals(fleet.key("summary:processes")))

    for _ in range(2):
        before = heartbeats()
        until(lambda before=before: len(heartbeats() - before) == processes)


def restore(redis, snapshot):
    redis.kill()
    shutil.copy(snapshot, redis.directory / "dump.rdb")
    redis.start()


def take_snapshot(redis):
    redis.client.save()
    return shutil.copy(redis.directory / "dump.rdb", redis.directory / "older.rdb")


@pytest.mark.slow
def test_a_flush_is_logged_counted_and_shown_and_a_restart_is_not(fleet, program):
    redis = fleet.own_redis()
    fleet.hooks(HOOKS)
    worker, front_end = fleet.worker(wait=False), fleet.front_end()
    send(front_end, 5)
    fleet.drained()
    redis.kill()
    redis.start()
    send(front_end, 5)
    fleet.drained()
    until_each_has_published_twice(fleet, 2)
    assert (LOST in worker.log + front_end.log, front_end.metric(METRIC) or 0) == (False, 0)

    redis.client.flushall()
    front_end.logged(f"ERROR.*{LOST}")
    until(lambda: front_end.metric(METRIC))
    assert redis.client.get(f"tenterhook:{fleet.namespace}:format") == b"2"
    assert "Redis lost data" in fleet.run("status").stdout
    with chromium(program("chromium")) as browser:
        page = browser.new_page()
        page.goto(f"http://{front_end.http}/")
        expect(page.locator(".findings")).to_contain_text("Redis lost data")
    send(front_end, 5)
    fleet.drained()
    assert front_end.log.count(LOST) == 1
    assert worker.log.count(LOST) <= 1  # It sees nothing if the front end writes the marks again before it looks.


def test_an_older_snapshot_is_noticed_with_no_traffic(fleet):
    redis = fleet.own_redis("--appendonly", "no")
    fleet.hooks(HOOKS)
    front_end = fleet.front_end()
    send(front_end, 5)
    snapshot = take_snapshot(redis)
    send(front_end, 20)
    restore(redis, snapshot)
    front_end.logged(f"{LOST}.*accepted fell from 25 to 5")
    until(lambda: json.loads(front_end.get("/api/overview")[1]).get("queue", {}).get("data_lost_at"))


async def test_new_events_and_counts_do_not_hide_what_a_snapshot_lacks(fleet, open_queue, caplog):
    redis = fleet.own_redis("--appendonly", "no")
    queue = open_queue()
    store = SharedCounterStore(queue.connection)

    async def count(marks):
        for mark in marks:
            store.add(Addition((2**33, b"key"), 1, b"%d" % mark))
        await store.flush()

    async def is_back():
        with suppress(RedisUnavailable):
            return await queue.status()

    snapshot = take_snapshot(redis)
    for write, name in ((queue.put, "accepted"), (lambda number: count(range(number, 2 * number)), "counted")):
        await write(3)
        restore(redis, snapshot)
        await eventually(is_back)
        await write(100)
        assert f"{name} fell from 3 to 0" in caplog.text
    assert caplog.text.count(LOST) == 2


@pytest.mark.slow
def test_a_failover_that_lost_only_unconfirmed_events_is_no_loss(fleet):
    replicated = Replicated(fleet)
    fleet.hooks("")
    front_end = fleet.front_end("--min-replicas", "1")
    send(front_end, 5)
    # The replica is cut off, so the primary stores an event that is never answered with OK.
    replicated.primary.client.execute_command("ACL SETUSER default -psync -sync")
    replicated.primary.client.client_kill_filter(_type="slave")
    with Stub(front_end.target) as stub:
        assert failure(stub.emit).code() is StatusCode.UNAVAILABLE
    assert fleet.count("accepted") == 6
    until_each_has_published_twice(fleet, 1)
    replicated.kill_primary()
    assert fleet.count("accepted") == 5
    until_each_has_published_twice(fleet, 1)
    send(front_end, 5)
    assert (LOST in front_end.log, front_end.metric(METRIC) or 0) == (False, 0)
