"""How long one `Client` waits for the recorded model calls, with `models`, `tools`, `loop_limit` and `redact` on.

It makes them at 150 a second, and then, as another org, one straight after another. The baseline sends the same
payloads, serialized beforehand, to a unary gRPC handler that does nothing. Two more sides show where our time goes:

- With no blocking hook, the figure is that of our client, the stream and the front end alone.
- Empty frames, with no code of ours at either end, are the least that any call on a stream can take.

The sides take turns after each conversation, so that the machine's drift reaches all alike.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import msgpack

from benchmarks.harness import load, payloads
from benchmarks.harness.processes import PATIENCE_S, Bench
from benchmarks.harness.results import US, Result, Row, Target, percentiles_ms
from benchmarks.harness.rounds import Figures, Plan, alternate
from benchmarks.sides import agents, nothing, ours
from benchmarks.sides.nothing import NOTHING
from tenterhook import Client

NO_HOOK, EMPTY_FRAMES = "Tenterhook, no hook", "empty frames"
_PACES = {"at 150 a second": 150, "with no pause": 0}
_ROWS = (
    ("One caller's p50", US, Target("ratio at most", 1)),
    ("The same with no hook", NO_HOOK, None),
    ("An empty frame on a stream", EMPTY_FRAMES, None),
)

Side = Callable[[str, list[dict]], list[Callable[[], object]]]
"""From an org and the payloads of one conversation, the calls to time."""


def measure(plan: Plan) -> Result:
    runs = alternate(plan, {"every side": partial(_round, plan)})["every side"]
    names = (US, NO_HOOK, EMPTY_FRAMES, NOTHING)
    rounds = {name: [{pace: run[f"{name}, {pace}"] for pace in _PACES} for run in runs] for name in names}
    rows = [Row(f"{what}, {pace}", pace, "ms", NOTHING, goal, side) for pace in _PACES for what, side, goal in _ROWS]
    return Result(rounds, rows)


def _round(plan: Plan, bench: Bench) -> Figures:
    conversations = list(map(_payloads, payloads.recorded_messages()[:: plan.size(2, 100)]))
    with (
        Client(agents.front_end(bench).target) as guarded,
        Client(ours.serve(bench, "--hooks", "benchmarks.programs.slow_hook").target) as unguarded,
        load.calling(nothing.front_end(bench).target, "Fire") as unary,
        load.calling(nothing.front_end(bench).target, "FireStream") as frame,
    ):
        sides: dict[str, Side] = {
            US: partial(_fires, guarded),
            NOTHING: lambda _, steps: [partial(unary, msgpack.packb(step), timeout=PATIENCE_S) for step in steps],
            NO_HOOK: partial(_fires, unguarded),
            EMPTY_FRAMES: lambda _, steps: [partial(frame, b"", timeout=PATIENCE_S) for _ in steps],
        }
        _in_turn(sides, conversations[:4], "warming up", 0)
        return {
            f"{name}, {pace}": percentiles_ms(seconds)["p50"]
            for pace, per_second in _PACES.items()
            for name, seconds in _in_turn(sides, conversations, pace, per_second).items()
        }


def _payloads(messages: list[dict]) -> list[dict]:
    replies = (place for place, each in enumerate(messages) if each["role"] == "assistant")
    return [{"Model": "gpt-4o", "Messages": messages[:place]} for place in replies]


def _fires(client: Client, org_id: str, steps: list[dict]) -> list[Callable[[], object]]:
    session = client.session(org_id=org_id, agent_id="a")
    return [partial(session.fire, "pre_llm_call", step) for step in steps]


def _in_turn(
    sides: dict[str, Side], conversations: list[list[dict]], org_id: str, per_second: float
) -> dict[str, list[float]]:
    seconds = defaultdict(list)
    for steps in conversations:
        for name, side in sides.items():
            seconds[name] += [call.answered - call.due for call in load.one_by_one(side(org_id, steps), per_second)]
    return seconds
