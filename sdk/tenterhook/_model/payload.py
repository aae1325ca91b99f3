"""A payload's fields: found whatever their spelling, and decoded only when read."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from time import monotonic
from typing import Any, Self

from tenterhook._model.frozen import FrozenDict
from tenterhook.errors import PayloadError

Source = dict[str, Any] | tuple[Collection[str], Callable[[str], Any]]
"""A payload's fields; or its keys, and a function that decodes the value of one."""


class UnreadablePayload(PayloadError):
    """The bytes do not decode, so no retry can help."""


def fold(name: str) -> str:
    """What all spellings of a field's name have in common."""
    return name.replace("_", "").casefold()


fold_own = cache(fold)
"""Only for the names that our own code asks for, which are few."""

DOCUMENTED: set[str] = set()
"""The names of every event's fields. A payload that has no other keys, as most do, needs no search for a spelling."""


class Payload:
    """The blocking hooks of a call share one, read-only. Each async hook gets its own, which it may edit."""

    __slots__ = (
        "_arguments", "_decode", "_decoded_s", "_decoding_since", "_keys", "_open", "_spellings", "_values", "_whole",
        "documented", "read_only",
    )  # fmt: skip

    def __init__(self, open_source: Callable[..., Source], *arguments: Any, read_only: bool) -> None:
        self.read_only = read_only
        self._open = open_source
        self._arguments = arguments
        self._keys: Collection[str] | None = None
        self._spellings: dict[str, list[str]] | None = None
        self._whole: dict[str, Any] | None = None
        self.documented: dict[str, Any] | None = None
        """All of it, once it is decoded, if each of its keys is a documented name."""
        self._values: dict[str, Any] = {}
        self._decoded_s = self._decoding_since = 0.0

    @classmethod
    def of(cls, fields: Mapping[str, Any], *, read_only: bool) -> Self:
        """From values that are decoded already, and frozen if it is read-only."""
        return cls(FrozenDict if read_only else dict, fields, read_only=read_only)

    @property
    def encoded(self) -> bytes:
        """The bytes that it came as, if it did."""
        return next((each for each in self._arguments if isinstance(each, bytes)), b"")

    def check(self) -> None:
        """Raises now if the bytes do not decode."""
        self._opened()

    @contextmanager
    def uncharged(self) -> Iterator[None]:
        """Around work that is ours, and not that of the hook which asked for it."""
        if self._decoding_since:  # Another is counting this time already.
            yield
            return
        self._decoding_since = began = monotonic()
        try:
            yield
        finally:
            self._decoded_s, self._decoding_since = self._decoded_s + monotonic() - began, 0.0

    def decoding_s(self) -> float:
        """The time that was `uncharged`, with any that is going on now."""
        since = self._decoding_since
        return self._decoded_s + (since and monotonic() - since)

    def whole(self) -> dict[str, Any]:
        keys = self._opened()
        if self._whole is None:
            fields = {key: self._value(key) for key in keys}
            self._whole = FrozenDict(fields) if self.read_only else fields
        return self._whole

    def spellings(self, name: str) -> list[str]:
        """The keys under which the caller sent this field."""
        if self.documented is not None:
            return [name] if name in self.documented else []
        if self._spellings is None:
            found: dict[str, list[str]] = {}
            for key in self._opened():
                found.setdefault(fold(key), []).append(key)
            self._spellings = found
        return self._spellings.get(fold_own(name), [])

    def field(self, name: str) -> Any:
        """The field's value, or None. Ask for it by its documented name."""
        if self._keys is None:
            self._opened()
        if self.documented is not None:
            return self.documented.get(name)
        if not (keys := self.spellings(name)):
            return None
        if len(keys) > 1:
            raise PayloadError(f"the payload spells {name} in {len(keys)} ways; send it once")
        return self._value(keys[0])

    def changed(self, changes: Mapping[str, Any]) -> "Payload":
        """A payload with these fields replaced, under every spelling that the caller used for them."""
        if self.documented is not None and self.read_only:
            return Payload.of({**self.documented, **changes}, read_only=True)
        replaced = {key: value for name, value in changes.items() for key in self.spellings(name) or [name]}
        if self._whole is not None and self.read_only:
            return Payload.of(self._whole | replaced, read_only=True)
        keys = dict.fromkeys([*self._opened(), *replaced])

        def value(key: str) -> Any:
            return replaced[key] if key in replaced else self._value(key)

        return Payload(lambda: (keys, value), read_only=self.read_only)

    def _opened(self) -> Collection[str]:
        if self._keys is None:
            source = self._open(*self._arguments)
            if isinstance(source, dict):
                self._whole, self.documented = source, source if DOCUMENTED.issuperset(source) else None
                self._keys = source
            else:
                self._decode = source[1]  # First, since a hook that overran may be reading on another thread.
                self._keys = source[0]
        return self._keys

    def _value(self, key: str) -> Any:
        values = self._values
        if self._whole is not None:
            return self._whole.get(key)  # An async hook may have deleted it from its own copy.
        if key not in values:
            with self.uncharged():
                values[key] = self._decode(key)
        return values[key]
