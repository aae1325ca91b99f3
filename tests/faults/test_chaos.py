"""Events flow while processes are killed and paused. TEST_LONG=1 sends 100,000; TEST_SEED picks the faults."""

import asyncio
import itertools
import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import pytest
import redis

from tenterhook import Client
from tenterhook_workers.queue.shards import slot_of
from tests.support.cluster import own_cluster
from tests.support.processes import free_port
from tests.support.sentinel import Replicated
from tests.support.stored import stored_events, stray_keys
from tests.support.v0alpha1 import PACKAGE, request
from tests.support.waiting import until

LONG = bool(os.environ.get("TEST_LONG"))
EVENTS, ROUNDS = (100_000, 8) if LONG else (3000, 1)
LEASE_MS = 2000
HOOKS = """
@hooks.post_tool_call
async def audit(event):
    await asyncio.sleep(0.02)
    note(hook="audit", n=event.result)

@hooks.post_tool_call(backoff=0.05)
def flaky(event):
    if event.result % 10 == 0 and event.attempt == 1:
        raise ConnectionError
    note(hook="flaky", n=event.result)
"""

SESSIONS = 20
ORDERED_HOOKS = """
@hooks.post_tool_call(order="session", rate=3000, backoff=0.05)
async def audit(event):
    note(hook="audit", n=event.result)

@hooks.post_tool_call(order="session", batch=25, linger=0.02, rate=300, backoff=0.05)
def flaky(events):
    if any(event.result % 150 == 0 and event.attempt == 1 for event in events):
        raise ConnectionError
    for event in events:
        note(hook="flaky", n=event.result)
"""

pytestmark = pytest.mark.timeout(1800 if LONG else 240)


class Storm:
    hooks = HOOKS

    def __init__(self, fleet, *serve_flags):
        fleet.hooks(self.hooks)
        self.fleet, self.random = fleet, random.Random(int(os.environ.get("TEST_SEED", "1")))
        self.workers = [fleet.worker("--lease-ms", LEASE_MS, wait=False) for _ in range(2)]
        addresses = [f"127.0.0.1:{free_port()}" for _ in range(2)]
        self.front_ends = [fleet.front_end("--listen", each, *serve_flags, wait=False) for each in addresses]
        for process in (*self.workers, *self.front_ends):
            process.ready()
        self.acknowledged, self.resent, self.allowed = set(), 0, 0

    def run(self, faults):
        """Spreads the faults evenly over the events, each in the thick of them."""
        with ThreadPoolExecutor() as pool:
            sending = pool.submit(asyncio.run, self._send())
            try:
                for number, fault in enumerate(faults):
                    self.allowed = EVENTS * (number + 1) // len(faults)
                    due = EVENTS * (number + 0.3) // len(faults)
                    until(lambda due=due: len(self.acknowledged) >= due or sending.done(), timeout=200)
                    fault()
            finally:
                self.allowed = EVENTS
            sending.result()
        return self._account()

    async def _send(self):
        options = [("grpc.max_reconnect_backoff_ms", 200), ("grpc.initial_reconnect_backoff_ms", 100)]
        channels = [grpc.aio.insecure_channel(each.target, options) for each in self.front_ends]
        methods = itertools.cycle([each.unary_unary(f"/{PACKAGE}.HookService/FireHookAsync") for each in channels])
        numbers = iter(range(EVENTS))

        async def sender():
            for number in numbers:
                while number >= self.allowed:
                    await asyncio.sleep(0.05)
                data = request("post_tool_call", {"Result": number, "Padding": "x" * 500}).SerializeToString()
                while number not in self.acknowledged:
                    try:
                        await next(methods)(data, timeout=5)
                        self.acknowledged.add(number)
                    except grpc.RpcError as error:
                        if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                            raise
                        self.resent += 1
                        await asyncio.sleep(0.05)

        async with asyncio.timeout(1500 if LONG else 200):
            await asyncio.gather(*(sender() for _ in range(32)))
        for channel in channels:
            await channel.close()

    def _account(self):
        fleet = self.fleet
        fleet.drained(timeout=300)
        # A worker that is killed while it runs a suspect's pair alone blames that pair.
        blamed = fleet.dead_letters()
        assert {letter["error_type"] for letter in blamed} <= {"WorkerDied"}
        if blamed:
            fleet.run("dead", "retry", "--all")
            fleet.drained()
        runs = Counter((each["hook"], each["n"]) for each in fleet.notes())
        lost = [pair for pair in itertools.product(("audit", "flaky"), range(EVENTS)) if pair not in runs]
        duplicates = runs.total() - len(runs)
        print(
            f"{len(self.acknowledged)} events acknowledged, {len(lost)} pairs lost, {duplicates} run again, "
            f"{len(blamed)} dead letters, {self.resent} calls resent"
        )
        assert (len(self.acknowledged), lost) == (EVENTS, [])
        assert {stored_events(fleet.redis.client, prefix) for prefix in fleet.prefixes} == {0}
        until(lambda: not stray_keys(fleet.redis.client, fleet.namespace))
        assert all(each.is_running for each in (*self.workers, *self.front_ends))
        return duplicates

    def process_faults(self):
        def kill(process):
            process.kill()
            process.start()

        def pause(process):
            process.freeze()
            time.sleep(LEASE_MS / 1000 * self.random.uniform(1.2, 1.6))  # The fault itself.
            process.thaw()

        def cut_connections():
            with suppress(redis.ConnectionError):
                for kind in ("normal", "pubsub"):
                    self.fleet.redis.client.client_kill_filter(_type=kind, skipme=True)

        return [
            lambda: kill(self.random.choice(self.workers)),
            lambda: kill(self.random.choice(self.front_ends)),
            lambda: pause(self.random.choice(self.workers)),
            lambda: pause(self.random.choice(self.front_ends)),
            cut_connections,
        ]

    def shuffled(self, faults):
        return self.random.sample(faults * ROUNDS, len(faults) * ROUNDS)


