"""One tool call, from `pre_tool_call` to `post_tool_call`, and the text that the model gets from it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from time import monotonic
from typing import Any, NamedTuple

from tenterhook._calls.points import Points, inside_tool
from tenterhook._chat.build import Message, parts_of
from tenterhook._chat.messages import parse_arguments, text_of
from tenterhook._model.denials import as_plain_denial, is_for_caller
from tenterhook._model.masking import masked
from tenterhook.errors import Denied, NeedsApproval, PayloadError, TenterhookError


class Replacement(NamedTuple):
    """What the model gets in place of the tool's own result."""

    content: Any
    withheld_by: TenterhookError | None = None


class ToolCall:
    """Call `admit`, run the tool inside `running`, then call `screen`."""

    def __init__(self, points: Points, name: str, call_id: str, conversation: Sequence[Message] | None) -> None:
        """`conversation` ends with the reply that made the call. It is None if the framework has not shown it."""
        self.name, self.id, self._points = name, call_id, points
        self._context = {} if conversation is None else {"Messages": conversation}
        self.arguments: dict[str, Any] = {}
        self.is_rewritten = self._has_run = False
        self.asks: NeedsApproval | None = None
        self.approval_id = ""
        """If it is refused only because an operator has yet to decide."""
        self.refusal: str | None = None
        """What to tell the model, if the call must not run."""
        self._duration_s = 0.0
        self._restored: Mapping[str, str] | None = None

    async def admit(self, arguments: str | Mapping[str, Any], step: int, *, is_offered: bool = True) -> None:
        if objection := await self.ask(arguments, step, is_offered=is_offered):
            self.refuse(objection)

    async def ask(self, arguments: str | Mapping[str, Any], step: int, *, is_offered: bool) -> TenterhookError | None:
        """Why the call must not run. Hooks also see a call to a tool that was not offered, and may deny it."""
        try:
            parsed = parse_arguments(arguments) if isinstance(arguments, str) else _finite(arguments)
            self.arguments = deepcopy(dict(parsed))
            about = {**self._about(), **self._context, "LoopCount": step, "UserID": self._points.user_id}
            got = await self._points.fire("pre_tool_call", about)
        except NeedsApproval as asks:
            if not is_for_caller(asks):  # No framework's pause may stand in for an operator.
                self.approval_id = asks.approval_id
                return as_plain_denial(asks)
            self.asks, got = asks, asks.payload
        except TenterhookError as error:
            return error
        self._restored = got.get("Restored")
        if got["Arguments"] is not self.arguments:
            self.arguments, self.is_rewritten = deepcopy(got["Arguments"]), True
        return None if is_offered else PayloadError("there is no such tool")

    def refuse(self, error: Exception) -> None:
        """The first refusal stands."""
        if self.refusal is None:
            self._points.report("tool_call", error)
            self.refusal, self.asks = explain(error), None

    def hold_to(self, approved: Mapping[str, Any]) -> None:
        """On resuming: the hooks have been asked again, and only what the person saw may run."""
        if self.arguments != approved:
            self.refuse(Denied("changed_since_approval", "the hooks no longer make the call that was approved"))

    @contextmanager
    def running(self) -> Iterator[None]:
        """Unless the tool paused, follow this with `screen` or `screen_error`."""
        started, token, self._has_run = monotonic(), inside_tool.set(self._points), True
        with self._audited_if_cancelled():
            try:
                yield
            finally:
                self._duration_s = monotonic() - started
                inside_tool.reset(token)

    def ran_elsewhere(self) -> None:
        """In place of `running`, for a result that a client brings."""
        self._has_run = True

    async def screen(self, result: Any, failure: BaseException | str | None = None) -> Replacement | None:
        """`failure` is the tool's exception, or a name for it if the framework kept only its text."""
        try:
            with self._audited_if_cancelled():
                sent = {**self._about(), **self._context, "Result": result}
                got = (await self._points.fire("on_tool_result", sent))["Result"]
            are_parts = isinstance(got, list) and isinstance(result, list)
            passed = got if got is result else parts_of(got) if are_parts else as_text(got)
        except TenterhookError as error:
            self._points.report("tool_call", error)
            self.audit(Error=(told := explain(error, has_run=self._has_run)))
            return Replacement(told, error)
        if failure is None:
            self.audit(Result=passed)
        else:  # Only the screened text goes on, since an error may quote what the result would have.
            self.audit(Result=passed, Error=(message := text_of({"content": passed})))
            self._points.report("tool_call", failure, masked(message, self._restored))
        return None if got is result else Replacement(passed)

    async def screen_error(self, error: Exception) -> Replacement | None:
        """If there is a replacement, give that to the model: raised, the error could reach it some other way."""
        text = text_of_failure(error)
        # A sub-agent's denial ends its own run, and not its caller's.
        return await self.screen(text, error) or (Replacement(text) if isinstance(error, Denied) else None)

    def audit(self, **outcome: object) -> None:
        told = {name: masked(value, self._restored) for name, value in {"Arguments": self.arguments, **outcome}.items()}
        self._points.emit("post_tool_call", {**self._about(), "DurationMs": self._duration_s * 1000, **told})

    @contextmanager
    def _audited_if_cancelled(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if not isinstance(error, Exception):  # The tool may have taken effect.
                self.audit(Error=explain(error, has_run=self._has_run))
            raise

    def _about(self) -> dict[str, Any]:
        return {"ToolName": self.name, "ToolCallID": self.id, "Arguments": self.arguments}


def _finite(arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    """A framework parses 1e999 as infinity, which a hook would read as null and the tool as a number."""
    try:
        json.dumps(arguments, allow_nan=False, skipkeys=True, default=str)
    except ValueError:
        raise PayloadError("NaN and infinity are not JSON") from None
    return arguments


def as_text(result: object) -> str:
    if isinstance(result, str):
        return result
    import pydantic_core

    return pydantic_core.to_json(result, serialize_unknown=True).decode()


def explain(error: BaseException, *, has_run: bool = False) -> str:
    """What the model gets in place of a result."""
    # Told that a payment was denied when only its receipt was, a model would pay again.
    ran = "The tool ran, but its result was withheld. " if has_run else ""
    if isinstance(error, Denied):
        return f"{ran}Denied: {error}"
    return f"{ran}Error: {error if isinstance(error, TenterhookError) else type(error).__name__}"


def text_of_failure(error: Exception) -> str:
    """For what a tool itself raised. A denial is that of a sub-agent, or of a check inside the tool."""
    return explain(error) if isinstance(error, Denied) else f"Error: {type(error).__name__}: {error}"


def not_approved() -> Denied:
    return Denied("not_approved", "a person did not approve this call")
