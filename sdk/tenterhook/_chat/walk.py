"""Rewriting the text and data in messages and tools, while their ids, names and media stay as they are."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from operator import is_
from typing import Any

from tenterhook._model.payload import fold

# Keys of the chat format and its relatives, folded. Inside a tool's own data, none of them is special.
_IDS = frozenset({"role", "type", "id", "toolcallid", "callid", "tooluseid", "fileid", "name"})
_USUAL_IDS = frozenset({"role", "type", "id", "tool_call_id"})
"""As most callers spell them, which saves folding."""
_DATA = frozenset({"arguments", "args", "input", "output", "json", "response", "result"})
_MEDIA = frozenset({"url", "imageurl", "data", "filedata", "signature", "encryptedcontent"})

# Whole words, since a tool's own record may have the type "profile".
_PART = re.compile(r"(?:^|_)(?:text|image|audio|video|media|tool|thinking|reasoning|file|document)(?:_|$)")
_BASE64 = re.compile(r"(?:data:[\w/+.;=-]{0,100};base64,[\w+/=-]*+|[\w+/=-]{128,}+)", re.ASCII)


class ChatRewriter(ABC):
    """What is unchanged is the same object."""

    @abstractmethod
    def text(self, text: str) -> str: ...

    @abstractmethod
    def data(self, value: Any) -> Any: ...

    def chat(self, value: Any) -> Any:
        if isinstance(value, list):
            return each_of(value, self.chat)
        if not isinstance(value, dict):
            return self.text(value) if isinstance(value, str) else value
        changes = {}
        for key, item in value.items():
            if item is None or (key in _USUAL_IDS and type(item) is str):
                continue
            if (new := self._chat_field(fold(key), item, value)) is not item:
                changes[key] = new
        return {**value, **changes} if changes else value

    def _chat_field(self, name: str, item: Any, holder: dict[str, Any]) -> Any:
        if isinstance(item, str):
            # A user's name is not an id that anything refers to.
            is_id = name in _IDS and not (name == "name" and holder.get("role") == "user")
            return item if is_id or (name in _MEDIA and _BASE64.fullmatch(item)) else self.text(item)
        if name in _DATA:
            return self.data(item)
        if name == "content":
            return each_of(item, self._part) if isinstance(item, list) else self._part(item)
        return self.chat(item)

    def _part(self, part: Any) -> Any:
        """A content part, or what a tool returned as an object."""
        kind = part.get("type") if isinstance(part, dict) else None
        return self.chat(part) if isinstance(kind, str) and _PART.search(kind) else self.data(part)


def each_of(items: list[Any], rewrite: Callable[[Any], Any]) -> list[Any]:
    new = [rewrite(item) for item in items]
    return items if all(map(is_, new, items)) else new
