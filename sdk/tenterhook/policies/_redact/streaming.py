"""Rewriting a reply that is still arriving. What has been settled is remembered, and not read again."""

import json
from collections.abc import Hashable
from typing import NamedTuple

from tenterhook import OnLLMResponse, OnLLMResponseOut
from tenterhook._chat.messages import text_of
from tenterhook.policies._redact.finder import Finder, encode
from tenterhook.policies._redact.redaction import Find, Redaction, starts_like_json
from tenterhook.policies._redact.restoring import Restoration

_BEHIND = 256
"""More than any pattern's `confirm` reads before its match."""
_LONGEST_TOKEN = len("-Infinity")


class _Progress(NamedTuple):
    text: str = ""
    position: int = 0
    written: str = ""
    """What the text before `position` became."""
    finds: tuple[Find, ...] = ()


class Stream:
    def __init__(self, event: OnLLMResponse, owner: Hashable) -> None:
        self._memory, self._org_id, self._text = event._work.memory, event.org_id, text_of(event.message)
        self._key = owner, event.session_id, self._text[:8]
        known = self._memory.get(self._org_id, self._key)
        self._so_far: _Progress = known[0] if known and self._text.startswith(known[0].text) else _Progress()
        # JSON is rewritten by other rules, and only its end shows that it is JSON.
        is_held = not self._so_far.position and _may_be_json(self._text)
        self.rest = "" if is_held else self._text[self._so_far.position :]

    def redacted(self, finder: Finder, redaction: Redaction, ends: float) -> OnLLMResponseOut:
        position = self._so_far.position
        start = len(before := encode(self._text[max(position - _BEHIND, 0) : position]))
        end, found = finder.settled(data := before + encode(self.rest), start, ends)
        old = data[start:end].decode(errors="surrogatepass")
        if not found:
            return self._advance(len(old), old, self._so_far.finds)
        redaction.resume(list(self._so_far.finds))
        new = redaction.replaced(data[:end], found, start) or old
        return self._advance(len(old), new, tuple(redaction.finds))

    def restored(self, length: int, restoration: Restoration | None) -> OnLLMResponseOut:
        """With this much more of the text."""
        return self._advance(length, restoration.plain(self.rest[:length]) if restoration else self.rest[:length], ())

    def _advance(self, length: int, new: str, finds: tuple[Find, ...]) -> OnLLMResponseOut:
        now = _Progress(self._text, self._so_far.position + length, self._so_far.written + new, finds)
        self._memory.put(self._org_id, self._key, now, 4 * (len(now.text) + len(now.written)) + 300 * len(finds))
        return {"Message": {"role": "assistant", "content": now.written}}


def _may_be_json(text: str) -> bool:
    if not starts_like_json(text):
        return not text.strip()
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        is_cut = error.msg.startswith("Unterminated") or error.pos >= len(text) - _LONGEST_TOKEN
        return is_cut and error.msg != "Extra data"
    except (ValueError, RecursionError):
        pass
    return True
