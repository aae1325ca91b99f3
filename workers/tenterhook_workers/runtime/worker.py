"""A worker: its parts, started together and stopped in order."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from time import monotonic
from typing import Any

from prometheus_client import CollectorRegistry, Counter

from tenterhook.host import Engine, HookSet
from tenterhook_workers.fleet.counters import SharedCounterStore
from tenterhook_workers.fleet.metrics import HookMetrics
from tenterhook_workers.fleet.publisher import Publisher, describe_hooks
from tenterhook_workers.queue.connection import Connection, RedisFull, RedisUnavailable
from tenterhook_workers.queue.consumer import Consumer, WorkerLimits
from tenterhook_workers.queue.notifications import listen
from tenterhook_workers.queue.pauses import PAUSES_CHANGED
from tenterhook_workers.runtime.arq_worker import ArqWorker
from tenterhook_workers.runtime.backlogs import Backlogs
from tenterhook_workers.runtime.dispatcher import Dispatcher
from tenterhook_workers.runtime.leases import LeaseKeeper

log = logging.getLogger("tenterhook")

_LAST_SETTLES_S = 2.0
_BETWEEN_SWEEPS_S = 0.02


class Worker:
    def __init__(self, connection: Connection, limits: WorkerLimits, registry: CollectorRegistry) -> None:
        finished = Counter("tenterhook_events_finished", "Events that left the queue.", registry=registry)
        self._metrics = metrics = HookMetrics(registry)
        self.is_ready = False
        self.counter_store = SharedCounterStore(connection)
        self.publisher = Publisher(connection, metrics, self._describe)
        self._engine = Engine(metrics, counter_store=self.counter_store)
        self._connection = connection
        self._consumer = Consumer(connection, limits)
        self._sweep_now = asyncio.Event()
        self._dispatcher = Dispatcher(self._consumer, metrics, finished.inc, self._sweep_now.set)
        self._backlogs = Backlogs(self._consumer, self._dispatcher, self._spawn)
        self._arq = ArqWorker(self._consumer, self._dispatcher, self._spawn)
        self._leases = LeaseKeeper(connection, limits, self._dispatcher.held, self._last_active)
        self._tasks: set[asyncio.Task[None]] = set()
        self._turned_at = monotonic()
        self._crashed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self, stop: asyncio.Event, grace_s: float, on_stuck: Callable[[], None] = lambda: None) -> None:
        """Until `stop`. Then running pairs get `grace_s` to finish, and the rest is handed back.

        If a hook blocks the event loop for good, the leases are let go and another thread calls `on_stuck`.
        """
        self._leases.start(on_stuck)
        listening = listen(self._connection, self._woken, self._consumer.limits.retry_s)
        for job in (self._arq.main(), listening, self._sweep(), self._tick()):
            self._spawn(job)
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
            self._spawn(self._backlogs.feed(lane))
        self._consumer.serve(list(self._dispatcher.lanes))
        self._sweep_now.set()

    async def retire(self, old: HookSet) -> None:
        for hook in set(old.queued).difference(self._engine.hook_set.hooks):
            self._dispatcher.retire(hook)
        self._consumer.serve(list(self._dispatcher.lanes))
        await self._engine.retire(old)

    async def close(self) -> None:
        await self._engine.close()

    def _describe(self) -> dict[str, Any]:
        hook_set = self._engine.hook_set
        return {"kind": "worker", "revision": hook_set.revision or "", "hooks": describe_hooks(hook_set.hooks)}

    async def _drain(self, grace_s: float) -> None:
        dispatcher = self._dispatcher
        await dispatcher.stop(grace_s)
        try:
            async with asyncio.timeout(_LAST_SETTLES_S):
                # Takes that were under way are handed back too, rather than left to their leases.
                await asyncio.gather(*self._arq.tasks.values())
                await dispatcher.until(lambda: not dispatcher.held and not self._backlogs.taking)
        except TimeoutError:
            log.warning("stopping with %d batches unsettled; another worker will take them", len(dispatcher.held))

    async def _stop(self) -> None:
        self._leases.stop()
        for lane in self._dispatcher.lanes.values():
            lane.close()
        for task in (*self._tasks, *self._arq.tasks.values()):
            task.cancel()
        with suppress(RedisUnavailable):
            await self._consumer.sign_off()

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
        while True:
            self._turned_at = monotonic()
            self._sweep_now.set()
            await asyncio.sleep(self._consumer.limits.beat_s)

    async def _sweep(self) -> None:
        while True:
            await self._sweep_now.wait()
            self._sweep_now.clear()
            try:
                await self._dispatcher.announce_pauses()
                fleet = await self._consumer.sweep()
                self._dispatcher.follow_pauses(fleet.paused)
                if fleet.at_maxmemory:
                    raise RedisFull(f"{self._connection!r} is at maxmemory, so arq cannot lock a job: give it more")
                self.is_ready = True
                self._connection.report(None)
                self._arq.notified.set()  # In case a notification was lost.
                if not self._dispatcher.is_paused and await self._backlogs.review(fleet):
                    self._sweep_now.set()
                    continue
            except RedisUnavailable as error:
                self.is_ready = False
                self._connection.report(error)
            await asyncio.sleep(_BETWEEN_SWEEPS_S)

    def _woken(self, hook: str) -> None:
        if not hook:
            self._arq.notified.set()
        elif hook == PAUSES_CHANGED:
            self._sweep_now.set()
        elif lane := self._dispatcher.lanes.get(hook):
            self._backlogs.wake(hook)
            if lane.is_down:
                self._sweep_now.set()
