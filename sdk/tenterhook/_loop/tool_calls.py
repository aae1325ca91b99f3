"""One tool call, from `pre_tool_call` through the gate to `post_tool_call`. It always yields a result."""

from collections.abc import Awaitable, Callable, Mapping
from time import monotonic
from typing import Any

from tenterhook._loop import callbacks
from tenterhook._loop.scope import Scope
from tenterhook._loop.tool_text import as_text, explain, not_approved, parse_arguments, text_of_failure
from tenterhook._loop.tools import Tool
from tenterhook._model.frozen import freeze
from tenterhook._operations.call import Operation
from tenterhook._operations.payloads import GateWaitData, Message, ToolCallData, ToolExecutionData
from tenterhook.errors import NeedsApproval, PayloadError, TenterhookError

Gate = Callable[[GateWaitData], bool | Awaitable[bool]]


class ToolCall:
    def __init__(self, scope: Scope, asked: Mapping[str, Any], tool: Tool | None, gate: Gate | None, step: int) -> None:
        """`tool` is None unless the request offered it."""
        self._scope, self._tool, self._gate, self._step = scope, tool, gate, step
        self._id, self._name, self._unparsed = asked["id"], asked["function"]["name"], asked["function"]["arguments"]
        self._arguments: Mapping[str, Any] = {}
        self._has_run = False
        self._text: str | None = None
        """What the model gets, once `on_tool_result` has passed it."""

    async def result(self) -> Message:
        try:
            await self._call()
        except Exception as error:
            self._scope.points.report("tool_call", error, self._text)
            if self._text is None:
                self._text = explain(error, has_run=self._has_run)
        return freeze({"role": "tool", "tool_call_id": self._id, "name": self._name, "content": self._text})  # type: ignore[no-any-return]

    async def _call(self) -> None:
        objection = await self._objection()
        # A call that is refused already is still an operation, so that observers see every call.
        async with self._scope.start(Operation.TOOL_CALL, ToolCallData(self._name, self._id, self._arguments)) as call:
            if objection and not (isinstance(objection, NeedsApproval) and self._gate):
                raise objection
            assert self._tool
            keywords = self._tool.keywords(self._arguments)
            if isinstance(objection, NeedsApproval) and self._gate:
                await self._wait_at(self._gate, objection)
            try:
                await self._execute(self._tool, keywords)
            finally:
                call.record(result=self._text)

    async def _objection(self) -> Exception | None:
        """Hooks see a call to a tool that was not offered too, so that their denial is recorded and told."""
        asks = None
        try:
            self._arguments = parse_arguments(self._unparsed)
            about = {**self._about(), "LoopCount": self._step, "UserID": self._scope.user_id}
            self._arguments = freeze((await self._scope.points.fire("pre_tool_call", about))["Arguments"])
        except NeedsApproval as request:
            self._arguments, asks = freeze(request.payload["Arguments"]), request
        except TenterhookError as error:
            return error
        return asks if self._tool else PayloadError("there is no such tool")

    async def _wait_at(self, gate: Gate, asks: NeedsApproval) -> None:
        waiting = GateWaitData(self._name, self._id, self._arguments, asks.code, asks.reason)
        async with self._scope.start(Operation.GATE_WAIT, waiting) as operation:
            approved = await callbacks.call(gate, waiting) is True  # The answer "no" is truthy.
            operation.record(approved=approved)
        if not approved:
            raise not_approved()

    async def _execute(self, tool: Tool, keywords: dict[str, Any]) -> None:
        started, failure = monotonic(), None
        audit = self._about()
        try:
            try:
                data = ToolExecutionData(self._name, self._id, self._arguments)
                async with self._scope.start(Operation.TOOL_EXECUTION, data) as execution:
                    self._has_run = True
                    text = as_text(await callbacks.call(tool.function, **keywords))
                    execution.record(result=text)
            except Exception as error:
                failure, text = error, text_of_failure(error)
            finally:
                audit["DurationMs"] = (monotonic() - started) * 1000
            # An error's text is screened too, since it may quote what the result would have.
            got = await self._scope.points.fire("on_tool_result", {**self._about(), "Result": text})
            self._text = audit["Result"] = as_text(got["Result"])
            if failure:
                raise failure
        except BaseException as error:
            audit["Error"] = self._text or explain(error, has_run=self._has_run)
            raise
        finally:
            self._scope.points.emit("post_tool_call", audit)

    def _about(self) -> dict[str, Any]:
        return {"ToolName": self._name, "ToolCallID": self._id, "Arguments": self._arguments}
