"""Sees a taken batch through: hands its pairs to their hooks' lanes, and settles as they end."""

import asyncio
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from tenterhook.host import Hook, Monitor, ids_of
from tenterhook_workers.fleet.rates import SharedRates
from tenterhook_workers.queue import pauses
from tenterhook_workers.queue.connection import Connection, RedisUnavailable, Shard
from tenterhook_workers.queue.consumer import Consumer, Taken, WorkerLimits
from tenterhook_workers.queue.dead import WORKER_DIED, Failure
from tenterhook_workers.runtime.batch import Batch, LineBatch, batch_of
from tenterhook_workers.runtime.fleet_pauses import FleetPauses
from tenterhook_workers.runtime.pacing import PacedLane
from tenterhook_workers.runtime.turnstile import Turnstile

log = logging.getLogger("tenterhook")

# A batch with slow pairs settles its quick ones this soon.
_SETTLE_AFTER_S = 0.05
_SUSPECT_AFTER_DEATHS = 2
_SETTLES_AT_ONCE = 8
_ANNOUNCE_S = 0.5


class Dispatcher:
    def __init__(
        self,
        connection: Connection,
        limits: WorkerLimits,
        monitor: Monitor,
        count_finished: Callable[[int], None],
        on_pause: Callable[[], None],
        spawn: Callable[[Coroutine[Any, Any, None]], None],
    ) -> None:
        """`on_pause` hears that a hook has asked for one, and should lead to `announce_pauses`."""
        self.lanes: dict[str, PacedLane] = {}
        self.held: dict[Batch, Consumer] = {}
        self.intake = Turnstile(lambda: self.until(lambda: self.has_room or self.is_paused))
        self._connection, self._limits = connection, limits
        self._count_finished = count_finished
        self._monitor, self._spawn = monitor, spawn
        self._rates, self._on_pause = SharedRates(connection), on_pause
        self._is_stopped = False
        self._fleet_pauses = FleetPauses()
        self._isolating = asyncio.Lock()
        self._settles: defaultdict[Consumer, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_SETTLES_AT_ONCE)
        )
        self._watchers: dict[asyncio.Future[None], Callable[[], object]] = {}
        self._names_at: dict[str, list[str]] = {}

    def adopt(self, hooks: Sequence[Hook]) -> list[PacedLane]:
        """Returns the new lanes. That of a hook which is gone stays until `retire`, for the pairs that it is owed."""
        added = [
            PacedLane(hook, self._monitor, self._rates, self.notify, self._on_pause)
            for hook in hooks
            if hook.name not in self.lanes
        ]
        for lane in added:
            lane.follow_fleet(self._fleet_pauses.seconds_left(lane.hook.name))
        self.lanes |= {lane.hook.name: lane for lane in added}
        self._names_at = {}
        for hook in hooks:
            self._names_at.setdefault(hook.point.name, []).append(hook.name)
            if self.lanes[hook.name].hook is not hook:
                self.lanes[hook.name].adopt(hook)
        return added

    def retire(self, hook: Hook) -> None:
        if (lane := self.lanes.get(hook.name)) and lane.hook is hook:
            del self.lanes[hook.name]
            lane.defer_waiting()
            lane.defer_running()
            lane.close()
            self.notify()

    @property
    def is_paused(self) -> bool:
        """It takes nothing until it knows which hooks are paused."""
        return self._is_stopped or not self._fleet_pauses.are_known or self._isolating.locked()

    @property
    def has_room(self) -> bool:
        return not self.is_paused and not any(lane.holds_up_intake for lane in self.lanes.values())

    async def until(self, condition: Callable[[], object]) -> None:
        """Waits for something about the lanes or the batches held."""
        while not condition():
            met = asyncio.get_running_loop().create_future()
            self._watchers[met] = condition
            try:
                await met
            finally:
                del self._watchers[met]

    def notify(self) -> None:
        for met, condition in self._watchers.items():
            if not met.done() and condition():
                met.set_result(None)

    def accept(
        self, consumer: Consumer, taken: Taken, *, from_backlog: bool = False, bury_as: Failure | None = None
    ) -> Batch:
        """Takes charge of a batch at once, so that `has_room` is up to date, and sees it through in a task."""
        batch = batch_of(taken, lambda point: self._names_at.get(point, ()))
        self.held[batch] = consumer
        if batch.alone:
            index, hook = batch.alone
            ids = ids_of(batch.entries[index].header())
            log.error("hook %s killed its worker on event %r, now a dead letter", hook, ids["event_id"], extra=ids)
            batch.bury(index, hook, WORKER_DIED)
            batch.alone = None
        if bury_as:
            for hook, indexes in batch.pairs().items():
                for index in indexes:
                    batch.bury(index, hook, bury_as, ran=False)
        elif batch.deaths < _SUSPECT_AFTER_DEATHS:
            self._distribute(batch, batch.pairs(), force=from_backlog)
        self._spawn(self._run_and_settle(batch))
        return batch

    async def _run_and_settle(self, batch: Batch) -> None:
        try:
            going = True
            if batch.deaths >= _SUSPECT_AFTER_DEATHS and batch.open_pairs:
                going = await self._isolate(batch)
            while going:
                await batch.changed.wait()
                await _wait(batch.idle, _SETTLE_AFTER_S)
                going = await self._settle(batch)
        finally:
            batch.lose()
            del self.held[batch]
            self.notify()

    async def announce_pauses(self, needed: Shard) -> None:
        """To every shard that is not away. It raises only if that one has not heard."""
        for lane in list(self.lanes.values()):
            if until := lane.unannounced_pause:
                if (seconds := until - monotonic()) > 0:
                    shards = [shard for shard in self._connection.shards if shard is needed or not shard.is_away]
                    tell = partial(pauses.pause_in, hook=lane.hook.name, seconds=seconds, timeout_s=_ANNOUNCE_S)
                    if error := (await self._connection.ask_all(tell, shards))[1].get(needed):
                        raise error
                    self._fleet_pauses.add(needed, lane.hook.name, until)
                if lane.unannounced_pause == until:
                    lane.unannounced_pause = 0.0

    def follow_pauses(self, shard: Shard, paused: Mapping[str, float | None] | None) -> None:
        self._fleet_pauses.note(shard, paused)
        for hook, lane in self.lanes.items():
            lane.follow_fleet(self._fleet_pauses.seconds_left(hook))
        self.notify()

    async def stop(self, grace_s: float) -> None:
        """Lets running pairs finish for this long, and hands all others back."""
        self._is_stopped = True
        await self._recall(grace_s)

    def _distribute(self, batch: Batch, pairs: dict[str, list[int]], *, force: bool) -> None:
        for hook, indexes in pairs.items():
            lane = self.lanes.get(hook)
            runnable = 0
            if lane and lane.hook.order and not isinstance(batch, LineBatch):
                for index in indexes:
                    batch.line_up(index, hook)
                continue
            if lane and not (self.is_paused or lane.is_paused) and (force or not lane.behind):
                if not isinstance(batch, LineBatch):
                    lane.add(batch, indexes)
                    continue
                # One run's worth. None after an isolation, whose last pair may still be running.
                runnable = lane.run_size if batch.deaths < _SUSPECT_AFTER_DEATHS else 0
                lane.add(batch, indexes[:runnable], batch.waited_s)
            for index in indexes[runnable:]:
                batch.defer(index, hook)

    async def _settle(self, batch: Batch) -> bool:
        """Whether there is more to do. It keeps trying, since giving up would run finished pairs again."""
        settlement, consumer = batch.settlement(), self.held[batch]
        while not batch.lost:
            try:
                async with self._settles[consumer]:
                    # First, or another worker would take what a pause has handed back.
                    await self.announce_pauses(consumer.shard)
                    finished = await consumer.settle(settlement)
            except RedisUnavailable:
                await asyncio.sleep(self._limits.retry_s)
                continue
            self._count_finished(finished or 0)
            return finished is not None and not settlement.is_last
        return False

    async def _recall(self, grace_s: float) -> None:
        lanes = self.lanes.values()
        for lane in lanes:
            lane.defer_waiting()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.until(lambda: all(lane.is_idle for lane in lanes)), grace_s)
        for lane in lanes:
            lane.defer_running()

    async def _isolate(self, batch: Batch) -> bool:
        """Runs a suspect batch a pair at a time with nothing beside it, so that a death has one cause.

        The whole worker waits meanwhile, so it is given a limited time, which doubles with each death.
        """
        allowed_s = self._limits.lease_s * 2 ** min(batch.deaths - _SUSPECT_AFTER_DEATHS, 10)
        pairs = batch.pairs()
        async with self._isolating:
            log.warning("%d workers died holding batch %d; running its pairs one by one", batch.deaths, batch.id)
            await self._recall(allowed_s)
            ends = monotonic() + allowed_s
            for hook in pairs.keys() & self.lanes.keys():
                while pairs[hook] and hook in self.lanes and not self._is_stopped and monotonic() < ends:
                    if not await self._run_alone(batch, pairs[hook].pop(0), self.lanes[hook], ends):
                        return False
        self.notify()
        if batch.open_pairs and not await self._settle(batch):  # Nothing may be blamed from here on.
            return False
        self._distribute(batch, pairs, force=True)
        return True

    async def _run_alone(self, batch: Batch, index: int, lane: PacedLane, ends: float) -> bool:
        batch.alone = (index, lane.hook.name)
        if not await self._settle(batch):
            return False
        lane.add(batch, [index], waited_s=math.inf)
        await _wait(batch.changed, ends - monotonic())
        batch.alone = None
        return True


async def _wait(event: asyncio.Event, timeout_s: float) -> None:
    if not event.is_set():
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await event.wait()
