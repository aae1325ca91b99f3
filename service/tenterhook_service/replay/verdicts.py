"""Which of an export's recorded verdicts come out differently now."""

from collections import Counter
from typing import Any, NamedTuple

from tenterhook.host import member
from tenterhook_service.replay.conversations import Conversation
from tenterhook_service.replay.report import ALLOWED

_SAID = ("outcome", "hook", "code")


class _Change(NamedTuple):
    point: str
    was: str
    now: str
    hook: str
    code: str


class ChangedVerdicts:
    """A rewrite counts as allowed: the record holds what `redact` left, so it has nothing more to take out."""

    def __init__(self) -> None:
        self.compared = 0
        self._changes: Counter[_Change] = Counter()
        self._firsts: dict[_Change, dict[str, Any]] = {}

    def add(self, conversation: Conversation, point: str, payload: dict[str, Any], now: tuple[str, str, str]) -> None:
        """`now` is the outcome, and the hook and the code of a refusal."""
        if conversation.verdicts is None:
            return
        call = point, len(payload.get("Messages", ())), payload.get("ToolCallID", "")
        recorded = (each for each in reversed(conversation.verdicts) if _call_of(each) == call)
        was = next((tuple(str(member(each, name)) for name in _SAID) for each in recorded), (ALLOWED, "", ""))
        self.compared += 1
        if was[0] != now[0]:
            change = _Change(point, was[0], now[0], *(was if now[0] == ALLOWED else now)[1:])
            self._changes[change] += 1
            first = {"first_line": conversation.line, "first_session": conversation.ids.get("session_id", "")}
            self._firsts.setdefault(change, first)

    def as_json(self) -> list[dict[str, Any]]:
        return [{**each._asdict(), "count": count, **self._firsts[each]} for each, count in self._changes.most_common()]

    def __str__(self) -> str:
        return f"{self._changes.total():,} of {self.compared:,} recorded verdicts would change."


def _call_of(verdict: Any) -> tuple[Any, ...]:
    return member(verdict, "point"), member(verdict, "place"), member(verdict, "tool_call_id") or ""
