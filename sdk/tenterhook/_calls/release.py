"""Showing a reply's text while it arrives, as far as the hooks have settled it."""

from typing import Any

from tenterhook._calls.points import Points
from tenterhook.errors import HookFailed, PayloadError, Unavailable

_LEAST_STEP = 16
# Each call carries the whole reply so far, and what is held is read again. Steps that grow keep the total linear.
_STEPS_IN_WHOLE, _STEPS_IN_HELD = 1024, 8


class Release:
    def __init__(self, points: Points, fields: dict[str, Any], *, is_on: bool) -> None:
        """`fields` go with each call. Unless it `is_on`, nothing is released before the reply is whole."""
        self._points, self._fields, self.is_on = points, fields, is_on
        self.shown = ""
        self._pieces: list[str] = []
        self._length = self._released_at = 0
        self._due = _LEAST_STEP

    async def add(self, piece: str) -> str:
        """Takes more of the reply's first text, and returns what may now be shown after the rest."""
        self._pieces.append(piece)
        self._length += len(piece)
        if not self.is_on or self._length < self._due:
            return ""
        self._pieces = [text := "".join(self._pieces)]
        try:
            settled = await self._points.settled(text, self._fields)
        except (HookFailed, PayloadError, Unavailable):
            settled = None  # The call about the whole reply will decide.
        if settled is None:
            self.is_on = False
            return ""
        new = "" if self.shown.startswith(settled) else self.rest(settled)
        if new:
            self.shown, self._released_at = settled, self._length
        held = self._length - self._released_at
        self._due = self._length + max(_LEAST_STEP, self._length // _STEPS_IN_WHOLE, held // _STEPS_IN_HELD)
        return new

    def rest(self, text: str) -> str:
        """What follows the part of it that was shown."""
        if not text.startswith(self.shown):
            raise PayloadError("a hook changed text that was already streamed: give it a larger holdback")
        return text[len(self.shown) :]
