"""Whether any process grows over ten minutes.

Each second brings 50 blocking calls and 500 events, every call in a new session and from one of 1,000 orgs, with
denials, failures and retries among them. Resident memory at the end is set beside that after two minutes. It runs once.

The front end may remember only 8 MiB of conversations, so that this is full by then, and any growth is a leak.
"""

import time
from contextlib import suppress

import psutil

from benchmarks.harness import payloads
from benchmarks.harness.events import tool_result
from benchmarks.harness.processes import PATIENCE_S, expect, fresh_bench, until
from benchmarks.harness.results import US, Result, Row, Target
from benchmarks.harness.rounds import Figures, Plan
from benchmarks.sides.ours import Tenterhook
from tenterhook import Client, Denied

EARLY = "after two minutes"
_CALLS_PER_SECOND, _EVENTS_PER_CALL = 50, 10


def measure(plan: Plan) -> Result:
    calls, recorded = plan.size(600, 1) * _CALLS_PER_SECOND, payloads.recorded_llm_calls()[0]
    queue = Tenterhook(hooks="soak_hooks", variables=(("TENTERHOOK_MAX_REMEMBERED_BYTES", str(8 * 2**20)),))
    denials = len(range(1, calls, 20))
    with fresh_bench() as bench:
        worker, server = queue.worker(bench, 0), queue.front_end(bench)

        def memory() -> Figures:
            others = {"a front end": server.process, "a worker": worker, "a Redis": bench.redis_process}
            own = psutil.Process().memory_info().rss / 2**20
            return {"a client": own} | {name: process.memory_mib() for name, process in others.items()}

        with Client(server.target, timeout=PATIENCE_S, flush_timeout=PATIENCE_S) as client:
            began = time.monotonic()
            for number in range(calls):
                time.sleep(max(0, began + number / _CALLS_PER_SECOND - time.monotonic()))
                session = client.session(org_id=f"org-{number % 1000}", agent_id="agent")
                with suppress(Denied):
                    session.fire("pre_llm_call", recorded[number % len(recorded)] | {"LoopCount": number})
                for each in range(_EVENTS_PER_CALL):
                    session.emit("post_tool_call", tool_result(each))
                if number == calls // 5:
                    early = memory()
            late = memory()
        until("the queue to empty", lambda: queue.unfinished(bench) == 0)
        expect("events finished", queue.finished(bench), calls * _EVENTS_PER_CALL + denials)
    rows = [Row(f"Memory of {name} at the end", name, "MiB", EARLY, Target("ratio at most", 1.1)) for name in late]
    return Result({US: [late], EARLY: [early]}, rows)
