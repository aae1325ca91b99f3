"""Rewriting the text and data in messages and tools, while their ids, names and media stay as they are."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from operator import is_
from typing import Any

from tenterhook._chat.attachments import is_signed_url, rewritten_attachment
from tenterhook._chat.messages import member
from tenterhook._model.payload import fold

# Keys of the chat format and its relatives, folded. Inside a tool's own data, none of them is special.
_IDS = frozenset({"role", "type", "id", "toolcallid", "callid", "tooluseid", "fileid", "name"})
_USUAL_IDS = frozenset({"role", "type", "id", "tool_call_id"})
"""As most callers spell them, which saves folding."""
_DATA = frozenset({"arguments", "args", "input", "output", "json", "response", "result"})
_MEDIA = frozenset({"url", "imageurl", "data", "filedata", "signature", "encryptedcontent"})
_LINKS = ("url", "image_url", "file_url")
_LINK_KEYS = {"url", "type", "detail"}
_MCP_LOGIN = ("headers", "authorization", "server_url")

# Whole words, since a tool's own record may have the type "profile".
_PART = re.compile(r"(?:[a-z]+_)*(?:text|image|audio|video|media|tool|thinking|reasoning|file|document)(?:_[a-z]+)*")
_MEDIA_PARTS = (
    "image",
    "image_url",
    "input_image",
    "audio",
    "input_audio",
    "file",
    "input_file",
    "document",
    "computer_screenshot",
)
_REASONING = ("thinking", "reasoning", "reasoning.text")
_WITH_KEPT = ("mcp", *_REASONING, *_MEDIA_PARTS)
_MEDIA_HOLDERS = (*_MEDIA_PARTS, "source")
_BASE64 = re.compile(r"(?:data:[\w/+.;=-]{0,100};base64,[\w+/=-]*+|[\w+/=-]{128,}+)", re.ASCII)


class ChatRewriter(ABC):
    """What is unchanged is the same object."""

    is_for_provider = True
    """Whether to keep what a provider needs exactly as it is: signed reasoning, signed links and an MCP login."""

    @abstractmethod
    def text(self, text: str) -> str: ...

    @abstractmethod
    def data(self, value: Any) -> Any: ...

    def chat(self, value: Any) -> Any:
        if isinstance(value, list):
            return each_of(value, self.chat)
        if not isinstance(value, dict):
            return self.text(value) if isinstance(value, str) else value
        changes, kept = {}, _kept_keys(value) if value.get("type") in _WITH_KEPT and self.is_for_provider else ()
        for key, item in value.items():
            if item is None or (key in _USUAL_IDS and type(item) is str) or key in kept:
                continue
            is_text = key == "content" and type(item) is str
            if (new := self.text(item) if is_text else self._chat_field(fold(key), item, value)) is not item:
                changes[key] = new
        return {**value, **changes} if changes else value

    def _chat_field(self, name: str, item: Any, holder: dict[str, Any]) -> Any:
        if isinstance(item, str):
            is_id = name in _IDS and (name != "name" or _is_named_for_a_tool(holder))
            if name in _MEDIA and (media := self._media(item, holder)) is not None:
                return media
            return item if is_id else self.text(item)
        if (name == "output" or (name == "content" and _is_a_result(holder))) and isinstance(item, list | dict):
            return each_of(item, self._returned) if isinstance(item, list) else self._returned(item)
        if name in _DATA:
            return self.data(item)
        if name == "content":
            return each_of(item, self._part) if isinstance(item, list) else self._part(item)
        return self.chat(item)

    def _media(self, item: str, holder: dict[str, Any]) -> str | None:
        """None if it is not in base64."""
        if (attachment := rewritten_attachment(item, holder, self.text)) is not None:
            return attachment
        return item if _BASE64.fullmatch(item) else None

    def _part(self, part: Any) -> Any:
        kind = part.get("type") if isinstance(part, dict) else None
        return self.chat(part) if isinstance(kind, str) and _PART.fullmatch(kind) else self.data(part)

    def _returned(self, value: Any) -> Any:
        """A tool's own data may look like a part, so nothing in it is an id. Only media in base64 are kept."""
        if not (isinstance(value, dict) and value.get("type") in _MEDIA_PARTS):
            return self.data(value)
        return self._around_media(value)

    def _around_media(self, part: dict[str, Any]) -> dict[str, Any]:
        changes: dict[str, Any] = {key: part[key] for key in _signed_links(part) if self.is_for_provider}
        for key, item in part.items():
            if key in changes:
                continue
            if fold(key) in _MEDIA and isinstance(item, str) and (media := self._media(item, part)) is not None:
                changes[key] = media
            elif key in _MEDIA_HOLDERS and isinstance(item, dict):
                changes[key] = self._around_media(item)
        rest = {key: item for key, item in part.items() if key not in changes}
        new = self.data(rest)
        return part if new is rest and all(part[key] is item for key, item in changes.items()) else new | changes


def _kept_keys(value: dict[str, Any]) -> Sequence[str]:
    kind = value.get("type")
    if kind == "mcp":
        return _MCP_LOGIN
    if value.get("signature") and kind in _REASONING:
        return ("thinking", "reasoning", "text", "signature")
    return _signed_links(value)


def _signed_links(part: dict[str, Any]) -> list[str]:
    """Of a part whose media the provider fetches."""
    kind = part.get("type")
    if kind not in _MEDIA_PARTS:
        return []
    links = [key for key in _LINKS if is_signed_url(part.get(key)) and (key != "url" or kind == "image")]
    holders = [(key, part[key]) for key in ("image_url", "source") if isinstance(part.get(key), dict)]
    return links + [key for key, held in holders if is_signed_url(held.get("url")) and held.keys() <= _LINK_KEYS]


def _is_a_result(holder: dict[str, Any]) -> bool:
    role = str(member(holder, "role")).lower()
    return role in ("tool", "function") or str(member(holder, "type")).endswith("tool_result")


def _is_named_for_a_tool(holder: dict[str, Any]) -> bool:
    """The name of a user or a file is not an id that anything refers to."""
    return holder.get("role") != "user" and holder.get("type") not in _MEDIA_PARTS


def each_of(items: list[Any], rewrite: Callable[[Any], Any]) -> list[Any]:
    new = [rewrite(item) for item in items]
    return items if all(map(is_, new, items)) else new
