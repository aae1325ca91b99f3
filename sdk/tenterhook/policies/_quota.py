import asyncio
import json
import math
import uuid
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from time import monotonic, time
from typing import Literal, NamedTuple

from tenterhook import ConfigError, Counter, Denied, Event, Hooks, PayloadError, PostLLMCall, PreLLMCall, Unavailable
from tenterhook._registry.counters import MAX_AMOUNT, Slot
from tenterhook._registry.hook_set import HookSet
from tenterhook.policies._cost import Prices, usage_of
from tenterhook.policies._shared import LAST

Per = Literal["org", "agent", "session"]

_COUNTS_IN_A_DOLLAR = 10**9
_WARNING_IDS = uuid.UUID("5b1d7c0e-62f4-4d39-8a57-0c9e3f41b6d2")
_estimates = 0


def quota(
    hooks: Hooks,
    *,
    window: str | int,
    tokens: int | None = None,
    calls: int | None = None,
    dollars: float | None = None,
    per: Per = "org",
    exact: bool = False,
    warn_at: float | None = None,
    prices: Mapping[str, Mapping[str, float]] | None = None,
    provider: str | None = None,
) -> None:
    """Refuses model calls once an org, agent or session has used its allowance.

    Args:
        window: "day" or "month", in UTC, or a number of seconds.
        tokens: The limit on input and output tokens together.
        calls: The limit on model calls.
        dollars: The limit on their cost.
        per: Who has an allowance: each org, or each agent or session within an org.
        exact: Count each call in Redis before it passes. It needs `calls`.
        warn_at: The share of a limit, such as 0.8, at which `on_quota_warning` fires.
        prices: Your own prices, by pattern of model names, in dollars a million tokens.
        provider: Whose list prices apply. By default, the model's name decides.
    """
    limits = {"tokens": tokens, "calls": calls, "dollars": dollars}
    if tokens is None and calls is None and dollars is None:
        raise ConfigError("give tokens, calls or dollars")
    for unit, limit in limits.items():
        if limit is not None and not 0 <= limit < math.inf:
            raise ConfigError(f"{unit} must be a number, 0 or more")
    if exact and calls is None:
        raise ConfigError("exact is for calls: tokens and dollars are known only after a call")
    if warn_at is not None and not 0 < warn_at <= 1:
        raise ConfigError("warn_at is a share of the limit, above 0 and up to 1, such as 0.8")
    counted = {
        unit: (hooks.counter(unit, window=window), _counts(unit, limit))  # type: ignore[arg-type]
        for unit, limit in limits.items()
        if limit is not None
    }
    priced = None if dollars is None else _prices(json.dumps(prices, sort_keys=True), provider)
    made = _Quota(hooks._policy_name, counted, per, window, exact, warn_at, priced)
    # The last of the checks, so that a call which another denies is not counted.
    hooks.pre_llm_call(made.pre_llm_call, check=True, priority=LAST)
    if tokens is not None or dollars is not None:
        hooks.post_llm_call(made.post_llm_call)


