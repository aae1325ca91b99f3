"""Fairness between orgs, batches, order, a rate and a receiver that asks for patience.

The drains go by turns, as in `drain`, each beside a plain hook with one org. The ordered one has 1,000 sessions.

A quiet org sends 50 events a second, and each is timed from its acceptance to its hook. Another org has 60,000 waiting:
first for a quick hook, so in the main queue, and then for one that runs 1,600 a second, so in that hook's backlog.

`rate=50` is run by three workers, beside one. The receiver accepts 40 requests in each second, and answers the rest
with 429 and `Retry-After: 1`. Its baseline answers 500 with that header, which delays only the event that was refused.
These two wait rather than work, so they have one round.
"""

import asyncio
import re
import threading
import time
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.harness.draining import drain_by_turns
from benchmarks.harness.processes import Bench, Process, expect, until
from benchmarks.harness.results import Result, Row, Target, percentiles_ms
from benchmarks.harness.rounds import Figures, Plan, alternate
from benchmarks.sides import ours
from tenterhook._wire.encodings import MSGPACK
from tenterhook_workers.queue.envelope import Envelope

PLAIN, ORGS, BATCH, ORDER = "a plain hook, one org", "10,000 orgs", "`batch=500`", '`order="session"`'
BEHIND, ALONE = "behind a backlog", "no backlog"
THREE, ONE = "three workers", "one worker"
PAUSING, RETRYING = "429", "no pause"
_ACCEPTED_A_SECOND = 40


@dataclass(frozen=True)
class _Queue(ours.Tenterhook):
    hooks: str = "delivery_hooks"
    owed: str = "read_payload"
    orgs: int = 1
    sessions: int = 1

    def envelopes(self, events: int) -> list[Envelope]:
        return [
            each._replace(hooks=[self.owed], org_id=f"org-{n % self.orgs}", session_id=f"s{n % self.sessions}")
            for n, each in enumerate(ours.envelopes(events, MSGPACK))
        ]

    def fill(self, bench: Bench, events: int) -> None:
        asyncio.run(ours.put(bench.redis_url, self.envelopes(events), ordered=["read_in_order"]))


def measure(plan: Plan) -> Result:
    events, backlog, quiet, paced, posted = plan.size((16_000, 60_000, 100, 300, 400), (1000, 3000, 5, 60, 60))
    drains = {
        PLAIN: (_Queue(), events),
        ORGS: (_Queue(orgs=10_000), events),
        BATCH: (_Queue(owed="read_batch"), events),
        ORDER: (_Queue(owed="read_in_order", sessions=1000), events // 8),
    }
    waiting = {
        THREE: partial(_paced, paced, 3),
        ONE: partial(_paced, paced, 1),
        PAUSING: partial(_refused, posted, 429),
        RETRYING: partial(_refused, posted, 500),
    }
    rounds = {
        **drain_by_turns(plan, drains),
        **alternate(plan, {BEHIND: partial(_quiet, backlog, quiet), ALONE: partial(_quiet, 0, quiet)}),
        **alternate(replace(plan, rounds=1), waiting),
    }
    rows = [
        Row("Drain with 10,000 orgs", "rate", "events/s", PLAIN, Target("ratio at least", 0.8), ORGS),
        Row(f"Drain with {BATCH}", "rate", "events/s", PLAIN, Target("ratio at least", 1), BATCH),
        Row(f"Drain with {ORDER}", "rate", "events/s", PLAIN, None, ORDER),
        Row("A quiet org's p99, behind the main queue", "quick", "ms", ALONE, Target("under", 1000), BEHIND),
        Row("A quiet org's p99, behind a hook's backlog", "slow", "ms", ALONE, Target("under", 1000), BEHIND),
        Row("`rate=50` with three workers", "rate", "runs/s", ONE, Target("ratio at least", 0.9), THREE),
        Row("`rate=50`, the most in any one second", "most", "runs", ONE, Target("under", 61), THREE),
        Row("Requests that a busy receiver refuses", "refused", "requests", RETRYING, Target("under", 50), PAUSING),
    ]
    notes = f"{events:,} events a drain; {quiet} behind {backlog:,}; {paced} under the rate; {posted} to the receiver."
    return Result(rounds, rows, [notes])


def _numbers(workers: list[Process], label: str) -> list[float]:
    return [float(each) for worker in workers for each in re.findall(rf"{label} (\S+)\n", worker.log)]


def _quiet(backlog: int, events: int, bench: Bench) -> Figures:
    bench.forbid_redis_to_rewrite()
    return {hook: _quiet_p99_ms(_Queue(owed=hook), backlog, events, bench) for hook in ("quick", "slow")}


def _quiet_p99_ms(queue: _Queue, backlog: int, events: int, bench: Bench) -> float:
    bench.redis.flushall()
    queue.fill(bench, backlog)
    worker = queue.worker(bench, 0)
    until("the worker to begin", lambda: queue.unfinished(bench) < max(1, backlog))
    for envelope in queue.envelopes(events):
        asyncio.run(ours.put(bench.redis_url, [envelope._replace(org_id="quiet")]))
        time.sleep(0.02)
    until("the quiet org's events", lambda: len(_numbers([worker], "waited")) >= events)
    worker.kill()
    return percentiles_ms(_numbers([worker], "waited"))["p99"]


def _paced(events: int, workers: int, bench: Bench) -> Figures:
    queue = _Queue(owed="paced")
    running = [queue.worker(bench, 0) for _ in range(workers)]
    queue.fill(bench, events)
    until("the queue to drain", lambda: not queue.unfinished(bench))
    times = sorted(_numbers(running, "ran at"))
    expect("runs of the hook", len(times), events)
    most = max(bisect_left(times, began + 1) - number for number, began in enumerate(times))
    return {"rate": (events - 1) / (times[-1] - times[0]), "most": most}


def _refused(events: int, status: int, bench: Bench) -> Figures:
    by_second: Counter[int] = Counter()
    counting = threading.Lock()

    class Receiver(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["content-length"]))
            with counting:
                by_second[second := int(time.monotonic())] += 1
                is_accepted = by_second[second] <= _ACCEPTED_A_SECOND
            self.send_response(200 if is_accepted else status)
            self.send_header("retry-after", "1")
            self.send_header("content-length", "0")
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    queue = _Queue(owed="webhook.post_tool_call")
    queue.fill(bench, events)
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {"BENCHMARK_URL": f"http://127.0.0.1:{server.server_port}", "BENCHMARK_SECRET": "whsec_" + "A" * 32}
        ours.work(bench, "--hooks", f"benchmarks.programs.{queue.hooks}", variables=variables)
        until("the queue to drain", lambda: not queue.unfinished(bench))
        server.shutdown()
    expect("requests accepted", sum(min(count, _ACCEPTED_A_SECOND) for count in by_second.values()), events)
    return {"refused": by_second.total() - events}
