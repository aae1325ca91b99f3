"""The turns of a conversation, and the steps in them: a reply of the model, and the results of its tool calls."""

import json
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from tenterhook._chat.build import Chat
from tenterhook._chat.messages import ToolResult, ToolUse, calls_in, check_readable, member, results_in, role_of

SUMMARY = "A summary of the conversation so far:\n"
"""How the message begins that replaces a compacted history. It has the user's role, but the model wrote it."""
_WITHHELD = "The tool ran, but its arguments and its result were withheld."


def steps_in(conversation: Sequence[Chat]) -> int:
    """How many replies the model has given since the user last spoke."""
    count = 0
    for message in reversed(conversation):
        if message.get("role") == "user":
            break
        count += message.get("role") == "assistant"
    return count


def last_turn(messages: Sequence[Any], at_least: int) -> Iterator[tuple[int, list[Any]]]:
    """Each step since the user last spoke, latest first: where it begins, and its messages.

    A context tail or a reminder has the user's role too, so it reads on until it has `at_least` steps. It raises at
    a message that it cannot read.
    """
    step: list[Any] = []
    for index in reversed(range(len(messages))):
        check_readable(message := messages[index])
        role = role_of(message)
        if role == "user" and at_least <= 0:
            return
        if role in ("tool", "assistant"):
            step.append(message)
        if role == "assistant" and not (index and _is_one_reply(messages[index - 1], message)):
            yield index, step[::-1]
            step, at_least = [], at_least - 1


def outcomes_in(step: Sequence[Any]) -> Iterator[tuple[ToolUse, ToolResult | None]]:
    """Each call with its result. Calls that share an id are matched in order."""
    results: defaultdict[str, deque[ToolResult]] = defaultdict(deque)
    for result in (each for message in step for each in results_in(message)):
        results[result.call_id].append(result)
    for call in (each for message in step for each in calls_in(message)):
        yield call, results[call.id].popleft() if results[call.id] else None


def kept_after_denial(roles: Sequence[str]) -> int:
    """How many messages stay in a thread: all but the user's last ones, which nothing has come of."""
    keep = len(roles)
    while keep and roles[keep - 1] == "user":
        keep -= 1
    return keep


def unanswered_steps(messages: Sequence[Chat], step: int) -> dict[int, range]:
    """By a hash, the steps at which earlier turns ended, with results that the model never replied to.

    The present turn has had `step` steps.
    """
    found = {}
    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    for start, following in pairwise([*replies, len(messages)][: max(len(replies) - step, 0) + 1]):
        end = next((index for index in range(start + 1, following) if messages[index]["role"] != "tool"), None)
        if end and end > start + 1 and messages[end]["role"] == "user":
            found[hash(json.dumps([start, messages[start:end]], sort_keys=True, default=str))] = range(start, end)
    return found


def withheld(messages: Sequence[Chat], steps: Sequence[range]) -> Sequence[Chat]:
    """With nothing left of these steps but which tools ran."""
    changed = {index: _emptied(messages[index]) for step in steps for index in step}
    return [changed.get(index, message) for index, message in enumerate(messages)] if changed else messages


def _is_one_reply(first: Any, second: Any) -> bool:
    """In the Responses shape, a reply is several items in a row."""
    return bool(member(first, "type") or member(second, "type")) and role_of(first) == role_of(second) == "assistant"


def _emptied(message: Chat) -> Chat:
    if message["role"] == "tool":
        return {**message, "content": _WITHHELD}
    calls = [{**call, "function": {**call["function"], "arguments": "{}"}} for call in message.get("tool_calls") or ()]
    return {**message, "content": None, "tool_calls": calls}
