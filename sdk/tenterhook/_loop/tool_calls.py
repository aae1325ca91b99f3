"""One tool call as operations, with the gate. It always yields a result."""

from collections.abc import Awaitable, Callable, Sequence

from tenterhook._calls.tool_call import Replacement, ToolCall
from tenterhook._calls.tool_text import as_text, not_approved, text_of_failure
from tenterhook._chat.build import Message, tool_result
from tenterhook._chat.messages import ToolUse
from tenterhook._loop import callbacks
from tenterhook._loop.scope import Scope
from tenterhook._loop.tools import Tool
from tenterhook._model.frozen import freeze
from tenterhook._operations.call import Operation
from tenterhook._operations.payloads import GateWaitData, ToolCallData, ToolExecutionData
from tenterhook.errors import NeedsApproval

Gate = Callable[[GateWaitData], bool | Awaitable[bool]]


async def result_of(
    scope: Scope, asked: ToolUse, conversation: Sequence[Message], tool: Tool | None, gate: Gate | None, step: int
) -> Message:
    """`tool` is None unless the request offered it."""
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
        approved = await callbacks.call(gate, waiting) is True  # The answer "no" is truthy.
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
                text = as_text(await callbacks.call(tool.function, **keywords))
            execution.record(result=text)
    except Exception as error:
        failure, text = error, text_of_failure(error)
    passed = await call.screen(text, failure) or Replacement(text)
    return passed.content, passed.withheld_by or failure
