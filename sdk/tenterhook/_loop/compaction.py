"""Replacing the older part of a long history with a summary."""

from collections.abc import Sequence
from dataclasses import dataclass

from tenterhook._chat.build import Message
from tenterhook._chat.checks import user_message
from tenterhook._chat.messages import text_of
from tenterhook._chat.turns import SUMMARY
from tenterhook._loop.inference import Setup, infer
from tenterhook._loop.scope import Scope
from tenterhook._operations.call import Operation
from tenterhook._operations.payloads import CompactionData, Request
from tenterhook.errors import ConfigError, TenterhookError


@dataclass(frozen=True, slots=True, kw_only=True)
class Compaction:
    """A Turn that finds more than `over` messages first has all but the last `keep` summarised."""

    over: int = 100
    keep: int = 20
    prompt: str = "Summarise this conversation for your own later use. Keep every fact, decision and open question."

    def __post_init__(self) -> None:
        if not (type(self.over) is type(self.keep) is int and 0 <= self.keep < self.over):
            raise ConfigError("Compaction needs whole numbers, with keep= from 0 and below over=")


async def compacted(scope: Scope, setup: Setup, rule: Compaction, history: Sequence[Message]) -> list[Message]:
    """The summary is asked for like any other reply, so the model sees nothing that a hook would keep from it."""
    cut = len(history) - rule.keep
    while cut < len(history) and history[cut]["role"] == "tool":  # A result goes with its call.
        cut += 1
    old = history[:cut]
    async with scope.start(Operation.COMPACTION, CompactionData(old)) as operation:
        request = Request(setup.model.name, setup.system, [*old, user_message(rule.prompt)])
        summary = text_of((await infer(scope, setup, request, 0))[1])
        if not summary.strip():
            raise TenterhookError("the model gave no summary")
        operation.record(summary=summary)
    return [user_message(SUMMARY + summary), *history[cut:]]
