"""How many events one worker takes off a full queue in a second.

The queue is filled with numbered tool results of about 2.2 KB, then a worker starts. Every side's hook reads the
whole payload: ours from v1's msgpack and then from v0alpha1's Struct, the others from msgpack. The clock runs inside
the worker, from the first event to the last, so start-up is left out. Each event must be seen once, and the queue
must end empty.

The peers run one job for each event, where we batch. Each has the fastest of several settings, found on this machine
before the rounds. Being slower, they get fewer events, so that each side runs for a similar time. A bare Redis
Streams loop, with no retries, is the limit.
"""

import sys
from functools import cache, partial

from benchmarks.harness.processes import Bench, expect, fresh_bench, until
from benchmarks.harness.results import US, Result, Row, Target, fastest
from benchmarks.harness.rounds import REDIS, WORKER, Figures, Plan, alternate, cpu_per_event
from benchmarks.harness.tally import Arrivals
from benchmarks.sides import Queue, arq_jobs, peers
from benchmarks.sides.ours import Tenterhook
from benchmarks.sides.streams import Streams
from tenterhook._wire.encodings import STRUCT

ARQ, STREAMS, OLD_WIRE = "arq", "bare Redis Streams loop", "Tenterhook, v0alpha1"
CANDIDATES = {ARQ: arq_jobs.CANDIDATES, **peers.CANDIDATES}


def measure(plan: Plan) -> Result:
    events, peer_events = plan.size((20_000, 1500), (600, 100))
    rivals = {name: tuned(plan, name) for name in CANDIDATES}
    sides = {
        US: partial(drain, Tenterhook(), events),
        OLD_WIRE: partial(drain, Tenterhook(STRUCT), events),
        **{name: partial(drain, rival, peer_events) for name, rival in rivals.items()},
        STREAMS: partial(drain, Streams(), events),
    }
    rounds = alternate(plan, sides)
    best = fastest(rounds, rivals)
    on_v1 = partial(Row, "Drain by one worker, v1", "rate", "events/s")
    on_v0alpha1 = partial(Row, "Drain by one worker, v0alpha1", "rate", "events/s", side=OLD_WIRE)
    rows = [
        *(on_v1(name, Target("ratio at least", 8) if name == best else None) for name in rivals),
        on_v1(STREAMS, Target("ratio at least", 0.5)),
        *(on_v0alpha1(name, Target("ratio at least", 4)) for name in dict.fromkeys([best, ARQ])),
    ]
    settings = "; ".join(f"{name} has {rival}" for name, rival in rivals.items())
    return Result(rounds, rows, [f"{events:,} events, and {peer_events:,} for each peer: {settings}."])


@cache
def tuned(plan: Plan, name: str) -> arq_jobs.Arq | peers.Peer:
    def trial(candidate: Queue) -> float:
        with fresh_bench() as bench:
            rate = drain(candidate, 1000, bench)["rate"]
        print(f"  {name} with {candidate}: {rate:,.0f} events/s", file=sys.stderr)
        return rate

    return CANDIDATES[name][-1] if plan.quick else max(CANDIDATES[name], key=trial)


def drain(queue: Queue, events: int, bench: Bench) -> Figures:
    queue.fill(bench, events)
    expect("events queued", queue.unfinished(bench), events)
    bench.let_redis_rest()
    with cpu_per_event(events, {REDIS: bench.redis_process}) as cpu:
        arrivals = Arrivals.awaited(queue.worker(bench, events))
        until("the queue to empty", lambda: queue.unfinished(bench) == 0)
    expect("runs of the hook", arrivals.runs, events)
    return {"rate": arrivals.per_second, WORKER: arrivals.cpu_s / events * 1e6, **cpu}
