"""Writing a payload as msgpack or JSON, the forms that v1 gives it."""

import json
from collections.abc import Mapping
from typing import Any

import msgpack

from tenterhook._model.frozen import MAX_VALUES
from tenterhook._wire.json_values import check
from tenterhook.errors import PayloadError

_SURROGATE = "a string holds a lone surrogate, which UTF-8 cannot carry"


def write_msgpack(fields: Mapping[str, Any]) -> bytes:
    """From JSON values."""
    try:
        data = msgpack.packb(fields)
    except UnicodeEncodeError:
        raise PayloadError(_SURROGATE) from None
    if len(data) > MAX_VALUES:
        check(fields)
    return data


def write_json(fields: Mapping[str, Any]) -> bytes:
    try:
        return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()
    except UnicodeEncodeError:
        raise PayloadError(_SURROGATE) from None
