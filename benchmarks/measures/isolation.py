"""What trouble elsewhere costs a healthy hook.

The drain is repeated with every event also owed to a hook that hangs, first an async one and then a plain one, and is
set beside the healthy hook alone. `FireHook` is timed as in its own measure, with Redis stopped by SIGSTOP and with
Redis running.
"""

import asyncio
from functools import partial

from benchmarks.harness import load, payloads, tally
from benchmarks.harness.processes import Bench, expect
from benchmarks.harness.results import US, Result, Row, Target, percentiles_ms
from benchmarks.harness.rounds import Figures, Plan, alternate
from benchmarks.measures.fire_hook import PER_SECOND, WARM_UP
from benchmarks.sides import ours

UNTROUBLED = "no trouble"
HANGING = {"async": "hangs_on_the_loop", "plain": "hangs_on_threads"}


def measure(plan: Plan) -> Result:
    events = plan.size(20_000, 600)
    requests = payloads.llm_requests(plan.size(400, 20))
    sides = {US: partial(_troubled, events, requests), UNTROUBLED: partial(_untroubled, events, requests)}
    rows = [
        *(
            Row(f"Drain beside a hanging {kind} hook", kind, "events/s", UNTROUBLED, Target("ratio at least", 0.5))
            for kind in HANGING
        ),
        Row("`FireHook` p95 with Redis frozen", "p95", "ms", UNTROUBLED),
    ]
    return Result(alternate(plan, sides), rows, [f"{events:,} events and {len(requests):,} calls."])


def _troubled(events: int, requests: list[bytes], bench: Bench) -> Figures:
    rates = {kind: _drain(events, [hook], bench) for kind, hook in HANGING.items()}
    return rates | _fire(requests, bench, frozen=True)


def _untroubled(events: int, requests: list[bytes], bench: Bench) -> Figures:
    return dict.fromkeys(HANGING, _drain(events, [], bench)) | _fire(requests, bench, frozen=False)


def _drain(events: int, also_owed: list[str], bench: Bench) -> float:
    bench.redis.flushall()
    queue = ours.Tenterhook(hooks="hanging_hooks")
    envelopes = [each._replace(hooks=[*each.hooks, *also_owed]) for each in ours.envelopes(events, queue.encoding)]
    asyncio.run(ours.put(bench.redis_url, envelopes))
    bench.let_redis_rest()
    worker = queue.worker(bench, events)
    arrivals = tally.Arrivals.awaited(worker)
    worker.kill()
    expect("runs of the hook", arrivals.runs, events)
    return arrivals.per_second


def _fire(requests: list[bytes], bench: Bench, *, frozen: bool) -> Figures:
    server = ours.Tenterhook().front_end(bench)
    load.paced(server.target, "FireHook", requests[:WARM_UP], PER_SECOND)
    if frozen:
        bench.redis_process.freeze()
    return percentiles_ms(load.latencies(server.target, "FireHook", requests, PER_SECOND))
