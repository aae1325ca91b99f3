"""Renews a worker's leases from a thread, so that a hook which blocks the event loop cannot cost them."""

import asyncio
import threading
from collections.abc import Callable, Collection
from contextlib import suppress

from tenterhook_workers.queue.connection import Connection, RedisUnavailable
from tenterhook_workers.queue.consumer import Consumer, WorkerLimits
from tenterhook_workers.runtime.batch import Batch

# A loop that has neither turned nor finished a hook for eight leases is stuck. Counted in this thread's beats, not
# by the clock, so that a process which was only paused is not.
_STUCK_BEATS = 64


class LeaseKeeper:
    def __init__(
        self, connection: Connection, limits: WorkerLimits, held: Collection[Batch], last_active: Callable[[], float]
    ) -> None:
        self._url, self._keys = connection.url, connection.keys
        self._limits = limits
        self._held = held
        self._last_active = last_active
        self._main_loop = asyncio.get_running_loop()
        self._stop = threading.Event()

    def start(self, on_stuck: Callable[[], None]) -> None:
        threading.Thread(target=self._keep, args=[on_stuck], name="leases", daemon=True).start()

    def stop(self) -> None:
        self._stop.set()

    def _keep(self, on_stuck: Callable[[], None]) -> None:
        active_at, still_beats = 0.0, 0
        limits, connection = self._limits, Connection(self._url, self._keys)
        with asyncio.Runner() as runner:
            while not self._stop.wait(limits.beat_s):
                before, active_at = active_at, self._last_active()
                still_beats = still_beats + 1 if active_at == before else 0
                if still_beats >= _STUCK_BEATS:
                    on_stuck()
                elif batches := list(self._held):
                    with suppress(RedisUnavailable, RuntimeError):  # The latter: the main loop has closed.
                        runner.run(self._renew(Consumer(connection, limits), batches))
            runner.run(connection.close())

    async def _renew(self, consumer: Consumer, batches: list[Batch]) -> None:
        for position in await consumer.renew([(batch.id, batch.token) for batch in batches]):
            self._main_loop.call_soon_threadsafe(batches[position].lose)
