"""Running the blocking hooks in this process, and noting what each would have done."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from tenterhook import Denied, NeedsApproval
from tenterhook.host import Header, Hook, HookSet, Monitor, PolicySet, Rewrite, for_caller
from tenterhook_service.replay.report import percentiles_ms, rows

_EXAMPLES = 3
_CONTEXT, _EXCERPT = 24, 72
_OUTCOMES = ("denied", "asked", "rewritten", "errors")


@dataclass
class _Tally:
    seconds: list[float] = field(default_factory=list)
    outcomes: Counter[str] = field(default_factory=Counter)
    examples: defaultdict[str, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))
    """For each outcome, what happened and the first line on which it did."""


class HookReport(Monitor):
    is_dry_run = True

    def __init__(self, policy_set: PolicySet) -> None:
        super().__init__()
        self.lines: dict[str, int] = {}
        """The line of each session's conversation."""
        self.revision = policy_set.revision
        self._tallies = {hook: _Tally() for hook in policy_set.hook_set.blocking}
        self.not_run = [hook.name for hook in policy_set.hook_set.hooks if not hook.point.blocking]

    def judged(
        self, hook: Hook, header: Header, seconds: float, old: Rewrite, new: Rewrite, refusal: object, /
    ) -> None:
        tally = self._tallies[hook]
        tally.seconds.append(seconds)
        if isinstance(refusal, Denied):
            outcome = "asked" if isinstance(refusal, NeedsApproval) and hook.point.may_ask else "denied"
            detail: Iterator[str] = iter([str(for_caller(refusal, hook.name))])
        elif refusal:
            outcome, detail = "errors", iter([str(refusal).removeprefix("required ")])
        elif changed := [name for name in {**old.changes, **new.changes} if _differs(old, new, name)]:
            outcome = "rewritten"
            detail = (_difference(name, old.payload.field(name), new.payload.field(name)) for name in changed)
        else:
            return
        tally.outcomes[outcome] += 1
        if len(examples := tally.examples[outcome]) < _EXAMPLES:
            examples.setdefault(next(detail), self.lines[header.session_id])

    @property
    def outcomes(self) -> set[str]:
        return {outcome for tally in self._tallies.values() for outcome in +tally.outcomes}

    def as_json(self) -> dict[str, Any]:
        hooks = [self._figures(hook) | {"examples": self._examples(hook)} for hook in self._tallies]
        return {"revision": self.revision, "hooks": hooks, "not_run": self.not_run}

    def hook_rows(self) -> list[list[object]]:
        return rows([self._figures(hook) for hook in self._tallies], without=("policy", "point"))

    def example_rows(self) -> list[list[object]]:
        return rows([{"hook": hook.name, **example} for hook in self._tallies for example in self._examples(hook)])

    def _figures(self, hook: Hook) -> dict[str, Any]:
        tally = self._tallies[hook]
        return {
            "hook": hook.name,
            "policy": hook.policy,
            "point": hook.point.name,
            "mode": hook.mode,
            "calls": len(tally.seconds),
            **{outcome: tally.outcomes[outcome] for outcome in _OUTCOMES},
            **percentiles_ms(tally.seconds),
        }

    def _examples(self, hook: Hook) -> list[dict[str, Any]]:
        return [
            {"outcome": outcome, "line": line, "example": example}
            for outcome, examples in self._tallies[hook].examples.items()
            for example, line in examples.items()
        ]


def blocking_part(policy_set: PolicySet) -> HookSet:
    """A policy with no blocking hook is not even opened."""
    whole = policy_set.hook_set
    lifespans = policy_set.own.lifespans + tuple(
        each for part in policy_set.parts if part.blocking for each in part.lifespans
    )
    return replace(whole, hooks=tuple(whole.blocking), lifespans=lifespans)


def _differs(old: Rewrite, new: Rewrite, name: str) -> bool:
    return old.changes.get(name) is not new.changes.get(name)


def _difference(path: str, old: Any, new: Any) -> str:
    """The first place where they differ. Only the new text is shown, since the old may be what was to be hidden."""
    if isinstance(old, list) and isinstance(new, list):
        if len(old) != len(new):
            return f"{path} has length {len(new)}, not {len(old)}"
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in new.items():
            if old.get(key) != value:
                return _difference(f"{path}[{key}]" if isinstance(key, int) else f"{path}.{key}", old.get(key), value)
    text = new if isinstance(new, str) else json.dumps(new, ensure_ascii=False)
    pairs = enumerate(zip(old if isinstance(old, str) else "", text, strict=False))
    start = max(0, next((index for index, (was, now) in pairs if was != now), 0) - _CONTEXT)
    return f"{path} = {'...' * bool(start)}{text[start : start + _EXCERPT]}{'...' * (len(text) > start + _EXCERPT)}"
