"""Whether four workers drain four times as fast as one.

The hook waits 20 ms, 8 at once, so two cores are not the limit. The workers are running before the queue is filled,
and the clock runs from the first put until the queue is empty.
"""

from functools import partial
from time import monotonic

from benchmarks.harness.processes import Bench, expect, until
from benchmarks.harness.results import US, Result, Row, Target
from benchmarks.harness.rounds import Figures, Plan, alternate
from benchmarks.sides.ours import Tenterhook, envelopes
from tenterhook_workers.queue.keys import Keys

ONE = "one worker"


def measure(plan: Plan) -> Result:
    each = plan.size(2000, 20)
    rounds = alternate(plan, {US: partial(_drain, 4, each), ONE: partial(_drain, 1, each)})
    row = Row("Drain by four workers, 20 ms hook", "rate", "events/s", ONE, Target("ratio at least", 3.5))
    return Result(rounds, [row], [f"{each:,} events for each worker."])


def _drain(workers: int, each: int, bench: Bench) -> Figures:
    queue, events = Tenterhook(hooks="slow_hook"), workers * each
    for _ in range(workers):
        queue.worker(bench, events)
    envelopes(events, queue.encoding)  # Made before the clock starts.
    began = monotonic()
    queue.fill(bench, events)
    until("the queue to empty", lambda: queue.unfinished(bench) == 0)
    rate = events / (monotonic() - began)
    expect("events finished", queue.finished(bench), events)
    expect("dead letters", bench.redis.xlen(Keys().dead), 0)
    return {"rate": rate}
