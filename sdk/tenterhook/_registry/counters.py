"""Counts in fixed windows of time, which hooks read from local memory."""

import hashlib
import os
import threading
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from time import time
from typing import Any, Literal, NamedTuple

from tenterhook._model.events import Event, Header
from tenterhook._model.points import POINTS
from tenterhook.errors import ConfigError

MAX_TOTALS = 200_000
"""Of one counter in one window. Past it, the counter forgets its own oldest key."""
MAX_REMEMBERED = 200_000
"""Additions that are remembered, so that a second delivery is not counted."""
MAX_WINDOW_S = 366 * 86_400
MAX_AMOUNT = 2**50

Window = int | Literal["day", "month"]
Slot = tuple[int, bytes]
"""When a window ends, and a digest of the counter and the key."""


class Addition(NamedTuple):
    slot: Slot
    amount: int
    mark: bytes
    """The same only for a second delivery, which is not counted."""
    owner: bytes = b""
    """It names the counter, against whose bound the slot counts."""
    session: tuple[str, ...] = ()
    """The event's org and session."""
    label: bytes = b""
    """Whose the slot is, for `tenterhook usage`."""


class _Queues(threading.local):
    add: Callable[[Header, dict[str, Any]], None] | None = None


local_queue = _Queues()
"""That of the client whose hooks run on this thread. Several clients may share the same hooks, and their counters."""


class CounterStore:
    """The memory form. Hooks on any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._windows: dict[int, dict[bytes, int]] = {}
        self._keys_by_owner: dict[int, defaultdict[bytes, deque[bytes]]] = {}
        self._remembered: OrderedDict[bytes, None] = OrderedDict()

    def serve(self, counters: Sequence["Counter"]) -> None:
        """From now on they count here."""
        for counter in counters:
            counter._counter_store = self

    def total(self, slot: Slot) -> int:
        window = self._windows.get(slot[0])
        return window.get(slot[1], 0) if window else 0

    def add(self, addition: Addition) -> None:
        with self._lock:
            if addition.mark not in self._remembered:
                self._count(addition)
                self._added(addition)

    async def take(self, addition: Addition, limit: int) -> bool:
        with self._lock:
            if addition.mark not in self._remembered:
                if self.total(addition.slot) + addition.amount > limit:
                    return False
                self._count(addition)
        return True

    def announce(self, slot: Slot, header: Header, fields: dict[str, Any]) -> None:
        """Has an event queued, once for this slot."""
        with self._lock:
            if self.total(slot):
                return
            self._set(slot, 1, b"announced")
        self._announced(slot, header, fields)

    async def flush(self) -> None:
        """There is nowhere to send them."""

    def _added(self, addition: Addition) -> None:
        """For a form that shares them."""

    def _announced(self, slot: Slot, header: Header, fields: dict[str, Any]) -> None:
        if local_queue.add:
            local_queue.add(header, fields)

    def _count(self, addition: Addition) -> None:
        self._remembered[addition.mark] = None
        if len(self._remembered) > MAX_REMEMBERED:
            self._remembered.popitem(last=False)
        self._set(addition.slot, self.total(addition.slot) + addition.amount, addition.owner)

    def _set(self, slot: Slot, total: int, owner: bytes) -> None:
        ends, key = slot
        if ends not in self._windows:
            for ended in [each for each in self._windows if each <= time()]:
                del self._windows[ended], self._keys_by_owner[ended]
            self._windows[ends], self._keys_by_owner[ends] = {}, defaultdict(deque)
        window, keys = self._windows[ends], self._keys_by_owner[ends][owner]
        if key not in window:
            keys.append(key)
            if len(keys) > MAX_TOTALS:
                del window[keys.popleft()]
        window[key] = total


class Counter:
    """Totals by key, which start again with each window. Behind the service, the whole fleet shares them."""

    def __init__(self, name: str, window: Window) -> None:
        self._window, self._counter_store = checked_window(window), CounterStore()
        self._set_name(name)

    def total(self, key: str) -> int:
        """In the present window. It reads local memory, so it never waits."""
        return self._counter_store.total(self._slot(key, time()))

    def add(self, event: Event, key: str, amount: int = 1) -> None:
        """Counts in the window of the event's time, and once however often the event is delivered. It never waits."""
        self._add(event, key, amount)

    async def take(self, event: Event, key: str, *, limit: int, amount: int = 1) -> bool:
        """Adds only if the total then stays within `limit`, and returns whether it did. It is exact across the fleet.

        It waits for Redis, and raises `Unavailable` while that is away.
        """
        return await self._take(event, key, limit, amount)

    async def flush(self) -> None:
        """Waits until Redis has what was added. For async hooks, so that a count outlives its worker."""
        await self._counter_store.flush()

    def _set_name(self, name: str) -> None:
        self._name, self._owner = name, _digest(name, self._window)[:6].hex().encode()

    def _add(self, event: Event, key: str, amount: int, label: bytes = b"") -> None:
        addition = self._addition(event, key, amount, event._header.time, label)
        if amount and addition.slot[0] > time():
            self._counter_store.add(addition)

    async def _take(self, event: Event, key: str, limit: int, amount: int, label: bytes = b"") -> bool:
        if type(limit) is not int or limit < 0:
            raise ValueError("a limit is a whole number, 0 or more")
        # In the present window, or an event that was queued in the last one would escape the limit.
        addition = self._addition(event, key, amount, time(), label)
        # Unlike `add`, each take of one run counts. An async hook's next attempt repeats them, in the same order.
        takes = event._takes = getattr(event, "_takes", {})
        takes[addition.mark] = takes.get(addition.mark, 0) + 1
        number = os.urandom(12) if POINTS[event.point].blocking else takes[addition.mark]
        return await self._counter_store.take(addition._replace(mark=_digest(addition.mark, number)), limit)

    def _addition(self, event: Event, key: str, amount: int, at: float, label: bytes) -> Addition:
        if type(amount) is not int or not 0 <= amount <= MAX_AMOUNT:
            raise ValueError("a counter adds a whole number from 0 to 2**50")
        # A caller chooses the id, so it cannot say what has been counted. Only async events are delivered again.
        which = event._header.time if POINTS[event.point].blocking else hashlib.blake2b(event._payload.encoded).digest()
        mark = _digest(self._name, key, event.point, event.org_id, event.session_id, event.id, which)
        return Addition(self._slot(key, at), amount, mark, self._owner, (event.org_id, event.session_id), label)

    def _slot(self, key: str, at: float) -> Slot:
        return self._end_of_window(at), _digest(self._name, self._window, key)

    def _end_of_window(self, at: float) -> int:
        if isinstance(self._window, int):
            return (int(at) // self._window + 1) * self._window
        day = datetime.fromtimestamp(at, UTC)
        return int(datetime(day.year + day.month // 12, day.month % 12 + 1, 1, tzinfo=UTC).timestamp())


def checked_window(window: object) -> int | Literal["month"]:
    if window == "month":
        return "month"
    seconds = 86_400 if window == "day" else window
    if type(seconds) is not int or not 0 < seconds <= MAX_WINDOW_S:
        raise ConfigError(f'window must be "day", "month" or a whole number of seconds, from 1 to {MAX_WINDOW_S}')
    return seconds


def _digest(*parts: object) -> bytes:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=12).digest()
