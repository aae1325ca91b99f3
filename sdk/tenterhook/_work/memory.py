"""What is remembered between calls, within a bound in bytes. Nothing that one org put in is found by another."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from itertools import count, islice
from sys import getsizeof
from typing import Any

MEMORY_BYTES = 256 * 2**20

# An item's key and its place in the tables, and likewise an org's.
_ITEM_BYTES, _ORG_BYTES = 400, 600
_ORGS_SAMPLED = 8
_COLLECTIONS = (list, tuple, set, frozenset)
_CONTAINERS = (dict, *_COLLECTIONS)


class _Shelf(OrderedDict[Hashable, list[Any]]):
    """One org's items, least recently used first: the value, its size, and when it was used."""

    size = 0


class Memory:
    def __init__(self, limit_bytes: int = MEMORY_BYTES) -> None:
        self.limit_bytes = limit_bytes
        self.size = self.hits = self.misses = self.evictions = 0
        self._shelves: OrderedDict[str, _Shelf] = OrderedDict()
        self._clock = count()
        self._lock = threading.Lock()  # A plain hook may run a loop of its own, on its thread.

    def get(self, org_id: str, key: Hashable) -> tuple[Any, int] | None:
        """With its size."""
        with self._lock:
            shelf = self._shelves.get(org_id)
            if shelf is None or (item := shelf.get(key)) is None:
                self.misses += 1
                return None
            self.hits += 1
            shelf.move_to_end(key)
            item[2] = next(self._clock)
            return item[0], item[1] - _ITEM_BYTES

    def put(self, org_id: str, key: Hashable, value: Any, size: int) -> None:
        with self._lock:
            self._remove(org_id, key)
            if (size := size + _ITEM_BYTES) + _ORG_BYTES > self.limit_bytes:
                return
            if (shelf := self._shelves.get(org_id)) is None:
                shelf = self._shelves[org_id] = _Shelf()
                self.size += _ORG_BYTES
            shelf[key] = [value, size, next(self._clock)]
            shelf.size += size
            self.size += size
            while self.size > self.limit_bytes:
                # An org that holds most of it makes room from its own, so that a flood cannot push the others out.
                victim = org_id if shelf.size > self.limit_bytes / 2 and len(shelf) > 1 else self._stalest()
                self._remove(victim, next(iter(self._shelves[victim])))
                self.evictions += 1

    def remove(self, org_id: str, key: Hashable) -> bool:
        with self._lock:
            return self._remove(org_id, key)

    def _remove(self, org_id: str, key: Hashable) -> bool:
        shelf = self._shelves.get(org_id)
        if shelf is None or (item := shelf.pop(key, None)) is None:
            return False
        shelf.size -= item[1]
        self.size -= item[1]
        if not shelf:
            del self._shelves[org_id]
            self.size -= _ORG_BYTES
        return True

    def _stalest(self) -> str:
        """Of the next few orgs, the one whose oldest item is the oldest."""
        sampled = list(islice(self._shelves, _ORGS_SAMPLED))
        for org_id in sampled:
            self._shelves.move_to_end(org_id)
        return min(sampled, key=lambda org_id: next(iter(self._shelves[org_id].values()))[2])


def size_of(value: Any) -> int:
    """The memory that it takes, counting what it shares with other values as its own."""
    size = getsizeof(value)
    if isinstance(value, dict):
        size, value = size + sum(map(getsizeof, value)), value.values()
    elif not isinstance(value, _COLLECTIONS):
        return size
    for item in value:
        size += size_of(item) if isinstance(item, _CONTAINERS) else getsizeof(item)
    return size
