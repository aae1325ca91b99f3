"""Emitted events on their way to a front end: batched, and sent again until they arrive."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic

from tenterhook._client.attempts import pause_after
from tenterhook._client.backend import Outgoing
from tenterhook._client.ledger import Ledger
from tenterhook._model.failures import log
from tenterhook.errors import Unavailable

_BATCH_BYTES = 1024 * 1024
# Sending at once would take the interpreter from the caller after every event.
_LINGER_S = 0.005
_WARN_AFTER_S = 2.0
_QUIET_S = 30.0


class Outbox:
    """Its threads make blocking calls and start no others, so that a flush works while the process exits."""

    def __init__(
        self, send: Callable[[Sequence[Outgoing]], None], ledger: Ledger, batch_events: int, senders: int
    ) -> None:
        self._send, self._ledger, self._batch_events = send, ledger, batch_events
        self._events: deque[Outgoing] = deque()
        self._arrived, self._stopped = threading.Event(), threading.Event()
        self._gathering = threading.Lock()
        self._quiet_until = 0.0
        self._threads: list[threading.Thread] = []
        for _ in range(senders):
            with suppress(RuntimeError):  # Exiting. What cannot be sent is counted when the client closes.
                (thread := threading.Thread(target=self._serve, name="tenterhook sender", daemon=True)).start()
                self._threads.append(thread)

    def add(self, event: Outgoing) -> None:
        self._events.append(event)
        if not self._arrived.is_set():
            self._arrived.set()

    def stop(self) -> None:
        self._stopped.set()
        self._arrived.set()
        self._events.clear()

    def join(self, timeout_s: float) -> None:
        ends = monotonic() + timeout_s
        for thread in self._threads:
            thread.join(max(0, ends - monotonic()))

    def _serve(self) -> None:
        while not self._stopped.is_set():
            self._deliver(*self._gather())

    def _gather(self) -> tuple[list[Outgoing], int]:
        events, size = self._events, 0
        batch: list[Outgoing] = []
        with self._gathering, suppress(IndexError):
            if not events:
                self._arrived.clear()
                if not (events or self._stopped.is_set()):  # Either may have changed just before the clear.
                    self._arrived.wait()
            if len(events) < self._batch_events:
                self._stopped.wait(_LINGER_S)
            while len(batch) < self._batch_events and not (batch and size + len(events[0].payload) > _BATCH_BYTES):
                batch.append(events.popleft())
                size += len(batch[-1].payload)
        return batch, size

    def _deliver(self, batch: list[Outgoing], size: int) -> None:
        began, failures = monotonic(), 0
        while batch and not self._stopped.is_set():
            try:
                self._send(batch)
            except Unavailable as error:
                if monotonic() >= max(began + _WARN_AFTER_S, self._quiet_until) and not self._stopped.is_set():
                    self._quiet_until = monotonic() + _QUIET_S
                    log.warning("%d emitted event(s) are waiting for a front end: %s", self._ledger.events, error)
                failures += 1
                self._stopped.wait(pause_after(failures))
            else:
                self._ledger.release(len(batch), size)
                return
