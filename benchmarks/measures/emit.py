"""What `emit` costs its caller, and how many events a second one client and one front end take in.

Each event is the same tool result of about 2.2 KB. No worker runs, and the queue must end with one event for each.

The cost is the mean time inside the call, with the client's senders at work beside it and a pause between calls, as
an agent has. Its baseline is a unary `FireHookAsync` to our front end, with the request's bytes made beforehand.

The rate runs from the first `emit` of an unbroken stream to the end of the flush. Its baseline is h2load, with 64
calls in flight, on a grpc.aio handler that does nothing.
"""

from collections.abc import Callable
from functools import partial
from time import perf_counter, sleep

from benchmarks.harness import load
from benchmarks.harness.events import IDS, tool_result
from benchmarks.harness.processes import PATIENCE_S, Bench, expect
from benchmarks.harness.results import US, Result, Row, Target
from benchmarks.harness.rounds import FRONT_END, REDIS, Figures, Plan, alternate, cpu_per_event
from benchmarks.measures.fire_hook_async import REQUEST, WARM_UP
from benchmarks.sides import nothing, ours
from benchmarks.sides.nothing import NOTHING
from tenterhook import Client

UNARY = "a unary `FireHookAsync`"
_PAUSE_S = 0.0005


def measure(plan: Plan) -> Result:
    calls, events = plan.size((2000, 20_000), (50, 500))
    sides = {US: partial(_emit, calls, events), UNARY: partial(_unary, calls), NOTHING: partial(_discarded, events)}
    rows = [
        Row("`emit`, cost to its caller", "cost", "µs", UNARY, Target("ratio at most", 0.1)),
        Row("`emit`, one client to one front end", "rate", "events/s", NOTHING, Target("ratio at least", 2)),
    ]
    return Result(alternate(plan, sides), rows, [f"{calls:,} calls for the cost, and {events:,} events for the rate."])


def _emit(calls: int, events: int, bench: Bench) -> Figures:
    queue = ours.Tenterhook()
    server = queue.front_end(bench)
    with Client(server.target, flush_timeout=PATIENCE_S) as client:
        emit = partial(client.session(**IDS).emit, "post_tool_call", tool_result(0))
        cost = _mean_us(emit, calls)
        client.flush()
        with cpu_per_event(events, {FRONT_END: server.process, REDIS: bench.redis_process}) as cpu:
            began = perf_counter()
            for _ in range(events):
                emit()
            client.flush()
            rate = events / (perf_counter() - began)
    expect("events queued", queue.unfinished(bench), WARM_UP + calls + events)
    return {"cost": cost, "rate": rate, **cpu}


def _unary(calls: int, bench: Bench) -> Figures:
    queue = ours.Tenterhook()
    with load.calling(queue.front_end(bench).target, "FireHookAsync") as send:
        cost = _mean_us(partial(send, REQUEST, PATIENCE_S), calls)
    expect("events queued", queue.unfinished(bench), WARM_UP + calls)
    return {"cost": cost}


def _discarded(calls: int, bench: Bench) -> Figures:
    flood = partial(load.flood, nothing.front_end(bench).target, "FireHookAsync", REQUEST, directory=bench.directory)
    flood(WARM_UP)
    return {"rate": flood(calls)}


def _mean_us(call: Callable[[], object], calls: int) -> float:
    for _ in range(WARM_UP):
        call()
    total_s = 0.0
    for _ in range(calls):
        sleep(_PAUSE_S)
        began = perf_counter()
        call()
        total_s += perf_counter() - began
    return total_s / calls * 1e6
