"""One registered hook: its options, checked once, and its scope."""

import inspect
import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Required, TypedDict

from tenterhook._model.events import Header
from tenterhook._model.functions import check_takes_one
from tenterhook._model.names import normal_id, suggest
from tenterhook._model.patterns import Patterns
from tenterhook._model.payload import Payload
from tenterhook._model.points import Point
from tenterhook.errors import ConfigError

ASYNC_TIMEOUT_S = 30.0
MAX_BACKOFF_S = 300.0
_MAX_BATCH = 10_000
_BATCHES_AT_ONCE = 4
_LEAST_RATE = 1e-5
_NAME = re.compile(r"[\w.:/-]{1,128}")


class _Options(TypedDict, total=False):
    name: str
    """A unique name, by default the function's. It is stored with the hook's retries."""
    timeout: float
    """Seconds for one run. By default, a blocking hook shares its call's budget, and an async one has 30."""
    orgs: Collection[str]
    """Run only for these orgs: ids, or patterns such as `t-*`."""
    agents: Collection[str]
    """Run only for these agents: ids or patterns."""
    tools: Collection[str]
    """Run only for tools that match these patterns, in any letter case. For points with a `ToolName`."""
    mode: Literal["enforce", "shadow"]
    """In shadow mode, what a blocking hook decides is only counted, and an async one is never retried."""


class BlockingOptions(_Options, total=False):
    priority: int
    """Lower runs first. Hooks with the same priority run in the order of registration."""
    required: bool
    """Whether the call fails when this hook does."""
    check: bool
    """Run after all other hooks, on the call as it will go ahead. A check may deny, but not rewrite."""
    holdback: int
    """At `on_llm_response`: let the reply stream, except for this many characters at its end."""


class AsyncOptions(_Options, total=False):
    attempts: int
    """How many tries an event gets before it becomes a dead letter."""
    backoff: float
    """Seconds before the first retry. The delay then doubles, with jitter."""
    concurrency: int
    """Runs at once, in each worker. With `batch`, the default is 4."""
    before_storage: bool
    """Run in the front end, to rewrite the event before it is queued."""
    max_backoff: float
    """The longest delay between retries, in seconds."""
    rate: float
    """Runs a second, for the whole fleet."""
    order: Literal["session"]
    """Run each session's events one at a time, in order."""


class BatchOptions(AsyncOptions, total=False):
    batch: Required[int]
    """Pass the hook a list of up to this many events."""
    linger: float
    """Seconds to wait for a batch to fill."""


@dataclass(frozen=True, slots=True, eq=False)
class Hook:
    name: str
    point: Point
    function: Callable[[Any], Any]
    timeout: float | None = None
    orgs: Patterns | None = None
    agents: Patterns | None = None
    tools: Patterns | None = None
    mode: str = "enforce"
    priority: int = 0
    required: bool = True
    attempts: int = 10
    backoff: float = 1.0
    max_backoff: float = MAX_BACKOFF_S
    concurrency: int = 256
    batch: int | None = None
    linger: float = 1.0
    rate: float | None = None
    order: str | None = None
    check: bool = False
    holdback: int | None = None
    before_storage: bool = False
    is_built_in: bool = False
    """A blocking hook of our own policies. It gives way to other calls by itself, so it needs no budget."""
    policy: str = ""
    """The name of the policy that registered it, if one did."""
    variants: "tuple[Hook, ...]" = ()
    """Of a policy with `per_org`: all that its orgs may get, beginning with the policy's own."""
    variant_for: "Callable[[str], Hook | None] | None" = None
    """If it differs between orgs: what it is for one of them. Its own function then calls that one's."""
    shadow: bool = field(init=False)
    is_scoped: bool = field(init=False)
    """Whether it leaves out any org, agent or tool, or differs between orgs."""

    def __post_init__(self) -> None:
        # Not properties, since every call reads them for every hook.
        object.__setattr__(self, "shadow", self.mode == "shadow")
        object.__setattr__(self, "is_scoped", any((self.orgs, self.agents, self.tools, self.variant_for)))

    @property
    def needs_whole_conversation(self) -> bool:
        return getattr(self.function, "needs_whole_conversation", False) is True

    @property
    def rate_name(self) -> str:
        """A function that a policy registers at several points has one destination, and so one rate."""
        function = getattr(self.function, "__name__", "")
        return f"{self.policy} {function}" if self.policy and function.isidentifier() else self.name

    def applied_to(self, header: Header) -> "Hook | None":
        """With this org's options, or None if the org or the agent is out of scope. It needs no payload."""
        hook = self.of_org(header.org_id) if self.is_scoped else self
        return hook if hook is None or hook.agents is None or header.agent_id in hook.agents else None

    def of_org(self, org_id: str) -> "Hook | None":
        hook = self.variant_for(org_id) if self.variant_for else self
        return hook if hook is None or hook.orgs is None or org_id in hook.orgs else None

    def covers(self, header: Header) -> bool:
        return self.applied_to(header) is not None

    def covers_tool(self, header: Header, payload: Payload) -> bool:
        """Whether the tool is in scope. A name that cannot be read raises, so that it fails the hook."""
        if self.variant_for:
            return (variant := self.variant_for(header.org_id)) is not None and variant.covers_tool(header, payload)
        if self.tools is None:
            return True
        name = payload.field("ToolName")
        if name is None or not self.point.event._fields["ToolName"].check(name).strip():
            return self.point.blocking or self.before_storage  # It could be any tool, so no guard is passed by.
        return name in self.tools


