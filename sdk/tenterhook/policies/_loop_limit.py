import json
from collections import Counter
from contextlib import suppress
from typing import Any

from tenterhook import ConfigError, Denied, Hooks, PayloadError, PreLLMCall
from tenterhook._chat.messages import ToolUse, calls_in, parse_arguments, role_of


def loop_limit(hooks: Hooks, *, steps: int | None = None, repeats: int | None = None) -> None:
    """Ends a turn after `steps` model calls, or once it has made the same tool call more than `repeats` times.

    It reads the request alone, so it is exact whichever front end answers.
    """
    if steps is None and repeats is None:
        raise ConfigError("give steps or repeats")
    for key, limit in (("steps", steps), ("repeats", repeats)):
        if limit is not None and limit < 1:
            raise ConfigError(f"{key} must be 1 or more")

    @hooks.pre_llm_call(check=True)
    async def pre_llm_call(event: PreLLMCall) -> None:
        replies = _replies_of_turn(event)
        # The messages count too, so that a caller which sends no LoopCount is still held to it.
        if steps and max(event.loop_count, len(replies)) >= steps:
            raise Denied("too_many_steps", f"this turn has used its {steps} steps")
        if repeats:
            calls = Counter(_identity(call) for reply in replies for call in calls_in(reply))
            for (tool, _), count in calls.most_common(1):
                if count > repeats:
                    raise Denied(
                        "repeated_call", f"this turn has called {tool!r} {count} times with the same arguments"
                    )


def _replies_of_turn(event: PreLLMCall) -> list[Any]:
    """A context tail or a reminder has the user's role too, so LoopCount may say that the turn began before it."""
    replies: list[Any] = []
    for message in reversed(event.messages):
        role = role_of(message)
        if role == "assistant":
            replies.append(message)
        elif role == "user" and len(replies) >= event.loop_count:
            break
    return replies


def _identity(call: ToolUse) -> tuple[str, str]:
    """The same whatever the spacing or the order of keys. Ids are left out, since models reuse them."""
    with suppress(PayloadError):
        if isinstance(call.arguments, str):
            return call.name, json.dumps(parse_arguments(call.arguments), sort_keys=True)
    return call.name, json.dumps(call.arguments, sort_keys=True)
