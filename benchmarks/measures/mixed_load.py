"""How long `FireHook` takes while the same front end takes async events at half of its capacity.

The events come first as unary `FireHookAsync` calls, then as our client sends them: by `Emit`, 32 at a time. For each,
capacity is measured with 64 calls in flight. Then h2load sends half that rate, evenly spaced, while the recorded calls
are timed as in their own measure, at 50 a second. The do-nothing handler gets the same loads, at our rates. Our own
front end with no async events shows what they add. Redis does not rewrite its file, which would take a core.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import msgpack

from benchmarks.harness import load, payloads
from benchmarks.harness.events import IDS, tool_result
from benchmarks.harness.processes import Bench, expect, fresh_bench
from benchmarks.harness.results import US, Result, Row, Target, percentiles_ms
from benchmarks.harness.rounds import Figures, Plan, alternate
from benchmarks.measures.fire_hook import WARM_UP
from benchmarks.measures.fire_hook_async import REQUEST
from benchmarks.sides import Server, nothing, ours
from benchmarks.sides.nothing import NOTHING
from tenterhook._wire.generated.hook_service_pb2 import EmitRequest

UNLOADED = "Tenterhook, no async events"
_PER_SECOND = 50
_EVENTS = {"FireHookAsync": 1, "Emit": 32}
_EVENT = {"point": "post_tool_call", **IDS, "msgpack": msgpack.packb(tool_result(0))}
_REQUESTS = {"FireHookAsync": REQUEST, "Emit": EmitRequest(events=[_EVENT] * _EVENTS["Emit"]).SerializeToString()}


def measure(plan: Plan) -> Result:
    requests = payloads.llm_requests(plan.size(120, 10))
    sizes = plan.size({"FireHookAsync": 1500, "Emit": 250}, dict.fromkeys(_EVENTS, 64))
    with fresh_bench() as bench:
        flood = partial(load.flood, ours.Tenterhook().front_end(bench).target, directory=bench.directory)
        halves = {each: median(flood(each, _REQUESTS[each], sizes[each]) for _ in range(3)) / 2 for each in sizes}
    calls = {method: int(half * (len(requests) / _PER_SECOND + 0.2)) for method, half in halves.items()}

    unloaded: list[Figures] = []

    def time_both(server: Server, bench: Bench) -> Figures:
        bench.forbid_redis_to_rewrite()
        load.paced(server.target, "FireHook", requests[: WARM_UP // 5], _PER_SECOND)
        return {each: _p95_beside(each, calls[each], halves[each], requests, server, bench) for each in calls}

    def on_ours(bench: Bench) -> Figures:
        queue = ours.Tenterhook()
        figures = time_both(server := queue.front_end(bench), bench)
        unloaded.append(dict.fromkeys(calls, _p95(requests, server)))
        expect("events queued", queue.unfinished(bench), sum(calls[each] * _EVENTS[each] for each in calls))
        return figures

    rounds = alternate(plan, {US: on_ours, NOTHING: lambda bench: time_both(nothing.front_end(bench), bench)})
    rates = " and ".join(f"{half * _EVENTS[each]:,.0f} by `{each}`" for each, half in halves.items())
    rows = [
        Row(f"`FireHook` p95 beside `{method}` at half capacity", method, "ms", *beside)
        for method in calls
        for beside in ((NOTHING, Target("under", 5)), (UNLOADED, None))
    ]
    return Result(rounds | {UNLOADED: unloaded}, rows, [f"{len(requests)} calls, beside events at {rates} a second."])


def _p95_beside(method: str, calls: int, rate: float, timed: list[bytes], server: Server, bench: Bench) -> float:
    with ThreadPoolExecutor() as pool:
        flood = pool.submit(load.flood, server.target, method, _REQUESTS[method], calls, bench.directory, rate)
        p95 = _p95(timed, server)
        flood.result()
    return p95


def _p95(timed: list[bytes], server: Server) -> float:
    return percentiles_ms(load.latencies(server.target, "FireHook", timed, _PER_SECOND))["p95"]
