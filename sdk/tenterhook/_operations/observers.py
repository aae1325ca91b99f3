"""Driving async observers. Nothing that goes wrong in one reaches the operation."""

import asyncio
from collections.abc import AsyncGenerator
from contextvars import Context
from time import monotonic
from typing import Any

from tenterhook._model.failures import is_from_outside
from tenterhook._operations.call import Call, Result
from tenterhook._operations.hook import OperationHook
from tenterhook._operations.tasks import spawn
from tenterhook.errors import CallError

TWICE = "an observer yields once, and this one yielded again"


class Awaiting:
    """An async observer. It lives in one task, so that an `async with` may span its yield."""

    def __init__(self, hook: OperationHook, call: Call, generator: AsyncGenerator[Any, Any], context: Context) -> None:
        loop = asyncio.get_running_loop()
        self._begun: asyncio.Future[bool] = loop.create_future()
        self._result: asyncio.Future[Result] = loop.create_future()
        self._task = spawn(self._live(hook, call, generator), context)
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
