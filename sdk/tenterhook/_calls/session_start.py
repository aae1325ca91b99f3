"""What `on_session_start` made of an agent's set-up, which holds for the rest of the session."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from tenterhook._calls.points import Points
from tenterhook._chat.tools import function_name

Spec = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class SessionRules:
    model: str | None
    system: tuple[str, str] | None
    """The prompt that was sent, and its rewrite."""
    seen: frozenset[str]
    removed: frozenset[str]
    edited: Mapping[str, tuple[Spec, Spec]]
    """By name, a tool as it was sent, and its rewrite."""
    added: Sequence[Spec]
    is_withheld: dict[int, bool]
    """For `ModelCall.ask`, which adds to it."""

    @classmethod
    def between(cls, sent: Mapping[str, Any], got: Mapping[str, Any], is_withheld: dict[int, bool]) -> Self:
        before, after = ({_name(spec): spec for spec in each["Tools"]} for each in (sent, got))
        return cls(
            None if got["Model"] == sent["Model"] else got["Model"],
            None if got["SystemPrompt"] == sent["SystemPrompt"] else (sent["SystemPrompt"], got["SystemPrompt"]),
            frozenset(before),
            frozenset(before.keys() - after.keys()),
            {name: (before[name], spec) for name, spec in after.items() if before.get(name, spec) != spec},
            [spec for name, spec in after.items() if name not in before],
            is_withheld,
        )

    def cover(self, setup: Mapping[str, Any]) -> bool:
        """Not a tool that the hooks never saw, nor a prompt or a tool that their rewrite of another would wipe out."""
        if self.system and self.system[0] != setup["SystemPrompt"]:
            return False
        return all(
            (name := _name(spec)) in self.seen and (name not in self.edited or self.edited[name][0] == spec)
            for spec in setup["Tools"]
        )

    def tools(self, offered: Sequence[Spec]) -> Sequence[Spec]:
        """An edit does not bring back a tool that the agent has stopped offering."""
        if not (self.removed or self.edited or self.added):
            return offered
        kept = [spec for spec in offered if _name(spec) not in self.removed]
        return [*(self.edited.get(_name(spec), (spec, spec))[1] for spec in kept), *self.added]


async def start_session(points: Points, old: SessionRules | None, model: str, system: str, tools: Any) -> SessionRules:
    """The hooks are asked again only if the old rules do not cover this set-up."""
    sent = {"Model": model, "SystemPrompt": system, "Tools": tools}
    if old and old.cover(sent):
        return old
    got = await points.fire("on_session_start", {**sent, "Metadata": {}, "UserID": points.user_id})
    return SessionRules.between(sent, got, old.is_withheld if old else {})


def _name(spec: Spec) -> str:
    return function_name(spec) or repr(spec)
