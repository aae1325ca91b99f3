"""The per-session breaker: a hook that keeps failing for one session is disabled there for a while."""

from collections import OrderedDict
from collections.abc import Callable
from time import monotonic
from typing import Any

FAILURES_TO_OPEN = 3
OPEN_S = 30.0
MAX_TRACKED = 50_000

Key = tuple[str, str, str]
"""A hook's name, an org and a session."""


class Breaker:
    """Past `MAX_TRACKED` the oldest is forgotten. That only lets its hook run again, so nothing fails open."""

    def __init__(self, on_open: Callable[[Key], None] | None = None) -> None:
        self._on_open = on_open
        self._streaks: OrderedDict[Key, tuple[str, ...]] = OrderedDict()
        self._open_until: OrderedDict[Key, float] = OrderedDict()

    def is_open(self, key: Key) -> bool:
        until = self._open_until.get(key)
        return until is not None and until > monotonic()

    def succeeded(self, key: Key) -> None:
        self._streaks.pop(key, None)

    def failed(self, key: Key, call_id: str) -> None:
        """A call is one strike, however often it is tried."""
        streak = self._streaks.pop(key, ())
        if call_id not in streak:
            streak += (call_id,)
        if len(streak) < FAILURES_TO_OPEN:
            _remember(self._streaks, key, streak)
        elif not self.is_open(key):
            self.open(key, OPEN_S)
            if self._on_open:
                self._on_open(key)

    def open(self, key: Key, for_s: float) -> None:
        self._streaks.pop(key, None)
        _remember(self._open_until, key, max(self._open_until.pop(key, 0), monotonic() + for_s))

    def count_open(self) -> int:
        now = monotonic()
        for key in [key for key, until in self._open_until.items() if until <= now]:
            del self._open_until[key]
        return len(self._open_until)


def _remember(table: OrderedDict[Key, Any], key: Key, value: object) -> None:
    table[key] = value
    if len(table) > MAX_TRACKED:
        table.popitem(last=False)
