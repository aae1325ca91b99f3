"""Long sessions and busy tenants: through the client, with `models`, `tools`, `loop_limit` and `redact` on.

The client and the front end have their default settings. Long conversations are made of the recorded messages, each
with a random mark so that none has been scanned before.

- A step adds two messages to a history of 20 KB or of 1 MB.
- One session grows to 8 MB in 100 steps, and another begins with 4 MB.
- A light org makes a small call every 10 ms: alone, and while another org's callers each send 300 KB that is all new,
  or small calls as fast as they can.
- The front end's memory is taken after 100,000 sessions of 2 KB, which fill it, and after 200,000.
"""

from functools import partial

from benchmarks.harness.processes import Bench
from benchmarks.harness.results import US, Result, Row, Target, percentiles_ms
from benchmarks.harness.rounds import Figures, Plan, alternate
from benchmarks.sides import agents, ours

SHORT, ALONE, HALFWAY = "a step at 20 KB", "the light org alone", "after 100,000"
_FLOODS = {"16 large": 16, "64 large": 64, "small": 0}


def measure(plan: Plan) -> Result:
    sides = {US: _ours, SHORT: _short_steps}
    rounds = alternate(plan, {name: partial(side, plan) for name, side in sides.items()})
    rounds[ALONE] = [dict.fromkeys(_FLOODS, run["alone"]) for run in rounds[US]]
    [memory] = alternate(Plan(plan.quick, 1), {US: partial(_memory, plan)})[US]
    rounds[US][0]["memory"], rounds[HALFWAY] = memory["end"], [{"memory": memory["halfway"]}]
    at_most = partial(Target, "ratio at most")
    rows = [
        Row("A step at 1 MB of history", "step", "ms", SHORT, at_most(3)),
        *(Row(f"A light org's p99 beside {name} calls", name, "ms", ALONE, at_most(5)) for name in _FLOODS),
        Row("A front end's memory after 200,000 sessions", "memory", "MiB", HALFWAY, at_most(1.1)),
    ]
    first = max(run["first"] for run in rounds[US])
    note = f"No call failed in a session that grew to 8 MB. A first call of 4 MB took {first:,.0f} ms at worst."
    return Result(rounds, rows, [note, f"The front end counted {memory['counted']:.0f} MiB as remembered."])


def _ours(plan: Plan, bench: Bench) -> Figures:
    target, file = agents.front_end(bench).target, agents.recorded(plan, bench)
    first_bytes, last_bytes = plan.size((4_000_000, 8_000_000), (40_000, 80_000))
    figures = {
        "first": agents.seconds(bench, "grow", target, file, first_bytes, last_bytes)[0] * 1000,
        "step": _p50_ms(bench, "steps", target, file, plan.size(1_000_000, 40_000), plan.size(200, 5)),
    }

    def light_p99_ms() -> float:
        return percentiles_ms(agents.seconds(bench, "light", target, plan.size(400, 5)))["p99"]

    figures["alone"] = light_p99_ms()
    for name, callers in _FLOODS.items():
        job = ("large_calls", target, file, callers, 300_000) if callers else ("small_calls", target, 3600)
        flood = agents.start(bench, *job)
        flood.logged("began")
        figures[name] = light_p99_ms()
        flood.kill()
    return figures


def _short_steps(plan: Plan, bench: Bench) -> Figures:
    target, file = agents.front_end(bench).target, agents.recorded(plan, bench)
    return {"step": _p50_ms(bench, "steps", target, file, 20_000, plan.size(200, 5))}


def _memory(plan: Plan, bench: Bench) -> Figures:
    server, figures = agents.front_end(bench), {}
    for when in ("halfway", "end"):
        agents.rate(bench, "sessions", server.target, plan.size(100_000, 100))
        figures[when] = server.process.memory_mib()
    return figures | {"counted": ours.metric(server, "tenterhook_remembered_bytes") / 2**20}


def _p50_ms(bench: Bench, *job: object) -> float:
    return percentiles_ms(agents.seconds(bench, *job))["p50"]
