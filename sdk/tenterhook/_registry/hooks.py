"""The set of hooks, and the decorators that fill it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tenterhook._model import events
from tenterhook._model.names import suggest
from tenterhook._model.points import POINTS
from tenterhook._operations.call import Call, Operation
from tenterhook._operations.hook import OperationHook, build_operation_hook, check_operation, check_revision
from tenterhook._operations.runner import Runner
from tenterhook._registry.counters import MAX_WINDOW_S, Counter, Tallies
from tenterhook._registry.decorator_types import AsyncDecorator, BlockingDecorator
from tenterhook._registry.hook import Hook, build_hook, check_options
from tenterhook._registry.lifespans import check_lifespan, opened
from tenterhook._registry.policy import COMMON, Policy, adopted, checked_settings
from tenterhook.errors import ConfigError

if TYPE_CHECKING:
    from tenterhook._client.clients import AsyncClient

Guard = TypeVar("Guard", bound=Callable[[Call], Awaitable[None] | None])
Observer = TypeVar("Observer", bound=Callable[[Call], Iterator[None] | AsyncIterator[None]])
Lifespan = TypeVar("Lifespan", bound=Callable[[], Any])


class Hooks:
    """A set of hooks. Each point is a decorator, used bare or with options."""

    __slots__ = (
        "_counters",
        "_hooks",
        "_in_use",
        "_lifespans",
        "_loops_client",
        "_operation_hooks",
        "_policy_revision",
        "_tallies",
        *POINTS,
    )

    on_session_start: BlockingDecorator[events.OnSessionStart, events.OnSessionStartOut]
    pre_llm_call: BlockingDecorator[events.PreLLMCall, events.PreLLMCallOut]
    post_tool_call: AsyncDecorator[events.PostToolCall]
    on_error: AsyncDecorator[events.OnError]
    pre_tool_call: BlockingDecorator[events.PreToolCall, events.PreToolCallOut]
    on_tool_result: BlockingDecorator[events.OnToolResult, events.OnToolResultOut]
    on_llm_response: BlockingDecorator[events.OnLLMResponse, events.OnLLMResponseOut]
    post_llm_call: AsyncDecorator[events.PostLLMCall]
    on_denial: AsyncDecorator[events.OnDenial]

    def __init__(self, *, policy_revision: str | None = None) -> None:
        check_revision(policy_revision)
        self._policy_revision = policy_revision
        self._operation_hooks: list[OperationHook] = []
        self._loops_client: AsyncClient | None = None
        self._hooks: dict[str, Hook] = {}
        self._lifespans: list[Callable[[], Any]] = []
        self._counters: dict[str, Counter] = {}
        self._tallies = Tallies()
        self._in_use = False
        for point in POINTS:
            object.__setattr__(self, point, self._decorator(point))

    def lifespan(self, function: Lifespan) -> Lifespan:
        """Registers a generator that opens what hooks need, yields once, and closes it."""
        self._check_open()
        check_lifespan(function)
        self._lifespans.append(function)
        return function

    def use(self, policy: Policy, /, **settings: Any) -> None:
        """Adds a policy's hooks, as a `[[policy]]` table with these keys would."""
        self._include(Hooks._of_policy(policy, settings, Path()))

    def counter(self, name: str, *, window: int) -> Counter:
        """Totals that start again every `window` seconds, counted from midnight UTC on 1 January 1970."""
        if type(window) is not int or not 0 < window <= MAX_WINDOW_S:
            raise ConfigError(f"window must be a whole number of seconds, from 1 to {MAX_WINDOW_S}")
        self._add_counter(counter := Counter(name, window, self._tallies))
        return counter

    def guard(self, operation: Operation) -> Callable[[Guard], Guard]:
        """Registers a function that may refuse an operation, by raising `Denied`."""
        return self._operation_decorator(operation, is_guard=True)

    def around(self, operation: Operation) -> Callable[[Observer], Observer]:
        """Registers an observer: a generator in which `result = yield` stands for the operation."""
        return self._operation_decorator(operation, is_guard=False)

    def compile(self) -> Runner:
        """The guards and observers, for a loop of your own. From now on, no hook can be added."""
        return Runner(self._of_operations(), self._policy_revision)

    if not TYPE_CHECKING:  # A type checker should find these mistakes by itself.

        def __getattr__(self, name):
            raise AttributeError(f"there is no point {name!r}; {suggest(name, POINTS)}")

        def __setattr__(self, name, value):
            if name in POINTS:
                raise ConfigError(f"assigning registers nothing: decorate the function with @hooks.{name}")
            object.__setattr__(self, name, value)

    def _decorator(self, point_name: str) -> Callable[..., Any]:
        point = POINTS[point_name]

        def decorator(function: Any = None, /, **options: Any) -> Any:
            check_options(point, options)

            def register(function: Any) -> Any:
                self._add(build_hook(point, function, options))
                return function

            return register if function is None else register(function)

        return decorator

    def _operation_decorator(self, operation: Operation, *, is_guard: bool) -> Callable[[Any], Any]:
        check_operation(operation, self._policy_revision, is_guard=is_guard)

        def register(function: Any) -> Any:
            self._check_open()
            self._operation_hooks.append(build_operation_hook(operation, function, is_guard=is_guard))
            return function

        return register

    def _of_operations(self) -> list[OperationHook]:
        self._in_use = True
        return self._operation_hooks

    def _add(self, hook: Hook) -> None:
        self._check_open()
        if first := self._hooks.get(hook.name):
            raise ConfigError(
                f"duplicate hook name {hook.name!r}: a hook on {first.point.name} has it already; "
                "rename one, or give it name="
            )
        self._hooks[hook.name] = hook

    def _add_counter(self, counter: Counter) -> None:
        self._check_open()
        if self._counters.setdefault(counter._name, counter) is not counter:
            raise ConfigError(f"duplicate counter name {counter._name!r}: rename one, or give its policy a name")
        counter._tallies = self._tallies

    def _count_in(self, tallies: Tallies) -> None:
        self._tallies = tallies
        for counter in self._counters.values():
            counter._tallies = tallies

    @staticmethod
    def _of_policy(policy: Policy, settings: Mapping[str, Any], directory: Path) -> "Hooks":
        if not callable(policy):
            raise ConfigError(f"a policy is a function, such as tenterhook.policies.redact, not {policy!r}")
        common = {key: settings[key] for key in COMMON if key in settings}
        name = common.pop("name", getattr(policy, "__name__", ""))
        check_options(POINTS["pre_tool_call"], {"name": name})
        hooks = Hooks()
        policy(hooks, **checked_settings(policy, settings, directory))
        if not hooks._hooks or hooks._operation_hooks:
            raise ConfigError("a policy must register at least one hook, and only at points")
        hooks._hooks = {each.name: each for each in (adopted(hook, name, common) for hook in hooks._hooks.values())}
        for counter in hooks._counters.values():
            counter._name = f"{name}.{counter._name}"
        return hooks

    def _include(self, other: "Hooks") -> None:
        for hook in other._hooks.values():
            self._add(hook)
        for counter in other._counters.values():
            self._add_counter(counter)
        self._lifespans += other._lifespans

    def _check_open(self) -> None:
        if self._in_use:
            raise ConfigError("these hooks are in use already, so this one would never run: add it earlier")

    def _at(self, point: str) -> tuple[Hook, ...]:
        """A point's hooks in the order in which they run. From now on, none can be added."""
        self._in_use = True
        at_point = (hook for hook in self._hooks.values() if hook.point.name == point and not hook.before_storage)
        return tuple(sorted(at_point, key=lambda hook: (hook.check, hook.priority)))

    def _before_storage(self) -> list[Hook]:
        self._in_use = True
        return [hook for hook in self._hooks.values() if hook.before_storage]

    def _of_kind(self, *, blocking: bool) -> list[Hook]:
        return [hook for name, point in POINTS.items() if point.blocking is blocking for hook in self._at(name)]

    def _without_async(self) -> "Hooks":
        blocking = Hooks()
        blocking._hooks = {hook.name: hook for hook in self._of_kind(blocking=True)}
        blocking._lifespans = self._lifespans
        return blocking

    def _enforcing(self, org_id: str, agent_id: str) -> list[str]:
        """The points at which a hook may deny or rewrite for this org and agent."""
        caller = events.Header("", 0.0, "", org_id, agent_id, "")
        hooks = (hook for hook in self._of_kind(blocking=True) if not hook.shadow and hook.covers(caller))
        return list(dict.fromkeys(hook.point.name for hook in hooks))

    def _opened(self) -> AbstractAsyncContextManager[None]:
        return opened(self._lifespans)
