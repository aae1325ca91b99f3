"""What a hook receives and what it may return."""

from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime
from typing import Any, ClassVar, Generic, NamedTuple, NoReturn, Self, TypedDict, TypeVar, overload

from tenterhook._model.aliases import refuse_aliases
from tenterhook._model.frozen import ReadOnlyError, freeze
from tenterhook._model.payload import DOCUMENTED, Payload
from tenterhook.errors import PayloadError

T = TypeVar("T")

_JSON_NAMES: dict[type, str] = {
    str: "a string",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    list: "an array",
    dict: "an object",
}


class Header(NamedTuple):
    """All that an event has besides its payload."""

    id: str
    time: float
    point: str
    org_id: str
    agent_id: str
    session_id: str
    dry_run: bool = False


class Field(Generic[T]):
    """A typed property for one field of the payload. A `kind` of `object` admits any value."""

    def __init__(self, name: str, kind: type) -> None:
        DOCUMENTED.add(name)
        self.name = name
        self.kind = kind
        self._empty = freeze(kind()) if kind is not object else None
        self._usual = {kind, type(self._empty)} if kind is not object else set()

    @overload
    def __get__(self, event: None, owner: type) -> Self: ...
    @overload
    def __get__(self, event: "Event", owner: type) -> T: ...
    def __get__(self, event: "Event | None", owner: type) -> Any:
        if event is None:
            return self
        fields = event._payload.documented
        value = event._payload.field(self.name) if fields is None else fields.get(self.name)
        if type(value) in self._usual:
            return value
        if value is not None:
            return self.check(value)
        if event._payload.read_only:  # An async hook guards nothing, and its event is stored already.
            refuse_aliases(event._payload, self.name)
            return self._empty
        return None if self.kind is object else self.kind()

    def __set__(self, event: "Event", value: NoReturn) -> NoReturn:
        raise ReadOnlyError(f"an event is read-only: to change it, return {{{self.name!r}: ...}}")

    def check(self, value: Any) -> Any:
        kind = self.kind
        if isinstance(value, kind) and not (kind is int and isinstance(value, bool)):
            return value
        if kind is float and type(value) is int:
            return float(value)
        if kind is int and type(value) is float and value.is_integer():
            return int(value)
        found = next((name for each, name in _JSON_NAMES.items() if isinstance(value, each)), "null")
        raise PayloadError(f"{self.name} must be {_JSON_NAMES[kind]}, not {found}")


class Event:
    """One firing of a point, as one hook sees it."""

    __slots__ = ("_attempt", "_ends", "_header", "_payload", "_takes", "_trace", "_work")
    _ends: float
    """The `time.monotonic` at which the hook runs out of time."""
    _takes: dict[bytes, int]
    """How often this run has taken from each counter and key."""
    _work: Any
    """At a blocking point, the call's `Work`."""
    _fields: ClassVar[dict[str, Field[Any]]] = {}

    def __init_subclass__(cls) -> None:
        cls._fields = {each.name: each for each in vars(cls).values() if isinstance(each, Field)}

    def __init__(
        self, header: Header, payload: Payload, attempt: int = 1, trace: Mapping[str, str] | None = None
    ) -> None:
        self._trace = trace
        self._header = header
        self._payload = payload
        self._attempt = attempt

    @property
    def id(self) -> str:
        """The same on every attempt, so a hook can de-duplicate on it."""
        return self._header.id

    @property
    def time(self) -> datetime:
        """When the event was accepted, in UTC."""
        return datetime.fromtimestamp(self._header.time, UTC)

    @property
    def point(self) -> str:
        return self._header.point

    @property
    def org_id(self) -> str:
        return self._header.org_id

    @property
    def agent_id(self) -> str:
        return self._header.agent_id

    @property
    def session_id(self) -> str:
        return self._header.session_id

    @property
    def dry_run(self) -> bool:
        """True under `tenterhook replay --dry-run`, where the call is only a recording: cause no side effects."""
        return self._header.dry_run

    @property
    def attempt(self) -> int:
        """From 1."""
        return self._attempt

    @property
    def payload(self) -> dict[str, Any]:
        """Every field, known or not, under the caller's spellings."""
        return self._payload.whole()

    def __repr__(self) -> str:
        # No payload: a repr ends up in logs.
        return f"<{type(self).__name__} id={self.id!r} org_id={self.org_id!r} attempt={self.attempt}>"


