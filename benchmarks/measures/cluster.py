"""Redis's CPU for each event, on one server and on Clusters, since two cores cannot show a Cluster's throughput.

One client emits tool results of about 2.2 KB from 2,000 sessions, as fast as one front end and the workers take them.
The CPU is each primary's own count, from the first event until the queue is empty. Every Cluster has the default 12
shards, and no replicas. Two more sides show what a lighter load and more workers cost: the first sends 1,000 events a
second, so that batches are small, and in the second four workers hear of every batch. Last, a worker is left idle.
"""

import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial

import redis

from benchmarks.harness.events import tool_result
from benchmarks.harness.processes import PATIENCE_S, Bench, expect, until
from benchmarks.harness.results import US, Result, Row, Target
from benchmarks.harness.rounds import FRONT_END, REDIS, WORKER, Figures, Plan, alternate, cpu_per_event
from benchmarks.sides import first_release
from benchmarks.sides.first_release import FIRST_RELEASE
from benchmarks.sides.ours import Tenterhook
from tenterhook import Client
from tests.support.cluster import Cluster

ONE, THREE, SIX = "1 primary", "3 primaries", "6 primaries"
LIGHT, LIGHT_ON_THREE, CROWD = "one Redis, 1,000/s", "3 primaries, 1,000/s", "3 primaries, 4 workers"
_SESSIONS, _BETWEEN_FLUSHES = 2000, 5000


def measure(plan: Plan) -> Result:
    events, few = plan.size((40_000, 5000), (1000, 100))
    run = partial(_run, plan, events=events)
    sides = {
        US: run,
        FIRST_RELEASE: partial(run, is_old=True),
        **{name: partial(run, primaries=count) for name, count in ((ONE, 1), (THREE, 3), (SIX, 6))},
        CROWD: partial(run, primaries=3, workers=4),
        LIGHT: partial(run, events=few, per_second=1000),
        LIGHT_ON_THREE: partial(run, events=few, per_second=1000, primaries=3),
    }
    half_more = Target("ratio at most", 1.5)
    rows = [
        Row("Redis's CPU for an event, one Redis", REDIS, "µs", FIRST_RELEASE, Target("ratio at most", 1)),
        *(Row(f"The same, {side}", REDIS, "µs", base, half_more, side) for side in (THREE, SIX) for base in (ONE, US)),
        Row(f"The same, {CROWD}", REDIS, "µs", THREE, side=CROWD),
        Row(f"The same, {LIGHT_ON_THREE}", REDIS, "µs", LIGHT, side=LIGHT_ON_THREE),
        *(
            Row(f"The busiest of {side}", "busiest", "times the mean", US, Target("under", 1.3), side)
            for side in (THREE, SIX)
        ),
        Row(f"Idle worker, {SIX}", "idle", "% of a core", US, Target("under", 2), SIX),
    ]
    return Result(alternate(plan, sides), rows, [f"{events:,} events a round, and {few:,} at 1,000 a second."])


def _run(plan: Plan, bench: Bench, primaries: int = 0, **options: int) -> Figures:
    if not primaries:
        return _through(plan, bench, [bench.redis], **options)
    with closing(Cluster(bench.directory / "cluster", primaries)) as cluster:
        bench.redis_url = cluster.url
        return _through(plan, bench, [node.client for node in cluster.nodes], **options)


def _through(
    plan: Plan,
    bench: Bench,
    servers: Sequence[redis.Redis],
    events: int,
    workers: int = 1,
    per_second: int = 0,
    is_old: bool = False,
) -> Figures:
    def cpu_s() -> list[float]:
        return [sum(info[f"used_cpu_{kind}"] for kind in ("user", "sys")) for info in (s.info("cpu") for s in servers)]

    def finished() -> int:
        return sum(int(server.hget(key, "finished") or 0) for server, key in states)

    queue = Tenterhook(variables=tuple(first_release.variables(bench).items()) if is_old else ())
    server, (worker, *_) = queue.front_end(bench), [queue.worker(bench, events) for _ in range(workers)]
    states = [(each, key) for each in servers for key in each.keys("*:state") if each.type(key) == b"hash"]
    for each in servers:  # A rewrite is another process's work, but would take a core.
        each.config_set("auto-aof-rewrite-percentage", 0)
    with Client(server.target, flush_timeout=PATIENCE_S) as client:
        sessions = [client.session(org_id=f"org-{number % 20}", agent_id="agent") for number in range(_SESSIONS)]
        before, began = cpu_s(), time.monotonic()
        with cpu_per_event(events, {FRONT_END: server.process, WORKER: worker}) as figures:
            for number in range(events):
                sessions[number % _SESSIONS].emit("post_tool_call", tool_result(number))
                if per_second:
                    time.sleep(max(0, began + number / per_second - time.monotonic()))
                elif not (number + 1) % _BETWEEN_FLUSHES:
                    client.flush()
            client.flush()
            until("the queue to empty", lambda: finished() >= events)
    spent = [after - was for after, was in zip(cpu_s(), before, strict=True)]
    expect("events finished", finished(), events)

    time.sleep(plan.size(2.0, 0.0))  # For its last sweeps.
    rest_s, worker_s = plan.size(3.0, 0.1), worker.cpu_s()
    time.sleep(rest_s)
    idle = (worker.cpu_s() - worker_s) / rest_s * 100
    return figures | {REDIS: sum(spent) / events * 1e6, "busiest": max(spent) * len(spent) / sum(spent), "idle": idle}