def _is_seconds(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < math.inf


def _is_names(value: Any) -> bool:
    return (
        isinstance(value, list | tuple | set | frozenset)
        and len(value) > 0
        and all(isinstance(each, str) and each for each in value)
    )


_COUNT = (lambda value: type(value) is int and value > 0, "a whole number, 1 or more")
_FLAG = (lambda value: type(value) is bool, "True or False")
_NAMES = (_is_names, "a list of one or more strings")
_RULES: dict[str, tuple[Callable[[Any], Any], str]] = {
    "name": (lambda value: isinstance(value, str) and _NAME.fullmatch(value), "1 to 128 of A-Z a-z 0-9 _.:/-"),
    "timeout": (lambda value: _is_seconds(value) and value > 0, "a number of seconds above 0"),
    "orgs": _NAMES,
    "agents": _NAMES,
    "tools": _NAMES,
    "mode": (lambda value: value in ("enforce", "shadow"), '"enforce" or "shadow"'),
    "priority": (lambda value: type(value) is int, "a whole number"),
    "required": _FLAG,
    "check": _FLAG,
    "holdback": (lambda value: type(value) is int and value >= 0, "a number of characters"),
    "before_storage": _FLAG,
    "attempts": _COUNT,
    "backoff": (_is_seconds, "a number of seconds"),
    "max_backoff": (_is_seconds, "a number of seconds"),
    "concurrency": _COUNT,
    "batch": (lambda value: type(value) is int and 0 < value <= _MAX_BATCH, f"a whole number, from 1 to {_MAX_BATCH}"),
    "linger": (_is_seconds, "a number of seconds"),
    "rate": (lambda value: _is_seconds(value) and value >= _LEAST_RATE, f"runs a second, {_LEAST_RATE:.5f} or more"),
    "order": (lambda value: value == "session", '"session"'),
}


def check_options(point: Point, options: Mapping[str, Any]) -> None:
    known = (BlockingOptions if point.blocking else BatchOptions).__annotations__
    for option, value in options.items():
        if option not in _RULES:
            raise ConfigError(f"{point.name} has no option {option}=; {suggest(option, known)}")
        if option not in known:
            kind = "async" if point.blocking else "blocking"
            raise ConfigError(f"{option}= is for {kind} points, and {point.name} is not one")
        is_valid, expected = _RULES[option]
        if not is_valid(value):
            raise ConfigError(f"{option}= must be {expected}, not {value!r}")
    if "holdback" in options and point.name != "on_llm_response":
        raise ConfigError(f"holdback= is for on_llm_response, since nothing is streamed at {point.name}")
    if "tools" in options and "ToolName" not in point.event._fields:
        raise ConfigError(f"tools= narrows by ToolName, which {point.name} does not have")
    if "linger" in options and "batch" not in options:
        raise ConfigError("linger= is how long a batch waits to fill, so it needs batch=")
    if options.get("max_backoff", math.inf) < (backoff := options.get("backoff", 1)):
        raise ConfigError(f"max_backoff= cannot be less than the first delay, backoff={backoff}")
    for option in ("batch", "rate", "order", "max_backoff"):
        if option in options and options.get("before_storage"):
            raise ConfigError(f"{option}= is for a hook that runs from the queue, and this one runs before storage")


def build_hook(point: Point, function: Callable[[Any], Any], options: Mapping[str, Any]) -> Hook:
    """From options that `check_options` has passed."""
    if not callable(function):
        raise ConfigError(f"a hook must be a function, not {function!r}; give options by keyword")
    name = options.get("name", getattr(function, "__name__", ""))
    if not _NAME.fullmatch(name):
        raise ConfigError("this hook has no name of its own: give it one with name=")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigError(f"hook {name!r} is a generator, so its body would never run: use return, not yield")
    check_takes_one(function, name, "the event")
    if options.get("before_storage") and inspect.iscoroutinefunction(function):
        raise ConfigError(f"hook {name!r} runs before storage, where nothing can be awaited: use a plain def")

    fields = normal_options({**options, "name": name})
    if not point.blocking:
        fields.setdefault("timeout", ASYNC_TIMEOUT_S)
    if "batch" in fields:
        fields.setdefault("concurrency", _BATCHES_AT_ONCE)
    return Hook(point=point, function=function, **fields)


def normal_options(options: Mapping[str, Any]) -> dict[str, Any]:
    fields = dict(options)
    for ids in {"orgs", "agents"} & fields.keys():
        fields[ids] = Patterns([normal_id(each.strip()) for each in fields[ids]])
    if "tools" in fields:
        fields["tools"] = Patterns(fields["tools"], any_case=True)
    return fields