class _InConversation(Event):
    __slots__ = ()
    messages: Field[list[dict[str, Any]]]

    @overload
    async def map_messages(self, function: Callable[[dict[str, Any]], Awaitable[T]]) -> list[T]: ...
    @overload
    async def map_messages(self, function: Callable[[dict[str, Any]], T]) -> list[T]: ...
    async def map_messages(self, function: Callable[[dict[str, Any]], Any]) -> list[Any]:
        """`[function(message) for message in event.messages]`, but each result is remembered for this org.

        The function is plain or async, and must depend on the message alone. A failure is not remembered.
        """
        return await self._work.map(function, self.messages, self._payload)  # type: ignore[no-any-return]


class OnSessionStart(Event):
    """A session is about to begin."""

    __slots__ = ()
    model = Field[str]("Model", str)
    system_prompt = Field[str]("SystemPrompt", str)
    tools = Field[list[Any]]("Tools", list)
    metadata = Field[dict[str, Any]]("Metadata", dict)
    user_id = Field[str]("UserID", str)


class OnSessionStartOut(TypedDict, total=False):
    Model: str
    SystemPrompt: str
    Tools: list[Any]
    Metadata: dict[str, Any]


class PreLLMCall(_InConversation):
    """A request is about to go to a model."""

    __slots__ = ()
    model = Field[str]("Model", str)
    messages = Field[list[dict[str, Any]]]("Messages", list)
    """The conversation, in the OpenAI chat format, with the system prompt."""
    tools = Field[list[Any]]("Tools", list)
    """The tool definitions that the model is offered."""
    loop_count = Field[int]("LoopCount", int)
    """How many model calls this turn has made."""
    user_id = Field[str]("UserID", str)


class PreLLMCallOut(TypedDict, total=False):
    Model: str
    Messages: list[dict[str, Any]]
    Tools: list[Any]


class PostToolCall(Event):
    """A tool has run."""

    __slots__ = ()
    tool_name = Field[str]("ToolName", str)
    tool_call_id = Field[str]("ToolCallID", str)
    arguments = Field[dict[str, Any]]("Arguments", dict)
    result = Field[Any]("Result", object)
    error = Field[str]("Error", str)
    duration_ms = Field[float]("DurationMs", float)


class OnError(Event):
    """Something failed in the agent."""

    __slots__ = ()
    stage = Field[str]("Stage", str)
    """Where it failed, such as `llm_call` or `tool_call`."""
    error_type = Field[str]("ErrorType", str)
    message = Field[str]("Message", str)


class PreToolCall(_InConversation):
    """A tool is about to run."""

    __slots__ = ()
    arguments = Field[dict[str, Any]]("Arguments", dict)
    tool_name = Field[str]("ToolName", str)
    tool_call_id = Field[str]("ToolCallID", str)
    """Models reuse these, so do not use one as a key."""
    loop_count = Field[int]("LoopCount", int)
    user_id = Field[str]("UserID", str)
    messages = Field[list[dict[str, Any]]]("Messages", list)
    """The conversation, ending with the reply that made this call."""
    restored = Field[dict[str, str]]("Restored", dict)
    """For each placeholder that a hook replaced, the real value."""


class PreToolCallOut(TypedDict, total=False):
    Arguments: dict[str, Any]
    Restored: dict[str, str]


class OnToolResult(_InConversation):
    """A tool's result is about to go to the model."""

    __slots__ = ()
    result = Field[Any]("Result", object)
    tool_name = Field[str]("ToolName", str)
    tool_call_id = Field[str]("ToolCallID", str)
    arguments = Field[dict[str, Any]]("Arguments", dict)
    messages = Field[list[dict[str, Any]]]("Messages", list)
    """The conversation, ending with the reply that made the call."""
    restored = Field[dict[str, str]]("Restored", dict)
    """For each placeholder whose real value is in the arguments, that value."""


class OnToolResultOut(TypedDict, total=False):
    Result: Any
    Restored: dict[str, str]


