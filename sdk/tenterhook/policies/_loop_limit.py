import json
from collections import Counter
from contextlib import suppress

from tenterhook import ConfigError, Denied, Hooks, PayloadError, PreLLMCall
from tenterhook._chat.messages import ToolResult, ToolUse, parse_arguments
from tenterhook._chat.turns import last_turn, outcomes_in
from tenterhook._model.aliases import Unreadable


def loop_limit(hooks: Hooks, *, steps: int | None = None, repeats: int | None = None) -> None:
    """Ends a turn after `steps` model calls, or once a call has had the same result more than `repeats` times.

    It reads the request alone, so it is exact whichever front end answers.
    """
    if steps is None and repeats is None:
        raise ConfigError("give steps or repeats")
    for key, limit in (("steps", steps), ("repeats", repeats)):
        if limit is not None and limit < 1:
            raise ConfigError(f"{key} must be 1 or more")

    @hooks.pre_llm_call(check=True)
    async def pre_llm_call(event: PreLLMCall) -> None:
        sent = event._payload.field
        if not event.messages and sent("Messages") is None and (not steps or sent("LoopCount") is None):
            raise Unreadable("loop_limit has nothing to count: send Messages")
        turn = last_turn(event.messages, event.loop_count)
        # The messages count too, so that a caller which sends no LoopCount is still held to it.
        if steps and max(event.loop_count, len(turn)) >= steps:
            raise Denied("too_many_steps", f"this turn has used its {steps} steps")
        if repeats:
            calls = Counter(_identity(*outcome) for step in turn for outcome in outcomes_in(step))
            for (tool, *_), count in calls.most_common(1):
                if count > repeats:
                    reason = f"this turn has called {tool!r} {count} times with the same arguments and result"
                    raise Denied("repeated_call", reason)


def _identity(call: ToolUse, result: ToolResult | None) -> tuple[str, str, str]:
    """The same whatever the spacing or the order of keys. Ids are left out, since models reuse them."""
    arguments, content = call.arguments, result and result.content
    with suppress(PayloadError):
        arguments = parse_arguments(arguments) if isinstance(arguments, str) else arguments
    return (
        call.name,
        json.dumps(arguments, sort_keys=True),
        content if isinstance(content, str) else json.dumps(content, sort_keys=True),
    )
