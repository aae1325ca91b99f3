"""A request's JSON: decoded only where it is read, and written again only where it changed."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import msgspec

from tenterhook import PayloadError
from tenterhook.host import MAX_VALUES, MSGPACK, payload_from
from tenterhook_service.frontend.errors import Invalid

SHAPE_ERRORS = (TypeError, KeyError, AttributeError, IndexError, PayloadError)
"""What reading an API's JSON raises, when it is not in that API's shape."""

Raw = msgspec.Raw
encode = msgspec.json.Encoder().encode

_MEMBERS, _ITEMS = msgspec.json.Decoder(dict[str, Raw]), msgspec.json.Decoder(list[Raw])
_KEY = re.compile(rb'\s*[{,](\s*"(?:[^"\\]++|\\.)*+"\s*:\s*)')
_END = re.compile(rb"\s*\}\s*")
_MAX_MEMBERS = 1000
_NOT_JSON = "the body is not a JSON object in UTF-8"
# Parsers differ on which of the two counts, so the provider could read one that hooks did not.
_REPEATED = "the body has an object with the same key twice"


class Document:
    def __init__(self, data: bytes) -> None:
        self.data = data = data.removeprefix(b"\xef\xbb\xbf")
        try:
            self.raw = _MEMBERS.decode(data)
        except (ValueError, RecursionError):
            raise Invalid(_NOT_JSON) from None
        if not 0 < len(self.raw) <= _MAX_MEMBERS:
            raise Invalid(f"the body must have 1 to {_MAX_MEMBERS:,} fields")
        self._keys: dict[str, bytes] = {}
        place = 0
        for name, raw in self.raw.items():
            if not ((key := _KEY.match(data, place)) and data.startswith(raw, key.end())):
                raise Invalid(_REPEATED)
            self._keys[name], place = key[1], key.end() + len(raw)
        if not _END.fullmatch(data, place):
            raise Invalid(_REPEATED)

    def bytes_of(self, name: str | None) -> bytes:
        return bytes(self.raw[name]) if name in self.raw else b"null"

    def value(self, name: str | None) -> Any:
        """Read-only. None if it is missing."""
        return decoded([self.raw[name]])[0] if name in self.raw else None

    def items(self, name: str) -> list[Raw]:
        try:
            return _ITEMS.decode(self.raw[name])
        except (KeyError, ValueError):
            raise Invalid(f"{name} must be a list") from None

    def changed(self, changes: Mapping[str, bytes | None]) -> bytes:
        """None takes a field out."""
        if not changes:
            return self.data
        parts: list[Any] = []
        for name, raw in {**self.raw, **changes}.items():
            if raw is not None:
                parts += b"," if parts else b"{", self._keys.get(name) or encode(name) + b":", raw
        return b"".join([*parts, b"}"])


def array_of(items: Sequence[bytes | Raw]) -> bytes:
    return b"[%b]" % b",".join(items)


def decoded(items: Sequence[bytes | Raw]) -> list[Any]:
    """Read-only, and within the limits that a payload has on any wire."""
    data = array_of(items)
    if len(data) > MAX_VALUES and data.count(b"{") + data.count(b"[") > MAX_VALUES:
        raise Invalid(f"the body holds more than {MAX_VALUES:,} objects and lists")
    try:
        values = msgspec.json.decode(data)
        # A repeated key is the only way to lose a quotation mark, and an escape the only way to gain one.
        if b"\\u0022" in data or encode(values).count(b'"') != data.count(b'"'):
            json.loads(data, object_pairs_hook=_refuse_repeats)
        return payload_from(MSGPACK, msgspec.msgpack.encode({"": values}), read_only=True).whole()[""]  # type: ignore[no-any-return]
    except PayloadError as error:
        raise Invalid(str(error)) from None
    except OverflowError:
        raise Invalid("the body holds an integer that needs more than 64 bits") from None
    except (ValueError, RecursionError):
        raise Invalid(_NOT_JSON) from None


def size_in_memory(data: bytes) -> int:
    """Of its bytes, its values and hooks' view of them: an estimate, since measuring would cost more than decoding."""
    return 3 * len(data) + 500 * data.count(b"{") + 60 * data.count(b",")


def refuse_shape(name: str) -> NoReturn:
    raise Invalid(f"{name} is not in a shape that this API has, so hooks cannot read it")


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) < len(pairs):
        raise Invalid(_REPEATED)
