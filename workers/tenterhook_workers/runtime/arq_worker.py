"""arq's worker, changed where it would poll, stop on a Redis error, or make round trips that it can do without."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import arq.worker
from arq.connections import ArqRedis

from tenterhook_workers.queue.connection import RedisUnavailable
from tenterhook_workers.queue.consumer import Consumer
from tenterhook_workers.runtime.dispatcher import Dispatcher

_WINDOW = 16
# A job that was locked by another worker, or that failed, must not leave those behind it waiting for the sweep.
_LOOK_AGAIN_S = 0.02
_NO_TIMEOUT_S = 10 * 365 * 86400


class ArqWorker(arq.worker.Worker):
    """arq finds and runs a job, one at a time. The job only points at a batch; our lease says who owns that."""

    def __init__(
        self, consumer: Consumer, dispatcher: Dispatcher, spawn: Callable[[Coroutine[Any, Any, None]], object]
    ) -> None:
        connection = consumer.connection
        super().__init__(
            [arq.worker.func(self._take_batches, name="batch", max_tries=2**31)],
            queue_name=connection.keys.jobs,
            redis_pool=ArqRedis(connection.redis.connection_pool),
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
        self._spawn = spawn
        logging.getLogger("arq").setLevel(logging.ERROR)

    async def main(self) -> None:
        while True:
            await self.notified.wait()
            await self._dispatcher.until(lambda: self._dispatcher.has_room)
            self.notified.clear()
            # Whoever sweeps reports the trouble, and sets `notified` again.
            with suppress(RedisUnavailable):
                async with self._consumer.connection.operation():
                    await self._poll_iteration()
            if self.tasks:
                # Not awaited itself, since arq would swallow our cancellation.
                (ended,), _ = await asyncio.wait(self.tasks.values())
                self.tasks.clear()
                ended.result()

    async def start_jobs(self, job_ids: list[bytes]) -> None:
        """arq's own takes four round trips to lock a job, and leaks a slot on each Redis error."""
        if job_ids and (job := await self._consumer.lock(job_ids)):
            self.tasks[job] = self.loop.create_task(self.run_job(job, 0))
        if len(job_ids) > 1:
            self.loop.call_later(_LOOK_AGAIN_S, self.notified.set)

    async def run_job(self, job_id: str, score: int) -> None:
        # A job that this loses is replaced by the sweep. arq's own commands have no deadline but this one.
        with suppress(RedisUnavailable):
            async with self._consumer.connection.operation() as self._deadline:
                await super().run_job(job_id, score)

    async def finish_job(self, *_: Any) -> None:
        """Taking the batch has removed the job. If it could not be taken, the job should stay for another try."""

    async def heart_beat(self) -> None:
        """The sweep is our heartbeat."""

    async def _take_batches(self, ctx: dict[Any, Any], *batch_id: Any, **_: Any) -> None:
        """The job's own, and then those that wait behind it, each in one round trip rather than four."""
        if self._deadline.expired():
            return
        self._deadline.reschedule(None)
        dispatcher = self._dispatcher
        with suppress(RedisUnavailable):
            more = await self._take((batch_id[0], ctx["job_id"]))
            while more:
                await dispatcher.until(lambda: dispatcher.has_room or dispatcher.is_paused)
                if dispatcher.is_paused:
                    self.notified.set()
                    return
                more = await self._take(None)

    async def _take(self, job: tuple[int, str] | None) -> bool:
        taken, more = await self._consumer.take(job)
        if taken:
            self._spawn(self._dispatcher.run_and_settle(self._dispatcher.accept(taken)))
        return more


def _job_for(batch_id: bytes) -> dict[str, Any]:
    """A job's key holds only its batch's id."""
    return {"f": "batch", "a": (int(batch_id),), "k": {}, "t": None, "et": 0}
