"""The model gateway, beside a bare aiohttp pass-through, LiteLLM's proxy and Portkey's gateway.

Each is one process in front of the same scripted provider, on Chat Completions. Ours runs twice: with no hooks, and
guarded by `tools` and `redact`. The others have no guard. The requests are the recorded conversations, step by step,
with 14 tools, of which `tools` hides one. Each reply has text and a tool call. No figure comes from requests that our
gateway has seen before, but it does remember the earlier steps of a conversation, as it would in use.

Added time is a side's own, less that of the same requests sent straight to the provider, one at a time. The rate is
with 32 connections, and the client and the provider share the machine. The long history is recorded conversations
joined into one: its first request is all new, and each later one adds a step. Memory is resident memory, with 1,000
streams that have each had one chunk. It is taken once, before any other load.

All of it runs in a network namespace with only loopback and an empty environment, so it needs Linux.
"""

import json
import os
import subprocess
import sys
from dataclasses import asdict

from benchmarks.harness import payloads
from benchmarks.harness.processes import ROOT, RunFailed
from benchmarks.harness.results import Result, Row, Target
from benchmarks.harness.rounds import Plan
from benchmarks.sides.gateways import BARE, GUARDED, NO_HOOKS, PEERS, install_peers

_FIGURES = {
    "p50": ("Added latency, p50", "ms"),
    "p95": ("Added latency, p95", "ms"),
    "rate": ("Requests", "a second"),
    "first chunk": ("Added to the first chunk", "ms"),
    "long": ("Added to a step at 1 MB of history", "ms"),
    "long, first": ("Added to 1 MB that is all new", "ms"),
    "memory added": ("Memory added by 1,000 open streams", "MiB"),
    "memory": ("All memory with 1,000 open streams", "MiB"),
}
_TARGETS = {
    **{(GUARDED, peer, "p50"): Target("ratio at most", 1) for peer in PEERS},
    **{(GUARDED, peer, "rate"): Target("ratio at least", 1) for peer in PEERS},
    (NO_HOOKS, BARE, "p50"): Target("ratio at most", 2),
}


def measure(plan: Plan) -> Result:
    install_peers()
    offline = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else [])]
    offline += ["sh", "-c", 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"', "sh"]
    command = [*offline, sys.executable, "-m", "benchmarks.programs.gateway.rounds", json.dumps(asdict(plan))]
    variables = {name: os.environ[name] for name in ("PATH", "TENTERHOOK_TRACES") if name in os.environ}
    with subprocess.Popen(command, cwd=ROOT, env=variables, stdout=subprocess.PIPE) as run:
        try:
            printed, _ = run.communicate()
        finally:
            run.terminate()  # Not a kill, so that it ends its own processes.
    if run.returncode:
        raise RunFailed("the gateways' rounds failed: see above")
    rounds = json.loads(printed)
    rows = [
        Row(f"{label}, {'guarded' if side == GUARDED else 'no hooks'}", figure, unit, baseline, target, side)
        for figure, (label, unit) in _FIGURES.items()
        for side, baseline in ((NO_HOOKS, BARE), *((GUARDED, peer) for peer in PEERS))
        for target in [_TARGETS.get((side, baseline, figure))]
    ]
    held = ", ".join(f"{name} {runs[0]['streams']:,}" for name, runs in rounds.items())
    return Result(rounds, rows, [f"Requests from {payloads.recorded_llm_calls()[1]}.", f"Streams held open: {held}."])
