"""Quotas of dollars, calendar windows, warnings, exact counts and `tenterhook usage`."""

import asyncio
import json
import uuid
from datetime import UTC, datetime

import pytest

from tenterhook import AsyncClient, Client, ConfigError, Denied, HookFailed, Hooks, PayloadError, policies
from tenterhook._client.backend import Ids, Outgoing
from tenterhook.host import write_fields
from tenterhook.testing import fire
from tests.policies.helpers import code_for, is_denied, lines
from tests.support.own_ids import fire_with_id
from tests.support.policies import YEAR, using
from tests.support.processes import Fleet
from tests.support.waiting import until

PRICES = {"m": {"input": 1_000_000, "output": 0}}
"""A dollar a token."""


def spend(hooks, dollars, org_id="o"):
    fire(hooks, "post_llm_call", {"Model": "m", "InputTokens": dollars, "OutputTokens": 1}, org_id=org_id)


def test_an_org_is_denied_once_it_has_spent_its_dollars():
    hooks = using(policies.quota, dollars=5, window="month", prices=PRICES, per_org={"rich": {"dollars": 6.5}})
    for org in ("o", "rich"):
        spend(hooks, 4, org)
        assert code_for(hooks, org, Model="m") is None
        spend(hooks, 1, org)
    assert code_for(hooks, "rich", Model="m") is None
    with pytest.raises(Denied, match=r"quota_exceeded: this org has used its \$5.00 for the month"):
        fire(hooks, "pre_llm_call", {"Model": "m"}, org_id="o")


def test_a_model_with_no_price_is_not_free():
    hooks = using(policies.quota, dollars=5, window="day")
    assert [code_for(hooks, "o", Model=model) for model in ("gpt-4o", "ours", "")] == [None, *["model_not_priced"] * 2]
    with pytest.raises(PayloadError, match="not counted"):
        spend(hooks, 1)


@pytest.mark.parametrize(
    ("window", "at", "ends"),
    [
        ("month", "2027-12-31T23:59:59", "2028-01-01"),
        ("month", "2028-02-01T00:00:00", "2028-03-01"),
        ("month", "2028-11-30T12:00:00", "2028-12-01"),
        ("day", "2028-02-28T23:59:59", "2028-02-29"),
    ],
)
def test_a_calendar_window_ends_at_midnight_utc(window, at, ends):
    at, ends = (datetime.fromisoformat(each).replace(tzinfo=UTC).timestamp() for each in (at, ends))
    assert Hooks().counter("c", window=window)._slot("key", at)[0] == ends


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"window": "week"}, '"day", "month" or a whole number of seconds'),
        ({"dollars": float("nan")}, "dollars must be"),
        ({"dollars": "50"}, "dollars takes a number"),
        ({"exact": True}, "exact is for calls"),
        ({"warn_at": 80}, "such as 0.8"),
        ({"provider": "opnai"}, "did you mean openai"),
    ],
)
def test_a_mistake_is_named(keys, message):
    with pytest.raises(ConfigError, match=message):
        using(policies.quota, **{"dollars": 5, "window": "day"} | keys)


def test_the_warning_comes_once_for_each_org():
    hooks, warned = using(policies.quota, dollars=10, window=YEAR, warn_at=0.8, prices=PRICES, name="budget"), []
    hooks.on_quota_warning(lambda event: warned.append((event.org_id, event.policy, event.used, event.limit)), name="w")
    for org, dollars in (("a", 7), ("b", 7), ("a", 1), ("a", 1), ("b", 9)):
        spend(hooks, dollars, org)
        code_for(hooks, org, Model="m")
    assert warned == [("a", "budget", 8, 10), ("b", "budget", 16, 10)]


@pytest.mark.parametrize("exact", [False, True])
def test_reusing_an_event_id_avoids_nothing(exact):
    hooks = using(policies.quota, calls=2, tokens=100, window=YEAR, exact=exact)
    with Client(hooks) as client:
        backend = client._core.parts.get().backend
        for _ in range(2):
            fire_with_id(client, "1", "pre_llm_call", ("o", "a", "s"), {})
        with pytest.raises(Denied):
            fire_with_id(client, "1", "pre_llm_call", ("o", "a", "s"), {})
        for duration in (1, 2):
            usage = write_fields({"InputTokens": 49, "OutputTokens": 1, "DurationMs": duration})
            backend.emit_now(Outgoing("1", "post_llm_call", Ids("wordy", "a", "s"), usage), 30)
    assert code_for(hooks, "wordy") == "quota_exceeded"


def test_a_take_that_does_not_fit_takes_nothing():
    hooks = Hooks()
    seats = hooks.counter("seats", window=YEAR)

    @hooks.pre_tool_call
    async def book(event):
        return {"Arguments": {"fits": await seats.take(event, "k", limit=5, amount=event.arguments["n"])}}

    fits = [fire(hooks, "pre_tool_call", {"Arguments": {"n": n}})["Arguments"]["fits"] for n in (3, 3, 2, 1)]
    assert (fits, seats.total("k")) == ([True, False, True, False], 5)


@pytest.mark.parametrize("point", ["pre_tool_call", "on_error"])
def test_each_take_of_one_run_counts(point):
    hooks, fits = Hooks(), []
    seats = hooks.counter("seats", window=YEAR)

    async def book(event):
        fits.extend([await seats.take(event, "k", limit=2) for _ in range(3)])

    getattr(hooks, point)(book)
    fire(hooks, point, {})
    assert fits == [True, True, False]


