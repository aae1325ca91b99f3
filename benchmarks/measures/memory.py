"""How much of Redis's memory a queued event takes: the growth of `used_memory` over a fill, without buffers.

It runs once, since it gives the same every time.
"""

from dataclasses import replace
from functools import partial

import msgpack

from benchmarks.harness.events import tool_result
from benchmarks.harness.processes import Bench, expect
from benchmarks.harness.results import US, Result, Row, Target
from benchmarks.harness.rounds import Figures, Plan, alternate
from benchmarks.sides import Queue
from benchmarks.sides.arq_jobs import Arq
from benchmarks.sides.ours import Tenterhook

PAYLOAD = "its payload"


def measure(plan: Plan) -> Result:
    events = plan.size(10_000, 300)
    sides = {US: partial(_fill, Tenterhook(), events), "arq": partial(_fill, Arq(), events)}
    rounds = alternate(replace(plan, rounds=1), sides)
    rounds[PAYLOAD] = [{"bytes": len(msgpack.packb(tool_result(0)))}]
    row = partial(Row, "Redis memory for a queued event", "bytes", "bytes")
    return Result(rounds, [row(PAYLOAD, Target("ratio at most", 1.25)), row("arq")])


def _fill(queue: Queue, events: int, bench: Bench) -> Figures:
    def used() -> int:
        info = bench.redis.info("memory")
        return info["used_memory"] - info["mem_clients_normal"] - info["mem_aof_buffer"] - info["used_memory_scripts"]

    before = used()
    queue.fill(bench, events)
    expect("events queued", queue.unfinished(bench), events)
    return {"bytes": (used() - before) / events}
