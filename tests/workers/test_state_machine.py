"""Put, take, settle, crash and retry in any order, on a real Redis: the count always equals what is stored."""

import asyncio
import os
import uuid
from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from tenterhook_workers.queue.consumer import Consumer, WorkerLimits
from tenterhook_workers.queue.dead import Failure
from tenterhook_workers.queue.envelope import Entry
from tenterhook_workers.queue.scripts import QUEUE_SCRIPTS
from tenterhook_workers.runtime.batch import LineBatch, batch_of
from tests.support.queue import Queue, envelope
from tests.support.stored import stray_keys

LONG = bool(os.environ.get("TEST_LONG"))
HOOKS = ("a", "b", "c", "d")
BOUND = {"events": 8, "bytes": 1500, "per_org": 6, "bytes_per_org": 1200}
OUTCOMES = st.lists(
    st.sampled_from(["succeed", "retry", "bury", "defer", "line_up", "running"]), min_size=1, max_size=6
)


class Machine(RuleBasedStateMachine):
    def __init__(self, redis):
        super().__init__()
        self.runner = asyncio.Runner()
        self.run, self.client = self.runner.run, redis.client
        self.queue = self.run(self._queue(SimpleNamespace(url=redis.url, redis=redis, namespace=uuid.uuid4().hex)))
        self.prefix = self.queue.shard.keys.prefix
        self.consumer = Consumer(self.queue.shard, WorkerLimits(lease_ms=3_600_000, max_dead_letters=3))
        self.consumer.serve(HOOKS)
        self.run(self.consumer.sweep())
        self.held, self.zombies = [], []
        self.owed = Counter()
        """Every pair that was accepted, and has neither succeeded nor been purged."""

    async def _queue(self, fleet):
        queue = Queue(fleet)
        queue.limit(**BOUND)
        queue.producer.ordered = frozenset("cd")
        await queue.producer.publish_bound()
        return queue

    def hold(self, taken):
        batch = batch_of(taken, lambda point: ())
        self.held.append((batch, [(index, hook) for hook, indexes in batch.pairs().items() for index in indexes]))

    def decide(self, batch, pairs, outcomes):
        succeeded = Counter()
        for (index, hook), outcome in zip(list(pairs), outcomes, strict=False):
            if outcome == "running":
                continue
            if outcome == "line_up" and isinstance(batch, LineBatch):
                outcome = "defer"
            pairs.remove((index, hook))
            succeeded[batch.entries[index].envelope.id, hook] += outcome == "succeed"
            more = {"retry": [0], "bury": [Failure("Error")], "defer": [2]}.get(outcome, [])
            getattr(batch, outcome)(index, hook, *more)
        return succeeded, batch.settlement()

    @rule(
        hooks=st.sets(st.sampled_from(HOOKS)),
        org=st.sampled_from("xy"),
        size=st.integers(0, 300),
        count=st.integers(1, 4),
    )
    def put(self, hooks, org, size, count):
        for _ in range(count):
            each = envelope(sorted(hooks), org=org, payload=bytes(size))
            before = self.run(self.queue.status())
            of_org = int(self.client.hget(self.prefix + "orgs", org) or 0)
            org_bytes = int(self.client.hget(self.prefix + "org-bytes", org) or 0)
            others, share = sorted(hooks - {"c", "d"}), "x" * 24 if hooks & {"c", "d"} and len(hooks) > 1 else None
            copies = [[hook] for hook in hooks & {"c", "d"}] + [others] * bool(others or not hooks)
            stored = sum(len(Entry(0.0, each._replace(hooks=owed, share=share)).pack()) for owed in copies)
            self.run(self.queue.producer.put([each]))
            fits = (
                before.events < BOUND["events"]
                and before.bytes + stored <= BOUND["bytes"]
                and org_bytes + stored <= BOUND["bytes_per_org"]
                and of_org < BOUND["per_org"]
            )
            assert self.run(self.queue.status()).events == before.events + fits
            self.owed.update((each.id, hook) for hook in hooks if fits)

    @rule(by_name=st.booleans())
    def take(self, by_name=True):
        for job in self.client.zrange(self.prefix + "jobs", 0, 0):
            batch = int(self.client.get(b"arq:job:" + job))
            taken, more = self.run(self.consumer.take((batch, job) if by_name else None))
            assert (taken.id, more) == (batch, self.client.zcard(self.prefix + "jobs") > 0)
            self.hold(taken)
            assert self.run(self.consumer.take((batch, job))) == (None, more)

    @rule(hook=st.sampled_from(HOOKS), of_a_line=st.integers(1, 3), which=st.sampled_from(["due", "oldest", "largest"]))
    def take_backlog(self, hook, of_a_line=1, which="due"):
        for taken in self.run(self.consumer.take_backlog(hook, 3, of_a_line, which))[0]:
            self.hold(taken)

    @precondition(lambda self: self.held)
    @rule(which=st.integers(0, 9), outcomes=OUTCOMES, twice=st.booleans())
    def settle(self, which, outcomes, twice):
        held = self.held[which % len(self.held)]
        succeeded, settlement = self.decide(*held, outcomes)
        assert self.run(self.consumer.settle(settlement)) is not None
        if twice:  # As when its answer is lost.
            assert not self.run(self.consumer.settle(settlement))
        self.owed.subtract(succeeded)
        if settlement.is_last:
            self.held.remove(held)

    @precondition(lambda self: self.held)
    @rule(which=st.integers(0, 9))
    def crash(self, which):
        self.zombies.append(held := self.held.pop(which % len(self.held)))
        self.client.zadd(self.prefix + "leases", {held[0].id: 0})
        self.client.hset(self.prefix + "state", "quiet_until", 0)
        self.run(self.consumer.sweep())

    @precondition(lambda self: self.zombies)
    @rule(outcomes=OUTCOMES)
    def a_paused_worker_comes_back(self, outcomes):
        batch, pairs = self.zombies.pop()
        assert self.run(QUEUE_SCRIPTS.run(self.queue.shard, "renew", 1000, batch.id, batch.token)) == [0]
        assert self.run(self.consumer.settle(self.decide(batch, pairs, outcomes)[1])) is None

    @rule()
    def retry_dead_letters(self):
        before = self.run(self.queue.status())
        self.run(self.queue.dead.retry([letter["id"] for letter in self.run(self.queue.letters())]))
        after = self.run(self.queue.status())
        assert after.events <= max(before.events, BOUND["events"])
        assert after.bytes <= max(before.bytes, BOUND["bytes"])

    @rule(at_most=st.just(1))
    def purge(self, at_most):
        for letter in self.run(self.queue.letters())[:at_most]:
            self.run(self.queue.dead.purge([letter["id"]]))
            self.owed[letter["event_id"], letter["hook"]] -= 1

    @invariant()
    def the_count_equals_what_is_stored(self):
        assert self.queue.stored() == self.run(self.queue.status()).events
        assert self.client.xlen(self.prefix + "dead") <= 3

    def teardown(self):
        """Finishes everything: each pair must then have had exactly one end."""
        try:
            for _ in range(500):
                self.take()
                for hook in HOOKS:
                    self.take_backlog(hook)
                if not (self.held or self.client.exists(self.prefix + "dead")):
                    break
                self.purge(3)
                while self.held:
                    self.settle(0, ["succeed"] * 400, twice=False)
            assert set(self.owed.values()) <= {0}
            assert self.queue.stored() == 0
            assert not stray_keys(self.client, self.queue.fleet.namespace)
        finally:
            self.run(self.queue.close())
            self.runner.close()


@pytest.mark.timeout(1800 if LONG else 180)
def test_the_count_always_equals_what_is_stored(shared_redis):
    examples = 1000 if LONG else 30
    # Shrinking a failure against a real Redis takes a quarter of an hour, and outlasts the timeout.
    phases = list(Phase) if LONG else [Phase.generate]
    limits = settings(
        max_examples=examples, stateful_step_count=40, phases=phases, suppress_health_check=list(HealthCheck)
    )
    run_state_machine_as_test(lambda: Machine(shared_redis), settings=limits)
