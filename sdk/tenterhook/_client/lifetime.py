"""A client's back end belongs to one process: it is made again after a fork, and flushed before the process exits."""

import atexit
import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from tenterhook._client.backend import Backend
from tenterhook._client.ledger import Ledger
from tenterhook._client.options import Options
from tenterhook._client.waiting import Waits, run
from tenterhook._history.sending import Histories
from tenterhook._model.names import event_ids

MakeBackend = Callable[[Options, Ledger], Backend]

_POLL_S = 0.002


class ProcessState:
    """What of a client no other process may share."""

    def __init__(self, make_backend: MakeBackend, options: Options) -> None:
        self.ledger = Ledger(options.max_buffered, options.max_buffered_bytes)
        self.backend = make_backend(options, self.ledger)
        self.histories = Histories()
        self.new_id = event_ids().__next__
        self._flush_timeout_s = options.flush_timeout
        _unclosed.add(self)
        if multiprocessing := sys.modules.get("multiprocessing.util"):
            _close_with_child(multiprocessing)

    def flush(self, ends: float) -> Waits[bool]:
        while not self.backend.is_idle():
            if monotonic() >= ends:
                return False
            yield (), _POLL_S
        return True

    def close(self, began: float) -> None:
        if self not in _unclosed:
            return
        ends = began + self._flush_timeout_s
        try:
            run(self.flush(ends))
        finally:
            self.ledger.close()
            self.backend.close(max(1.0, ends - monotonic()))
            _unclosed.discard(self)

    def close_soon(self) -> None:
        """For a client that was forgotten. The collector runs in any thread, which must not wait."""
        if self in _unclosed:
            with suppress(RuntimeError):  # The process is exiting, and closes it anyway.
                threading.Thread(target=self.close, args=[monotonic()], name="tenterhook close", daemon=True).start()


class PerProcess:
    """Holds this process's `ProcessState`, and closes them when it is collected."""

    current: ProcessState | None
    """None after a fork, until the client is next used."""

    def __init__(self, make_backend: MakeBackend, options: Options) -> None:
        self._make_backend, self._options = make_backend, options
        self.forget()
        self.get()
        _holders.add(self)

    def get(self) -> ProcessState:
        with self._lock:
            if self.current is None:
                self.current = ProcessState(self._make_backend, self._options)
                weakref.finalize(self, self.current.close_soon).atexit = False
            return self.current

    def forget(self) -> None:
        self._lock = threading.RLock()
        self.current = None


_holders: weakref.WeakSet[PerProcess] = weakref.WeakSet()
_unclosed: set[ProcessState] = set()
_inherited: list[ProcessState] = []


@atexit.register
def _close_all() -> None:
    began = monotonic()
    for running in list(_unclosed):
        running.close(began)


def _close_with_child(multiprocessing_util: Any) -> None:
    """A child of `multiprocessing` ends without running `atexit`."""
    if multiprocessing_util.process.parent_process():
        multiprocessing_util.Finalize(None, _close_all, exitpriority=0)


def _start_afresh() -> None:
    """The parent's threads are gone, and its events are its own to deliver."""
    _inherited.extend(_unclosed)  # Collecting them would close what the parent still uses.
    _unclosed.clear()
    for holder in _holders:
        holder.forget()


os.register_at_fork(after_in_child=_start_afresh)
