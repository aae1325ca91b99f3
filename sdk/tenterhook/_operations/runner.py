"""Running the hooks of an operation around it."""

import asyncio
from collections.abc import Iterable, Sequence
from contextvars import Context, Token, copy_context
from time import monotonic
from types import AsyncGeneratorType
from typing import Any, Self

from tenterhook._model.failures import is_from_outside
from tenterhook._operations.call import Call, Operation, Outcome, Result
from tenterhook._operations.hook import OperationHook
from tenterhook._operations.invoke import TWICE, Awaiting, ask
from tenterhook.errors import CallError, Denied

GRACE_S = 0.05
"""How long a cancelled operation waits for its observers. Slower ones finish without it."""

_UNSET = object()


class Runner:
    """A frozen set of guards and observers, from `Hooks.compile()`. Tasks and threads may share one."""

    __slots__ = ("_hooks", "_policy_revision")

    def __init__(self, hooks: Iterable[OperationHook], policy_revision: str | None) -> None:
        self._policy_revision = policy_revision
        self._hooks: dict[Operation, tuple[list[OperationHook], list[OperationHook]]] = {}
        for hook in hooks:
            self._hooks.setdefault(hook.operation, ([], []))[hook.is_guard].append(hook)

    @property
    def policy_revision(self) -> str | None:
        return self._policy_revision

    def start(self, call: Call) -> "Running":
        """For `async with`, which raises `Denied` or `GuardError` instead of entering if a guard refuses."""
        if not isinstance(call, Call):
            raise CallError(f"start() takes a Call, not a {type(call).__name__}")
        hooks = self._hooks.get(call._operation)
        if not hooks:
            return _UNHOOKED
        running = _Hooked()
        running._call, running._hooks = call, hooks
        return running


class Running:
    """An operation under way. As it stands, one with no hooks."""

    __slots__ = ()

    def record(self, **fields: object) -> None:
        """Fills in the payload for the observers' `Result`: `record(ai_message=reply)`."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        pass


_UNHOOKED = Running()


class _Hooked(Running):
    """It has no `__init__` and drives plain observers itself, since a function call costs as much as most hooks do."""

    __slots__ = ("_begun", "_call", "_hooks", "_recorded", "_started", "_tokens")

    _call: Call
    _hooks: tuple[Sequence[OperationHook], Sequence[OperationHook]]

    def record(self, **fields: object) -> None:
        self._recorded: dict[str, Any] | None = self._recorded | fields if self._recorded else fields

    async def __aenter__(self) -> Self:
        self._begun: list[tuple[OperationHook, Any, Context]] = []
        self._tokens: tuple[Token[Any], ...] = ()
        self._recorded = None
        self._started = monotonic()
        call, begun, inherited = self._call, self._begun, copy_context()
        observing, guarding = self._hooks
        try:
            for hook in observing:
                # Each has a context of its own, so it finishes with the variables that it began with.
                context = inherited.copy()
                try:
                    if hook.is_plain_generator:  # Making one runs none of its code.
                        observer = hook.function(call)
                        context.run(next, observer)
                        begun.append((hook, observer, inherited := context))
                        continue
                    observer = context.run(hook.function, call)
                    if awaits := type(observer) is AsyncGeneratorType:
                        observer = Awaiting(hook, call, observer, context)
                    else:
                        context.run(observer.send, None)
                except StopIteration:  # It has no interest in this call.
                    continue
                except BaseException as failure:
                    if is_from_outside(failure):
                        raise
                    hook.report(call, failure)
                    continue
                begun.append((hook, observer, context))
                if not awaits or await observer.begin():
                    inherited = context
            if inherited:
                for variable, value in inherited.items():
                    if variable.get(_UNSET) is not value:
                        self._tokens += (variable.set(value),)
            for hook in guarding:
                if pending := ask(hook, call, inherited.copy()):
                    await pending
        except BaseException as error:
            await self.__aexit__(None, error, None)
            raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        now, begun = monotonic(), self._begun
        outcome: Outcome = "completed" if error is None else _outcome(error)
        result = Result(self._call, self._recorded, outcome, error, now - self._started)
        leave_by = now + GRACE_S if outcome == "canceled" else None
        interruption: BaseException | None = None
        while begun:
            hook, observer, context = begun.pop()
            if type(observer) is not Awaiting:
                try:
                    # `next` swallows the generator's StopIteration, which is cheaper than catching it.
                    if context.run(next, map(observer.send, (result,)), _UNSET) is not _UNSET:
                        raise CallError(TWICE)
                except BaseException as failure:
                    if is_from_outside(failure):
                        interruption = failure
                    else:
                        hook.report(self._call, failure)
                continue
            task = observer.finish(result)
            # A coroutine that is being closed may not wait.
            while not (task.done() or isinstance(error, GeneratorExit)):
                try:
                    await _wait(task, leave_by)
                    break
                except asyncio.CancelledError as cancellation:
                    interruption, leave_by = cancellation, leave_by or monotonic() + GRACE_S
        for token in self._tokens:
            try:
                token.var.reset(token)
            except ValueError:  # An abandoned generator is closed in another context, where nothing was set.
                break
        if interruption:
            raise interruption


async def _wait(task: asyncio.Task[None], until: float | None) -> None:
    await asyncio.wait([task], timeout=None if until is None else max(0, until - monotonic()))


def _outcome(error: BaseException) -> Outcome:
    if isinstance(error, Denied):
        return "denied"
    return "failed" if isinstance(error, Exception) else "canceled"
