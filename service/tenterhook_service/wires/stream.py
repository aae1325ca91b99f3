"""`FireStream`: many calls on one stream, each served as `Fire` would serve it."""

import asyncio
import math
from functools import partial
from itertools import accumulate, takewhile
from time import monotonic
from typing import Any

import grpc

from tenterhook.host import (
    DETAILS_KEY,
    MSGPACK,
    POINTS,
    Forgotten,
    History,
    Status,
    answer_by,
    v1,
    v1_messages,
    write_fields,
)
from tenterhook_service.frontend.errors import Invalid, Refused
from tenterhook_service.frontend.front_end import FrontEnd
from tenterhook_service.frontend.incoming import Caller, Incoming
from tenterhook_service.wires.rpc import Rpc, headers_of, status_for
from tenterhook_service.wires.v1 import incoming, parse, write_verdict

_MAX_CALLS = 1000
_MAX_NAME_BYTES = 32
_FRAME_BYTES = 65_536
# Past this, a caller who does not read its answers is not read from.
_MAX_UNSENT_BYTES = 4 * 2**20
_CALLS_IN_A_ROUND = 32
_GATHER_S = 0.002
_STOPPING = Status(grpc.StatusCode.UNAVAILABLE, "this front end is stopping: try another")

_Fields = dict[str, Any]
"""Of a protobuf message."""
_UNCHANGED: _Fields = {"response": {}}


class Streams:
    def __init__(self, front_end: FrontEnd, *, shares_address: bool) -> None:
        self._front_end, self._open, self._is_closing = front_end, set[_Stream](), False
        self._greeting = v1_messages.FireStreamResponse(shares_address=shares_address).SerializeToString()

    def handler(self) -> "grpc.RpcMethodHandler[bytes, bytes]":
        return grpc.stream_stream_rpc_method_handler(self._serve)

    def close(self) -> None:
        """Each ends once its calls are answered."""
        self._is_closing = True
        for stream in self._open:
            stream.close()

    async def _serve(self, _: object, context: Any) -> None:
        try:
            stream = _Stream(self._front_end, self._front_end.caller(headers_of(context)), context)
            self._open.add(stream)
            try:
                if self._is_closing:
                    stream.close()
                await stream.serve(self._greeting)
            finally:
                self._open.remove(stream)
        except Refused as refused:
            status = status_for(refused)
            context.set_code(status.code)
            context.set_details(status.message)