class OnLLMResponse(_InConversation):
    """A model's reply is about to be used."""

    __slots__ = ()
    message = Field[dict[str, Any]]("Message", dict)
    """The reply, as an assistant's message."""
    model = Field[str]("Model", str)
    partial = Field[bool]("Partial", bool)
    """True while the reply is still arriving. Only a hook with `holdback` sees that."""
    messages = Field[list[dict[str, Any]]]("Messages", list)
    """The conversation, without this reply."""
    restored = Field[dict[str, str]]("Restored", dict)
    """For each placeholder that a hook replaced, the real value."""


class OnLLMResponseOut(TypedDict, total=False):
    Message: dict[str, Any]
    Restored: dict[str, str]


class PostLLMCall(Event):
    """A model has replied."""

    __slots__ = ()
    model = Field[str]("Model", str)
    message = Field[dict[str, Any]]("Message", dict)
    input_tokens = Field[int]("InputTokens", int)
    output_tokens = Field[int]("OutputTokens", int)
    usage_details = Field[dict[str, int]]("UsageDetails", dict)
    """Counts that may have a price of their own, such as `cache_read_tokens`."""
    duration_ms = Field[float]("DurationMs", float)


class OnDenial(Event):
    """A hook denied a call, or would have in shadow mode. It has that call's org, agent and session."""

    __slots__ = ()
    denied_point = Field[str]("Point", str)
    """The point of the call that was denied."""
    hook = Field[str]("Hook", str)
    code = Field[str]("Code", str)
    reason = Field[str]("Reason", str)
    shadow = Field[bool]("Shadow", bool)
    """True if the hook is in shadow mode, so that the call went ahead."""
    revision = Field[str]("Revision", str)
    """The revision of the hooks and policies that were in force."""


class OnApproval(Event):
    """An operator was asked about a call, or has decided, or did not in time. It has that call's ids."""

    __slots__ = ()
    approval_id = Field[str]("ApprovalID", str)
    status = Field[str]("Status", str)
    """`pending`, then `approved`, `rejected` or `expired`."""
    tool_name = Field[str]("ToolName", str)
    arguments = Field[dict[str, Any]]("Arguments", dict)
    hook = Field[str]("Hook", str)
    code = Field[str]("Code", str)
    reason = Field[str]("Reason", str)
    requested_at = Field[str]("RequestedAt", str)
    """In ISO 8601, in UTC."""
    decided_by = Field[str]("DecidedBy", str)
    """Only a decision has this field and the next two."""
    decided_at = Field[str]("DecidedAt", str)
    decision_reason = Field[str]("DecisionReason", str)


class OnQuotaWarning(Event):
    """A quota has reached its `warn_at`. It has the ids of the call at which that was seen."""

    __slots__ = ()
    policy = Field[str]("Policy", str)
    """The quota's name."""
    unit = Field[str]("Unit", str)
    """`tokens`, `calls` or `dollars`."""
    per = Field[str]("Per", str)
    """`org`, `agent` or `session`."""
    used = Field[float]("Used", float)
    limit = Field[float]("Limit", float)
    resets_at = Field[str]("ResetsAt", str)
    """When the window ends, in ISO 8601, in UTC."""


class OnVerdict(Event):
    """A blocking call has been answered, or a shadow hook has objected to one. It has that call's org and session."""

    __slots__ = ()
    judged_point = Field[str]("Point", str)
    """The point of the blocking call."""
    call_id = Field[str]("CallID", str)
    """That call's event id."""
    called_at = Field[float]("CalledAt", float)
    """In seconds since 1970."""
    outcome = Field[str]("Outcome", str)
    """`allowed`, `rewritten`, `denied`, `asked` or `failed`."""
    hook = Field[str]("Hook", str)
    code = Field[str]("Code", str)
    reason = Field[str]("Reason", str)
    shadow = Field[bool]("Shadow", bool)
    revision = Field[str]("Revision", str)
    duration_ms = Field[float]("DurationMs", float)
    steps = Field[list[dict[str, Any]]]("Steps", list)
    """For each hook that changed or refused the call: `Hook`, `Outcome` and `Changes`."""
    messages = Field[list[dict[str, Any]]]("Messages", list)
    """At `pre_llm_call`, the messages that are new since the session's last call."""
