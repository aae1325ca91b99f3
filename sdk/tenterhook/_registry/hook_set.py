"""What a `Hooks` object freezes into. Engines and hosts see only this."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from tenterhook._model.events import Header
from tenterhook._model.points import POINTS
from tenterhook._operations.hook import OperationHook
from tenterhook._registry.counters import Counter
from tenterhook._registry.hook import Hook
from tenterhook._registry.lifespans import Lifespan
from tenterhook.errors import ConfigError


@dataclass(frozen=True, eq=False)
class HookSet:
    hooks: tuple[Hook, ...] = ()
    """In the order of registration."""
    operation_hooks: tuple[OperationHook, ...] = ()
    lifespans: tuple[Lifespan, ...] = ()
    counters: tuple[Counter, ...] = ()
    revision: str | None = None

    def at(self, point: str) -> tuple[Hook, ...]:
        """In the order in which they run, without those that run before storage."""
        return self._by_point[point]

    @property
    def blocking(self) -> list[Hook]:
        return [hook for name, point in POINTS.items() if point.blocking for hook in self.at(name)]

    @property
    def queued(self) -> list[Hook]:
        """The async hooks that run from a queue."""
        return [hook for name, point in POINTS.items() if not point.blocking for hook in self.at(name)]

    @property
    def before_storage(self) -> list[Hook]:
        return [hook for hook in self.hooks if hook.before_storage]

    def enforcing(self, org_id: str, agent_id: str) -> list[str]:
        """The points at which a hook may deny or rewrite for this org and agent."""
        caller = Header("", 0.0, "", org_id, agent_id, "")
        return list(dict.fromkeys(hook.point.name for hook in self.blocking if not hook.shadow and hook.covers(caller)))

    def streams_replies(self, org_id: str, agent_id: str) -> bool:
        """Whether hooks enforce on their replies, and each can judge one before it is whole."""
        caller, hooks = Header("", 0.0, "", org_id, agent_id, ""), self.at("on_llm_response")
        holdbacks = [hook.holdback for hook in hooks if not hook.shadow and hook.covers(caller)]
        return bool(holdbacks) and None not in holdbacks

    def joined(self, other: "HookSet") -> Self:
        """With a policy's hooks, lifespans and counters after its own."""
        hooks, counters = {hook.name: hook for hook in self.hooks}, {each._name: each for each in self.counters}
        for hook in other.hooks:
            add_hook(hooks, hook)
        for counter in other.counters:
            add_counter(counters, counter)
        lifespans = self.lifespans + other.lifespans
        return replace(self, hooks=tuple(hooks.values()), lifespans=lifespans, counters=tuple(counters.values()))

    @cached_property
    def _by_point(self) -> dict[str, tuple[Hook, ...]]:
        ordered = sorted((hook for hook in self.hooks if not hook.before_storage), key=lambda h: (h.check, h.priority))
        return {point: tuple(hook for hook in ordered if hook.point.name == point) for point in POINTS}


def add_hook(hooks: dict[str, Hook], hook: Hook) -> None:
    if (first := hooks.setdefault(hook.name, hook)) is not hook:
        raise ConfigError(
            f"duplicate hook name {hook.name!r}: a hook on {first.point.name} has it already; "
            "rename one, or give it name="
        )


def add_counter(counters: dict[str, Counter], counter: Counter) -> None:
    if counters.setdefault(counter._name, counter) is not counter:
        raise ConfigError(f"duplicate counter name {counter._name!r}: rename one, or give its policy a name")
