"""Both ends of the queue inside the test's own process, on a real Redis."""

import asyncio
import itertools
import time
from types import SimpleNamespace

from prometheus_client import CollectorRegistry

from tenterhook import Hooks
from tenterhook._wire import structs
from tenterhook.host import hook_set_of
from tenterhook_workers.fleet.counters import SharedCounterStore
from tenterhook_workers.fleet.metrics import QueueMetrics
from tenterhook_workers.queue import preflight
from tenterhook_workers.queue.connection import Connection
from tenterhook_workers.queue.consumer import WorkerLimits
from tenterhook_workers.queue.dead import DeadLetters, Filter
from tenterhook_workers.queue.envelope import Envelope
from tenterhook_workers.queue.keys import Keys
from tenterhook_workers.queue.producer import Bound, Producer
from tenterhook_workers.queue.snapshot import snapshot
from tenterhook_workers.runtime.worker import Worker
from tests.support.policies import YEAR
from tests.support.stored import stored_events, stray_keys
from tests.support.waiting import eventually

_numbers = itertools.count()


def envelope(hooks=("audit",), fields=None, org="org", **changes):
    payload = structs.encode(fields or {})
    made = Envelope(f"e{next(_numbers)}", "post_tool_call", org, "agent", "session", hooks, None, "struct", payload)
    return made._replace(**changes)


def recorder(hooks, name="audit", **options):
    """Adds a hook that succeeds, and returns the ids that it sees."""
    seen = []

    async def record(event):
        seen.append(event.id)

    hooks.post_tool_call(record, name=name, **options)
    return seen


def failing(hooks, name="failing", **options):
    seen = []

    async def fail(event):
        seen.append((event.id, event.attempt))
        raise ConnectionError("the secret")

    hooks.post_tool_call(fail, name=name, **options)
    return seen


def event():
    header = SimpleNamespace(time=time.time())
    return SimpleNamespace(
        _header=header, point="pre_llm_call", org_id="org", session_id="session", id=str(next(_numbers))
    )


def two_counters(queue=None):
    """With one window, so that neither is safe by ending later. Given a queue, they are one process's of a fleet."""
    hooks = Hooks()
    both = [hooks.counter(name, window=YEAR) for name in ("quota", "busy")]
    if store := queue and SharedCounterStore(queue.connection):
        store.serve(both)
    return *both, store


class Queue:
    def __init__(self, fleet, shards=None):
        self.fleet, self.hooks, self.registry = fleet, Hooks(), CollectorRegistry()
        self.connection = Connection(fleet.url, Keys(fleet.namespace), shards)
        self.dead = DeadLetters(self.connection)
        self._metrics = QueueMetrics(self.registry)
        self._workers = []
        self.limit()

    @property
    def shard(self):
        """That of the session that tests use unless they say otherwise."""
        return self.connection.shard_of("org", "session")

    def limit(self, min_replicas=0, **bound):
        self.producer = Producer(self.connection, Bound(**bound), self._metrics.count_put, min_replicas)

    async def put(self, count=1, hooks=None, **options):
        """Returns the ids. By default every hook is owed."""
        envelopes = [envelope(hooks or list(self.hooks._hooks) or ["audit"], **options) for _ in range(count)]
        self.producer.ordered = frozenset(name for name, hook in self.hooks._hooks.items() if hook.order)
        await self.producer.put(envelopes)
        return [each.id for each in envelopes]

    def dropped(self, reason):
        labels = {"point": "post_tool_call", "reason": reason}
        return self.registry.get_sample_value("tenterhook_events_dropped_total", labels)

    def work(self, hooks=None, grace_s=0, **limits):
        """Starts a worker, and returns a function that stops it."""
        connection, stop = self.connection.copy(), asyncio.Event()
        worker = Worker(connection, WorkerLimits(**limits), CollectorRegistry())

        async def run():
            await worker.adopt(hook_set_of(hooks or self.hooks))
            await worker.run(stop, grace_s)

        running = asyncio.create_task(run())

        async def stop_it():
            stop.set()
            await running
            await connection.close()

        self._workers.append(stop_it)
        return stop_it

    async def drain(self, hooks=None, **limits):
        """Starts a worker, and waits until nothing is left."""
        self.work(hooks, **limits)
        await self.is_clean()

    async def swept(self, times):
        """Each sweep has a worker look at its backlogs."""
        for _ in range(times):
            before = self.fleet.count("swept_at")
            await eventually(lambda before=before: self.fleet.count("swept_at") > before)

    async def prepared(self):
        await preflight.prepare(self.connection)
        return self

    async def status(self):
        return await snapshot(self.connection)

    async def reaches(self, **expected):
        """Waits until the fleet's snapshot has these values."""

        async def has_them():
            status = await self.status()
            return expected == {name: getattr(status, name) for name in expected}

        await eventually(has_them)

    async def letters(self, **wanted):
        return [letter async for page in self.dead.pages(Filter(**wanted)) for letter in page]

    def stored(self):
        return sum(stored_events(self.fleet.redis.client, shard.keys.prefix) for shard in self.connection.shards)

    async def is_clean(self):
        """Waits for it to drain, and to leave nothing behind."""
        await self.reaches(events=0, bytes=0)
        await eventually(lambda: not stray_keys(self.fleet.redis.client, self.fleet.namespace))

    async def close(self):
        for stop in self._workers:
            await stop()
        await self.connection.close()
