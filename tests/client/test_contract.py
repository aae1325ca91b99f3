"""One suite for a client in process and across the wire, sync and async."""

import asyncio
import dataclasses
import enum
import json
import runpy
import shutil
import uuid
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from unittest.mock import ANY

import pydantic
import pytest

from tenterhook import AsyncClient, Client, ConfigError, Denied, HookFailed, NeedsApproval, PayloadError, Unavailable
from tenterhook._client.waiting import run, run_async
from tests.support.waiting import until


@pytest.fixture(scope="module")
def hooks_file(module_fleet):
    return shutil.copy(Path(__file__).with_name("contract_hooks.py"), module_fleet.directory / "hooks.py")


@pytest.fixture(scope="module", params=["in process", "remote"])
def target(request, module_fleet, hooks_file):
    if request.param == "in process":
        return runpy.run_path(str(hooks_file))["hooks"]
    module_fleet.worker(wait=False)
    return module_fleet.front_end().target


class Agent:
    """Drives either kind of client. An async one gets a new event loop for each call."""

    def __init__(self, client, directory):
        self.client, self._directory = client, directory
        self.begin()

    def begin(self, org_id="acme", agent_id="polite"):
        self.session = self.client.session(org_id=org_id, agent_id=agent_id)
        self.emit = self.session.emit
        return self

    def done(self, result):
        return asyncio.run(result) if asyncio.iscoroutine(result) else result

    def fire(self, *arguments, **options):
        return self.done(self.session.fire(*arguments, **options))

    def notes(self, count):
        path = self._directory / f"{self.session.session_id}.jsonl"
        until(lambda: path.exists() and path.read_text().count("\n") >= count)
        return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(params=[Client, AsyncClient])
def agent(request, target, module_fleet):
    agent = Agent(request.param(target, timeout=60, budget_ms=10_000), module_fleet.directory)
    yield agent
    agent.done(agent.client.close())


def test_fire_returns_the_whole_payload_under_the_callers_spellings(agent):
    sent = {"model": "large", "when": (when := datetime.now(UTC)), 7: "seven"}
    result = agent.fire("pre_llm_call", sent)
    assert result == {"model": "small", "when": when, 7: "seven", "Tools": ["added"]}
    assert result["when"] is when
    assert sent["model"] == "large"
    result["Tools"].append("the caller's to edit")


def test_the_further_points_rewrite(agent):
    assert agent.fire("pre_tool_call", {"ToolName": "pay", "Arguments": {"amount": 500}})["Arguments"] == {
        "amount": 100
    }
    assert agent.fire("on_tool_result", {"Result": "a secret"}) == {"Result": "a [x]"}
    assert agent.fire("on_llm_response", {"Message": {"content": "Hi"}}) == {"Message": {"content": "Hi!"}}


def test_nothing_is_lost_on_the_way(agent):
    sent = {"Model": "echo", "z": 2**64 - 1, "a": -(2**63), "m": {"y": 3.0, "b": 3, "t": True, "é": [None, ""]}}
    assert json.dumps(agent.fire("pre_llm_call", sent)["Messages"][0]["seen"]) == json.dumps(sent)


@dataclasses.dataclass
class Seat:
    row: int
    since: date


class Login(pydantic.BaseModel):
    at: datetime
    password: pydantic.SecretStr


class Unprintable:
    def __str__(self):
        raise RuntimeError