class OrderedStorm(Storm):
    """One client emits to both front ends. An event's session is its number modulo `sessions`."""

    hooks, sessions = ORDERED_HOOKS, SESSIONS
    ordered = ("audit", "flaky")

    async def _send(self):
        with Client([each.target for each in self.front_ends]) as client:
            sessions = [client.session(org_id=f"org {each % 3}", agent_id="a") for each in range(self.sessions)]
            for start in range(0, EVENTS, 50):
                until(lambda start=start: start < self.allowed, timeout=200)
                for number in range(start, start + 50):
                    sessions[number % self.sessions].emit("post_tool_call", {"Result": number})
                assert client.flush(200)
                self.acknowledged.update(range(start, start + 50))
        assert not client.dropped

    def _account(self):
        self.fleet.drained(timeout=300)
        # One that is blamed for a worker's death is a dead letter, which its session does not wait for.
        late = len(self.fleet.dead_letters())
        first_runs = dict.fromkeys((each["hook"], each["n"]) for each in self.fleet.notes())
        assert len(first_runs) >= 2 * EVENTS - late
        for hook, session in itertools.product(self.ordered, range(self.sessions)):
            numbers = [number for name, number in first_runs if name == hook and number % self.sessions == session]
            assert numbers == sorted(numbers)
        return super()._account()


@pytest.mark.slow
def test_with_no_fault_there_is_no_duplicate(fleet):
    assert Storm(fleet).run([]) == 0


@pytest.mark.parametrize("kind", [Storm, OrderedStorm])
@pytest.mark.slow
def test_nothing_acknowledged_is_lost_to_kills_pauses_restarts_and_cuts(fleet, kind):
    server = fleet.own_redis("--appendfsync", "always")
    storm = kind(fleet)

    def crash_redis():
        server.kill()
        server.start()

    storm.run(storm.shuffled([*storm.process_faults(), crash_redis]))


@pytest.mark.slow
def test_nothing_acknowledged_is_lost_across_a_failover(fleet):
    replicated = Replicated(fleet)
    storm = Storm(fleet, "--min-replicas", "1")
    storm.run(storm.shuffled([*storm.process_faults(), replicated.kill_primary]))


class ClusterStorm(OrderedStorm):
    """One hook is plain and one is ordered, and there are enough sessions for every shard to have some."""

    sessions = 60
    hooks = ORDERED_HOOKS.replace('order="session", rate=3000, ', "")
    ordered = ("flaky",)


@pytest.mark.slow
def test_nothing_acknowledged_is_lost_while_a_cluster_is_resharded_grows_and_fails_over(fleet):
    cluster = own_cluster(fleet, primaries=3, replicas=1)
    storm = ClusterStorm(fleet, "--min-replicas", "1")
    slots = [slot_of(prefix) for prefix in fleet.prefixes]

    def move_slots():
        for slot in storm.random.sample(slots, 3):
            others = [node for node in cluster.primaries if node is not cluster.owner(slot)]
            cluster.move(slot, storm.random.choice(others), midway=lambda: time.sleep(0.3))  # The fault itself.

    def add_a_primary():
        added = cluster.add_primary(replicas=1)
        for slot in slots[::4]:
            cluster.move(slot, added)

    def kill_a_primary():
        slot = storm.random.choice(slots)
        (primary := cluster.owner(slot)).kill()
        until(lambda: cluster.owner(slot) is not primary)
        primary.start()
        cluster.until_settled(replicas=len(cluster.nodes) // 2)

    kill_a_worker = storm.process_faults()[0]
    storm.run([move_slots, kill_a_worker, add_a_primary, *storm.shuffled([kill_a_primary, kill_a_worker, move_slots])])
