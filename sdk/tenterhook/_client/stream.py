"""One `FireStream`: calls go out as soon as they are made, together if several are waiting."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from queue import SimpleQueue
from time import monotonic
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from tenterhook._history.changes import History
from tenterhook._wire import v1
from tenterhook._wire.generated.hook_service_pb2 import Answer, FireStreamRequest, FireStreamResponse

Listener = Callable[[Answer | None], None]
"""Gets None if the stream ends first."""

_FRAME_CALLS, _FRAME_BYTES = 64, 65_536


class CallStream:
    def __init__(self, channel: grpc.Channel, metadata: Any, on_shared_address: Callable[[], None]) -> None:
        self.is_greeted = self.is_over = False
        """Whether the front end has shown that it serves streams, and whether this one takes no more calls."""
        self.code, self.details = grpc.StatusCode.UNAVAILABLE, "the stream ended"
        self._on_shared_address = on_shared_address
        self._listeners: dict[int, Listener] = {}
        self.numbers = count(1)
        self._outgoing: SimpleQueue[tuple[int, bytes, History | None, float] | int | None] = SimpleQueue()
        method: Any = channel.stream_stream(f"/{v1.SERVICE}/FireStream")
        self._call = method(self._frames(), metadata=metadata)
        threading.Thread(target=self._read, name="tenterhook stream", daemon=True).start()

    def send(self, number: int, request: bytes, history: History | None, ends: float, listener: Listener) -> None:
        self._listeners[number] = listener
        self._outgoing.put((number, request, history, ends))
        if self.is_over and (unanswered := self._listeners.pop(number, None)):
            unanswered(None)

    def cancel(self, number: int) -> None:
        if self._listeners.pop(number, None):
            self._outgoing.put(number)

    def give_up_if_silent(self) -> None:
        """A proxy that buffers would pass nothing until the stream ends."""
        if not self.is_greeted:
            self._call.cancel()

    def _frames(self) -> Iterator[bytes]:
        """Small calls go ahead of large ones."""
        outgoing, large = self._outgoing, deque[Any]()
        while True:
            frame, room = FireStreamRequest(), _FRAME_BYTES
            for _ in range(_FRAME_CALLS):
                if room <= 0 or (outgoing.empty() and (large or room < _FRAME_BYTES)):
                    break
                if (item := outgoing.get()) is None:
                    return
                if isinstance(item, int):
                    frame.cancelled.append(item)
                    room -= 1
                elif (size := len(item[1]) + (sum(map(len, item[2].messages)) if item[2] else 0)) > _FRAME_BYTES:
                    large.append(item)
                else:
                    self._add(frame, *item)
                    room -= size
            if room < _FRAME_BYTES:
                yield frame.SerializeToString()
            if large:
                self._add(frame := FireStreamRequest(), *large.popleft())
                yield frame.SerializeToString()

    def _add(self, frame: Any, number: int, request: bytes, history: History | None, ends: float) -> None:
        if number in self._listeners:
            timeout_ms = min(max(1, int((ends - monotonic()) * 1000)), 2**32 - 1)
            call = frame.calls.add(number=number, timeout_ms=timeout_ms, history=history and history._asdict())
            call.request.MergeFromString(request)

    def _read(self) -> None:
        try:
            for data in self._call:
                frame = FireStreamResponse.FromString(data)
                if not self.is_greeted and frame.shares_address:
                    self._on_shared_address()
                self.is_greeted = True
                self.is_over |= frame.closing
                for answer in frame.answers:
                    if listener := self._listeners.pop(answer.number, None):
                        listener(answer)
        except grpc.RpcError as error:
            self.code, self.details = error.code(), error.details() or ""
        except DecodeError:
            self.code, self.details = grpc.StatusCode.INTERNAL, "its answer does not parse"
        finally:
            self.is_over = True
            self._call.cancel()
            self._outgoing.put(None)
            with suppress(KeyError):
                while True:
                    self._listeners.popitem()[1](None)