NOON = datetime(2026, 1, 2, 12, tzinfo=UTC)
FORMS = [
    (NOON, "2026-01-02T12:00:00+00:00"),
    (timedelta(minutes=1), 60.0),
    (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
    (Decimal("1.10"), "1.10"),
    (b"\xff\x00", "/wA="),
    ({10, 9}, [9, 10]),
    (frozenset({"a", 1, None}), ["a", 1, None]),
    ((1, 2), [1, 2]),
    (OrderedDict(b=1, a=2), {"b": 1, "a": 2}),
    (Seat(3, NOON.date()), {"row": 3, "since": "2026-01-02"}),
    (Login(at=NOON, password="hunter2"), {"at": "2026-01-02T12:00:00+00:00", "password": "**********"}),
    (enum.Enum("Cabin", {"ECONOMY": "economy"}).ECONOMY, "economy"),
    ({1: "a", None: "b", (1, 2): "c", "1": "d"}, {"1'": "a", "null": "b", "[1, 2]": "c", "1": "d"}),
    ([float("nan"), float("-inf")], [None, None]),
    ({"k\ud800": "a\udc00b\ud83d\ude00"}, {"k\ufffd": "a\ufffdb\U0001f600"}),
    ([2**64, 10**5000], ["18446744073709551616", "1" + "0" * 5000]),
    (Path("a/b"), "a/b"),
    (Unprintable(), "<Unprintable>"),
]


def test_each_value_has_its_documented_form(agent):
    values, forms = map(list, zip(*FORMS, strict=True))
    assert agent.fire("pre_llm_call", {"Model": "echo", "x": values})["Messages"][0]["seen"]["x"] == forms
    agent.emit("post_tool_call", {"Result": values})
    assert agent.notes(1)[0]["payload"] == {"Result": forms}


def test_a_denial_is_raised_and_reported(agent):
    with pytest.raises(Denied) as raised:
        agent.fire("pre_llm_call", {"Model": "deny", "UserID": "é" * 50_000})
    denial = raised.value
    assert (denial.code, denial.hook, denial.reason) == ("no", "guard", "é" * 510 + "...")
    about = {"Point": "pre_llm_call", "Hook": "guard", "Code": "no", "Reason": denial.reason}
    assert [each["payload"] for each in agent.notes(1)] == [{**about, "Shadow": False, "Revision": ANY}]


def test_a_shadow_denial_is_only_reported(agent):
    assert agent.fire("pre_llm_call", {"Model": "shadowed"}) == {"Model": "shadowed"}
    assert agent.notes(1)[0]["payload"].items() >= {"Hook": "watch", "Shadow": True}.items()


def test_approval_is_asked_for_the_call_as_later_hooks_left_it(agent):
    with pytest.raises(NeedsApproval) as raised:
        agent.fire("pre_tool_call", {"ToolName": "refund", "arguments": {"amount": 500}})
    assert (raised.value.code, raised.value.hook) == ("refund", "ask_first")
    assert raised.value.payload == {"ToolName": "refund", "arguments": {"amount": 100}}


def test_only_a_tool_call_that_no_hook_refused_can_be_approved(agent):
    for point, payload, kind in [
        ("pre_tool_call", {"ToolName": "refund", "Arguments": {"amount": 5000}}, Denied),
        ("pre_tool_call", {"ToolName": "refund", "Arguments": {"amount": "text"}}, HookFailed),
        ("pre_llm_call", {"Model": "ask"}, Denied),
    ]:
        with pytest.raises(kind) as raised:
            agent.fire(point, payload)
        assert type(raised.value) is kind


@pytest.mark.parametrize("model", ["crash", "surrogate", "edit"])
def test_a_hook_that_fails_is_named_and_then_disabled(agent, model):
    causes = []
    for _ in range(4):
        with pytest.raises(HookFailed, match="'guard'") as raised:
            agent.fire("pre_llm_call", {"Model": model, "Messages": [{}]})
        causes.append(raised.value.cause)
        assert raised.value.__cause__ is None
    assert causes == ["error", "error", "error", "disabled"]


def test_an_overrun_is_retried_once_with_the_same_id(agent):
    with pytest.raises(HookFailed, match="ran out of time"):
        agent.begin("slow").fire("on_session_start", {})
    first, second = agent.notes(2)
    assert first["id"] == second["id"]


def test_a_slow_guard_does_not_fail_open(target):
    with Client(target, fail_open=True) as client, pytest.raises(HookFailed, match="outlast_the_caller"):
        client.session(org_id="slower", agent_id="a").fire("on_session_start", {}, timeout=3)


def test_emit_sends_the_payload_as_it_was(agent):
    payload = {"Message": {"content": "before"}}
    agent.emit("post_llm_call", payload)
    payload["Message"]["content"] = "after"
    assert agent.done(agent.client.flush(60))
    assert agent.notes(1)[0]["payload"] == {"Message": {"content": "before"}}


def test_an_async_hook_is_retried(agent):
    agent.emit("post_tool_call", {"ToolName": "flaky"})
    notes = agent.notes(3)
    assert [(each["id"], each["attempt"]) for each in notes] == [(notes[0]["id"], number) for number in (1, 2, 3)]


def nested(levels):
    return {"x": nested(levels - 1)} if levels > 1 else {}


def test_a_payload_past_a_limit_fails_a_fire_and_is_counted_by_emit(agent):
    loop = {}
    loop["a"] = loop["b"] = loop
    payloads = [loop, nested(129), {"x": "x" * 2**24}, ["not a mapping"]]
    for payload in payloads:
        with pytest.raises(PayloadError):
            agent.fire("pre_llm_call", payload)
        agent.emit("post_tool_call", payload)
    assert agent.client.dropped == {"bad_payload": len(payloads)}
    assert agent.fire("pre_llm_call", nested(128)) == nested(128)


def test_a_mistake_in_the_calling_code_raises(agent):
    for call, point, message in [
        (agent.fire, "pre_llm_cal", "did you mean pre_llm_call"),
        (agent.fire, "on_error", "use emit"),
        (agent.emit, "pre_llm_call", "use fire"),
        (agent.emit, "on_denial", "not for callers"),
    ]:
        with pytest.raises(ConfigError, match=message):
            call(point, {})
    for org_id in ("", None, "é" * 65, "\ud800"):
        with pytest.raises(ConfigError, match="org_id"):
            agent.begin(org_id)


def test_enforcing_points_follow_scope_from_either_face(agent):
    common = {"pre_llm_call", "pre_tool_call", "on_tool_result"}
    core, other = agent.session._core, agent.session._ids._replace(org_id="slow", agent_id="curt")
    assert run(core.enforcing(agent.session._ids)) == common | {"on_llm_response"}
    assert asyncio.run(run_async(core.enforcing(other))) == common | {"on_session_start"}


def test_threads_get_their_own_answers(agent):
    def work(number):
        agent.emit("post_tool_call", {"Result": number})
        return agent.fire("on_tool_result", {"Result": f"secret {number}"})["Result"]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(64))) == [f"[x] {number}" for number in range(64)]
    assert len({each["id"] for each in agent.notes(64)}) == 64


def test_closing_flushes_and_then_refuses(agent):
    agent.emit("post_tool_call", {})
    agent.done(agent.client.close())
    assert len(agent.notes(1)) == 1
    agent.emit("post_tool_call", {})
    assert agent.client.dropped == {"closed": 1}
    with pytest.raises(Unavailable, match="closed"):
        agent.fire("pre_llm_call", {})
