"""Emitted events on their way to a front end: batched, and sent again until they arrive or are rejected."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic

from grpc import StatusCode

from tenterhook._client.attempts import pause_after
from tenterhook._client.backend import Outgoing
from tenterhook._client.ledger import Ledger
from tenterhook._model.denials import clip
from tenterhook._model.failures import log
from tenterhook._wire.status import RETRY

_BATCH_BYTES = 1024 * 1024
# Sending at once would take the interpreter from the caller after every event.
_LINGER_S = 0.005
_WARN_AFTER_S = 2.0
_QUIET_S = 30.0
_TIMEOUT_S = 2.0
_BYTES_PER_S = 1024 * 1024
_BRIEF_RETRIES = 10


class NotSent(Exception):
    def __init__(self, code: StatusCode, why: str) -> None:
        super().__init__(why)
        self.code = code


class Outbox:
    """A session has one sender, which has one batch on its way at a time, so its events are accepted in order.

    Its threads make blocking calls and start no others, so that a flush works while the process exits.
    """

    def __init__(
        self, send: Callable[[Sequence[Outgoing], float], list[str]], ledger: Ledger, batch_events: int, senders: int
    ) -> None:
        self._send, self._ledger, self._batch_events = send, ledger, batch_events
        self._queues = [(deque[Outgoing](), threading.Event()) for _ in range(senders)]
        self._stopped = threading.Event()
        self._quiet_until = 0.0
        self._threads: list[threading.Thread] = []
        for queue in self._queues:
            thread = threading.Thread(target=self._serve, args=queue, name="tenterhook sender", daemon=True)
            with suppress(RuntimeError):  # Exiting. What cannot be sent is counted when the client closes.
                thread.start()
                self._threads.append(thread)

    def add(self, event: Outgoing) -> None:
        events, arrived = self._queues[hash(event.ids.session_id) % len(self._queues)]
        events.append(event)
        if not arrived.is_set():
            arrived.set()

    def stop(self) -> None:
        self._stopped.set()
        for events, arrived in self._queues:
            arrived.set()
            events.clear()

    def join(self, timeout_s: float) -> None:
        ends = monotonic() + timeout_s
        for thread in self._threads:
            thread.join(max(0, ends - monotonic()))

    def _serve(self, events: deque[Outgoing], arrived: threading.Event) -> None:
        while not self._stopped.is_set():
            self._deliver(*self._gather(events, arrived))

    def _gather(self, events: deque[Outgoing], arrived: threading.Event) -> tuple[list[Outgoing], int]:
        batch: list[Outgoing] = []
        size = 0
        with suppress(IndexError):
            if not events:
                arrived.clear()
                if not (events or self._stopped.is_set()):  # Either may have changed just before the clear.
                    arrived.wait()
            if len(events) < self._batch_events:
                self._stopped.wait(_LINGER_S)
            while len(batch) < self._batch_events and not (batch and size + len(events[0].payload) > _BATCH_BYTES):
                batch.append(events.popleft())
                size += len(batch[-1].payload)
        return batch, size

    def _deliver(self, batch: list[Outgoing], size: int) -> None:
        parts, timeout_s = [batch] if batch else [], _TIMEOUT_S + size / _BYTES_PER_S
        began, failures, brief_retries = monotonic(), 0, _BRIEF_RETRIES
        while parts and not self._stopped.is_set():
            part = parts.pop()
            try:
                self._finish(part, self._send(part, timeout_s))
            except NotSent as error:
                retry = RETRY[error.code]
                if error.code is StatusCode.DEADLINE_EXCEEDED:  # Hooks may need longer for it before storage.
                    parts += _halves(part)
                    timeout_s *= 2 if monotonic() - began >= timeout_s else 1
                elif retry == "always" or (retry == "briefly" and (brief_retries := brief_retries - 1) >= 0):
                    parts.append(part)
                elif len(part) > 1:  # One event may be the cause, or a proxy's lower limit on size.
                    parts += _halves(part)
                    continue
                else:
                    self._finish(part, [str(error)])
                    continue
                if monotonic() >= max(began + _WARN_AFTER_S, self._quiet_until) and not self._stopped.is_set():
                    self._quiet_until = monotonic() + _QUIET_S
                    log.warning("%d emitted event(s) are waiting for a front end: %s", self._ledger.events, error)
                failures += 1
                self._stopped.wait(pause_after(failures))

    def _finish(self, part: list[Outgoing], rejections: list[str]) -> None:
        if rejections:
            self._ledger.drop("rejected", clip(rejections[0], 300), len(rejections))
        self._ledger.release(len(part), sum([len(event.payload) for event in part]))


def _halves(part: list[Outgoing]) -> list[list[Outgoing]]:
    """The first comes last, to be popped first."""
    middle = len(part) // 2
    return [part[middle:], part[:middle]] if middle else [part]
