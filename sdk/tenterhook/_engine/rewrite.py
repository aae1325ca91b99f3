"""Checking and merging what blocking hooks return."""

import json
from collections.abc import Callable, Mapping
from itertools import compress
from operator import is_not
from typing import Any, NamedTuple

from tenterhook._model.frozen import MAX_DEPTH, freeze
from tenterhook._model.names import suggest
from tenterhook._model.payload import Payload, fold
from tenterhook._model.points import Point
from tenterhook.errors import PayloadError

Encode = Callable[[Mapping[str, Any]], bytes]
"""Turns changes into a reply's bytes, or raises `PayloadError` if its wire cannot carry them."""


class Rewrite(NamedTuple):
    """What the hooks of a call have changed so far."""

    original: Payload
    payload: Payload
    changes: Mapping[str, Any]
    encoded: bytes

    @classmethod
    def of(cls, payload: Payload) -> "Rewrite":
        return cls(payload, payload, {}, b"")

    def merged(self, point: Point, returned: Any, encode: Encode) -> "Rewrite":
        """With one more hook's output. It is encoded at once, so that a bad value fails that very hook."""
        changes = dict(self.changes)
        for name, value in _checked(point, returned).items():
            if len(self.original.spellings(name)) == 1 and _same(self.original.field(name), value):
                changes.pop(name, None)  # The caller's own copy is better than one that crossed a wire.
            else:
                changes[name] = value
        if not changes:
            return Rewrite.of(self.original)
        return Rewrite(self.original, self.original.changed(changes), changes, encode(changes))


def _checked(point: Point, returned: Any) -> dict[str, Any]:
    if not isinstance(returned, Mapping):
        raise PayloadError(f"a hook returns None or a dict of changes, not {type(returned).__name__}")
    fields, rewritable = point.event._fields, point.rewritable
    for name in returned:
        if name in rewritable:
            continue
        if name in fields:
            raise PayloadError(f"{point.name} may not rewrite {name}, only {', '.join(rewritable)}")
        # The key itself may have come from the payload, so it is not quoted.
        raise PayloadError(f"the hook returned an unknown field; {suggest(fold(str(name)), rewritable)}")
    return {name: fields[name].check(freeze(value, MAX_DEPTH - 1)) for name, value in returned.items()}


def _same(old: Any, new: Any) -> bool:
    if isinstance(old, list) and isinstance(new, list):  # Most items of a long history are the same objects.
        return len(old) == len(new) and all(
            _same(*pair) for pair in compress(zip(old, new, strict=True), map(is_not, old, new))
        )
    # Python holds that True == 1; JSON does not.
    return old is new or (old == new and json.dumps(old, sort_keys=True) == json.dumps(new, sort_keys=True))
