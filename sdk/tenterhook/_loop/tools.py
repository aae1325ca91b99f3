"""Typed functions as tools, and one call to a tool as operations, with the gate."""

import asyncio
import inspect
import json
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Annotated, Any, get_type_hints

from tenterhook._calls.tool_call import Replacement, ToolCall, as_text, not_approved, text_of_failure
from tenterhook._chat.build import Message, tool_result, tool_spec
from tenterhook._chat.messages import ToolUse
from tenterhook._loop.scope import Scope
from tenterhook._model.frozen import freeze
from tenterhook._model.functions import is_async
from tenterhook._operations.call import Operation
from tenterhook._operations.payloads import GateWaitData, ToolCallData, ToolExecutionData
from tenterhook.errors import ConfigError, NeedsApproval, PayloadError

Gate = Callable[[GateWaitData], bool | Awaitable[bool]]

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Tool:
    """A function's schema, and the check of its arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            import pydantic  # Here, so that `import tenterhook` stays light.
        except ImportError:
            raise ConfigError("tools need Pydantic: install the `tools` extra of tenterhook-sdk") from None

        named = function.func if isinstance(function, partial) else function
        self.function = function
        self.name: str = getattr(function, "__name__", getattr(named, "__name__", ""))
        if not callable(function) or not _NAME.fullmatch(self.name):
            raise ConfigError(f"a tool is a function named with 1 to 64 of A-Z a-z 0-9 _ -, and {function!r} is not")
        parameters = dict(inspect.signature(function).parameters)
        # What a partial has bound is not the model's to choose.
        self._bound = frozenset(function.keywords if isinstance(function, partial) else ())
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        if any(each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL) for each in parameters.values()):
            raise ConfigError(f"tool {self.name!r} must take its arguments by name")
        asked = [each for each in parameters.values() if each.kind != each.VAR_KEYWORD and each.name not in self._bound]
        # Aliased, since a parameter may be called `schema` or `_id`, which a model's field may not.
        self._names = {f"field_{number}": each.name for number, each in enumerate(asked)}
        try:
            hints = get_type_hints(named, include_extras=True)
            fields: dict[str, Any] = {
                field: (
                    Annotated[hints.get(each.name, Any), pydantic.Field(alias=each.name)],
                    ... if each.default is each.empty else each.default,
                )
                for field, each in zip(self._names, asked, strict=True)
            }
            config = pydantic.ConfigDict(extra="allow" if takes_any else "forbid")
            self._arguments = pydantic.create_model(self.name, __config__=config, **fields)
            schema = self._arguments.model_json_schema()
        except (NameError, pydantic.PydanticUserError) as error:
            raise ConfigError(f"tool {self.name!r} has a type that cannot be described in JSON: {error}") from None
        for part in (schema, *schema["properties"].values()):
            part.pop("title", None)
        self.spec: Mapping[str, Any] = freeze(tool_spec(self.name, inspect.getdoc(named), schema))

    def keywords(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Strictly: were "5000" taken for 5000, the tool would get a value that no guard had seen."""
        import pydantic

        try:
            valid = self._arguments.model_validate_json(json.dumps(arguments), strict=True)
        except pydantic.ValidationError as error:
            faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:10])
            raise PayloadError(f"invalid arguments: {'; '.join(faults)}") from None
        extra = {name: value for name, value in (valid.model_extra or {}).items() if name not in self._bound}
        return extra | {name: getattr(valid, field) for field, name in self._names.items()}


async def result_of(
    scope: Scope, asked: ToolUse, conversation: Sequence[Message], tool: Tool | None, gate: Gate | None, step: int
) -> Message:
    """There is always one. `tool` is None unless the request offered it."""
    call, text = ToolCall(scope.points, asked.name, asked.id, conversation), None
    objection = await call.ask(asked.arguments or "", step, is_offered=tool is not None)
    try:
        # A call that is refused already is still an operation, so that observers see every call.
        async with scope.start(Operation.TOOL_CALL, ToolCallData(call.name, call.id, call.arguments)) as operation:
            if objection := objection or (None if gate else call.asks):
                raise objection
            assert tool
            keywords = tool.keywords(call.arguments)
            if call.asks and gate:
                await _wait_at(gate, scope, call, call.asks)
            text, failure = await _execute(scope, call, tool, keywords)
            operation.record(result=text)
            if failure:
                raise failure
    except Exception as error:
        if text is None:
            call.refuse(error)
    return freeze(tool_result(call.id, call.name, call.refusal or text))  # type: ignore[no-any-return]


async def _wait_at(gate: Gate, scope: Scope, call: ToolCall, asks: NeedsApproval) -> None:
    waiting = GateWaitData(call.name, call.id, call.arguments, asks.code, asks.reason)
    async with scope.start(Operation.GATE_WAIT, waiting) as operation:
        approved = await call_function(gate, waiting) is True  # The answer "no" is truthy.
        operation.record(approved=approved)
    if not approved:
        raise not_approved()


async def _execute(
    scope: Scope, call: ToolCall, tool: Tool, keywords: dict[str, object]
) -> tuple[str, Exception | None]:
    """What the model gets, and the error if it is no result."""
    data, failure = ToolExecutionData(call.name, call.id, call.arguments), None
    try:
        async with scope.start(Operation.TOOL_EXECUTION, data) as execution:
            with call.running():
                text = as_text(await call_function(tool.function, **keywords))
            execution.record(result=text)
    except Exception as error:
        failure, text = error, text_of_failure(error)
    passed = await call.screen(text, failure) or Replacement(text)
    return passed.content, passed.withheld_by or failure


async def call_function(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls the user's tool, gate or `context=`, which may be plain or async.

    A plain function gets a thread of its own: in a pool, a few that wait for a person would stall the rest.
    """
    task = asyncio.current_task()
    assert task
    try:
        if is_async(function):
            value = function(*args, **kwargs)
        else:
            thread = ThreadPoolExecutor(1, "tenterhook tool")
            running = thread.submit(copy_context().run, _plainly, function, args, kwargs)
            thread.shutdown(wait=False)
            value = await asyncio.wrap_future(running)
        return await value if inspect.isawaitable(value) else value
    except (asyncio.CancelledError, SystemExit) as error:
        if task.cancelling() and isinstance(error, asyncio.CancelledError):
            raise
        raise RuntimeError(f"it raised {type(error).__name__}") from error


def _plainly(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return function(*args, **kwargs)
    except StopIteration as error:  # A future cannot hold this one, and would never finish.
        raise RuntimeError("it raised StopIteration") from error
