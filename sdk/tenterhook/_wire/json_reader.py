"""Decoding a JSON payload."""

import json
import re

from tenterhook._model.frozen import MAX_VALUES, freeze
from tenterhook._model.payload import Source, UnreadablePayload
from tenterhook._wire.documents import write_msgpack
from tenterhook._wire.json_values import TOO_DEEP, TOO_MANY, check
from tenterhook.errors import PayloadError

_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_ESCAPED_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")


def read(data: bytes, read_only: bool) -> Source:
    if len(data) > MAX_VALUES and _most_values(data) > MAX_VALUES:
        outside_strings = _STRING.sub(b"", data, count=2 * MAX_VALUES)
        # `check` has the last word; this only keeps the parser from filling memory first.
        if _most_values(outside_strings) > 2 * MAX_VALUES:
            raise UnreadablePayload(TOO_MANY)
    try:
        fields = json.loads(data.decode("utf-8-sig") or "{}")
    except RecursionError:
        raise UnreadablePayload(TOO_DEEP) from None
    except ValueError:
        raise UnreadablePayload("payload is not valid JSON in UTF-8") from None
    check(fields, integers=True)
    if _ESCAPED_SURROGATE.search(data):
        try:
            write_msgpack(fields)  # Which refuses one that is not half of a pair.
        except PayloadError as error:
            raise UnreadablePayload(str(error)) from None
    return (fields, lambda key: freeze(fields[key])) if read_only else dict(fields)


def _most_values(text: bytes) -> int:
    return text.count(b",") + text.count(b"[") + text.count(b"{")
