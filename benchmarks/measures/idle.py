"""What a worker costs when there is nothing to do, and how soon it notices an event.

Tool results are fired through `FireHookAsync`, 15 ms apart, so that each finds the queue empty. Each is timed from
when its call was due until its hook runs in the worker; every one must arrive, once. Then the worker is left alone,
and its CPU time is read over two seconds. The system counts that in ticks, usually of 10 ms: half a percent.

arq stands behind the handler that does `enqueue_job`. Since it polls, it trades one figure for the other, so it runs
twice: as tuned for the drain, and polling every 40 ms.
"""

import time
from functools import partial

from benchmarks.harness import load, payloads
from benchmarks.harness.events import tool_result
from benchmarks.harness.processes import Bench, expect, until
from benchmarks.harness.results import US, Result, Row, Target, percentiles_ms
from benchmarks.harness.rounds import Figures, Plan, alternate
from benchmarks.harness.tally import Arrivals
from benchmarks.measures.drain import ARQ, tuned
from benchmarks.sides import ServedQueue
from benchmarks.sides.arq_jobs import Arq
from benchmarks.sides.ours import Tenterhook

TUNED_ARQ, PATIENT_ARQ = "tuned arq", "arq polling every 40 ms"
# A prime, so that the events do not keep step with a poll.
PER_SECOND = 67


def measure(plan: Plan) -> Result:
    events, rest_s = plan.size(300, 10), plan.size(2.0, 0.2)
    requests = [payloads.request("post_tool_call", tool_result(number)) for number in range(events)]
    arq = tuned(plan, ARQ)
    queues = {US: Tenterhook(), TUNED_ARQ: arq, PATIENT_ARQ: Arq(poll_delay_s=0.04)}
    rounds = alternate(plan, {name: partial(_idle, queue, requests, rest_s) for name, queue in queues.items()})
    rows = [
        Row("Idle worker", "idle", "% of a core", TUNED_ARQ, Target("under", 2)),
        Row("Idle worker", "idle", "% of a core", PATIENT_ARQ),
        Row("Event to hook on an idle queue, p50", "p50", "ms", TUNED_ARQ),
        Row("Event to hook on an idle queue, p99", "p99", "ms", TUNED_ARQ, Target("under", 10)),
        Row("Event to hook on an idle queue, p99", "p99", "ms", PATIENT_ARQ),
    ]
    return Result(
        rounds, rows, [f"{events} events, {PER_SECOND} a second, then {rest_s:g} s idle; tuned arq has {arq}."]
    )


def _idle(queue: ServedQueue, requests: list[bytes], rest_s: float, bench: Bench) -> Figures:
    worker, server = queue.worker(bench, len(requests)), queue.front_end(bench)
    calls = load.paced(server.target, "FireHookAsync", requests, PER_SECOND)
    arrivals = Arrivals.awaited(worker)
    expect("runs of the hook", arrivals.runs, len(requests))
    until("the queue to empty", lambda: queue.unfinished(bench) == 0)

    started, cpu_before_s = time.monotonic(), worker.cpu_s()
    time.sleep(rest_s)
    share = (worker.cpu_s() - cpu_before_s) / (time.monotonic() - started)
    delays = [arrived - call.due for call, arrived in zip(calls, arrivals.times, strict=True)]
    return {"idle": share * 100, **percentiles_ms(delays)}
