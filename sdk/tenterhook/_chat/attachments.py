"""What a message carries besides its text: files of text in base64, and links that a provider will fetch."""

import base64
import codecs
import re
from collections.abc import Callable
from typing import Any

_TEXT_TYPE = r"(?:text/[\w+.-]{1,40}|application/(?:[\w.-]{1,40}\+)?(?:json|x-ndjson|xml|csv|(?:x-)?yaml))"
_DATA_URL = re.compile(rf"data:{_TEXT_TYPE}(?:; ?[\w-]{{1,20}}=[\w-]{{1,20}}){{0,3}};base64,", re.IGNORECASE)
_TEXT_FILE = re.compile(rf"{_TEXT_TYPE}(?:;.*)?|.*\.(?:txt|csv|tsv|md|json|jsonl|xml|html|ya?ml|log)", re.IGNORECASE)
_DESCRIPTIONS = ("media_type", "mime_type", "mimeType", "filename")
_SIGNED = re.compile(r"[?&](?:[\w-]{0,16}signature|sig|token)=", re.IGNORECASE)


def is_signed_url(value: object) -> bool:
    is_url = isinstance(value, str) and value.startswith(("https://", "http://")) and len(value.split()) == 1
    return is_url and _SIGNED.search(str(value)) is not None


def rewritten_attachment(item: str, holder: dict[str, Any], rewrite: Callable[[str], str]) -> str | None:
    """None if it is not a file of text in base64. `holder` is the object that it is in."""
    url = _DATA_URL.match(item)
    is_described = any(_TEXT_FILE.fullmatch(str(holder[key])[-200:]) for key in _DESCRIPTIONS if key in holder)
    if not url and (not is_described or holder.get("type") == "text"):
        return None
    start = url.end() if url else 0
    written = item[start:].replace("\n", "").replace("\r", "").replace("-", "+").replace("_", "/").rstrip("=")
    try:
        data = base64.b64decode(written + "=" * (-len(written) % 4), validate=True)
    except ValueError:
        return None
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode(encoding := "latin-1")
    if (new := rewrite(text)) is text:
        return item
    return item[:start] + base64.b64encode(new.encode(encoding, errors="replace")).decode()
