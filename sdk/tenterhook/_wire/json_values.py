"""What a decoded payload may hold: JSON's values and no others, within the limits of depth and number."""

import math
from itertools import chain
from typing import Any

from tenterhook._model.frozen import INTEGERS, MAX_DEPTH, MAX_VALUES, FrozenDict, FrozenList
from tenterhook._model.payload import UnreadablePayload

TOO_DEEP = f"payload is nested more than {MAX_DEPTH} levels deep"
TOO_MANY = f"payload holds more than {MAX_VALUES:,} values"
NOT_JSON = "payload holds msgpack bin or ext, which are not JSON"

_OBJECTS, _ARRAYS = frozenset({dict, FrozenDict}), frozenset({list, FrozenList})
_CONTAINERS, _ALWAYS_FINE = _OBJECTS | _ARRAYS, frozenset({str, int, bool, type(None)})
_is_float, _is_int, _is_object, _is_array = (kind.__instancecheck__ for kind in (float, int, dict, list))


def check(fields: Any, *, integers: bool = False) -> None:
    """A level at a time, so that most values are looked at by built-ins alone."""
    if not isinstance(fields, dict):
        raise UnreadablePayload("payload must be an object")
    objects: list[Any] = [fields]
    arrays: list[Any] = []
    room = MAX_VALUES
    for _ in range(MAX_DEPTH):
        level = [*chain(*map(dict.values, objects), *arrays)]
        if (room := room - len(level)) < 0:
            raise UnreadablePayload(TOO_MANY)
        kinds = set(map(type, level))
        # An empty bin is the only one that the decoder lets through.
        if bytes in kinds or bytes in map(type, chain(*objects)):
            raise UnreadablePayload(NOT_JSON)
        if float in kinds and not _are_finite(level if kinds == {float} else [*filter(_is_float, level)]):
            raise UnreadablePayload("payload holds NaN or infinity, which are not JSON")
        if integers and int in kinds and not all(map(INTEGERS.__contains__, filter(_is_int, level))):
            raise UnreadablePayload("payload holds an integer that needs more than 64 bits")
        objects = [*filter(_is_object, level)] if kinds & _OBJECTS else []
        arrays = [*filter(_is_array, level)] if kinds & _ARRAYS else []
        if not (objects or arrays):
            return
    raise UnreadablePayload(TOO_DEEP)


def is_plainly_fine(container: Any, depth: int = 8) -> bool:
    """Quicker than `check` for a few values. False means only that it cannot tell."""
    if not depth or b"" in container:
        return False
    for value in container.values() if isinstance(container, dict) else container:
        kind = type(value)
        if kind in _ALWAYS_FINE or (kind is float and math.isfinite(value)):
            continue
        if kind not in _CONTAINERS or not is_plainly_fine(value, depth - 1):
            return False
    return True


def _are_finite(numbers: list[float]) -> bool:
    # A finite sum settles it at a fraction of the cost, but finite numbers can overflow one.
    return math.isfinite(sum(numbers)) or all(map(math.isfinite, numbers))
