"""How long a `FireHook` call takes.

The recorded `pre_llm_call`s are serialized beforehand and dealt out among the rounds, so that each side gets all of
them. One caller sends them after a short warm-up, at 150 a second. A call is timed from when it was due, so a stall
counts against every call that it delays. The time includes the Python client's own, on both sides.

We run one hook, which reads the last message, and then three: it, another guard and a rewrite. The baseline is a
grpc.aio handler, on uvloop like ours, that does not even parse the request. Every call must succeed, and our metrics
must show one run of each hook for each.
"""

from collections.abc import Iterator
from functools import partial

from benchmarks.harness import load, payloads
from benchmarks.harness.processes import Bench, RunFailed
from benchmarks.harness.results import US, Result, Row, Target, percentiles_ms
from benchmarks.harness.rounds import FRONT_END, Figures, Plan, alternate, cpu_per_event
from benchmarks.sides import Server, nothing, ours
from benchmarks.sides.nothing import NOTHING

PER_SECOND = 150
THREE = "Tenterhook, three hooks"
WARM_UP = 50
# A short recording is repeated, so that p99 is more than the slowest call.
FEWEST_CALLS = 1000


def measure(plan: Plan) -> Result:
    recorded, source = payloads.recorded_llm_calls()
    if not recorded:
        raise RunFailed(f"{source} holds no call to a model")
    calls = plan.size(max(len(recorded), FEWEST_CALLS), 20)
    requests = payloads.llm_requests(calls)
    parts = [requests[first :: plan.rounds] for first in range(plan.rounds)]
    sides = {
        US: partial(_ours, iter(parts), "hooks", 1),
        THREE: partial(_ours, iter(parts), "three_hooks", 3),
        NOTHING: partial(_baseline, iter(parts)),
    }
    rounds = alternate(plan, sides)
    rows = [
        Row("`FireHook` p50", "p50", "ms", NOTHING),
        Row("`FireHook` p95", "p95", "ms", NOTHING, Target("ratio at most", 3)),
        Row("`FireHook` p95, three hooks", "p95", "ms", NOTHING, Target("ratio at most", 2), THREE),
        Row("`FireHook` p99", "p99", "ms", NOTHING),
    ]
    mean_kb = sum(map(len, requests)) / calls / 1000
    notes = [f"{calls:,} calls of {mean_kb:.1f} KB on average, {PER_SECOND} a second, from {source}."]
    if any(run["p50"] > 1000 / PER_SECOND for run in rounds[NOTHING]):
        notes.append("**Even the baseline fell behind the timetable: the machine is too busy to trust the ratio.**")
    return Result(rounds, rows, notes)


def _ours(parts: Iterator[list[bytes]], hooks: str, count: int, bench: Bench) -> Figures:
    server, requests = ours.Tenterhook(hooks=hooks).front_end(bench), next(parts)
    figures, runs = _time(server, requests), count * (len(requests[:WARM_UP]) + len(requests))
    ours.expect_hook_runs(server, runs)
    return figures


def _baseline(parts: Iterator[list[bytes]], bench: Bench) -> Figures:
    return _time(nothing.front_end(bench), next(parts))


def _time(server: Server, requests: list[bytes]) -> Figures:
    load.paced(server.target, "FireHook", requests[:WARM_UP], PER_SECOND)
    with cpu_per_event(len(requests), {FRONT_END: server.process}) as cpu:
        seconds = load.latencies(server.target, "FireHook", requests, PER_SECOND)
    return percentiles_ms(seconds) | cpu
