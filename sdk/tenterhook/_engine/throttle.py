"""How many threads a plain hook may use. They help one that waits, but with one that computes they starve the loop."""

import asyncio
import threading
import time
from collections.abc import Callable
from time import monotonic

_TICK_S = 0.01
# A hook crowds the loop if a tick comes this late while the hook uses this share of a core.
_LATE_S = 0.002
_CROWDING_SHARE = 0.1
_COMPUTING_SHARE = 0.5
# Shorter runs end before they can pile up.
_CPU_PER_RUN_S = 0.001
_MOST_SPARE = 32


class Throttle:
    """Looks at the CPU time of a hook's threads while it is in use, and says how many more runs may start."""

    def __init__(self, spare: int, on_tick: Callable[[int], None]) -> None:
        """`on_tick` gets how many slots to allow beyond those that were used: -1 while the hook crowds the loop."""
        self.ended = 0
        """Runs that have ended in this tick."""
        self._spare = self._first_spare = spare
        self._most_spare, self._on_tick = max(spare, _MOST_SPARE), on_tick
        self._clocks: list[tuple[int, float]] = []
        self._is_watching = self._is_closed = False

    def add_this_thread(self) -> None:
        if hasattr(time, "pthread_getcpuclockid"):
            self._clocks.append((time.pthread_getcpuclockid(threading.get_ident()), time.thread_time()))

    def watch(self) -> None:
        """For one more tick."""
        if not (self._is_watching or self._is_closed):
            self._is_watching, self.ended = True, 0
            asyncio.get_running_loop().call_later(_TICK_S, self._tick, monotonic(), self._cpu_s())

    def close(self) -> None:
        """Before the threads end, since their clocks go with them."""
        self._is_closed = True

    def _tick(self, began: float, cpu_before_s: float) -> None:
        if self._is_closed:
            return
        self._is_watching, wall_s, cpu_s = False, monotonic() - began, self._cpu_s() - cpu_before_s
        share = cpu_s / wall_s if cpu_s > self.ended * _CPU_PER_RUN_S else 0
        if crowds := share > _CROWDING_SHARE and wall_s > _TICK_S + _LATE_S:
            self._spare //= 4
        else:  # One that computes outside the interpreter's lock harms nothing, and still grows.
            self._spare = 1 if share > _COMPUTING_SHARE else min(self._most_spare, 2 * self._spare or 1)
        self._on_tick(-1 if crowds else self._spare)
        if crowds or self._spare < self._first_spare:
            self.watch()

    def _cpu_s(self) -> float:
        if not hasattr(time, "pthread_getcpuclockid"):  # On macOS, all threads but the loop's stand in for the hook's.
            return time.process_time() - time.thread_time()
        return sum(time.clock_gettime(clock) - first_s for clock, first_s in self._clocks[:])
