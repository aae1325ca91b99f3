"""How many events a second get from a producer to a hook, with every process sharing the machine.

We have a client, a front end, Redis and a worker; a peer has its producer, Redis and its worker, tuned as for the
drain. The clock runs from the first send to the last event's hook, and each event must be seen once.
"""

from functools import partial

from benchmarks.harness.processes import Bench, expect
from benchmarks.harness.results import US, Result, Row, Target, fastest
from benchmarks.harness.rounds import Figures, Plan, alternate
from benchmarks.harness.tally import Arrivals
from benchmarks.measures.drain import CANDIDATES, tuned
from benchmarks.sides import Queue
from benchmarks.sides.ours import Tenterhook


def measure(plan: Plan) -> Result:
    events, peer_events = plan.size((20_000, 1500), (300, 50))
    sides = {name: partial(_run, tuned(plan, name), peer_events) for name in CANDIDATES}
    rounds = alternate(plan, {US: partial(_run, Tenterhook(), events), **sides})
    best = fastest(rounds, sides)
    row = partial(Row, "`emit` to hook, sustained", "rate", "events/s")
    rows = [row(name, Target("ratio at least", 5) if name == best else None) for name in sides]
    return Result(rounds, rows, [f"{events:,} events, and {peer_events:,} for each peer."])


def _run(queue: Queue, events: int, bench: Bench) -> Figures:
    worker = queue.worker(bench, events)
    began = float(queue.producer(bench, events).logged(r"began (\S+)\n")[1])
    arrivals = Arrivals.awaited(worker)
    expect("runs of the hook", arrivals.runs, events)
    return {"rate": events / (max(arrivals.times) - began)}