TAKES = """
seats = hooks.counter("seats", window=31622400)

@hooks.pre_tool_call(tools=["async"])
async def book(event):
    if not await seats.take(event, event.org_id, limit=50):
        raise Denied("full")

@hooks.pre_tool_call(tools=["plain"])
def book_on_a_thread(event):
    asyncio.run(book(event))

@hooks.on_error(backoff=0)
async def retried(event):
    note(fits=await seats.take(event, "retried", limit=1))
    assert event.attempt > 1 and not event.dry_run
"""
BUDGETS = """
[[policy]]
use = "quota"
name = "budget"
dollars = 10
window = "month"
warn_at = 0.5
prices = { m = { input = 1_000_000, output = 0 } }
[policy.per_org.rich]
dollars = 1000

[[policy]]
use = "quota"
name = "calls"
calls = 50
exact = true
per = "agent"
window = 31622400

[[policy]]
use = "audit"
path = "audit.jsonl"
points = ["on_quota_warning"]
"""


@pytest.fixture(scope="module", params=["shared_redis", "shared_cluster"])
def service(request, tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("budgets"), request.getfixturevalue(request.param), uuid.uuid4().hex)
    try:
        fleet.hooks(TAKES)
        (fleet.directory / "tenterhook.toml").write_text(BUDGETS)
        for _ in range(2):
            fleet.worker(wait=False)
        front_ends = fleet.front_end(wait=False), fleet.front_end("--processes", "2", wait=False)
        yield fleet, [each.ready() for each in front_ends]
    finally:
        fleet.close()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("point", "payload"),
    [
        ("pre_tool_call", {"ToolName": "async"}),
        ("pre_tool_call", {"ToolName": "plain"}),
        ("pre_llm_call", {"Model": "m"}),
    ],
)
async def test_of_200_at_once_on_two_front_ends_exactly_50_pass(service, point, payload):
    async with (
        AsyncClient(service[1][0].target, timeout=60) as one,
        AsyncClient(service[1][1].target, timeout=60) as other,
    ):
        org_id = uuid.uuid4()
        sessions = [client.session(org_id=org_id, agent_id="a") for client in (one, other) * 100]
        answers = await asyncio.gather(*(each.fire(point, payload) for each in sessions), return_exceptions=True)
    assert sorted(getattr(each, "code", "")[:4] in ("full", "quot") for each in answers) == [False] * 50 + [True] * 150
    assert answers.count(payload) == 50


@pytest.mark.slow
def test_an_async_hooks_retry_takes_once(service):
    fleet, (front_end, _) = service
    with Client(front_end.target) as client:
        client.session(org_id="o", agent_id="a").emit("on_error", {})
    assert until(lambda: len(fleet.notes()) == 2 and fleet.notes()) == [{"fits": True}] * 2


@pytest.mark.slow
def test_a_fleet_counts_dollars_warns_once_and_shows_what_is_left(service):
    fleet, front_ends = service
    usage = {"Model": "m", "InputTokens": 1, "OutputTokens": 1}
    with Client([each.target for each in front_ends], timeout=30) as client:
        assert not is_denied(client.session(org_id="poor", agent_id="bot"), Model="m")
        for org in ("poor", "rich") * 12:
            client.session(org_id=org, agent_id="bot").emit("post_llm_call", usage)
        assert client.flush(30)
        fleet.drained()
        until(lambda: is_denied(client.session(org_id="poor", agent_id="other"), Model="m"))
    until(lambda: lines(fleet.directory / "audit.jsonl"))

    def shown(rows, org):
        return [
            (row["agent_id"], row["unit"], row["used"], row["left"])
            for row in rows
            if row["org_id"] == org and row["agent_id"] != "other"
        ]

    def from_dashboard(front_end, org):
        return shown(json.loads(front_end.get(f"/api/usage?org={org}")[1])["usage"], org)

    rows = json.loads(fleet.run("usage", "--json").stdout)
    assert shown(rows, "poor") == [(None, "dollars", 12, 0), ("bot", "calls", 1, 49)]
    assert from_dashboard(front_ends[0], "poor") == shown(rows, "poor")
    assert shown(rows, "rich") == [(None, "dollars", 12, 988)]
    assert fleet.run("usage", "--org", "new").stdout.split()[6:11] == ["new", "budget", "$0.00", "$10.00", "$10.00"]
    (warning,) = lines(fleet.directory / "audit.jsonl")
    assert (warning["org_id"], warning["payload"]["Limit"], warning["payload"]["Used"] >= 5) == ("poor", 10, True)

    (fleet.directory / "tenterhook.toml").write_text(BUDGETS.replace("dollars = 1000", "dollars = 20"))
    for front_end in front_ends:
        until(lambda: from_dashboard(front_end, "rich") == [(None, "dollars", 12, 8)])  # noqa: B023


@pytest.mark.slow
def test_nothing_is_taken_while_redis_is_away(fleet):
    redis = fleet.own_redis()
    fleet.hooks(TAKES)
    (fleet.directory / "tenterhook.toml").write_text(BUDGETS)
    with Client(fleet.front_end().target, timeout=30, fail_open=True) as client:
        session = client.session(org_id="o", agent_id="a")
        for fail, mend in ((redis.freeze, redis.thaw), (redis.kill, redis.start)):
            fail()
            with pytest.raises(Denied, match="quota_unavailable"):
                session.fire("pre_llm_call", {"Model": "m"})
            with pytest.raises(HookFailed):
                session.fire("pre_tool_call", {"ToolName": "async"})
            mend()
            until(lambda: not is_denied(session, Model="m"))
