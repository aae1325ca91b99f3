"""How many unary `FireHookAsync` calls one front end takes in a second.

h2load keeps 64 calls in flight on one connection, each the same tool result of about 2.2 KB, after a short warm-up.
No worker runs. One baseline is a grpc.aio handler that does `MessageToDict` and arq's `enqueue_job` (uvloop, msgpack,
no validation and no bound); the other does nothing, and is the limit.

h2load counts only HTTP statuses, so each call must also have brought back a gRPC message, the queue must hold
exactly one event for each, and our metrics must show an OK for each.
"""

from functools import partial

from benchmarks.harness import load, payloads
from benchmarks.harness.events import tool_result
from benchmarks.harness.processes import Bench, expect
from benchmarks.harness.results import US, Result, Row, Target
from benchmarks.harness.rounds import FRONT_END, REDIS, Figures, Plan, alternate, cpu_per_event
from benchmarks.sides import Server, nothing, ours
from benchmarks.sides.arq_jobs import Arq
from benchmarks.sides.nothing import NOTHING

ENQUEUE_JOB = "`MessageToDict` and `enqueue_job`"
REQUEST = payloads.request("post_tool_call", tool_result(0))
WARM_UP = 256


def measure(plan: Plan) -> Result:
    calls = plan.size(5000, 300)
    sides = {
        US: partial(_ours, calls),
        ENQUEUE_JOB: partial(_enqueue_job, calls),
        NOTHING: partial(_discarded, calls),
    }
    rows = [
        Row("`FireHookAsync`", "rate", "calls/s", ENQUEUE_JOB, Target("ratio at least", 2)),
        Row("`FireHookAsync`", "rate", "calls/s", NOTHING, Target("ratio at least", 0.5)),
    ]
    note = f"{calls:,} calls of {len(REQUEST) / 1000:.1f} KB from h2load, {load.IN_FLIGHT} in flight."
    return Result(alternate(plan, sides), rows, [note])


def _ours(calls: int, bench: Bench) -> Figures:
    queue = ours.Tenterhook()
    server = queue.front_end(bench)
    figures = _flood(server, calls, bench)
    expect("OKs", ours.metric(server, "tenterhook_rpc_duration_seconds_count", code="OK"), WARM_UP + calls)
    expect("events queued", queue.unfinished(bench), WARM_UP + calls)
    return figures


def _enqueue_job(calls: int, bench: Bench) -> Figures:
    queue = Arq()
    figures = _flood(queue.front_end(bench), calls, bench)
    expect("events queued", queue.unfinished(bench), WARM_UP + calls)
    return figures


def _discarded(calls: int, bench: Bench) -> Figures:
    figures = _flood(nothing.front_end(bench), calls, bench)
    del figures[REDIS]
    return figures


def _flood(server: Server, calls: int, bench: Bench) -> Figures:
    load.flood(server.target, "FireHookAsync", REQUEST, WARM_UP, bench.directory)
    with cpu_per_event(calls, {FRONT_END: server.process, REDIS: bench.redis_process}) as cpu:
        rate = load.flood(server.target, "FireHookAsync", REQUEST, calls, bench.directory)
    return {"rate": rate, **cpu}
