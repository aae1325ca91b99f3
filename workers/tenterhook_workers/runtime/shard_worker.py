"""A worker's dealings with one shard: taking its batches, and sweeping it."""

import asyncio
from collections.abc import Callable

from tenterhook_workers.queue.connection import RedisFull, RedisUnavailable
from tenterhook_workers.queue.consumer import Consumer
from tenterhook_workers.queue.pauses import PAUSES_CHANGED
from tenterhook_workers.runtime.arq_worker import ArqWorker
from tenterhook_workers.runtime.backlogs import Backlogs
from tenterhook_workers.runtime.dispatcher import Dispatcher

_BETWEEN_SWEEPS_S = 0.02


class ShardWorker:
    def __init__(self, consumer: Consumer, dispatcher: Dispatcher, on_ready: Callable[[], None]) -> None:
        self.consumer = consumer
        self.arq = ArqWorker(consumer, dispatcher)
        self.backlogs = Backlogs(consumer, dispatcher)
        self.sweep_now = asyncio.Event()
        self.is_ready = False
        self.is_quiet = False
        """It was empty at the last sweep, and has announced nothing since. So there is nothing to repair."""
        self._dispatcher, self._on_ready = dispatcher, on_ready

    def hear(self, message: str | None) -> None:
        self.is_quiet = False
        if message in (None, PAUSES_CHANGED):
            self.sweep_now.set()
        elif not message:
            self.arq.notified.set()
        elif lane := self._dispatcher.lanes.get(message):
            self.backlogs.wake(message)
            if lane.is_down:
                self.sweep_now.set()

    async def keep_sweeping(self) -> None:
        shard = self.consumer.shard
        while True:
            await self.sweep_now.wait()
            self.sweep_now.clear()
            try:
                if await self._sweep():
                    self.sweep_now.set()
                    continue
            except RedisUnavailable as error:
                self.is_ready = self.is_quiet = False
                shard.report(error)
                if shard.is_away:
                    self._dispatcher.follow_pauses(shard, None)
            await asyncio.sleep(_BETWEEN_SWEEPS_S)

    async def _sweep(self) -> bool:
        """Whether there is more to do at once."""
        shard, dispatcher = self.consumer.shard, self._dispatcher
        await dispatcher.announce_pauses(shard)
        self.is_quiet = True
        found = await self.consumer.sweep()
        dispatcher.follow_pauses(shard, found.paused)
        if found.at_maxmemory:
            raise RedisFull(f"{shard!r} is at maxmemory, so arq cannot lock a job: give it more")
        self.is_ready = True
        shard.report(None)
        self._on_ready()
        if found.events:
            self.is_quiet = False
        if found.waiting_batches:
            self.arq.notified.set()  # In case a notification was lost.
        return not dispatcher.is_paused and await self.backlogs.review(found)
