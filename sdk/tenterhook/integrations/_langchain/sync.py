"""LangChain's sync path, which runs the same coroutines as its async one."""

from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def finish(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that never suspends, with no event loop."""
    try:
        work.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    work.close()
    raise AssertionError("a sync path awaited something")


def awaited(function: Callable[..., T]) -> Callable[..., Coroutine[Any, Any, T]]:
    """A plain function, for code that `finish` runs."""

    async def call(*arguments: Any) -> T:
        return function(*arguments)

    return call
