"""How long `FireHook` takes while the same front end takes async events at half of its capacity.

The events come first as unary `FireHookAsync` calls, then as our client sends them: by `Emit`, 32 at a time. For each,
capacity is measured with 64 calls in flight. Then h2load sends half that rate, evenly spaced, while the recorded calls
are timed as in their own measure, at 100 a second. The do-nothing handler gets the same loads, at our rates.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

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

_PER_SECOND = 100
_EVENTS = {"FireHookAsync": 1, "Emit": 32}
_EVENT = {"point": "post_tool_call", **IDS, "msgpack": msgpack.packb(tool_result(0))}
_REQUESTS = {"FireHookAsync": REQUEST, "Emit": EmitRequest(events=[_EVENT] * _EVENTS["Emit"]).SerializeToString()}


def measure(plan: Plan) -> Result:
    requests = payloads.llm_requests(plan.size(200, 10))
    sizes = plan.size({"FireHookAsync": 4000, "Emit": 600}, dict.fromkeys(_EVENTS, 64))
    with fresh_bench() as bench:
        target = ours.Tenterhook().front_end(bench).target
        halves = {each: load.flood(target, each, _REQUESTS[each], sizes[each], bench.directory) / 2 for each in sizes}
    calls = {method: int(half * (len(requests) / _PER_SECOND + 0.2)) for method, half in halves.items()}

    def time_both(server: Server, bench: Bench) -> Figures:
        load.paced(server.target, "FireHook", requests[: WARM_UP // 5], _PER_SECOND)
        return {each: _p95_beside(each, calls[each], halves[each], requests, server, bench) for each in calls}

    def on_ours(bench: Bench) -> Figures:
        queue = ours.Tenterhook()
        figures = time_both(queue.front_end(bench), bench)
        expect("events queued", queue.unfinished(bench), sum(calls[each] * _EVENTS[each] for each in calls))
        return figures

    rounds = alternate(plan, {US: on_ours, NOTHING: lambda bench: time_both(nothing.front_end(bench), bench)})
    row = partial(Row, unit="ms", baseline=NOTHING, target=Target("under", 5))
    rates = " and ".join(f"{half * _EVENTS[each]:,.0f} by `{each}`" for each, half in halves.items())
    rows = [row(f"`FireHook` p95 beside `{method}` at half capacity", method) for method in calls]
    return Result(rounds, rows, [f"{len(requests)} calls, beside events at {rates} a second."])


def _p95_beside(method: str, calls: int, rate: float, timed: list[bytes], server: Server, bench: Bench) -> float:
    with ThreadPoolExecutor() as pool:
        flood = pool.submit(load.flood, server.target, method, _REQUESTS[method], calls, bench.directory, rate)
        answers = load.paced(server.target, "FireHook", timed, _PER_SECOND)
        flood.result()
    return percentiles_ms([call.answered - call.due for call in answers])["p95"]
