"""What 10,000 orgs in the config cost a call, in a front end at rest and in one that is reloading.

The file has `known_orgs`, a `models` policy and a monthly `quota` of dollars, and each org has keys of its own in
both, unlike any other org's. The baseline is the same file with one org. One caller sends `pre_llm_call` at 200 a
second, for orgs from all over the file, and each asks for a model that only its own keys allow. A call is timed from
when it was due.

Then a key of the quota that all orgs share is changed, so that each org's quota is made again. The calls go on, a
second at a time, until the new revision is in force, so that time is rounded up. The series are those of hooks.
"""

import json
import time
from functools import partial

from benchmarks.harness import load
from benchmarks.harness.processes import PATIENCE_S, Bench, RunFailed
from benchmarks.harness.results import US, Result, Row, Target, percentiles_ms
from benchmarks.harness.rounds import Figures, Plan, alternate
from benchmarks.sides import ours
from tenterhook.host import v1_messages

ONE = "Tenterhook, one org"
PER_SECOND = 200


def measure(plan: Plan) -> Result:
    orgs, calls = plan.size((10_000, 1000), (200, 50))
    rounds = alternate(plan, {US: partial(_run, orgs, calls), ONE: partial(_run, 1, calls)})
    row = partial(Row, baseline=ONE)
    rows = [
        row(f"A call with {orgs:,} orgs, p50", "p50", "ms", target=Target("ratio at most", 1.2)),
        row(f"A call with {orgs:,} orgs, p99", "p99", "ms"),
        row("A call during a reload, p99", "reloading p99", "ms", target=Target("under", 30)),
        row("The slowest call during a reload", "slowest", "ms"),
        row("From saving the file until it is in force", "reload", "s"),
        row("Series of hooks' metrics", "series", "count", target=Target("ratio at most", 1)),
        row("Memory of the front end", "memory", "MiB"),
    ]
    return Result(rounds, rows)


def _config(orgs: int, warn_at: float) -> str:
    return "\n".join(
        [
            f"known_orgs = {json.dumps([f't-{number}' for number in range(orgs)])}",
            '[[policy]]\nuse = "models"\nallow = ["gpt-4o-mini"]',
            *(f'[policy.per_org.t-{number}]\nallow = ["m-{number}"]' for number in range(orgs)),
            f'[[policy]]\nuse = "quota"\ndollars = 50\nwindow = "month"\nwarn_at = {warn_at}',
            'prices = { "m-*" = { input = 1, output = 4 } }',
            *(f"[policy.per_org.t-{number}]\ndollars = {100 + number}" for number in range(orgs)),
        ]
    )


def _request(org: int) -> bytes:
    payload = json.dumps({"Model": f"m-{org}", "Messages": [{"role": "user", "content": "Where is my order?"}]})
    ids = {"org_id": f"t-{org}", "agent_id": "support", "session_id": "s"}
    return v1_messages.FireRequest(event={"point": "pre_llm_call", **ids, "json": payload.encode()}).SerializeToString()


def _run(orgs: int, calls: int, bench: Bench) -> Figures:
    (path := bench.directory / "tenterhook.toml").write_text(_config(orgs, 0.8))
    server = ours.serve(bench, "--config", path)
    requests = [_request(number * 7919 % orgs) for number in range(calls)]

    def timed(count: int) -> list[float]:
        return load.latencies(server.target, "Fire", requests[:count], PER_SECOND)

    timed(50)
    figures = percentiles_ms(timed(calls)) | {"memory": server.process.memory_mib()}
    figures["series"] = sum(line.startswith("tenterhook_hook_") for line in ours.metrics_page(server).splitlines())

    path.write_text(_config(orgs, 0.9))
    saved, reloading = time.monotonic(), []
    while "is in force" not in server.process.log:
        if time.monotonic() > saved + PATIENCE_S:
            raise RunFailed(f"the file was not reloaded:\n{server.process.log}")
        reloading += timed(PER_SECOND)
    figures["reload"] = time.monotonic() - saved
    return figures | {"reloading p99": percentiles_ms(reloading)["p99"], "slowest": max(reloading) * 1000}
