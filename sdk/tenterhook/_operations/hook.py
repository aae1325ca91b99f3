"""One registered guard or observer, checked once."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tenterhook._model.failures import FailureLog
from tenterhook._model.functions import check_takes_one
from tenterhook._operations.call import GUARDABLE, Call, Operation
from tenterhook.errors import ConfigError

MAX_REVISION_BYTES = 128


@dataclass(frozen=True, slots=True)
class OperationHook:
    operation: Operation
    function: Callable[[Call], Any]
    is_guard: bool
    name: str
    place: str
    """The file and line that registered it."""
    failures: FailureLog
    is_plain_generator: bool

    def report(self, call: Call, error: BaseException) -> None:
        self.failures.write_at(f"{call.operation} (session {call.coordinates.session_id!r})", error)


def is_one_line(text: object, max_bytes: int) -> bool:
    """Not blank, and with no control character or lone surrogate."""
    return (
        isinstance(text, str)
        and len(text) <= max_bytes
        and bool(text.strip())
        and not any(char < " " or "\x7f" <= char <= "\x9f" or "\ud800" <= char <= "\udfff" for char in text)
        and len(text.encode()) <= max_bytes
    )


def check_revision(revision: object) -> None:
    if revision is not None and not is_one_line(revision, MAX_REVISION_BYTES):
        raise ConfigError(f"policy_revision must be one line of text, at most {MAX_REVISION_BYTES} bytes")


def check_operation(operation: object, revision: str | None, *, is_guard: bool) -> None:
    if not isinstance(operation, Operation):
        raise ConfigError(f"name the operation, as in @hooks.{'guard' if is_guard else 'around'}(Operation.INFERENCE)")
    if is_guard and operation not in GUARDABLE:
        allowed = ", ".join(each.name for each in GUARDABLE)
        raise ConfigError(f"{operation.name} can be observed but not guarded; guards are for {allowed}")
    if is_guard and revision is None:
        raise ConfigError('an operation guard needs its policy named: Hooks(policy_revision="...")')


def build_operation_hook(operation: Operation, function: Callable[[Call], Any], *, is_guard: bool) -> OperationHook:
    if not callable(function):
        raise ConfigError(f"a hook must be a function, not {function!r}")
    name = getattr(function, "__name__", type(function).__name__)
    forms = function, inspect.unwrap(function), type(function).__call__
    yields = any(inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each) for each in forms)
    if is_guard and yields:
        raise ConfigError(f"guard {name!r} is a generator, so its body would never run: raise Denied, or return")
    if not is_guard and not yields:
        raise ConfigError(f"observer {name!r} must yield once, where the operation runs: result = yield")
    check_takes_one(function, name, "the call")
    return OperationHook(
        operation,
        function,
        is_guard,
        name,
        place=_caller(),
        failures=FailureLog(name),
        is_plain_generator=inspect.isgeneratorfunction(function),
    )


def _caller() -> str:
    frame = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("tenterhook._"):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
