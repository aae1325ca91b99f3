"""arq's worker, changed only where it would lose a slot, stop on a Redis error, or poll."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

import arq.worker
from arq.connections import ArqRedis

from tenterhook_workers.consumer import Consumer
from tenterhook_workers.dispatcher import Dispatcher
from tenterhook_workers.store import RedisUnavailable

# One batch can be on its way from Redis while the one before it runs.
_OPENING_AT_ONCE = 2
_WINDOW = 16
# When other workers have locked every job in the window, those behind it come into view this soon.
_ALL_LOCKED_S = 0.02
_NO_TIMEOUT_S = 10 * 365 * 86400


class ArqWorker(arq.worker.Worker):
    """arq finds and runs a job. The job only points at a batch; our lease says who owns that."""

    def __init__(self, consumer: Consumer, dispatcher: Dispatcher) -> None:
        store = consumer.store
        super().__init__(
            [arq.worker.func(self._run_batch, name="batch", max_tries=2**31)],
            queue_name=store.keys.jobs,
            redis_pool=ArqRedis(store.redis.connection_pool),
            handle_signals=False,
            job_timeout=_NO_TIMEOUT_S,
            keep_result=0,
            queue_read_limit=_WINDOW,
            job_deserializer=_job_for,
            log_results=False,
        )
        self.news = asyncio.Event()
        """Set it when there may be a job."""
        self._consumer = consumer
        self._dispatcher = dispatcher
        self._opening: dict[str, asyncio.Timeout | None] = {}
        logging.getLogger("arq").setLevel(logging.ERROR)

    async def main(self) -> None:
        while True:
            await self.news.wait()
            await self._dispatcher.until(self._has_room)
            self.news.clear()
            # Whoever sweeps reports the trouble, and sets `news` again.
            with suppress(RedisUnavailable):
                async with self._consumer.store.operation() as self._poll_deadline:
                    await self._poll_iteration()

    async def start_jobs(self, job_ids: list[bytes]) -> None:
        """Each as there is room. arq's own takes four round trips to lock one, and leaks a slot on a Redis error."""
        self._poll_deadline.reschedule(None)
        found = [job for job in map(bytes.decode, job_ids) if job not in self.tasks]
        recheck_s = _ALL_LOCKED_S
        while found:
            await self._dispatcher.until(self._has_room)
            if (position := await self._consumer.lock(found)) is None:
                break
            job, *found = found[position:]
            self._opening[job] = None
            self.tasks[job] = self.loop.create_task(self.run_job(job, 0))
            recheck_s = 0
        if len(job_ids) == _WINDOW:
            self.loop.call_later(recheck_s, self.news.set)

    async def run_job(self, job_id: str, score: int) -> None:
        try:
            # A job that this loses is replaced by the sweep. arq's own commands have no deadline but this one.
            with suppress(RedisUnavailable):
                async with self._consumer.store.operation() as self._opening[job_id]:
                    await super().run_job(job_id, score)
        finally:
            self._opened(job_id)

    async def finish_job(self, *_: Any) -> None:
        """Taking the batch has removed the job. If it could not be taken, the job should stay for another try."""

    async def heart_beat(self) -> None:
        """The sweep is our heartbeat."""

    def _has_room(self) -> bool:
        return len(self._opening) < _OPENING_AT_ONCE and self._dispatcher.has_room

    def _opened(self, job_id: str) -> None:
        self._opening.pop(job_id, None)
        self._dispatcher.notify()

    async def _run_batch(self, ctx: dict[Any, Any], *batch_id: Any, **_: Any) -> None:
        job_id = ctx["job_id"]
        if not (deadline := self._opening.get(job_id)) or deadline.expired():
            return
        deadline.reschedule(None)
        try:
            taken = await self._consumer.take(batch_id[0], job_id)
        except RedisUnavailable:
            return
        batch = taken and self._dispatcher.accept(taken)
        del taken  # The batch has its own copy, which it frees as it goes.
        self._opened(job_id)
        if batch:
            await self._dispatcher.see_through(batch)


def _job_for(batch_id: bytes) -> dict[str, Any]:
    """A job's key holds only its batch's id."""
    return {"f": "batch", "a": (int(batch_id),), "k": {}, "t": None, "et": 0}
