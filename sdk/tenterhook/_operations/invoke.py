"""Running one guard, or one observer that awaits."""

import asyncio
import inspect
import re
from collections.abc import AsyncGenerator, Awaitable, Coroutine
from contextvars import Context
from time import monotonic
from typing import Any, TypeVar

from tenterhook._model.denials import denial_in
from tenterhook._model.failures import is_from_outside
from tenterhook._operations.call import Call, Result
from tenterhook._operations.hook import OperationHook, is_one_line
from tenterhook.errors import CallError, Denied, GuardError

T = TypeVar("T")

TWICE = "an observer yields once, and this one yielded again"

_CODE = re.compile(r"[a-z][a-z0-9_.-]{0,63}")
_MAX_REASON_BYTES = 1024
_tasks: set[asyncio.Task[Any]] = set()


def ask(guard: OperationHook, call: Call, context: Context) -> Awaitable[None] | None:
    """Raises the refusal, or returns what to await if the guard has not answered yet. Only a plain return passes."""
    try:
        answer = context.run(guard.function, call)
    except BaseException as error:
        if is_from_outside(error):
            raise
        refusal = _refusal(guard, call, error)
    else:
        if answer is None:
            return None
        if inspect.isawaitable(answer):
            return _wait(guard, call, answer, context)
        refusal = _refusal(guard, call, _returned(answer))
    raise refusal  # Out here, so that no traceback shows the cause as its context.


async def _wait(guard: OperationHook, call: Call, answer: Awaitable[Any], context: Context) -> None:
    task = _spawn(_error_of(answer), context)
    try:
        error = await asyncio.shield(task)
    finally:
        task.cancel()
    if error is not None:
        raise _refusal(guard, call, error)


async def _error_of(answer: Awaitable[Any]) -> BaseException | None:
    try:
        value = await answer
    except BaseException as error:
        if is_from_outside(error):
            raise
        return error
    return None if value is None else _returned(value)


def _returned(value: object) -> CallError:
    # `return False` and `return Denied(...)` both mean no.
    return CallError(f"a guard returns None or raises Denied, and this one returned a {type(value).__name__}")


def _refusal(guard: OperationHook, call: Call, error: BaseException) -> Denied | GuardError:
    if denial := denial_in(error):
        code, reason = getattr(denial, "code", None), getattr(denial, "reason", None)
        if isinstance(code, str) and _CODE.fullmatch(code) and is_one_line(reason, _MAX_REASON_BYTES):
            return denial
        error = CallError(
            "a denial needs a code of at most 64 bytes of [a-z][a-z0-9_.-]*, "
            f"and a reason of one line, not blank, of at most {_MAX_REASON_BYTES:,} bytes"
        ).with_traceback(denial.__traceback__)
    guard.report(call, error)
    return GuardError(guard.name, error)


class Awaiting:
    """An async observer. Nothing that goes wrong in it reaches the operation.

    It lives in one task, so that an `async with` may span its yield.
    """

    def __init__(self, hook: OperationHook, call: Call, generator: AsyncGenerator[Any, Any], context: Context) -> None:
        loop = asyncio.get_running_loop()
        self._begun: asyncio.Future[bool] = loop.create_future()
        self._result: asyncio.Future[Result] = loop.create_future()
        self._task = _spawn(self._live(hook, call, generator), context)
        self._task.add_done_callback(lambda _: None if self._begun.done() else self._begun.set_result(False))

    async def begin(self) -> bool:
        """Whether it reached its yield."""
        try:
            return await asyncio.shield(self._begun)
        finally:
            if not self._begun.done():
                self._task.cancel()

    def finish(self, result: Result) -> asyncio.Task[None]:
        if not self._result.done():
            self._result.set_result(result)
        return self._task

    async def _live(self, hook: OperationHook, call: Call, generator: AsyncGenerator[Any, Any]) -> None:
        started = monotonic()
        try:
            await generator.asend(None)
            self._begun.set_result(True)
            try:
                result = await self._result
            except asyncio.CancelledError as cancellation:  # The event loop is closing.
                result = Result(call, None, "canceled", cancellation, monotonic() - started)
            await generator.asend(result)
            await generator.aclose()
            raise CallError(TWICE)
        except (StopAsyncIteration, asyncio.CancelledError):
            pass
        except BaseException as error:
            if is_from_outside(error):
                raise
            hook.report(call, error)


def _spawn(work: Coroutine[Any, Any, T], context: Context) -> asyncio.Task[T]:
    """In a task of its own, a hook never receives the operation's cancellation, and so cannot swallow it."""
    task = asyncio.get_running_loop().create_task(work, context=context)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task
