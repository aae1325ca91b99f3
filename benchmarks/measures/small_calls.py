"""How many small calls one front end answers in a second, with `models`, `tools`, `loop_limit` and `redact` on.

They come from one `AsyncClient`, 64 at a time, and every setting is at its default. The baseline is the client and the
front end of the first release, taken from git. The two take turns of a second, so that the machine's drift reaches
both alike.
"""

from functools import partial
from statistics import mean

from benchmarks.harness.processes import fresh_bench
from benchmarks.harness.results import US, Result, Row, Target
from benchmarks.harness.rounds import Figures, Plan, take_turns
from benchmarks.sides import agents, first_release
from benchmarks.sides.first_release import FIRST_RELEASE

_TURNS_IN_A_ROUND = (6, 1)


def measure(plan: Plan) -> Result:
    turns = plan.size(*_TURNS_IN_A_ROUND)
    # A Redis for each, since the first release cannot read our queue.
    with fresh_bench() as new, fresh_bench() as old:

        def turn(target: str, variables: dict[str, str]) -> Figures:
            return {"rate": agents.rate(new, "small_calls", target, plan.size(1, 0.1), variables=variables)}

        variables = first_release.variables(old)
        sides = {
            US: partial(turn, agents.front_end(new).target, {}),
            FIRST_RELEASE: partial(turn, agents.front_end(old, variables).target, variables),
        }
        taken = take_turns(Plan(plan.quick, plan.rounds * turns), sides)
    rounds = {
        name: [{"rate": mean(run["rate"] for run in runs[at : at + turns])} for at in range(0, len(runs), turns)]
        for name, runs in taken.items()
    }
    target = Target("ratio at least", 4)
    return Result(rounds, [Row("Small calls, 64 in flight", "rate", "calls/s", FIRST_RELEASE, target)])
