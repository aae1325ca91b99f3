"""How many events one worker takes off a full queue in a second.

Each queue holds numbered tool results of about 2.2 KB, and they drain by turns: see `harness/draining.py`. Every side's
hook reads the whole payload: ours from v1's msgpack and then from v0alpha1's Struct, the others from msgpack.

The peers run one job for each event, where we batch. Each runs with several settings, and its fastest counts. Being
slower, they get fewer events, so that each side runs for a similar time. A bare Redis Streams loop, with no retries,
is the limit.
"""

from functools import cache, partial

from benchmarks.harness.draining import drain_by_turns
from benchmarks.harness.results import US, Result, Row, Target, fastest
from benchmarks.harness.rounds import Plan, Rounds
from benchmarks.sides import arq_jobs, peers
from benchmarks.sides.ours import Tenterhook
from benchmarks.sides.streams import Streams
from tenterhook._wire.encodings import STRUCT

ARQ, STREAMS, OLD_WIRE = "arq", "bare Redis Streams loop", "Tenterhook, v0alpha1"
CANDIDATES = {ARQ: arq_jobs.CANDIDATES, **peers.CANDIDATES}
_EVENTS, _QUICKLY = (16_000, 700), (600, 100)


def measure(plan: Plan) -> Result:
    drained, rivals = _drained(plan), {name: tuned(plan, name) for name in CANDIDATES}
    rounds = {
        **{name: drained[name] for name in (US, OLD_WIRE)},
        **{name: drained[repr(rival)] for name, rival in rivals.items()},
        STREAMS: drained[STREAMS],
    }
    best = fastest(rounds, rivals)
    on_v1 = partial(Row, "Drain by one worker, v1", "rate", "events/s")
    rows = [
        *(on_v1(name, Target("ratio at least", 8) if name == best else None) for name in rivals),
        on_v1(STREAMS, Target("ratio at least", 0.5)),
        Row("Drain by one worker, v0alpha1", "rate", "events/s", best, Target("ratio at least", 4), OLD_WIRE),
    ]
    events, peer_events = plan.size(_EVENTS, _QUICKLY)
    settings = "; ".join(f"{name} has {rival}" for name, rival in rivals.items())
    return Result(rounds, rows, [f"{events:,} events a round, and {peer_events:,} for each peer: {settings}."])


def tuned(plan: Plan, name: str) -> arq_jobs.Arq | peers.Peer:
    """That peer with the settings that drained fastest."""
    candidates = {repr(each): each for each in CANDIDATES[name]}
    return candidates[fastest(_drained(plan), candidates)]


@cache
def _drained(plan: Plan) -> Rounds:
    events, peer_events = plan.size(_EVENTS, _QUICKLY)
    return drain_by_turns(
        plan,
        {
            **{repr(each): (each, peer_events) for candidates in CANDIDATES.values() for each in candidates},
            STREAMS: (Streams(), events),
            US: (Tenterhook(), events),
            OLD_WIRE: (Tenterhook(STRUCT), events),
        },
    )
