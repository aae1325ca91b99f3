"""Telling a hook that was slow from one that was kept waiting, by a pause of the process or by other calls."""

import threading
from collections import deque
from contextlib import suppress
from time import monotonic, process_time, sleep
from typing import NamedTuple

_TICK_S = 0.01
_WATCH_FOR_S = 0.5


class _Sample(NamedTuple):
    time: float
    cpu_s: float
    paused_s: float


class Stalls:
    """A thread ticks while hooks run. If it is late, and no other thread was computing, the process was not running."""

    def __init__(self) -> None:
        self._samples = deque([_Sample(monotonic(), process_time(), 0.0)], maxlen=4096)
        self._until = 0.0
        self._wanted = threading.Event()
        self._thread: threading.Thread | None = None
        self._is_closed = False

    def watch(self, for_s: float) -> None:
        self._until = max(self._until, (now := monotonic()) + for_s + _WATCH_FOR_S)
        if not self._wanted.is_set():
            self._samples.append(_Sample(now, process_time(), self._samples[-1].paused_s))
            self._wanted.set()
            if not self._thread:
                self._thread = threading.Thread(target=self._tick, name="tenterhook stalls", daemon=True)
                with suppress(RuntimeError):  # Exiting.
                    self._thread.start()

    def since(self, began: float) -> tuple[float, float]:
        """The seconds for which the process has been paused, and for which it has computed."""
        now = self._sample()
        then = next((each for each in reversed(list(self._samples)) if each.time <= began), self._samples[0])
        return now.paused_s - then.paused_s, now.cpu_s - then.cpu_s

    def close(self) -> None:
        self._is_closed = True
        self._wanted.set()

    def _sample(self) -> _Sample:
        last, time, cpu_s = self._samples[-1], monotonic(), process_time()
        late_s = time - last.time - _TICK_S - (cpu_s - last.cpu_s)
        return _Sample(time, cpu_s, last.paused_s + (late_s if late_s > _TICK_S / 2 else 0))

    def _tick(self) -> None:
        while self._wanted.wait() and not self._is_closed:
            sleep(_TICK_S)
            self._samples.append(self._sample())
            if monotonic() > self._until:
                self._wanted.clear()
                if self._is_closed or monotonic() <= self._until:  # Either may have changed just before the clear.
                    self._wanted.set()
