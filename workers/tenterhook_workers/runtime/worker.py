"""A worker: its parts, started together and stopped in order."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from dataclasses import replace
from functools import cached_property
from itertools import count
from time import monotonic
from typing import Any

from prometheus_client import CollectorRegistry, Counter

from tenterhook.host import Engine, HookSet
from tenterhook_workers.fleet.counters import SharedCounterStore
from tenterhook_workers.fleet.metrics import HookMetrics
from tenterhook_workers.fleet.publisher import Publisher, describe_hooks
from tenterhook_workers.queue.connection import Connection, Shard
from tenterhook_workers.queue.consumer import Consumer, WorkerLimits
from tenterhook_workers.queue.notifications import listen
from tenterhook_workers.runtime.dispatcher import Dispatcher
from tenterhook_workers.runtime.leases import LeaseKeeper
from tenterhook_workers.runtime.pacing import PacedLane
from tenterhook_workers.runtime.shard_worker import ShardWorker
from tenterhook_workers.runtime.turnstile import Turnstile

log = logging.getLogger("tenterhook")

_LAST_SETTLES_S = 2.0


class Worker:
    def __init__(self, connection: Connection, limits: WorkerLimits, registry: CollectorRegistry) -> None:
        self.on_ready: Callable[[], None] | None = None
        """Called once, when `is_ready` first becomes true."""
        finished = Counter("tenterhook_events_finished", "Events that left the queue.", registry=registry)
        self._metrics = metrics = HookMetrics(registry)
        self.counter_store = SharedCounterStore(connection)
        self.publisher = Publisher(connection, metrics, self._describe)
        self._engine = Engine(metrics, counter_store=self.counter_store)
        self._connection, self._limits = connection, limits
        self._dispatcher = Dispatcher(connection, limits, metrics, finished.inc, self._sweep_all, self._spawn)
        self._is_running = False
        self._leases = LeaseKeeper(connection, limits, self._dispatcher.held, self._last_active)
        self._tasks: set[asyncio.Task[None]] = set()
        self._turned_at = monotonic()
        self._crashed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    @property
    def is_ready(self) -> bool:
        return self._is_running and any(shard.is_ready for shard in self._shards)

    @cached_property
    def _shards(self) -> list[ShardWorker]:
        """First used after the preflight, which finds how many there are."""
        consumers = [Consumer(shard, self._limits) for shard in self._connection.shards]
        return [ShardWorker(consumer, self._dispatcher, self._became_ready) for consumer in consumers]

    async def run(self, stop: asyncio.Event, grace_s: float, on_stuck: Callable[[], None] = lambda: None) -> None:
        """Until `stop`. Then running pairs get `grace_s` to finish, and the rest is handed back.

        If a hook blocks the event loop for good, the leases are let go and another thread calls `on_stuck`.
        """
        self._leases.start(on_stuck)
        self._is_running = True
        for shard in self._shards:
            self._spawn(shard.arq.main())
            self._spawn(shard.keep_sweeping())
        self._spawn(listen(self._connection, lambda shard: shard.keys.wake, self._hear, self._limits.retry_s))
        self._spawn(self._tick())
        try:
            stopped: asyncio.Future[Any] = asyncio.create_task(stop.wait())
            await asyncio.wait([stopped, self._crashed], return_when=asyncio.FIRST_COMPLETED)
            stopped.cancel()
            await self._drain(grace_s)
            if self._crashed.done():
                self._crashed.result()
        finally:
            await self._stop()

    async def adopt(self, hook_set: HookSet) -> None:
        """Every pair that starts from now on gets these."""
        await self._engine.adopt(replace(hook_set, hooks=tuple(hook_set.queued)))
        self._metrics.track(hook_set.queued)
        for lane in self._dispatcher.adopt(hook_set.queued):
            self._feed(lane)
        self._tell_fleet()

    async def retire(self, old: HookSet) -> None:
        for hook in set(old.queued).difference(self._engine.hook_set.hooks):
            self._dispatcher.retire(hook)
        self._tell_fleet()
        await self._engine.retire(old)

    async def close(self) -> None:
        await self._engine.close()

    def _became_ready(self) -> None:
        if on_ready := self.on_ready:
            self.on_ready = None
            on_ready()

    def _feed(self, lane: PacedLane) -> None:
        dispatcher = self._dispatcher
        turnstile = Turnstile(lambda: dispatcher.until(lambda: not dispatcher.is_paused and lane.pairs_wanted()))
        for shard in self._shards:
            self._spawn(shard.backlogs.feed(lane, turnstile))

    def _tell_fleet(self) -> None:
        for shard in self._shards:
            shard.consumer.serve(list(self._dispatcher.lanes))
        self._sweep_all()

    def _describe(self) -> dict[str, Any]:
        hook_set = self._engine.hook_set
        return {"kind": "worker", "revision": hook_set.revision or "", "hooks": describe_hooks(hook_set.hooks)}

    async def _drain(self, grace_s: float) -> None:
        dispatcher = self._dispatcher
        await dispatcher.stop(grace_s)
        dispatcher.notify()
        for shard in self._shards:
            shard.arq.notified.set()
        try:
            async with asyncio.timeout(_LAST_SETTLES_S):
                # Takes that were under way are handed back too, rather than left to their leases.
                await asyncio.gather(*self._jobs())
                await dispatcher.until(
                    lambda: not dispatcher.held and not any(shard.backlogs.taking for shard in self._shards)
                )
        except TimeoutError:
            log.warning("stopping with %d batches unsettled; another worker will take them", len(dispatcher.held))

    async def _stop(self) -> None:
        self._leases.stop()
        for lane in self._dispatcher.lanes.values():
            lane.close()
        for task in (*self._tasks, *self._jobs()):
            task.cancel()
        await self._connection.ask_all(lambda shard: self._shards[shard.number].consumer.sign_off())

    def _jobs(self) -> list[asyncio.Task[Any]]:
        return [task for shard in self._shards for task in shard.arq.tasks.values()]

    def _spawn(self, job: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(job))
        task.add_done_callback(self._reap)

    def _reap(self, task: asyncio.Task[None]) -> None:
        """A bug of ours ends the process, rather than leave a worker that looks alive and does nothing."""
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not self._crashed.done():
            self._crashed.set_exception(error)

    def _last_active(self) -> float:
        return max([self._turned_at, *(lane.progressed_at for lane in self._dispatcher.lanes.values())])

    async def _tick(self) -> None:
        """Of the shards that are empty, one a beat is swept. That is the heartbeat, at a cost that does not grow."""
        shards = self._shards
        for beat in count():
            self._turned_at = monotonic()
            all_are_ready = all(shard.is_ready for shard in shards)
            for shard in shards:
                if not (shard.is_quiet and all_are_ready) or shard is shards[beat % len(shards)]:
                    shard.sweep_now.set()
            await asyncio.sleep(self._limits.beat_s)

    def _sweep_all(self) -> None:
        for shard in self._shards:
            shard.sweep_now.set()

    def _hear(self, shard: Shard, message: str | None) -> None:
        self._shards[shard.number].hear(message)
