"""Asking one guard. Whatever is not a plain return refuses the operation."""

import asyncio
import inspect
import re
from collections.abc import Awaitable
from contextvars import Context
from typing import Any

from tenterhook._model.denials import denial_in
from tenterhook._model.failures import is_from_outside
from tenterhook._operations.call import Call
from tenterhook._operations.hook import OperationHook, is_one_line
from tenterhook._operations.tasks import spawn
from tenterhook.errors import CallError, Denied, GuardError

_CODE = re.compile(r"[a-z][a-z0-9_.-]{0,63}")
_MAX_REASON_BYTES = 1024


def ask(guard: OperationHook, call: Call, context: Context) -> Awaitable[None] | None:
    """Raises the refusal, or returns what to await if the guard has not answered yet."""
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
    task = spawn(_error_of(answer), context)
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
