"""Emitted events on their way to a front end: batched, and sent again until they arrive or are rejected."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from time import monotonic

from grpc import StatusCode

from tenterhook._client.backend import Outgoing
from tenterhook._client.ledger import Ledger
from tenterhook._client.retries import pause_after
from tenterhook._model.denials import clip
from tenterhook._model.failures import log
from tenterhook._wire.generated.hook_service_pb2 import Rejection
from tenterhook._wire.status import RETRY

_BATCH_BYTES = 1024 * 1024
# Sending at once would take the interpreter from the caller after every event.
_LINGER_S = 0.005
_WARN_AFTER_S = 2.0
_QUIET_S = 30.0
_TIMEOUT_S = 2.0
_BYTES_PER_S = 1024 * 1024
_BRIEF_RETRIES = 10
_TRY_KEPT_EVERY_S = 0.25

Kept = dict[tuple[str, str], list[Outgoing]]
"""By org and session, the events whose shard is away. Their session's later events wait behind them."""


class NotSent(Exception):
    def __init__(self, code: StatusCode, why: str) -> None:
        super().__init__(why)
        self.code = code


class Outbox:
    """A session has one sender, which has one batch on its way at a time, so its events are accepted in order.

    Its threads make blocking calls and start no others, so that a flush works while the process exits.
    """

    def __init__(
        self,
        send: Callable[[Sequence[Outgoing], float], Sequence[Rejection]],
        ledger: Ledger,
        batch_events: int,
        senders: int,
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
        kept: Kept = {}
        try_kept_at = 0.0
        while not self._stopped.is_set():
            self._deliver(*self._gather(events, arrived, _TRY_KEPT_EVERY_S if kept else None), kept)
            if kept and monotonic() >= try_kept_at and not self._try_kept(kept, events):
                try_kept_at = monotonic() + _TRY_KEPT_EVERY_S

    def _try_kept(self, kept: Kept, events: deque[Outgoing]) -> bool:
        """Sends the first event of as many sessions as make a batch. Returns whether any session may go on."""
        tried: Kept = {}
        size = 0
        for session in list(islice(kept, self._batch_events)):
            if tried and size + len(kept[session][0].payload) > _BATCH_BYTES:
                break
            tried[session] = kept.pop(session)
            size += len(tried[session][0].payload)
        self._deliver([first for first, *_ in tried.values()], size, kept)
        for session, (_, *later) in tried.items():
            if session in kept:
                kept[session] += later
            else:
                events.extendleft(reversed(later))
        return not tried.keys() <= kept.keys()

    def _gather(
        self, events: deque[Outgoing], arrived: threading.Event, timeout_s: float | None
    ) -> tuple[list[Outgoing], int]:
        batch: list[Outgoing] = []
        size = 0
        with suppress(IndexError):
            if not events:
                arrived.clear()
                if not (events or self._stopped.is_set()):  # Either may have changed just before the clear.
                    arrived.wait(timeout_s)
            if len(events) < self._batch_events:
                self._stopped.wait(_LINGER_S)
            while len(batch) < self._batch_events and not (batch and size + len(events[0].payload) > _BATCH_BYTES):
                batch.append(events.popleft())
                size += len(batch[-1].payload)
        return batch, size

    def _deliver(self, batch: list[Outgoing], size: int, kept: Kept) -> None:
        parts, timeout_s = [batch] if batch else [], _TIMEOUT_S + size / _BYTES_PER_S
        began, failures, brief_retries = monotonic(), 0, _BRIEF_RETRIES
        while parts and not self._stopped.is_set():
            if not (part := _not_behind(parts.pop(), kept)):
                continue
            try:
                self._finish(part, self._send(part, timeout_s), kept)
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
                    self._finish(part, [Rejection(message=str(error))], kept)
                    continue
                if monotonic() >= began + _WARN_AFTER_S:
                    self._warn("%d emitted event(s) are waiting for a front end: %s", self._ledger.events, error)
                failures += 1
                self._stopped.wait(pause_after(failures))

    def _finish(self, part: list[Outgoing], rejections: Sequence[Rejection], kept: Kept) -> None:
        if rejections:
            waiting = {each.index for each in rejections if each.code == StatusCode.UNAVAILABLE.value[0]}
            if lost := [each.message for each in rejections if each.index not in waiting]:
                self._ledger.drop("rejected", clip(lost[0], 300), len(lost))
            for event in (event for index, event in enumerate(part) if index in waiting):
                kept.setdefault(_session_of(event), []).append(event)
            if waiting:
                self._warn("the emitted events of some sessions are waiting for their shard of the queue")
            part = [event for index, event in enumerate(part) if index not in waiting]
        self._ledger.release(len(part), sum([len(event.payload) for event in part]))

    def _warn(self, message: str, *args: object) -> None:
        if monotonic() >= self._quiet_until and not self._stopped.is_set():
            self._quiet_until = monotonic() + _QUIET_S
            log.warning(message, *args)


def _not_behind(part: list[Outgoing], kept: Kept) -> list[Outgoing]:
    """The others join their sessions' kept events."""
    if not kept:
        return part
    free: list[Outgoing] = []
    for event in part:
        kept.get(_session_of(event), free).append(event)
    return free


def _session_of(event: Outgoing) -> tuple[str, str]:
    return event.ids.org_id, event.ids.session_id


def _halves(part: list[Outgoing]) -> list[list[Outgoing]]:
    """The first comes last, to be popped first."""
    middle = len(part) // 2
    return [part[middle:], part[:middle]] if middle else [part]
