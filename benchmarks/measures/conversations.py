"""Blocking calls as agents make them: through the client, with `models`, `tools`, `loop_limit` and `redact` on.

The client and the front end have their default settings. Long conversations are made of the recorded messages, each
with a random mark so that none has been scanned before.

- A step adds two messages to a history of 20 KB or of 1 MB.
- One session grows to 8 MB in 100 steps, and another begins with 4 MB.
- Small calls come from one `AsyncClient`, 64 at a time. The baseline is the client and the front end of the first
  release, taken from git.
- One caller makes the recorded model calls: at 150 a second, and then one straight after another. The baseline sends
  the same payloads, serialized beforehand, to a unary gRPC handler that does nothing. With no blocking hook, the figure
  is that of the client, the stream and the front end alone. Empty frames, with no code of ours at either end, are the
  least that any call on a stream can take.
- A light org makes a small call every 10 ms: alone, and while another org's callers each send 300 KB that is all new,
  or small calls as fast as they can.
- The front end's memory is taken after 50,000 sessions of 2 KB, and after 100,000.
"""

import json
import time
from functools import partial

import msgpack

from benchmarks.harness import load
from benchmarks.harness.processes import Bench
from benchmarks.harness.results import US, Result, Row, Target, percentiles_ms
from benchmarks.harness.rounds import Figures, Plan, alternate
from benchmarks.sides import agents, first_release, nothing, ours
from benchmarks.sides.first_release import FIRST_RELEASE
from benchmarks.sides.nothing import NOTHING

SHORT, ALONE, HALFWAY = "a step at 20 KB", "the light org alone", "after 50,000"
NO_HOOK, EMPTY_FRAMES = "Tenterhook, no hook", "empty frames"
_PER_SECOND = 150
_PACES = {"paced": f"at {_PER_SECOND} a second", "unpaced": "with no pause"}
_SMALL_CALLS = (8000, 100)
_FLOODS = {"16 large": 16, "64 large": 64, "small": 0}


def measure(plan: Plan) -> Result:
    sides = {US: _ours, SHORT: _short_steps, FIRST_RELEASE: _first_release, NOTHING: _nothing}
    sides |= {NO_HOOK: _no_hook, EMPTY_FRAMES: _empty_frames}
    rounds = alternate(plan, {name: partial(side, plan) for name, side in sides.items()})
    rounds[ALONE] = [dict.fromkeys(_FLOODS, run["alone"]) for run in rounds[US]]
    [memory] = alternate(Plan(plan.quick, 1), {US: partial(_memory, plan)})[US]
    rounds[US][0]["memory"], rounds[HALFWAY] = memory["end"], [{"memory": memory["halfway"]}]
    at_most = partial(Target, "ratio at most")
    rows = [
        Row("A step at 1 MB of history", "step", "ms", SHORT, at_most(3)),
        Row("Small calls, 64 in flight", "rate", "calls/s", FIRST_RELEASE, Target("ratio at least", 4)),
        *(
            Row(f"{what}, {pace}", figure, "ms", NOTHING, target, side)
            for figure, pace in _PACES.items()
            for what, side, target in (
                ("One caller's p50", US, at_most(1)),
                ("The same with no hook", NO_HOOK, None),
                ("An empty frame on a stream", EMPTY_FRAMES, None),
            )
        ),
        *(Row(f"A light org's p99 beside {name} calls", name, "ms", ALONE, at_most(5)) for name in _FLOODS),
        Row("A front end's memory after 100,000 sessions", "memory", "MiB", HALFWAY, at_most(1.1)),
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
        "rate": agents.rate(bench, "small_calls", target, plan.size(*_SMALL_CALLS)),
        **_one_caller(plan, bench, "--config", agents.POLICIES),
    }

    def light_p99_ms() -> float:
        return percentiles_ms(agents.seconds(bench, "light", target, plan.size(400, 5)))["p99"]

    figures["alone"] = light_p99_ms()
    for name, callers in _FLOODS.items():
        job = ("large_calls", target, file, callers, 300_000) if callers else ("small_calls", target, 10**9)
        flood = agents.start(bench, *job)
        flood.logged("began")
        figures[name] = light_p99_ms()
        flood.kill()
    return figures


def _short_steps(plan: Plan, bench: Bench) -> Figures:
    target, file = agents.front_end(bench).target, agents.recorded(plan, bench)
    return {"step": _p50_ms(bench, "steps", target, file, 20_000, plan.size(200, 5))}


def _first_release(plan: Plan, bench: Bench) -> Figures:
    variables = first_release.variables(bench)
    target = agents.front_end(bench, variables).target
    return {"rate": agents.rate(bench, "small_calls", target, plan.size(*_SMALL_CALLS), variables=variables)}


def _nothing(plan: Plan, bench: Bench) -> Figures:
    return _without_our_code(bench, "Fire", _requests(plan, bench))


def _empty_frames(plan: Plan, bench: Bench) -> Figures:
    return _without_our_code(bench, "FireStream", [b""] * len(_requests(plan, bench)))


def _requests(plan: Plan, bench: Bench) -> list[bytes]:
    return [
        msgpack.packb({"Model": "gpt-4o", "Messages": messages[:end]})
        for messages in json.loads(agents.recorded(plan, bench).read_text())
        for end, message in enumerate(messages)
        if message["role"] == "assistant"
    ]


def _without_our_code(bench: Bench, method: str, requests: list[bytes]) -> Figures:
    target, unpaced = nothing.front_end(bench).target, []
    load.paced(target, method, requests[:50], _PER_SECOND)
    paced = load.latencies(target, method, requests, _PER_SECOND)
    with load.calling(target, method) as send:
        for request in requests:
            began = time.perf_counter()
            send(request, timeout=5)
            unpaced.append(time.perf_counter() - began)
    return {"paced": percentiles_ms(paced)["p50"], "unpaced": percentiles_ms(unpaced)["p50"]}


def _one_caller(plan: Plan, bench: Bench, *flags: object) -> Figures:
    """Each has a new front end, which has seen none of the recorded calls."""
    return {
        name: _p50_ms(
            bench, "conversations", ours.serve(bench, *flags).target, agents.recorded(plan, bench), per_second
        )
        for name, per_second in (("paced", _PER_SECOND), ("unpaced", 0))
    }


def _no_hook(plan: Plan, bench: Bench) -> Figures:
    return _one_caller(plan, bench, "--hooks", "benchmarks.programs.slow_hook")


def _memory(plan: Plan, bench: Bench) -> Figures:
    server, figures = agents.front_end(bench), {}
    for when in ("halfway", "end"):
        agents.rate(bench, "sessions", server.target, plan.size(50_000, 100))
        figures[when] = server.process.memory_mib()
    return figures | {"counted": ours.metric(server, "tenterhook_remembered_bytes") / 2**20}


def _p50_ms(bench: Bench, *job: object) -> float:
    return percentiles_ms(agents.seconds(bench, *job))["p50"]
