"""The decorators, which collect hooks until they are frozen into a `HookSet`."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tenterhook._model import events
from tenterhook._model.names import suggest
from tenterhook._model.points import POINTS
from tenterhook._operations.call import Call, Operation
from tenterhook._operations.hook import OperationHook, build_operation_hook, check_operation, check_revision
from tenterhook._operations.runner import Runner
from tenterhook._registry.counters import MAX_WINDOW_S, Counter
from tenterhook._registry.decorator_types import AsyncDecorator, BlockingDecorator
from tenterhook._registry.hook import Hook, build_hook, check_options
from tenterhook._registry.hook_set import HookSet, add_counter, add_hook
from tenterhook._registry.lifespans import Lifespan
from tenterhook._registry.policy import COMMON, Policy, adopted, checked_settings
from tenterhook.errors import ConfigError

Guard = TypeVar("Guard", bound=Callable[[Call], Awaitable[None] | None])
Observer = TypeVar("Observer", bound=Callable[[Call], Iterator[None] | AsyncIterator[None]])
Opener = TypeVar("Opener", bound=Callable[[], Any])


class Hooks:
    """A set of hooks. Each point is a decorator, used bare or with options."""

    __slots__ = (
        "__weakref__",
        "_counters",
        "_frozen",
        "_hooks",
        "_lifespans",
        "_operation_hooks",
        "_policy_revision",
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
        self._hooks: dict[str, Hook] = {}
        self._lifespans: list[Lifespan] = []
        self._counters: dict[str, Counter] = {}
        self._frozen: HookSet | None = None
        for point in POINTS:
            object.__setattr__(self, point, self._decorator(point))

    def lifespan(self, function: Opener) -> Opener:
        """Registers a generator that opens what hooks need, yields once, and closes it."""
        self._check_open()
        self._lifespans.append(Lifespan(function))
        return function

    def use(self, policy: Policy, /, **settings: Any) -> None:
        """Adds a policy's hooks, as a `[[policy]]` table with these keys would."""
        added = policy_hooks(policy, settings, Path())
        self._check_open()
        for hook in added.hooks:
            add_hook(self._hooks, hook)
        for counter in added.counters:
            add_counter(self._counters, counter)
        self._lifespans += added.lifespans

    def counter(self, name: str, *, window: int) -> Counter:
        """Totals that start again every `window` seconds, counted from midnight UTC on 1 January 1970."""
        if type(window) is not int or not 0 < window <= MAX_WINDOW_S:
            raise ConfigError(f"window must be a whole number of seconds, from 1 to {MAX_WINDOW_S}")
        self._check_open()
        add_counter(self._counters, counter := Counter(name, window))
        return counter

    def guard(self, operation: Operation) -> Callable[[Guard], Guard]:
        """Registers a function that may refuse an operation, by raising `Denied`."""
        return self._operation_decorator(operation, is_guard=True)

    def around(self, operation: Operation) -> Callable[[Observer], Observer]:
        """Registers an observer: a generator in which `result = yield` stands for the operation."""
        return self._operation_decorator(operation, is_guard=False)

    def compile(self) -> Runner:
        """The guards and observers, for a loop of your own. From now on, no hook can be added."""
        return Runner(hook_set_of(self).operation_hooks, self._policy_revision)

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
                self._check_open()
                add_hook(self._hooks, build_hook(point, function, options))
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

    def _check_open(self) -> None:
        if self._frozen:
            raise ConfigError("these hooks are in use already, so this one would never run: add it earlier")


def hook_set_of(hooks: Hooks) -> HookSet:
    """Freezes them: from now on, none can be added."""
    hooks._frozen = hooks._frozen or HookSet(
        tuple(hooks._hooks.values()),
        tuple(hooks._operation_hooks),
        tuple(hooks._lifespans),
        tuple(hooks._counters.values()),
        hooks._policy_revision,
    )
    return hooks._frozen


def policy_hooks(policy: Policy, settings: Mapping[str, Any], directory: Path) -> HookSet:
    """What a policy registers, under its name and within its scope. Paths are taken from `directory`."""
    if not callable(policy):
        raise ConfigError(f"a policy is a function, such as tenterhook.policies.redact, not {policy!r}")
    common = {key: settings[key] for key in COMMON if key in settings}
    name = common.pop("name", getattr(policy, "__name__", ""))
    check_options(POINTS["pre_tool_call"], {"name": name})
    policy(hooks := Hooks(), **checked_settings(policy, settings, directory))
    made = hook_set_of(hooks)
    if not made.hooks or made.operation_hooks:
        raise ConfigError("a policy must register at least one hook, and only at points")
    for counter in made.counters:
        counter._name = f"{name}.{counter._name}"
    is_ours = getattr(policy, "__module__", "").startswith("tenterhook.policies.")
    marked = (replace(hook, is_built_in=is_ours and hook.point.blocking) for hook in made.hooks)
    return replace(made, hooks=tuple(adopted(hook, name, common) for hook in marked))
