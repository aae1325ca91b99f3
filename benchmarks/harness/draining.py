"""Several queues drained by turns, so that a machine whose speed drifts slows them all alike.

Each has its own Redis and worker, and is filled while that worker is paused by SIGSTOP. The workers then run one at a
time, each until it has finished another share of its events, which takes a fraction of a second. A round is several
such turns, and its rate is that of the hook's own timestamps within them. Each event must be seen once, and each queue
must end empty.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from time import monotonic

from benchmarks.harness.processes import Bench, expect, fresh_bench, until
from benchmarks.harness.rounds import REDIS, WORKER, Figures, Plan, Rounds
from benchmarks.harness.tally import Arrivals
from benchmarks.sides import Queue


def drain_by_turns(plan: Plan, sides: Mapping[str, tuple[Queue, int]]) -> Rounds:
    """A side is a queue, and the events that it gets for each round."""
    turns = plan.size(4, 1)
    with ExitStack() as stack:
        drains = {
            name: _Drain(queue, events * plan.rounds, stack.enter_context(fresh_bench()))
            for name, (queue, events) in sides.items()
        }
        for turns_left in reversed(range(turns * plan.rounds)):
            for drain in drains.values():
                drain.take_turn(turns_left)
        return {name: drain.figures(turns) for name, drain in drains.items()}


class _Drain:
    def __init__(self, queue: Queue, events: int, bench: Bench) -> None:
        self._queue, self._events, self._bench = queue, events, bench
        self._turns: list[tuple[float, float]] = []
        bench.forbid_redis_to_rewrite()
        self._worker = queue.worker(bench, events)
        self._worker.freeze()
        queue.fill(bench, events)
        expect("events queued", queue.unfinished(bench), events)
        self._redis_s = 0.0

    def take_turn(self, turns_left: int) -> None:
        leave = self._queue.unfinished(self._bench) * turns_left // (turns_left + 1)
        self._redis_s -= self._bench.redis_process.cpu_s()
        began = monotonic()
        self._worker.thaw()
        until(f"the worker of {self._queue!r} to finish its turn", lambda: self._queue.unfinished(self._bench) <= leave)
        if not turns_left:
            self._arrivals = Arrivals.awaited(self._worker)
        self._worker.freeze()
        self._turns.append((began, monotonic()))
        self._redis_s += self._bench.redis_process.cpu_s()

    def figures(self, turns: int) -> list[Figures]:
        arrivals, events = self._arrivals, self._events
        expect("runs of the hook", arrivals.runs, events)
        # Waiting for the first event, or after the last, is no part of draining.
        first, last = min(arrivals.times), max(arrivals.times)
        spans = [(max(began, first), min(ended, last)) for began, ended in self._turns]

        def rate(of: list[tuple[float, float]]) -> float:
            seen = sum(of[0][0] <= time <= of[-1][1] for time in arrivals.times)
            return seen / sum(max(0, ended - began) for began, ended in of)

        rounds = [{"rate": rate(spans[start : start + turns])} for start in range(0, len(spans), turns)]
        rounds[0] |= {WORKER: arrivals.cpu_s / events * 1e6, REDIS: self._redis_s / events * 1e6}
        return rounds
