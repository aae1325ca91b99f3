"""arq's worker, changed where it would poll, stop on a Redis error, or make round trips that it can do without."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

import arq.worker
from arq import constants
from arq.connections import ArqRedis
from redis.asyncio import Redis

from tenterhook_workers.queue.connection import RedisUnavailable
from tenterhook_workers.queue.consumer import Consumer
from tenterhook_workers.runtime.dispatcher import Dispatcher

_WINDOW = 16
# A job that was locked by another worker, or that failed, must not leave those behind it waiting for the sweep.
_LOOK_AGAIN_S = 0.02
_STAY_S, _MOST_MISSES = 1.0, 4
_JOB_KEYS = constants.job_key_prefix, constants.retry_key_prefix, constants.in_progress_key_prefix
_NO_TIMEOUT_S = 10 * 365 * 86400


class ArqWorker(arq.worker.Worker):
    """arq finds and runs a shard's jobs, one at a time. A job only points at a batch; our lease says who owns it."""

    def __init__(self, consumer: Consumer, dispatcher: Dispatcher) -> None:
        super().__init__(
            [arq.worker.func(self._take_batches, name="batch", max_tries=2**31)],
            queue_name=consumer.shard.keys.jobs,
            redis_pool=ArqRedis(consumer.shard.redis.connection_pool),
            handle_signals=False,
            job_timeout=_NO_TIMEOUT_S,
            keep_result=0,
            queue_read_limit=_WINDOW,
            job_deserializer=_job_for,
            log_results=False,
        )
        self.notified = asyncio.Event()
        """Set it when there may be a job."""
        self._consumer = consumer
        self._dispatcher = dispatcher
        logging.getLogger("arq").setLevel(logging.ERROR)

    async def main(self) -> None:
        while True:
            await self.notified.wait()
            await self._dispatcher.until(lambda: self._dispatcher.has_room)
            self.notified.clear()
            # Whoever sweeps reports the trouble, and sets `notified` again.
            with suppress(RedisUnavailable):
                await self._consumer.shard.call(self._poll)
            if self.tasks:
                # Not awaited itself, since arq would swallow our cancellation.
                (ended,), _ = await asyncio.wait(self.tasks.values())
                self.tasks.clear()
                ended.result()

    async def _poll(self, client: Redis) -> None:
        self.pool.connection_pool = client.connection_pool  # The shard may have moved.
        await self._poll_iteration()

    async def start_jobs(self, job_ids: list[bytes]) -> None:
        """arq's own takes four round trips to lock a job, and leaks a slot on each Redis error."""
        if job_ids and (job := await self._consumer.lock(job_ids)):
            self.tasks[job] = self.loop.create_task(self.run_job(job, 0))
        if len(job_ids) > 1:
            self.loop.call_later(_LOOK_AGAIN_S, self.notified.set)

    async def run_job(self, job_id: str, score: int) -> None:
        # A job that this loses is replaced by the sweep. arq's own commands have no deadline but this one.
        with suppress(RedisUnavailable):
            async with self._consumer.shard.operation() as self._deadline:
                await super().run_job(job_id, score)

    async def finish_job(self, *_: Any) -> None:
        """Taking the batch has removed the job. If it could not be taken, the job should stay for another try."""

    async def finish_failed_job(self, job_id: str, result_data: bytes | None) -> None:
        """arq's own also writes a key of another slot. The sweep gives the batch a new job, if it still needs one."""
        shard = self._consumer.shard
        with suppress(RedisUnavailable):
            await shard.call(lambda client: client.zrem(shard.keys.jobs, job_id))
            await shard.call(lambda client: client.delete(*(kind + job_id for kind in _JOB_KEYS)))

    async def heart_beat(self) -> None:
        """The sweep is our heartbeat."""

    async def _take_batches(self, ctx: dict[Any, Any], *batch_id: Any, **_: Any) -> None:
        """The job's own, and then those that wait behind it or soon follow, each in one round trip rather than four."""
        if self._deadline.expired():
            return
        self._deadline.reschedule(None)
        dispatcher = self._dispatcher
        job: tuple[int, str] | None = batch_id[0], ctx["job_id"]
        misses = 0
        with suppress(RedisUnavailable, TimeoutError):
            while True:
                async with dispatcher.intake.turn():
                    if dispatcher.is_paused and not job:
                        self.notified.set()
                        return
                    self.notified.clear()
                    taken, more = await self._consumer.take(job)
                    if taken:
                        dispatcher.accept(self._consumer, taken)
                job = None
                # One that keeps coming second stands back, or every worker would ask for every batch.
                misses = 0 if taken or more else min(misses + 1, _MOST_MISSES)
                if misses:
                    await asyncio.sleep(_LOOK_AGAIN_S * 2 ** (misses - 1))
                if not (more or dispatcher.is_paused):
                    async with asyncio.timeout(_STAY_S):
                        await self.notified.wait()


def _job_for(batch_id: bytes) -> dict[str, Any]:
    """A job's key holds only its batch's id."""
    return {"f": "batch", "a": (int(batch_id),), "k": {}, "t": None, "et": 0}