class _Stream:
    def __init__(self, front_end: FrontEnd, caller: Caller, context: Any) -> None:
        self._front_end, self._caller, self._context = front_end, caller, context
        self._deadline = Rpc(context).deadline
        self._calls: dict[int, asyncio.Task[None]] = {}
        self._unsent: list[bytes] = []
        self._unsent_bytes = 0
        self._has_news, self._has_room = asyncio.Event(), asyncio.Event()
        self._is_closing = False
        self._unchanged = v1_messages.FireStreamResponse()
        self._unchanged_answer = self._unchanged.answers.add(**_UNCHANGED)

    def close(self) -> None:
        self._is_closing = True
        self._send(v1_messages.FireStreamResponse(closing=True).SerializeToString())

    async def serve(self, greeting: bytes) -> None:
        await self._context.write(greeting)
        reading = asyncio.create_task(self._read())
        reading.add_done_callback(lambda _: self._has_news.set())
        try:
            while self._unsent or self._calls or not (reading.done() or self._is_closing):
                if not self._unsent:
                    self._has_news.clear()
                    await self._has_news.wait()
                    continue
                # A write costs as much as several calls, so while ours wait for the CPU, their answers share one.
                ends = monotonic() + _GATHER_S
                while len(self._unsent) < len(self._calls) and self._front_end.is_busy and monotonic() < ends:
                    await asyncio.sleep(0)
                await self._context.write(self._frame())
            if reading.done():
                reading.result()
        except (grpc.aio.InternalError, grpc.aio.BaseError):  # The caller has gone.
            pass
        finally:
            for task in (reading, *self._calls.values()):
                task.cancel()

    def _frame(self) -> bytes:
        """Frames that are joined are one frame, with all their answers."""
        taken = len([*takewhile(_FRAME_BYTES.__ge__, accumulate(map(len, self._unsent)))]) or 1
        frame = b"".join(self._unsent[:taken])
        del self._unsent[:taken]
        self._unsent_bytes -= len(frame)
        self._has_room.set()
        return frame

    def _send(self, frame: bytes) -> None:
        self._unsent.append(frame)
        self._unsent_bytes += len(frame)
        self._has_news.set()

    async def _read(self) -> None:
        loop = asyncio.get_running_loop()
        while (data := await self._context.read()) is not grpc.aio.EOF:
            frame, arrived = parse(v1_messages.FireStreamRequest, data), monotonic()
            if max(len(frame.calls), len(frame.cancelled)) > _MAX_CALLS:
                raise Invalid(f"a frame holds more than {_MAX_CALLS:,} calls")
            for position, call in enumerate(frame.calls, 1):
                if call.number in self._calls:
                    raise Invalid("two calls that await an answer have the same number")
                self._calls[call.number] = loop.create_task(self._serve_call(call, arrived))
                if position % _CALLS_IN_A_ROUND == 0:
                    await asyncio.sleep(0)
            for number in frame.cancelled:
                if task := self._calls.pop(number, None):
                    task.cancel()
                    self._has_news.set()
            while self._unsent_bytes > _MAX_UNSENT_BYTES:
                self._has_room.clear()
                await self._has_room.wait()

    async def _serve_call(self, call: v1_messages.Call, arrived: float) -> None:
        number, request, code = call.number, call.request, "CANCELLED"
        event = incoming(request.event)
        try:
            try:
                ended = _STOPPING if self._is_closing else await self._fire(call, request, event, arrived)
                code = ended.code.name if isinstance(ended, Status) else "OK"
            except Forgotten:
                ended, code = {"resend": True}, "RESEND"
            except (Exception, asyncio.CancelledError) as error:
                code = (ended := status_for(error)).code.name
            self._calls.pop(number, None)
            self._send(self._frame_of(number, {"failure": _failure(ended)} if isinstance(ended, Status) else ended))
        finally:
            point = event.point if event.point in POINTS else ""
            self._front_end.call_metrics.observe("Fire", point, code, monotonic() - arrived)

    async def _fire(
        self, call: v1_messages.Call, request: v1_messages.FireRequest, event: Incoming, arrived: float
    ) -> Status | _Fields:
        history = None
        if call.HasField("history"):
            given = call.history
            history = History(given.id, given.base, given.keep, given.messages[:], given.forget, given.last_edit)
            if event.encoding != MSGPACK or not 0 < len(history.id) <= _MAX_NAME_BYTES:
                raise Invalid(f"a history needs a payload in msgpack, and an id of 1 to {_MAX_NAME_BYTES} bytes")
        deadline = answer_by(min(self._deadline, arrived + (call.timeout_ms / 1000 or math.inf)))
        encode = write_fields if event.encoding == MSGPACK else partial(write_fields, encoding=event.encoding)
        verdict, edit = await self._front_end.fire(self._caller, event, encode, deadline, history)
        written = write_verdict(verdict, event.encoding, request)
        if isinstance(written, Status):
            return written
        if not (written or edit):
            return _UNCHANGED
        return {"response": v1_messages.FireResponse.FromString(written), "edit": edit and edit._asdict()}

    def _frame_of(self, number: int, fields: _Fields) -> bytes:
        if fields is _UNCHANGED:  # As most are. Writing one message again costs a fraction of making another.
            self._unchanged_answer.number = number
            return self._unchanged.SerializeToString()
        return v1_messages.FireStreamResponse(answers=[{"number": number, **fields}]).SerializeToString()


def _failure(status: Status) -> _Fields:
    trailers = dict(status.trailers)
    denial = v1_messages.Denial.FromString(data) if (data := trailers.get(v1.DENIAL_KEY)) else None
    details = trailers.get(DETAILS_KEY, b"")
    return {"code": status.code.value[0], "message": status.message, "details": details, "denial": denial}
