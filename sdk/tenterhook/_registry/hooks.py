"""The decorators, which collect hooks until they are frozen into a `HookSet`."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tenterhook._model import events
from tenterhook._model.names import normal_id, suggest
from tenterhook._model.orgs import ByOrg, is_pattern
from tenterhook._model.points import POINTS
from tenterhook._operations.call import Call, Operation
from tenterhook._operations.hook import OperationHook, build_operation_hook, check_operation, check_revision
from tenterhook._operations.runner import Runner
from tenterhook._registry.counters import Counter, Window, checked_window
from tenterhook._registry.decorator_types import AsyncDecorator, BlockingDecorator
from tenterhook._registry.hook import Hook, build_hook, check_options, normal_options
from tenterhook._registry.hook_set import HookSet, UsedPolicy, add_counters, add_hook
from tenterhook._registry.lifespans import Lifespan
from tenterhook._registry.policy import Policy, Signature
from tenterhook._registry.variants import OrgError, Variants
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
        "_policies",
        "_policy_counters",
        "_policy_name",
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
    on_approval: AsyncDecorator[events.OnApproval]
    on_quota_warning: AsyncDecorator[events.OnQuotaWarning]
    on_verdict: AsyncDecorator[events.OnVerdict]

    def __init__(self, *, policy_revision: str | None = None) -> None:
        check_revision(policy_revision)
        self._policy_revision = policy_revision
        self._operation_hooks: list[OperationHook] = []
        self._hooks: dict[str, Hook] = {}
        self._lifespans: list[Lifespan] = []
        self._counters: list[Counter] = []
        self._policy_name = ""
        self._policies: list[UsedPolicy] = []
        self._policy_counters: dict[tuple[str, object], Counter] = {}
        """A policy is run once for each org that has keys of its own, and those runs share their counters."""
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
        *_, added = policy_hooks(policy, settings, Path())
        assert added
        self._check_open()
        for hook in added.hooks:
            add_hook(self._hooks, hook)
        add_counters(self._counters, added.counters)
        self._policies += added.policies
        self._lifespans += added.lifespans

    def counter(self, name: str, *, window: Window) -> Counter:
        """Totals that start again with each "day" or "month" in UTC, or every `window` seconds from 1970 on."""
        self._check_open()
        if (counter := self._policy_counters.get(known_as := (name, checked_window(window)))) is None:
            counter = self._policy_counters[known_as] = Counter(name, window)
        add_counters(self._counters, [counter])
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
        tuple(hooks._counters),
        hooks._policy_revision,
        tuple(hooks._policies),
    )
    return hooks._frozen


def policy_hooks(
    policy: Policy, settings: Mapping[str, Any], directory: Path, earlier: Sequence[UsedPolicy] = ()
) -> Iterator[HookSet | None]:
    """What a policy registers, under its name and within its scope. Paths are taken from `directory`.

    It yields None after each org in `per_org`, so that a reload can serve calls in between, and the result last.
    `earlier` are the policies that this reload replaces.
    """
    if not callable(policy):
        raise ConfigError(f"a policy is a function, such as tenterhook.policies.redact, not {policy!r}")
    keys = dict(settings)
    name, per_org = keys.pop("name", getattr(policy, "__name__", "")), keys.pop("per_org", {})
    check_options(POINTS["pre_tool_call"], {"name": name})
    if not isinstance(per_org, Mapping):
        raise ConfigError("per_org takes a table for each org, such as [policy.per_org.acme]")
    runs = _PolicyRuns(policy, name, keys, directory)
    reusable = runs.follow(next((each.runs for each in earlier if each.name == name), None))
    variants, overrides = Variants(runs.hooks_with({})), ByOrg[Mapping[str, Any]]({})
    numbers = {"{}": 0}
    for org, own in per_org.items():
        try:
            runs.check_org(org, own)
            if not overrides.add(org, own):
                raise ConfigError("this org is given twice")
            if (written := repr(own)) not in numbers:
                runs.by_keys[written] = reusable.get(written) or runs.hooks_with(own)
                numbers[written] = variants.add(runs.by_keys[written])
            variants.numbers.add(org, numbers[written])
        except ConfigError as error:
            raise OrgError(org, error) from None
        yield None
    for (own_name, _), counter in runs.counters.items():
        counter._set_name(f"{name}.{own_name}")
    used = UsedPolicy(name, lambda org_id: {**keys, **overrides.get(org_id)}, len(overrides), runs)
    yield HookSet(variants.merged(), (), tuple(runs.lifespans), tuple(runs.counters.values()), policies=(used,))


class _PolicyRuns:
    """What the runs of one policy share: its checked keys, its counters and its lifespans."""

    def __init__(self, policy: Policy, name: str, keys: Mapping[str, Any], directory: Path) -> None:
        self._policy, self._name, self._signature = policy, name, Signature(policy, directory)
        self._arguments, self._scope = self._signature.checked(keys), _scope_in(keys)
        self._signature.check_whole(keys)
        self._is_ours = getattr(policy, "__module__", "").startswith("tenterhook.policies.")
        self._made_from = policy, repr(keys), directory
        self.counters: dict[tuple[str, object], Counter] = {}
        self.lifespans: list[Lifespan] = []
        self.by_keys: dict[str, list[Hook]] = {}
        """The hooks for each table in `per_org`."""

    def follow(self, earlier: object) -> Mapping[str, list[Hook]]:
        """The hooks that need not be made again, so that changing one org does not cost as much as all of them.

        Only of our own policies, which are known to depend on nothing but their keys.
        """
        if not (self._is_ours and isinstance(earlier, _PolicyRuns) and earlier._made_from == self._made_from):
            return {}
        if earlier.lifespans or not earlier.by_keys:
            return {}
        self.counters = dict(earlier.counters)
        return earlier.by_keys

    def check_org(self, org: object, own: object) -> None:
        if not isinstance(own, Mapping):
            raise ConfigError("it takes a table of this policy's keys")
        for key in {"name", "orgs", "per_org"} & own.keys():
            raise ConfigError(f"{key} is for the whole policy, and not for one org")
        orgs = self._scope.get("orgs")
        if orgs is not None and isinstance(org, str) and not is_pattern(org) and normal_id(org.strip()) not in orgs:
            raise ConfigError("it is not among this policy's orgs, so its keys would never apply")

    def hooks_with(self, own: Mapping[str, Any]) -> list[Hook]:
        """With the policy's name before their own, and the policy's scope."""
        hooks, scope = Hooks(), self._scope | _scope_in(own)
        hooks._policy_counters = self.counters
        hooks._policy_name = self._name
        self._policy(hooks, **self._arguments | self._signature.checked(own))
        made = hook_set_of(hooks)
        if not made.hooks or made.operation_hooks:
            raise ConfigError("a policy must register at least one hook, and only at points")
        if made.policies:  # It uses other policies, which have counters of their own.
            self.counters |= {(each._name, each): each for each in made.counters if each not in self.counters.values()}
        self.lifespans += made.lifespans
        return [self._adopted(hook, scope) for hook in made.hooks]

    def _adopted(self, hook: Hook, scope: Mapping[str, Any]) -> Hook:
        name = f"{self._name}.{hook.name}"
        check_options(hook.point, {"name": name, "tools": ["*"]} if "tools" in scope else {"name": name})
        return replace(hook, name=name, policy=self._name, is_built_in=self._is_ours and hook.point.blocking, **scope)


def _scope_in(keys: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that apply to each hook of a policy."""
    scope = {key: keys[key] for key in ("orgs", "agents", "tools", "mode", "timeout") if key in keys}
    check_options(POINTS["pre_tool_call"], scope)
    return normal_options(scope)
