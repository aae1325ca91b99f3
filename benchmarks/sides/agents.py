"""Our front end with policies, and the agents of `programs/agent.py` that call it."""

import json
from pathlib import Path

from benchmarks.harness import payloads
from benchmarks.harness.processes import Bench, Process, expect
from benchmarks.harness.rounds import Plan
from benchmarks.sides import Server, ours

POLICIES = Path(__file__).parents[1] / "programs/policies.toml"


def front_end(bench: Bench, variables: dict[str, str] | None = None) -> Server:
    return ours.serve(bench, "--config", POLICIES, variables=variables)


def recorded(plan: Plan, bench: Bench) -> Path:
    """Half of the conversations, where an agent can read them without our reader."""
    messages = payloads.recorded_messages()[:: plan.size(2, 100)]
    (file := bench.directory / "recorded.json").write_text(json.dumps(messages))
    return file


def start(bench: Bench, *job: object, variables: dict[str, str] | None = None) -> Process:
    return bench.python("benchmarks.programs.agent", *job, variables=variables)


def _figures(agent: Process):
    return json.loads(agent.logged(r"figures: (.*)\n")[1])


def seconds(bench: Bench, *job: object) -> list[float]:
    """Runs a job that times each of its calls."""
    found = _figures(start(bench, *job))
    expect("failed calls", found.count(None), 0)
    return found


def rate(bench: Bench, *job: object, variables: dict[str, str] | None = None) -> float:
    """Runs a job that makes many calls at once."""
    found = _figures(start(bench, *job, variables=variables))
    expect("failed calls", found["failed"], 0)
    return found["rate"]
