"""Both ends of the queue inside the test's own process, on a real Redis."""

import asyncio
import itertools

from prometheus_client import CollectorRegistry

from tenterhook import Hooks
from tenterhook._wire import structs
from tenterhook_workers.fleet.metrics import QueueMetrics
from tenterhook_workers.queue.consumer import Terms
from tenterhook_workers.queue.dead import DeadLetters, Filter
from tenterhook_workers.queue.envelope import Envelope
from tenterhook_workers.queue.keys import Keys
from tenterhook_workers.queue.producer import Bound, Producer
from tenterhook_workers.queue.snapshot import snapshot
from tenterhook_workers.queue.store import Store
from tenterhook_workers.runtime.worker import Worker
from tests.support.stored import stored_events, stray_keys
from tests.support.waiting import eventually

_numbers = itertools.count()


def envelope(hooks=("audit",), fields=None, org="org", **changes):
    payload = structs.encode(fields or {})
    made = Envelope(f"e{next(_numbers)}", "post_tool_call", org, "agent", "session", hooks, None, "struct", payload)
    return made._replace(**changes)


class Queue:
    def __init__(self, fleet):
        self.fleet, self.hooks, self.registry = fleet, Hooks(), CollectorRegistry()
        self.store = Store(fleet.url, Keys(fleet.namespace))
        self.dead = DeadLetters(self.store)
        self._metrics = QueueMetrics(self.registry)
        self._workers = []
        self.limit()

    def limit(self, min_replicas=0, **bound):
        self.producer = Producer(self.store, Bound(**bound), self._metrics, min_replicas)

    async def put(self, count=1, hooks=None, **options):
        """Returns the ids. By default every hook is owed."""
        envelopes = [envelope(hooks or list(self.hooks._hooks) or ["audit"], **options) for _ in range(count)]
        await self.producer.put(envelopes)
        return [each.id for each in envelopes]

    def dropped(self, reason):
        labels = {"point": "post_tool_call", "reason": reason}
        return self.registry.get_sample_value("tenterhook_events_dropped_total", labels)

    def work(self, hooks=None, grace_s=0, **terms):
        """Starts a worker, and returns a function that stops it."""
        store, stop = Store(self.store.url, self.store.keys), asyncio.Event()
        worker = Worker(hooks or self.hooks, store, Terms(**terms), CollectorRegistry())
        running = asyncio.create_task(worker.run(stop, grace_s))

        async def stop_it():
            stop.set()
            await running
            await store.close()

        self._workers.append(stop_it)
        return stop_it

    async def status(self):
        return await snapshot(self.store)

    async def reaches(self, **expected):
        """Waits until the fleet's snapshot has these values."""

        async def has_them():
            status = await self.status()
            return expected == {name: getattr(status, name) for name in expected}

        await eventually(has_them)

    async def letters(self, **wanted):
        return [letter async for page in self.dead.pages(Filter(**wanted)) for letter in page]

    def stored(self):
        return stored_events(self.fleet.redis.client, self.store.keys.prefix)

    async def is_clean(self):
        """Waits for it to drain, and to leave nothing behind."""
        await self.reaches(events=0, bytes=0)
        await eventually(lambda: not stray_keys(self.fleet.redis.client, self.fleet.namespace))

    async def close(self):
        for stop in self._workers:
            await stop()
        await self.store.close()
