"""The bound on emitted events that a client still holds, and the count of those that it dropped."""

import threading
from collections import Counter
from time import monotonic

from tenterhook._model.failures import log

_QUIET_S = 10.0


class Ledger:
    def __init__(self, max_events: int, max_bytes: int) -> None:
        self.events = self._bytes = 0
        self._max_events, self._max_bytes = max_events, max_bytes
        self._dropped: Counter[str] = Counter()
        self._quiet_until: dict[str, float] = {}
        self._is_closed = False
        self._lock = threading.RLock()  # A signal handler or a finalizer may emit in the middle of an emit.

    @property
    def dropped(self) -> dict[str, int]:
        with self._lock:
            return dict(self._dropped)

    def admit(self, size: int) -> bool:
        with self._lock:
            if not self._is_closed and self.events < self._max_events and self._bytes + size <= self._max_bytes:
                self.events += 1
                self._bytes += size
                return True
        if self._is_closed:
            self.drop("closed", "the client is closed")
        else:
            self.drop("buffer_full", "the client holds max_buffered events or max_buffered_bytes already")
        return False

    def release(self, events: int, size: int) -> None:
        with self._lock:
            if not self._is_closed:
                self.events -= events
                self._bytes -= size

    def drop(self, reason: str, why: object, count: int = 1) -> None:
        with self._lock:
            self._dropped[reason] += count
            total, now = self._dropped[reason], monotonic()
            if now < self._quiet_until.get(reason, 0):
                return
            self._quiet_until[reason] = now + _QUIET_S
        log.warning("the client has dropped %d event(s) as %s: %s", total, reason, why)

    def close(self) -> None:
        with self._lock:
            left, self.events, self._is_closed = self.events, 0, True
        if left:
            self.drop("closed", "they were unfinished when flush_timeout ran out", left)
