"""From the values that agents really have to JSON's. docs/client.md lists each form."""

import base64
import dataclasses
import json
from collections import deque
from collections.abc import Mapping, MappingView, Set
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from math import isfinite
from typing import Any

from tenterhook._model.frozen import INTEGERS, MAX_DEPTH, FrozenDict, FrozenList
from tenterhook.errors import PayloadError


def as_json(payload: object) -> dict[str, Any]:
    """A copy that holds only JSON's values."""
    try:
        fields = _copy(payload, MAX_DEPTH)
    except PayloadError:
        raise
    except Exception as error:  # A value's own code ran, and its error may quote the value.
        raise PayloadError(f"reading a value in the payload raised {type(error).__name__}") from None
    if not isinstance(fields, dict):
        raise PayloadError(f"a payload is a mapping of fields, not {type(payload).__name__}")
    return fields


def _copy(value: Any, room: int) -> Any:
    kind = type(value)
    if kind is str:
        return value if value.isascii() else _text(value)
    if kind is dict or kind is list or kind is FrozenDict or kind is FrozenList:
        if not room:
            raise PayloadError(f"the payload holds itself, or is nested more than {MAX_DEPTH} levels deep")
        room -= 1
        if kind is list or kind is FrozenList:
            return [_copy(item, room) for item in value]
        fields: dict[str, Any] = {}
        for key, item in value.items():
            name = key if type(key) is str and key.isascii() else _key(key, value, fields, room)
            fields[name] = item if type(item) is str and item.isascii() else _copy(item, room)
        return fields
    if value is None or kind is bool:
        return value
    if kind is int:
        return value if value in INTEGERS else str(Decimal(value))  # `str` alone refuses a very long integer.
    if kind is float:
        return value if isfinite(value) else None
    return _copy(_simpler(value, room), room)


def _text(value: str) -> str:
    try:
        value.encode()
    except UnicodeEncodeError:
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return value


def _key(key: Any, original: dict[Any, Any], copied: dict[str, Any], room: int) -> str:
    name = _copy(key, room)
    name = name if isinstance(name, str) else json.dumps(name)
    # 1 and "1" must not hide each other's value from a hook.
    while name in copied or (name != key and name in original):
        name += "'"
    return name


def _simpler(value: Any, room: int) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        items = _copy(list(value), room)
        is_of_one_kind = set(map(type, items)) <= {int, float} or set(map(type, items)) == {str}
        return sorted(items, key=None if is_of_one_kind else json.dumps)
    if isinstance(value, list | tuple | deque | MappingView):
        return list(value)  # type: ignore[arg-type]
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(bytes(value)).decode()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    # Asked of the type, since a class, a mock or a proxy claims to have these too.
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(kind)}
    if hasattr(kind, "model_dump"):
        return value.model_dump()
    if hasattr(kind, "tolist"):
        return value.tolist()
    try:
        return str(value)
    except Exception:
        return f"<{kind.__name__}>"
