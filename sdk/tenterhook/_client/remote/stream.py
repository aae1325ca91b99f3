"""One `FireStream`: calls go out as soon as they are made, together if several are waiting.

It drives gRPC's core call directly. The public streaming API passes each message through three threads, and waking
them costs more than the call itself. If a release of gRPC changes this interface, calls fall back to `Fire`.
"""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from time import monotonic
from typing import Any, NamedTuple

import grpc
from google.protobuf.message import DecodeError
from grpc._cython import cygrpc  # type: ignore[attr-defined]

from tenterhook._client.backend import Outgoing
from tenterhook._client.remote.versions import fire_request
from tenterhook._client.waiting import after_this_round
from tenterhook._history.changes import History, size_on_wire
from tenterhook._wire import v1
from tenterhook._wire.generated.hook_service_pb2 import Answer, FireStreamRequest, FireStreamResponse

Listener = Callable[[Answer | None], None]
"""Gets None if the stream ends first."""

_METHOD = f"/{v1.SERVICE}/FireStream".encode()
_FRAME_CALLS, _FRAME_BYTES = 64, 65_536
_CODES = {code.value[0]: code for code in grpc.StatusCode}
_OPENED, _SENT, _RECEIVED, _ENDED = range(4)


class _Call(NamedTuple):
    number: int
    event: Outgoing
    history: History | None
    ends: float
    size: int


class CallStream:
    def __init__(self, channel: Any, metadata: Any, on_shared_address: Callable[[], None]) -> None:
        self.is_greeted = self.is_over = False
        """Whether the front end has shown that it serves streams, and whether this one takes no more calls."""
        self.code, self.details = grpc.StatusCode.UNAVAILABLE, "the stream ended"
        self.numbers = count(1)
        self._on_shared_address = on_shared_address
        self._listeners: dict[int, Listener] = {}
        self._small, self._large, self._cancelled = deque[_Call](), deque[_Call](), deque[int]()
        self._lock, self._is_sending, self._was_large = threading.RLock(), False, False
        batches = [
            ((cygrpc.SendInitialMetadataOperation(metadata, 0),), _OPENED),
            ((cygrpc.ReceiveInitialMetadataOperation(0), cygrpc.ReceiveMessageOperation(0)), _RECEIVED),
            ((cygrpc.ReceiveStatusOnClientOperation(0),), _ENDED),
        ]
        self._due = len(batches)
        self._call = channel._channel.segregated_call(0, _METHOD, None, None, metadata, None, batches)
        try:
            threading.Thread(target=self._serve, name="tenterhook stream", daemon=True).start()
        except RuntimeError:  # Exiting. A channel cannot close until its calls' events have been taken.
            self._stop()
            self._serve()

    def send(self, number: int, event: Outgoing, history: History | None, ends: float, listener: Listener) -> None:
        self._listeners[number] = listener
        size = len(event.payload) + size_on_wire(history)
        (self._large if size > _FRAME_BYTES else self._small).append(_Call(number, event, history, ends, size))
        after_this_round(self._flush)
        if self.is_over and (unanswered := self._listeners.pop(number, None)):
            unanswered(None)

    def cancel(self, number: int) -> None:
        if self._listeners.pop(number, None):
            self._cancelled.append(number)
            self._flush()

    def give_up_if_silent(self) -> None:
        """A proxy that buffers would pass nothing until the stream ends."""
        if not self.is_greeted:
            self._stop()

    def _stop(self) -> None:
        self._call.cancel(cygrpc.StatusCode.cancelled, "the client has given up the stream")

    def _flush(self) -> None:
        """gRPC takes one frame at a time. If one is on its way, its end brings us back here."""
        if not self._is_sending:
            with self._lock:
                if not self._is_sending and (self._small or self._large or self._cancelled):
                    self._is_sending = True
                    self._start(cygrpc.SendMessageOperation(self._frame(), 0), _SENT)

    def _frame(self) -> bytes:
        """Frames of small calls take turns with those of one large call."""
        frame, room = FireStreamRequest(), _FRAME_BYTES
        self._was_large = bool(self._large) and not (self._was_large and self._small)
        calls = self._large if self._was_large else self._small
        for _ in range(min(len(calls), _FRAME_CALLS)):
            number, event, history, ends, size = calls.popleft()
            if number in self._listeners:
                timeout_ms = min(max(1, int((ends - monotonic()) * 1000)), 2**32 - 1)
                about = {"request": fire_request(event), "history": history and history._asdict()}
                frame.calls.add(number=number, timeout_ms=timeout_ms, **about)
                if (room := room - size) < 0:
                    break
        for _ in range(min(len(self._cancelled), _FRAME_CALLS)):
            frame.cancelled.append(self._cancelled.popleft())
        return frame.SerializeToString()

    def _start(self, operation: Any, tag: int) -> None:
        with self._lock:
            self._due += self._call.operate((operation,), tag)

    def _serve(self) -> None:
        try:
            while self._due:
                event = self._call.next_event()
                if event.tag == _SENT and event.success:
                    self._is_sending = False
                    self._flush()
                elif event.tag == _RECEIVED and (data := event.batch_operations[-1].message()) is not None:
                    self._receive(data)  # First, so that the callers wake while gRPC is asked for more.
                    self._start(cygrpc.ReceiveMessageOperation(0), _RECEIVED)
                elif event.tag == _ENDED:
                    status = event.batch_operations[0]
                    self.code, self.details = _CODES[status.code()], status.details() or self.details
                    self.is_over = True
                with self._lock:
                    self._due -= 1
        finally:
            self.is_over = True
            with suppress(KeyError):
                while True:
                    self._listeners.popitem()[1](None)

    def _receive(self, data: bytes) -> None:
        try:
            frame = FireStreamResponse.FromString(data)
        except DecodeError:
            self._stop()
            return
        if not self.is_greeted and frame.shares_address:
            self._on_shared_address()
        self.is_greeted = True
        self.is_over |= frame.closing
        for answer in frame.answers:
            if listener := self._listeners.pop(answer.number, None):
                listener(answer)
