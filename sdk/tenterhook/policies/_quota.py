from typing import Literal

from tenterhook import ConfigError, Denied, Event, Hooks, PostLLMCall, PreLLMCall
from tenterhook._chat.usage import estimated_tokens, tokens_in
from tenterhook.policies._shared import LAST

_SMALLEST_CALL = 100
"""Tokens, for a call of which nothing is known."""
_estimates = 0


def quota(
    hooks: Hooks,
    *,
    window: int,
    tokens: int | None = None,
    calls: int | None = None,
    per: Literal["org", "agent", "session"] = "org",
) -> None:
    """Refuses model calls once an org, agent or session has used its `tokens` or `calls` in `window` seconds."""
    limits = {unit: limit for unit, limit in (("tokens", tokens), ("calls", calls)) if limit is not None}
    if not limits:
        raise ConfigError("give tokens or calls")
    for unit, limit in limits.items():
        if limit < 0:
            raise ConfigError(f"{unit} must be 0 or more")
    used = {unit: hooks.counter(unit, window=window) for unit in limits}

    def key_of(event: Event) -> str:
        # With the org, since two orgs may each have an agent or a session of one name.
        return repr((event.org_id, per, getattr(event, f"{per}_id")))

    # The last of the checks, so that a call which another denies is not counted.
    @hooks.pre_llm_call(check=True, priority=LAST)
    async def pre_llm_call(event: PreLLMCall) -> None:
        key = key_of(event)
        for unit, limit in limits.items():
            if used[unit].total(key) >= limit:
                raise Denied("quota_exceeded", f"this {per} has used its {limit:,} {unit} for {window:,} s")
        if "calls" in used:
            used["calls"].add(event, key)

    if "tokens" in used:

        @hooks.post_llm_call
        async def post_llm_call(event: PostLLMCall) -> None:
            used["tokens"].add(event, key_of(event), _tokens_of(event))
            await used["tokens"].flush()


def usage_estimates() -> int:
    """How many calls this process has counted with an estimate."""
    return _estimates


def _tokens_of(event: PostLLMCall) -> int:
    """What was reported, and an estimate for the rest. Counted as nothing, a cancelled stream would be free."""
    global _estimates
    sent = event._payload.field
    reported = max(event.input_tokens, 0), max(event.output_tokens, 0)
    if not any(reported):
        reported = tokens_in(sent("usage") or event.payload)
    if all(reported):
        return sum(reported)
    guessed = tokens_in(sent("EstimatedUsage"))
    tokens = reported[0] or guessed[0] or estimated_tokens(sent("Messages"))
    tokens += reported[1] or guessed[1] or estimated_tokens(sent("Message"))
    _estimates += tokens > sum(reported) or not tokens
    return tokens if any(reported) or any(guessed) else max(tokens, _SMALLEST_CALL)