class _Quota(NamedTuple):
    name: str
    limits: dict[str, tuple[Counter, int]]
    per: Per
    window: int | str
    is_exact: bool
    warn_at: float | None
    prices: Prices | None

    async def pre_llm_call(self, event: PreLLMCall) -> None:
        key = self._key_for(event)
        try:
            for unit, (counter, limit) in self.limits.items():
                if counter.total(key) >= limit:
                    raise self._exceeded(unit)
            if self.prices and not self.prices.has(event.model):
                what = f"the model {event.model[:200]!r} has no price" if event.model else "the request names no model"
                raise Denied("model_not_priced", f"{what}, so it cannot be counted against a budget in dollars")
            if self.is_exact:
                await self._take(event, key)
            elif "calls" in self.limits:
                self.limits["calls"][0]._add(event, key, 1, self._label(event))
        finally:
            self._warn(event, key)

    async def post_llm_call(self, event: PostLLMCall) -> None:
        global _estimates
        key, usage = self._key_for(event), usage_of(event)
        _estimates += usage.is_estimate
        dollars = self.prices and self.prices.dollars(event.model, usage.tokens, event.time)
        for unit, used in (("tokens", sum(usage.tokens)), ("dollars", dollars or 0)):
            if unit in self.limits:
                counter, _ = self.limits[unit]
                counter._add(event, key, min(_counts(unit, used), MAX_AMOUNT), self._label(event))
        await counter.flush()
        if self._warn(event, key):
            await counter.flush()
        if self.prices and dollars is None:  # As a dead letter it is seen, and can be counted once there is a price.
            raise PayloadError("Model is absent or has no price, so this call's dollars were not counted")

    def key_of(self, org_id: str, own_id: str) -> str:
        # With the org, since two orgs may each have an agent or a session of one name.
        return repr((org_id, self.per, own_id))

    def _key_for(self, event: Event) -> str:
        return self.key_of(event.org_id, getattr(event, f"{self.per}_id"))

    async def _take(self, event: PreLLMCall, key: str) -> None:
        counter, limit = self.limits["calls"]
        try:
            async with asyncio.timeout(None if event._ends == math.inf else event._ends - monotonic()):
                fits = await counter._take(event, key, limit, 1, self._label(event))
        except Unavailable:
            reason = "calls are counted exactly, which cannot be done while Redis is away"
            raise Denied("quota_unavailable", reason) from None
        if not fits:
            raise self._exceeded("calls")

    def _label(self, event: Event) -> bytes:
        return b"" if self.per == "session" else _label(event.org_id, event.agent_id if self.per == "agent" else "")

    def _exceeded(self, unit: str) -> Denied:
        limit, window = self.limits[unit][1], self.window
        amount = dollars_text(_amount(unit, limit)) if unit == "dollars" else f"{limit:,} {unit}"
        period = f"the {window}" if isinstance(window, str) else f"{window:,} s"
        return Denied("quota_exceeded", f"this {self.per} has used its {amount} for {period}")

    def _warn(self, event: Event, key: str) -> bool:
        """Whether any limit has reached its warning. A new limit has a warning of its own."""
        if self.warn_at is None:
            return False
        has_reached = False
        for unit, (counter, limit) in self.limits.items():
            if limit and (used := counter.total(key)) / limit >= self.warn_at:
                has_reached, slot = True, counter._slot(repr((key, limit, self.warn_at)), time())
                if not counter._counter_store.total(slot):
                    event_id = str(uuid.uuid5(_WARNING_IDS, repr(slot)))
                    header = event._header._replace(id=event_id, point="on_quota_warning")
                    about = {"Policy": self.name, "Unit": unit, "Per": self.per, "ResetsAt": _time_text(slot[0])}
                    amounts = {"Used": _amount(unit, used), "Limit": _amount(unit, limit)}
                    counter._counter_store.announce(slot, header, about | amounts)
        return has_reached


class Allowance(NamedTuple):
    """One limit of a quota, as it stands for an org or one of its agents."""

    policy: str
    unit: str
    limit: int
    window: int | str
    is_shadow: bool
    slot: Slot

    def report(self, total: int) -> dict[str, object]:
        counts = {"used": total, "limit": self.limit, "left": max(self.limit - total, 0)}
        return {
            "policy": self.policy,
            "unit": self.unit,
            **{name: _amount(self.unit, count) for name, count in counts.items()},
            "window": self.window,
            "resets_at": _time_text(self.slot[0]),
            "shadow": self.is_shadow,
        }


def allowances(hook_set: HookSet, org_id: str, agent_id: str = "") -> Iterator[Allowance]:
    """Those that are the org's as a whole or, given an agent, those that each of its agents has."""
    for hook in filter(None, (each.of_org(org_id) for each in hook_set.at("pre_llm_call"))):
        found = getattr(hook.function, "__self__", None)
        if not (isinstance(found, _Quota) and found.per == ("agent" if agent_id else "org")):
            continue
        if not agent_id or hook.agents is None or agent_id in hook.agents:
            for unit, (counter, limit) in found.limits.items():
                slot = counter._slot(found.key_of(org_id, agent_id or org_id), time())
                yield Allowance(found.name, unit, limit, found.window, hook.shadow, slot)


def window_ends(hook_set: HookSet) -> set[int]:
    return {counter._end_of_window(time()) for counter in hook_set.counters}


def dollars_text(dollars: float) -> str:
    """Cents, or more digits if it is small."""
    if dollars >= 1 or round(dollars, 2) == dollars:
        return f"${dollars:,.2f}"
    return f"${dollars:.6f}".rstrip("0").ljust(5, "0")


def usage_estimates() -> int:
    """How many calls this process has counted with an estimate."""
    return _estimates


@lru_cache(maxsize=4096)
def _label(org_id: str, agent_id: str) -> bytes:
    return json.dumps([org_id, agent_id]).encode()


@lru_cache(maxsize=64)  # Thousands of orgs may have the same.
def _prices(own: str, provider: str | None) -> Prices:
    return Prices(json.loads(own), provider)


def _counts(unit: str, amount: float | Decimal) -> int:
    return math.ceil(Decimal(str(amount)) * _COUNTS_IN_A_DOLLAR) if unit == "dollars" else int(amount)


def _amount(unit: str, counts: int) -> float:
    return counts / _COUNTS_IN_A_DOLLAR if unit == "dollars" else counts


def _time_text(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
