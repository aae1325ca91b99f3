"""`on_denial` events on their way to the queue. No reply waits for them."""

import asyncio
from collections import deque
from contextlib import suppress
from itertools import islice

from tenterhook_workers.fleet.metrics import QueueMetrics
from tenterhook_workers.queue.envelope import Envelope
from tenterhook_workers.queue.producer import Producer
from tenterhook_workers.queue.store import RedisUnavailable

MAX_WAITING = 10_000
_AT_ONCE = 256
_RETRY_S = 0.25


class Denials:
    """They wait in memory while Redis is away. Each is under 2 KB, so their number bounds their size."""

    def __init__(self, producer: Producer, metrics: QueueMetrics) -> None:
        self._producer, self._metrics = producer, metrics
        self._waiting: deque[Envelope] = deque()
        self._sender: asyncio.Task[None] | None = None

    def add(self, envelope: Envelope) -> None:
        if len(self._waiting) >= MAX_WAITING:
            self._metrics.count_put(envelope.point, envelope.org_id, "queue_full", 1)
            return
        self._waiting.append(envelope)
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_all())

    async def close(self, timeout_s: float) -> int:
        """Returns how many could not be queued in time."""
        if self._sender:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._sender, timeout_s)
        return len(self._waiting)

    async def _send_all(self) -> None:
        while envelopes := list(islice(self._waiting, _AT_ONCE)):
            try:
                await self._producer.put(envelopes)
            except RedisUnavailable:
                await asyncio.sleep(_RETRY_S)
            else:
                for _ in envelopes:
                    self._waiting.popleft()
