"""What the `record` policy costs a blocking call, and what a large record costs whoever reads it.

One caller makes the recorded model calls at 150 a second, through the client, with `models`, `tools`, `loop_limit` and
`redact` on. With `record`, a worker on the same machine writes each to SQLite meanwhile, and none may be missing.

Each database is filled with copies of the recorded conversations, each copy under its own ids, from 100 orgs. Finding
is by session id, by event id and by org, as the dashboard's search does. Opening builds the whole timeline, with its
messages. The same conversations are looked for in the small record and in the large one, and both fit in memory.
"""

import random
import time
from collections.abc import Iterator
from contextlib import closing
from functools import cache, partial
from itertools import cycle
from types import SimpleNamespace

from benchmarks.harness import payloads
from benchmarks.harness.processes import Bench, expect, fresh_bench, until
from benchmarks.harness.results import US, Result, Row, Target, percentiles_ms
from benchmarks.harness.rounds import Figures, Plan, alternate, take_turns
from benchmarks.sides import agents, ours
from tenterhook import Client, Hooks
from tenterhook.host import Prices
from tenterhook_service.record import reading, writing
from tenterhook_service.record.database import Database, database_at
from tenterhook_service.record.entries import Entry, entry_of
from tenterhook_service.record.timeline import Timeline
from tests.support.postgres import Postgres, find_postgres

OFF = "no record"
_VERBS = ("Finding", "Opening")


def measure(plan: Plan) -> Result:
    rounds = alternate(plan, {US: partial(_calls, plan, True), OFF: partial(_calls, plan, False)})
    rows = [Row("A blocking call with `record`, p50", "p50", "ms", OFF, Target("ratio at most", 1.1))]
    rows.append(Row("A blocking call with `record`, p99", "p99", "ms", OFF))
    sizes = plan.size((1_000_000, 10_000), (2000, 1000))
    with fresh_bench() as bench, closing(Postgres(find_postgres())) as postgres:
        for kind in ("SQLite", "PostgreSQL"):
            large, small = names = [f"{kind}, {calls:,} calls" for calls in sizes]
            sides = {}
            for name, calls in zip(names, sizes, strict=True):
                url = f"sqlite:///{calls}.db" if kind == "SQLite" else postgres.new_database()
                database = database_at(url, bench.directory)
                sides[name] = partial(_look, database, _fill(database, calls), plan.size(200, 5), random.Random(1))
            rounds |= take_turns(plan, sides)
            about_as_long = Target("ratio at most", 1.5)
            rows += [Row(f"{verb} a session: {large}", verb, "ms", small, about_as_long, large) for verb in _VERBS]
    return Result(rounds, rows)


def _calls(plan: Plan, is_on: bool, bench: Bench) -> Figures:
    config = bench.directory / "tenterhook.toml"
    config.write_text(agents.POLICIES.read_text() + '\n[[policy]]\nuse = "record"\n' * is_on)
    if is_on:
        ours.work(bench, "--config", config)
    target = ours.serve(bench, "--config", config).target
    database = database_at("sqlite:///sessions.db", bench.directory)

    def run(org_id: str, *job: object) -> list[float]:
        seconds = agents.seconds(bench, *job)
        found = partial(reading.newest, database, reading.Wanted(org_id), most=1000)
        if is_on:
            until("every call to be recorded", lambda: sum(each.about["calls"] for each in found()) >= len(seconds))
        return seconds

    run("light", "light", target, 10)  # A worker's first write loads the prices and makes the tables.
    return percentiles_ms(run("o", "conversations", target, agents.recorded(plan, bench), 150))


@cache
def _sessions() -> list[list[Entry]]:
    """What the record keeps of each recorded conversation's blocking calls."""
    hooks, prices, kept = Hooks(), Prices(), []
    hooks.on_verdict(lambda event: kept[-1].append(entry_of(event, prices)), name="keep", order="session")
    with Client(hooks, budget_ms=10_000) as client:
        for conversation in payloads.recorded_conversations():
            kept.append([])
            session = client.session(org_id="o", agent_id="a")
            for point, payload in conversation.events():
                if not point.startswith("post_"):
                    session.fire(point, payload)
            client.flush()
    return kept


def _copy(number: int, entries: list[Entry]) -> Iterator[Entry]:
    for place, entry in enumerate(entries):
        ids = {"org_id": f"org-{number % 100}", "agent_id": "a", "session_id": f"s-{number}", "id": f"{number}-{place}"}
        event = SimpleNamespace(point="on_verdict", **ids)
        yield entry._replace(event=event, at=entry.at + number, fields=entry.fields | {"event_id": event.id})


def _fill(database: Database, calls: int) -> int:
    """Returns the number of sessions."""
    waiting: list[Entry] = []
    for number, entries in enumerate(cycle(_sessions())):
        waiting += _copy(number, entries)
        calls -= len(entries)
        if len(waiting) > 5000 or calls <= 0:
            writing.add(database, waiting)
            waiting = []
        if calls <= 0:
            return number + 1
    raise AssertionError


def _look(database: Database, sessions: int, times: int, chance: random.Random) -> Figures:
    finding, opening, kinds = [], [], min(sessions, len(_sessions()))
    for turn in range(times):
        number = chance.randrange(sessions // kinds) * kinds + turn % kinds
        began = time.perf_counter()
        (session,) = reading.newest(database, reading.Wanted(session_id=f"s-{number}"))
        by_event = reading.with_event(database, f"{number}-0")
        reading.newest(database, reading.Wanted(org_id=session.about["org_id"]), most=1)
        found = time.perf_counter()
        timeline = Timeline(database, session)
        shown = timeline.page(0, len(timeline.entries), with_payloads=True)
        finding.append(found - began)
        opening.append(time.perf_counter() - found)
        expect("the session of an event", by_event[0].number, session.number)
        expect("entries", len(shown), session.about["calls"])
    return {verb: percentiles_ms(seconds)["p50"] for verb, seconds in zip(_VERBS, (finding, opening), strict=True)}
