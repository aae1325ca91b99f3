"""One policy whose keys differ between orgs: it has one hook of each name, which finds the org's own when it runs."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from operator import attrgetter
from typing import Any

from tenterhook._model.functions import is_async
from tenterhook._model.orgs import ByOrg
from tenterhook._registry.hook import Hook
from tenterhook.errors import ConfigError, RetryAfter

# A hook has one place in the chain, or one lane, whatever the org.
_SHARED = (
    "point", "priority", "check", "before_storage", "attempts", "backoff", "max_backoff", "concurrency", "batch",
    "linger", "rate", "order",
)  # fmt: skip
_shared_of = attrgetter(*_SHARED)


class OrgError(ConfigError):
    """A mistake in one org's keys. Its cause begins with the key that it is about."""

    def __init__(self, org: str, cause: object) -> None:
        super().__init__(f"per_org {org!r}: {cause}")
        self.org, self.cause = org, str(cause)


class Variants:
    def __init__(self, default: Sequence[Hook]) -> None:
        self.numbers = ByOrg(0)
        """Of each org's variant. Orgs with the same keys share one."""
        self._count = 0
        self._hooks: dict[str, tuple[Hook, dict[int, Hook]]] = {}
        self.add(default)

    def add(self, hooks: Sequence[Hook]) -> int:
        """Returns its number."""
        for hook in hooks:
            shared, by_number = self._hooks.get(hook.name) or (hook, {})
            if _shared_of(hook) != _shared_of(shared):
                option = next(each for each in _SHARED if getattr(hook, each) != getattr(shared, each))
                raise ConfigError(f"{option} cannot differ between orgs: give this one a policy of its own")
            if is_async(hook.function) != is_async(shared.function):
                raise ConfigError(f"{hook.name} cannot be async def for some orgs and a plain def for others")
            if shared.shadow and not hook.shadow:
                shared = replace(shared, mode=hook.mode)
            if (hook.timeout or 0) > (shared.timeout or 0):
                shared = replace(shared, timeout=hook.timeout)
            by_number[self._count] = hook
            self._hooks[hook.name] = shared, by_number
        self._count += 1
        return self._count - 1

    def merged(self) -> tuple[Hook, ...]:
        return tuple(
            shared if self._count == 1 else _merged(shared, by_number, self.numbers)
            for shared, by_number in self._hooks.values()
        )


def _merged(shared: Hook, by_number: dict[int, Hook], numbers: ByOrg[int]) -> Hook:
    def variant_for(org_id: str) -> Hook | None:
        return by_number.get(numbers.get(org_id))

    def parts(given: Any) -> list[tuple[Callable[[Any], Any], Any]]:
        """Each function, with what to call it with. An event may have been queued under another revision."""
        batches = defaultdict(list)
        for event in given if shared.batch else [given]:
            batches[numbers.get(event.org_id)].append(event)
        known = (number for number in batches if number in by_number)
        return [(by_number[number].function, batches[number] if shared.batch else given) for number in known]

    def inline(event: Any) -> Any:
        return by_number[numbers.get(event.org_id)].function(event)

    async def inline_awaited(event: Any) -> Any:
        return await inline(event)

    def queued(given: Any) -> Any:
        with _pausing_nobody():
            return _unrun([function(part) for function, part in parts(given)])

    async def queued_awaited(given: Any) -> Any:
        with _pausing_nobody():
            return _unrun([await function(part) for function, part in parts(given)])

    is_inline = shared.point.blocking or shared.before_storage
    plain, awaited = (inline, inline_awaited) if is_inline else (queued, queued_awaited)
    function = awaited if is_async(shared.function) else plain
    function.__name__ = getattr(shared.function, "__name__", "")
    return replace(shared, function=function, variant_for=variant_for, variants=tuple(by_number.values()))


def _unrun(returned: list[Any]) -> Any:
    """What the invoker must hear of: an async function behind a plain decorator, or work that never ran."""
    awaitables = list(filter(inspect.isawaitable, returned))

    async def each_in_turn() -> None:
        for each in awaitables:
            await each

    return each_in_turn() if awaitables else next((each for each in returned if each is not None), None)


@contextmanager
def _pausing_nobody() -> Iterator[None]:
    """One org's busy destination must not hold up the other orgs' events."""
    try:
        yield
    except RetryAfter as wait:
        raise RetryAfter(wait.seconds) from None
