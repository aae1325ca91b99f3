"""Each hook's backlog: its retries, and pairs that had to wait. Feeding it to the hook, and capping it.

These batches get no arq job, since arq's one queue cannot know which worker has a hook, or room for it.
"""

import asyncio
import logging
from contextlib import suppress
from time import monotonic

from tenterhook_workers.queue.connection import RedisUnavailable
from tenterhook_workers.queue.consumer import MAX_EVENTS, Consumer, Which
from tenterhook_workers.queue.dead import BACKLOG_FULL, HOOK_MISSING, Failure
from tenterhook_workers.queue.snapshot import Snapshot
from tenterhook_workers.runtime.batch import Batch
from tenterhook_workers.runtime.dispatcher import Dispatcher
from tenterhook_workers.runtime.pacing import PacedLane
from tenterhook_workers.runtime.turnstile import Turnstile

log = logging.getLogger("tenterhook")

MISSING_HOOK_GRACE_S = 3600
# Long enough for the only worker that has a hook to restart.
_MISSING_IS_DOWN_AFTER_LEASES = 2


class Backlogs:
    """In one shard."""

    def __init__(self, consumer: Consumer, dispatcher: Dispatcher) -> None:
        self.taking = 0
        """How many takes are under way."""
        self._consumer = consumer
        self._dispatcher = dispatcher
        self._notified: dict[str, asyncio.Event] = {}
        self._explained: set[tuple[str, str]] = set()
        self._missing_since: dict[str, float] = {}

    def wake(self, hook: str) -> None:
        if hook in self._notified:
            self._notified[hook].set()

    async def feed(self, lane: PacedLane, turnstile: Turnstile) -> None:
        """Until the lane is retired."""
        notified = self._notified.setdefault(lane.hook.name, asyncio.Event())
        due_in_s: float | None = 0
        while True:
            if due_in_s != 0:
                with suppress(TimeoutError):
                    async with asyncio.timeout(due_in_s):
                        await notified.wait()
            if not self._consumer.shard.is_away:
                lane.due_in.add(self)
            async with turnstile.turn():
                if self._dispatcher.lanes.get(lane.hook.name) is not lane:
                    return
                notified.clear()
                try:
                    _, due_in_s = await self._take(lane.hook.name, lane.pairs_wanted(), lane.run_size)
                except RedisUnavailable:
                    due_in_s = self._consumer.limits.beat_s
            if due_in_s != 0:
                lane.due_in.discard(self)
                lane.behind = lane.behind and bool(lane.due_in)

    async def review(self, fleet: Snapshot) -> bool:
        """Turns what must not stay queued into dead letters. Returns whether there may be more of it."""
        served = {hook for worker in fleet.workers for hook in worker["hooks"]}
        # Equal shares for the hooks with a backlog, and one more for all that are healthy.
        shares = len(fleet.backlogs) + 1
        room = 0 if fleet.held_letters else fleet.max_dead_letters - fleet.dead_letters
        now, patience_s = monotonic(), _MISSING_IS_DOWN_AFTER_LEASES * self._consumer.limits.lease_s
        self._missing_since = {hook: self._missing_since.get(hook, now) for hook in fleet.backlogs.keys() - served}
        buried = 0
        for hook, backlog in fleet.backlogs.items():
            self.wake(hook)  # In case a notification was lost.
            lane = self._dispatcher.lanes.get(hook)
            is_down, failure = lane and lane.is_down, BACKLOG_FULL
            if hook in fleet.paused:
                is_down = True
            elif hook not in served:
                is_down, failure = now - self._missing_since[hook] > patience_s, HOOK_MISSING
                if now - self._missing_since[hook] < self._consumer.limits.beat_s:
                    continue  # Other workers may not have swept this shard since it was empty.
                self._explain(hook, "no worker has hook %s: its pairs wait, and become dead letters after an hour")
                if backlog.overdue_seconds > MISSING_HOOK_GRACE_S:
                    buried += await self._bury(hook, 1, "oldest", HOOK_MISSING)
                    continue
            if is_down and room > buried and fleet.max_queued:
                excess = max(
                    backlog.events - fleet.max_queued // shares,
                    (backlog.bytes - fleet.max_queued_bytes // shares) * backlog.events // backlog.bytes,
                )
                if excess > 0:
                    self._explain(
                        hook,
                        "hook %s is down or paused, and past its share of the queue: the excess becomes dead letters",
                    )
                    buried += await self._bury(hook, min(excess, room - buried, 8 * MAX_EVENTS), "largest", failure)
        for hook, lane in self._dispatcher.lanes.items():
            if lane.behind:  # Other workers may have emptied its backlog, and only a look can tell it so.
                self.wake(hook)
        self._explained = {each for each in self._explained if each[0] in fleet.backlogs}
        return buried > 0

    async def _bury(self, hook: str, pairs: int, which: Which, failure: Failure) -> int:
        batches, _ = await self._take(hook, pairs, min(pairs, MAX_EVENTS), which, failure)
        buried = sum(len(batch.entries) for batch in batches)
        await self._dispatcher.until(lambda: self._dispatcher.held.keys().isdisjoint(batches))
        return buried

    async def _take(
        self, hook: str, pairs: int, of_a_line: int, which: Which = "due", bury_as: Failure | None = None
    ) -> tuple[list[Batch], float | None]:
        dispatcher = self._dispatcher
        self.taking += 1
        try:
            taken, due_in_s = await self._consumer.take_backlog(hook, pairs, of_a_line, which)
            batches = [dispatcher.accept(self._consumer, each, from_backlog=True, bury_as=bury_as) for each in taken]
        finally:
            self.taking -= 1
            dispatcher.notify()
        return batches, due_in_s

    def _explain(self, hook: str, message: str) -> None:
        if (hook, message) not in self._explained:
            self._explained.add((hook, message))
            log.warning(message, hook)
