"""How many unary `FireHookAsync` calls one front end takes in a second.

h2load keeps 64 calls in flight on one connection, each the same tool result of about 2.2 KB, after a short warm-up.
The servers stay up, and take turns of about a second. No worker runs. One baseline is a grpc.aio handler that does
`MessageToDict` and arq's `enqueue_job` (uvloop, msgpack, no validation and no bound); the other does nothing, and is
the limit.

h2load counts only HTTP statuses, so each call must also have brought back a gRPC message, the queue must hold
exactly one event for each, and our metrics must show an OK for each.
"""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from benchmarks.harness import load, payloads
from benchmarks.harness.events import tool_result
from benchmarks.harness.processes import Bench, expect, fresh_bench
from benchmarks.harness.results import US, Result, Row, Target
from benchmarks.harness.rounds import FRONT_END, REDIS, Figures, Plan, cpu_per_event, take_turns
from benchmarks.sides import Server, nothing, ours
from benchmarks.sides.arq_jobs import Arq
from benchmarks.sides.nothing import NOTHING

ENQUEUE_JOB = "`MessageToDict` and `enqueue_job`"
REQUEST = payloads.request("post_tool_call", tool_result(0))
WARM_UP = 256


def measure(plan: Plan) -> Result:
    calls, turns = plan.size(1500, 300), replace(plan, rounds=plan.size(3, 1) * plan.rounds)
    queues = {US: ours.Tenterhook(), ENQUEUE_JOB: Arq()}
    with ExitStack() as stack:
        benches = {name: stack.enter_context(fresh_bench()) for name in (*queues, NOTHING)}
        servers = {name: queues.get(name, nothing).front_end(bench) for name, bench in benches.items()}
        for name, server in servers.items():
            load.flood(server.target, "FireHookAsync", REQUEST, WARM_UP, benches[name].directory)
        rounds = take_turns(turns, {name: partial(_flood, servers[name], calls, benches[name]) for name in servers})
        sent = WARM_UP + calls * turns.rounds
        expect("OKs", ours.metric(servers[US], "tenterhook_rpc_duration_seconds_count", code="OK"), sent)
        for name, queue in queues.items():
            expect("events queued", queue.unfinished(benches[name]), sent)
    for run in rounds[NOTHING]:
        del run[REDIS]
    rows = [
        Row("`FireHookAsync`", "rate", "calls/s", ENQUEUE_JOB, Target("ratio at least", 2)),
        Row("`FireHookAsync`", "rate", "calls/s", NOTHING, Target("ratio at least", 0.5)),
    ]
    size_kb = len(REQUEST) / 1000
    return Result(rounds, rows, [f"{turns.rounds} rounds of {calls:,} calls of {size_kb:.1f} KB."])


def _flood(server: Server, calls: int, bench: Bench) -> Figures:
    with cpu_per_event(calls, {FRONT_END: server.process, REDIS: bench.redis_process}) as cpu:
        rate = load.flood(server.target, "FireHookAsync", REQUEST, calls, bench.directory)
    return {"rate": rate, **cpu}
