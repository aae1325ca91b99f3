"""One tool call, from `pre_tool_call` to `post_tool_call`."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from time import monotonic
from typing import Any, NamedTuple

from tenterhook._loop.messages import text_of
from tenterhook._loop.tool_text import as_text, explain, parse_arguments, text_of_failure
from tenterhook.errors import Denied, NeedsApproval, PayloadError, TenterhookError
from tenterhook.integrations._shared.chat import parts_of
from tenterhook.integrations._shared.governor import Run, calling_run


class Replacement(NamedTuple):
    """What the model gets in place of the tool's own result."""

    content: Any
    is_withheld: bool = False


class ToolCall:
    def __init__(self, run: Run, name: str, call_id: str) -> None:
        self.name, self.id = name, call_id
        self.arguments: dict[str, Any] = {}
        self.is_rewritten = False
        self.asks: NeedsApproval | None = None
        self.refusal: str | None = None
        """What to tell the model, if the call must not run."""
        self._run = run

    async def admit(self, arguments: str | Mapping[str, Any], step: int, *, is_offered: bool = True) -> None:
        try:
            self.arguments = deepcopy(
                dict(parse_arguments(arguments) if isinstance(arguments, str) else _finite(arguments))
            )
            about = {**self._about(), "LoopCount": step, "UserID": self._run.user_id}
            try:
                got = await self._run.fire("pre_tool_call", about)
            except NeedsApproval as asks:
                self.asks, got = asks, asks.payload
            if not is_offered:  # Only now, so that a hook's denial is recorded, and the model is told why.
                raise PayloadError("there is no such tool")
            if got["Arguments"] is not self.arguments:
                self.arguments, self.is_rewritten = deepcopy(got["Arguments"]), True
        except TenterhookError as error:
            self.refuse(error)

    def refuse(self, error: Exception) -> None:
        """The first refusal stands."""
        if self.refusal is None:
            self._run.report("tool_call", error)
            self.refusal, self.asks = explain(error), None

    def hold_to(self, approved: Mapping[str, Any]) -> None:
        """On resuming: the hooks have been asked again, and only what the person saw may run."""
        if self.arguments != approved:
            self.refuse(Denied("changed_since_approval", "the hooks no longer make the call that was approved"))

    @contextmanager
    def running(self) -> Iterator[None]:
        """Unless the tool paused, follow this with `screen` or `screen_error`."""
        started, token = monotonic(), calling_run.set(self._run)
        try:
            yield
        except BaseException as error:
            if not isinstance(error, Exception):  # Cancelled, perhaps after it took effect.
                self._duration_s = monotonic() - started
                self.audit(Error=explain(error, has_run=True))
            raise
        finally:
            self._duration_s = monotonic() - started
            calling_run.reset(token)

    async def screen(self, result: Any, failure: BaseException | str | None = None) -> Replacement | None:
        """`failure` is the tool's exception, or a name for it if the framework kept only its text."""
        try:
            got = (await self._run.fire("on_tool_result", {**self._about(), "Result": result}))["Result"]
            passed = got if got is result else parts_of(got) if _are_parts(got, result) else as_text(got)
        except TenterhookError as error:
            self._run.report("tool_call", error)
            self.audit(Error=explain(error, has_run=True))
            return Replacement(explain(error, has_run=True), is_withheld=True)
        if failure is None:
            self.audit(Result=passed)
        else:  # Only the screened text goes on, since an error may quote what the result would have.
            message = text_of({"content": passed})
            self.audit(Result=passed, Error=message)
            if not isinstance(failure, Denied):
                kind = failure if isinstance(failure, str) else type(failure).__name__
                self._run.session.emit("on_error", {"Stage": "tool_call", "ErrorType": kind, "Message": message})
        return None if got is result else Replacement(passed)

    async def screen_error(self, error: Exception) -> Replacement | None:
        """If there is a replacement, give that to the model: raised, the error could reach it some other way."""
        text = text_of_failure(error)
        # A sub-agent's denial ends its own run, and not its caller's.
        return await self.screen(text, error) or (Replacement(text) if isinstance(error, Denied) else None)

    def audit(self, **outcome: object) -> None:
        self._run.session.emit("post_tool_call", {**self._about(), "DurationMs": self._duration_s * 1000, **outcome})

    def _about(self) -> dict[str, Any]:
        return {"ToolName": self.name, "ToolCallID": self.id, "Arguments": self.arguments}


def _finite(arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    """A framework parses 1e999 as infinity, which a hook would read as null and the tool as a number."""
    try:
        json.dumps(arguments, allow_nan=False, skipkeys=True, default=str)
    except ValueError:
        raise PayloadError("NaN and infinity are not JSON") from None
    return arguments


def _are_parts(got: object, sent: object) -> bool:
    return isinstance(got, list) and isinstance(sent, list)
