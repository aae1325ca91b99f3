"""The work of a call whose hooks may use `event.map_messages`."""

import asyncio
import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from types import FunctionType, MethodType
from typing import Any
from weakref import ref

from tenterhook._model.frozen import freeze
from tenterhook._model.payload import Payload
from tenterhook._work.memory import size_of
from tenterhook._work.work import Work, digest_of
from tenterhook.errors import PayloadError

_AT_ONCE = 16
_UNCHANGED = object()
"""Stands for the message itself, so that a rewrite which changes nothing is seen at once."""


class MappingWork(Work):
    __slots__ = ()

    async def map(self, function: Callable[[Any], Any], messages: Sequence[Any], payload: Payload) -> list[Any]:
        """The hook is charged for the function's time, but not for finding results or for waiting its turn."""
        key, digests = _key_of(function), []
        known, earlier = self.earlier(key, messages)
        found: dict[bytes, tuple[Any, int]] = {}
        new: dict[bytes, Any] = {}
        with payload.uncharged():
            for message in messages[known:]:
                if self.must_give_way:
                    await self.give_way()
                digests.append(digest := digest_of(message)[0])
                if digest not in found and digest not in new:
                    if remembered := self.memory.get(self.org_id, (key, digest)):
                        found[digest] = remembered
                    else:
                        new[digest] = message

        async def compute(pending: Iterator[tuple[bytes, Any]]) -> None:
            for digest, message in pending:
                if inspect.isawaitable(result := function(message)):
                    result = await result
                result = _UNCHANGED if result is message else _read_only(result)
                found[digest] = result, size_of(result) + size_of(getattr(result, "__dict__", None))
                self.memory.put(self.org_id, (key, digest), *found[digest])
                if self.must_give_way:
                    with payload.uncharged():
                        await self.give_way()

        pending = iter(new.items())
        if len(new) > 1 and inspect.iscoroutinefunction(function):
            await _together([asyncio.create_task(compute(pending)) for _ in range(min(len(new), _AT_ONCE))])
        else:
            await compute(pending)
        results, sizes = (earlier[0][:known], earlier[1][: known + 1]) if earlier else ([], [0])
        for digest, message in zip(digests, messages[known:], strict=True):
            results.append(message if (result := found[digest][0]) is _UNCHANGED else result)
        sizes[-1:] = accumulate([found[digest][1] + 48 for digest in digests], initial=sizes[-1])
        self.note(key, messages, (results, sizes), sizes[-1])
        return results[:]


async def _together(tasks: list[asyncio.Task[None]]) -> None:
    """Unlike a TaskGroup, it raises the first error as it is."""
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def _read_only(result: Any) -> Any:
    """So that no call can change what a later one gets, and a rewrite that is made of results needs no copying."""
    with suppress(PayloadError):
        if type(result) in (dict, list) and (frozen := freeze(result)) == result:
            return frozen
    return result


class _Identity(ref[Any]):
    """Stands for an object without keeping it, and whatever it holds, alive."""

    def __init__(self, target: object) -> None:
        self._hash = id(target)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self() is other() is not None


def _key_of(function: object) -> Hashable:
    if isinstance(function, MethodType):
        return _key_of(function.__func__), _key_of(function.__self__)
    # A lambda in a hook's body is a new object at each call, but the same function unless it captures something.
    if isinstance(function, FunctionType) and not (
        function.__closure__ or function.__defaults__ or function.__kwdefaults__
    ):
        return _Identity(function.__code__), id(function.__globals__)
    try:
        return _Identity(function)
    except TypeError:
        return function if isinstance(function, Hashable) else object()
