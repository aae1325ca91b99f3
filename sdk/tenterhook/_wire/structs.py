"""Payloads as `google.protobuf.Struct`, the form that v0alpha1 gives them."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from google.protobuf.message import DecodeError
from google.protobuf.struct_pb2 import Struct, Value

from tenterhook._model.frozen import FrozenDict, FrozenList
from tenterhook._model.payload import UnreadablePayload
from tenterhook.errors import PayloadError

MAX_DEPTH = 32
"""Levels of objects that fit protobuf's limit of 100 nested messages, inside a request or a reply."""

_MESSAGES_IN_A_REQUEST = 98
_WHOLE = float(2**63)


def parse(data: bytes) -> Struct:
    try:
        return Struct.FromString(data)
    except DecodeError:
        raise UnreadablePayload(
            f"payload is not a valid Struct, or is nested past the limit of {MAX_DEPTH} levels"
        ) from None


def source(struct: Struct, *, read_only: bool) -> tuple[list[str], Callable[[str], Any]]:
    # Sorted here and below, because a Struct's own order differs from process to process.
    fields, read = struct.fields, _read_frozen if read_only else _read_plain
    return sorted(fields), lambda key: (item := fields[key]).string_value or read(item)


def _reader(make_dict: type[dict[str, Any]], make_list: type[list[Any]]) -> Callable[[Value], Any]:
    def read(value: Value) -> Any:
        if value.HasField("struct_value"):
            fields, found = value.struct_value.fields, {}
            for key in sorted(fields):
                item = fields[key]
                # Most items are text, and asking for that is cheaper than asking for the kind.
                found[key] = item.string_value or read(item)
            return make_dict(found)
        kind = value.WhichOneof("kind")
        if kind == "list_value":
            return make_list(map(read, value.list_value.values))
        if kind == "number_value":
            number = value.number_value
            if number.is_integer() and abs(number) < _WHOLE:
                return int(number)
            return number if math.isfinite(number) else None
        if kind == "bool_value":
            return value.bool_value
        return value.string_value if kind == "string_value" else None

    return read


_read_frozen = _reader(FrozenDict, FrozenList)
_read_plain = _reader(dict, list)


def encode(fields: Mapping[str, Any]) -> bytes:
    """Refuses what a Struct would change, or its reader could not parse."""
    struct = Struct()
    try:
        _write_fields(struct, fields, _MESSAGES_IN_A_REQUEST)
    except PayloadError:
        raise
    except (ValueError, SystemError):  # protobuf raises either, by version, for a key that is not UTF-8.
        raise PayloadError("a string holds a lone surrogate, which UTF-8 cannot carry") from None
    return struct.SerializeToString()


def _write_fields(struct: Struct, fields: Mapping[str, Any], room: int) -> None:
    struct.SetInParent()
    values = struct.fields
    for key, item in fields.items():
        _write(values[key], item, room - 2)


def _write(value: Value, item: Any, room: int) -> None:
    """`room` is how many more messages may nest inside this one."""
    if room < (1 if isinstance(item, dict | list) else 0):
        raise PayloadError(f"the payload is nested past a Struct's limit of {MAX_DEPTH} levels")
    if isinstance(item, str):
        value.string_value = item
    elif isinstance(item, dict):
        _write_fields(value.struct_value, item, room - 1)
    elif isinstance(item, list):
        value.list_value.SetInParent()
        add = value.list_value.values.add
        for each in item:
            _write(add(), each, room - 2)
    elif item is None:
        value.null_value = 0  # type: ignore[assignment]
    elif isinstance(item, bool):
        value.bool_value = item
    elif isinstance(item, int) and float(item) != item:
        raise PayloadError("a Struct would round an integer beyond 2^53: send it as a string")
    else:
        value.number_value = item
