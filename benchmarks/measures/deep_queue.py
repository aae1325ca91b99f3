"""Whether a million waiting events slow a worker, or swell it. It needs 3 GB of memory and of disk.

Each side keeps one Redis and one worker throughout. While the worker is paused by SIGSTOP, its queue is topped up to
its depth; then it runs until 8,000 more events have finished, and its resident memory is read. The shallow queue
empties within a second, so there are five times as many rounds as usual. Every event must end finished or queued.
"""

import asyncio
from contextlib import ExitStack
from dataclasses import replace
from time import monotonic

from benchmarks.harness.processes import Bench, expect, fresh_bench, until
from benchmarks.harness.results import US, Result, Row, Target
from benchmarks.harness.rounds import Figures, Plan, take_turns
from benchmarks.sides import ours
from tenterhook_workers.queue.keys import Keys

SHALLOW = "10,000 waiting"


def measure(plan: Plan) -> Result:
    deep, shallow, timed = plan.size((1_000_000, 10_000, 8000), (4000, 2000, 200))
    with ExitStack() as stack:
        depths = {US: deep, SHALLOW: shallow}
        queues = {name: _Queue(stack.enter_context(fresh_bench()), depth, timed) for name, depth in depths.items()}
        rounds = take_turns(replace(plan, rounds=5 * plan.rounds), {name: each.drain for name, each in queues.items()})
    rows = [
        Row("Drain with 1,000,000 waiting", "rate", "events/s", SHALLOW, Target("ratio at least", 0.9)),
        Row("Worker's memory with 1,000,000 waiting", "memory", "MiB", SHALLOW, Target("ratio at most", 1.1)),
    ]
    return Result(rounds, rows, [f"{5 * plan.rounds} rounds of {timed:,} events."])


class _Queue:
    def __init__(self, bench: Bench, depth: int, timed: int) -> None:
        self._bench, self._depth, self._timed, self._sent = bench, depth, timed, 0
        # Or the fill would be followed by minutes of rewriting; both sides drain with the file as it is.
        bench.forbid_redis_to_rewrite()
        self._queue = ours.Tenterhook()
        self._worker = self._queue.worker(bench, 0)
        self._worker.freeze()
        self._top_up()

    def drain(self) -> Figures:
        self._top_up()
        finished, began = self._queue.finished(self._bench), monotonic()
        self._worker.thaw()
        until("the events to finish", lambda: self._queue.finished(self._bench) - finished >= self._timed)
        self._worker.freeze()
        rate = (self._queue.finished(self._bench) - finished) / (monotonic() - began)
        counts = self._bench.redis.hmget(Keys().state, "finished", "events")
        expect("events finished or queued", sum(map(int, counts)), self._sent)
        expect("dead letters", self._bench.redis.xlen(Keys().dead), 0)
        return {"rate": rate, "memory": self._worker.memory_mib()}

    def _top_up(self) -> None:
        while (lacking := self._depth - self._queue.unfinished(self._bench)) > 0:
            events = ours.envelopes(self._timed, self._queue.encoding)[:lacking]
            asyncio.run(ours.put(self._bench.redis_url, events))
            self._sent += len(events)
