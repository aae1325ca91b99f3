"""One try of a call at one front end, on a stream or as a call of its own, and what its status means."""

from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any, Self, TypeVar

from google.protobuf.message import DecodeError
from grpc import StatusCode

from tenterhook._client.backend import Answer, Outgoing, Unreachable
from tenterhook._client.remote.front_ends import FrontEnd
from tenterhook._client.remote.stream import CallStream
from tenterhook._client.remote.versions import answer_in
from tenterhook._client.waiting import Pending
from tenterhook._history.changes import Edit
from tenterhook._model.denials import clip
from tenterhook._wire.status import DETAILS_KEY, RETRY, refusal_in
from tenterhook.errors import HookFailed, PayloadError, TenterhookError, Unavailable

T = TypeVar("T")

_ENDED = "the client is closed, or the process is exiting"
# A DEADLINE_EXCEEDED this close to our own deadline is our own, not a front end's report of a slow hook.
_OWN_DEADLINE_S = 0.01
_CODES = {code.value[0]: code for code in RETRY}


class Attempt(Pending[T]):
    front_end: FrontEnd

    def __init__(self, ends: float, on_end: Callable[[], object]) -> None:
        super().__init__()
        self._ends, self._on_end = ends, on_end
        self._stop: Callable[[], object] | None = None

    def run(self, start: Callable[[Self], None]) -> None:
        try:
            start(self)
        except ValueError:  # Its connection has just been closed, or replaced.
            self.fail(Unreachable(_ENDED))
        except RuntimeError:
            self.fail(Unavailable(_ENDED))

    def cancel(self) -> None:
        if self._stop and not self.outcomes:
            self._on_end()
            self._stop()
            self.front_end.heard(StatusCode.CANCELLED)

    def fail(self, error: TenterhookError) -> None:
        self._on_end()
        self.end(error)

    def unary(self, method: str, request: bytes, metadata: Any, read: Callable[[bytes], T]) -> None:
        def ended(call: Any) -> None:
            if call.code() is StatusCode.OK:
                self._succeed(read, call.result())
            else:
                self._refused(call.code(), call.details(), dict(call.trailing_metadata() or ()).get(DETAILS_KEY, b""))

        call = self.front_end.method(method).future(request, self._ends - monotonic(), metadata)
        self._stop = call.cancel
        call.add_done_callback(ended)

    def streamed(
        self, stream: CallStream, event: Outgoing, unary: Callable[[Self], None], *, is_resend: bool = False
    ) -> None:
        self._stop = partial(stream.cancel, number := next(stream.numbers))
        history = event.sent.history(whole=is_resend) if event.sent else None
        stream.send(number, event, history, self._ends, partial(self._answered, stream, event, unary, is_resend))

    def _answered(
        self, stream: CallStream, event: Outgoing, unary: Callable[[Self], None], is_resend: bool, answer: Any
    ) -> None:
        if answer is not None and answer.resend and event.sent and not is_resend:
            self.streamed(stream, event, unary, is_resend=True)
        elif answer is None and not stream.is_greeted and stream.code is not StatusCode.UNAVAILABLE:
            self.run(unary)
        elif answer is None:  # Whatever ended the stream was not about this call.
            self._refused(StatusCode.UNAVAILABLE, stream.details, b"")
        elif answer.HasField("response"):
            self._succeed(_read_answer, answer)  # type: ignore[arg-type]
        else:
            failure = answer.failure
            self._refused(_CODES.get(failure.code, StatusCode.UNKNOWN), failure.message, failure.details)

    def _succeed(self, read: Callable[[Any], T], reply: Any) -> None:
        self.front_end.heard(StatusCode.OK)
        self._on_end()
        try:
            self.end(read(reply))
        except Unavailable as error:
            self.fail(error)
        except (DecodeError, PayloadError):
            self.fail(Unavailable(f"the answer of {self.front_end.address} does not parse"))

    def _refused(self, code: StatusCode, message: str | None, details: bytes) -> None:
        failure: TenterhookError | None = refusal_in(details)
        if failure is None:  # Another implementation says no more than its status.
            about = described(code, message, self.front_end)
            if code is StatusCode.FAILED_PRECONDITION:
                (failure := HookFailed("")).add_note(about)
            elif code is StatusCode.DEADLINE_EXCEEDED and monotonic() < self._ends - _OWN_DEADLINE_S:
                failure = HookFailed("", "timeout")
            else:
                failure = (Unreachable if RETRY[code] == "always" else Unavailable)(about)
        self.front_end.heard(code if isinstance(failure, Unreachable) else StatusCode.OK)
        self.fail(failure)


def _read_answer(answer: Any) -> Answer:
    changes, asks, _ = answer_in(answer.response)
    edit = answer.edit
    return Answer(changes, asks, Edit(edit.id, edit.keep, edit.sources[:], edit.messages[:]) if edit.id else None)


def described(code: StatusCode, message: str | None, front_end: FrontEnd) -> str:
    hint = '; if it serves only v0alpha1, give wire="v0alpha1"' if code is StatusCode.UNIMPLEMENTED else ""
    return f"{front_end.address}: {code.name}: {clip(message or '', 300)}{hint}"
