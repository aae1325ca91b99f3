"""The operations, and the read-only records of one's start and end."""

from datetime import UTC, datetime
from enum import StrEnum
from time import time
from typing import Any, Generic, Literal, NamedTuple, NoReturn, TypeVar

from tenterhook._model.frozen import ReadOnlyError
from tenterhook._model.names import suggest
from tenterhook._operations import payloads
from tenterhook.errors import CallError

T = TypeVar("T")

Outcome = Literal["completed", "denied", "failed", "canceled"]


class Operation(StrEnum):
    """Each value is also the name of that operation's payload."""

    TURN = "turn"
    STEP = "step"
    INFERENCE = "inference"
    COMPACTION = "compaction"
    TOOL_CALL = "tool_call"
    GATE_WAIT = "gate_wait"
    TOOL_EXECUTION = "tool_execution"
    JOURNAL_APPEND = "journal_append"


GUARDABLE = (Operation.TURN, Operation.INFERENCE, Operation.COMPACTION, Operation.TOOL_CALL)

_KINDS: dict[str, tuple[Operation, type]] = {}


class Coordinates(NamedTuple):
    """Where an operation happens. An id is empty outside the thing that it names."""

    session_id: str = ""
    loop_id: str = ""
    turn_id: str = ""
    step_id: str = ""


class _Payload(Generic[T]):
    """Raises on another operation's record, so that a guard on the wrong one fails rather than finds nothing."""

    def __init__(self, operation: Operation, kind: type[T]) -> None:
        self._operation = operation
        _KINDS[operation] = operation, kind

    def __get__(self, record: "_Record | None", owner: type) -> T:
        if record is None:
            return self  # type: ignore[return-value]
        if record._operation is not self._operation:
            raise CallError(f"this operation is {record._operation}, so it has no .{self._operation}")
        if record._recorded:  # Put together when first read, since most observers want only the outcome.
            record._payload, record._recorded = payloads.with_fields(record._payload, record._recorded), None
        return record._payload  # type: ignore[no-any-return]

    def __set__(self, record: "_Record", value: NoReturn) -> NoReturn:
        raise ReadOnlyError("a hook can observe or refuse an operation, not change it")


class _Record:
    __slots__ = ("_operation", "_payload", "_recorded")
    _operation: Operation
    _payload: Any
    _recorded: dict[str, Any] | None

    turn = _Payload(Operation.TURN, payloads.TurnData)
    step = _Payload(Operation.STEP, payloads.StepData)
    inference = _Payload(Operation.INFERENCE, payloads.InferenceData)
    compaction = _Payload(Operation.COMPACTION, payloads.CompactionData)
    tool_call = _Payload(Operation.TOOL_CALL, payloads.ToolCallData)
    gate_wait = _Payload(Operation.GATE_WAIT, payloads.GateWaitData)
    tool_execution = _Payload(Operation.TOOL_EXECUTION, payloads.ToolExecutionData)
    journal_append = _Payload(Operation.JOURNAL_APPEND, payloads.JournalAppendData)

    @property
    def operation(self) -> Operation:
        return self._operation


class Call(_Record):
    """An operation as it starts, with its one payload: `Call(Operation.STEP, step=StepData(0))`."""

    __slots__ = ("_agent_name", "_cause", "_coordinates", "_started")

    def __init__(
        self,
        operation: Operation,
        *,
        coordinates: Coordinates = Coordinates(),  # noqa: B008
        agent_name: str = "",
        cause: str = "",
        **payload: object,
    ) -> None:
        try:
            operation, kind = _KINDS[operation]
        except (KeyError, TypeError):
            raise CallError(f"there is no operation {operation!r}; {suggest(str(operation), _KINDS)}") from None
        self._payload = payload.get(operation)
        if type(self._payload) is not kind or len(payload) != 1:
            given = ", ".join(f"{name}={type(value).__name__}" for name, value in payload.items()) or "none"
            raise CallError(f"{operation} takes exactly one payload, {operation}={kind.__name__}; it was given {given}")
        self._operation = operation
        self._recorded = None
        self._coordinates = coordinates
        self._agent_name = agent_name
        self._cause = cause
        self._started = time()

    @property
    def started_at(self) -> datetime:
        return datetime.fromtimestamp(self._started, UTC)

    @property
    def coordinates(self) -> Coordinates:
        return self._coordinates

    @property
    def agent_name(self) -> str:
        return self._agent_name

    @property
    def cause(self) -> str:
        """What set the Turn off, in its caller's words."""
        return self._cause

    def __repr__(self) -> str:
        # No payload: a repr ends up in logs.
        return f"<Call {self._operation} {self._coordinates}>"


class Result(_Record):
    """How an operation ended. Its payload has the fields that are known only at the end."""

    __slots__ = ("_call", "_duration_s", "_error", "_outcome")

    def __init__(
        self,
        call: Call,
        recorded: dict[str, Any] | None,
        outcome: Outcome,
        error: BaseException | None,
        duration_s: float,
    ) -> None:
        self._operation = call._operation
        self._payload = call._payload
        self._recorded = recorded
        self._call = call
        self._outcome = outcome
        self._error = error
        self._duration_s = duration_s

    @property
    def call(self) -> Call:
        return self._call

    @property
    def outcome(self) -> Outcome:
        return self._outcome

    @property
    def error(self) -> BaseException | None:
        """The exception itself. Its text may quote a payload, so classify it before you log it."""
        return self._error

    @property
    def duration_s(self) -> float:
        return self._duration_s

    def __repr__(self) -> str:
        return f"<Result {self._operation} {self._outcome}>"
