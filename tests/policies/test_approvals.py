"""Approvals that an operator decides, on real processes."""

import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc
import pytest

from tenterhook import AgentLoop, Client, Denied, Hooks, NeedsApproval, policies
from tenterhook.host import Header, v1, v1_messages
from tenterhook.testing import ScriptedModel
from tenterhook_workers.fleet import approvals as store
from tenterhook_workers.fleet.approvals import Approvals
from tenterhook_workers.queue import preflight
from tenterhook_workers.queue.connection import Connection
from tenterhook_workers.queue.keys import Keys
from tests.policies.helpers import denial_of, lines
from tests.support.agents import calls
from tests.support.own_ids import fire_with_id
from tests.support.policies import using
from tests.support.processes import Fleet
from tests.support.waiting import until

CONFIG = """
[[policy]]
use = "tools"
ask = ["refund", "transfer"]
approver = "operator"

[[policy]]
use = "redact"
kinds = ["email"]

[[policy]]
use = "audit"
path = "audit.jsonl"
points = ["on_approval", "on_denial"]
"""
HOOKS = """
@hooks.pre_tool_call
async def fee(event):
    note(fired=event.session_id)
    if event.arguments.get("amount"):
        return {"Arguments": {**event.arguments, "amount": event.arguments["amount"] - 1}}

@hooks.pre_tool_call(check=True)
async def large(event):
    if event.arguments.get("amount", 0) > 500:
        raise NeedsApproval("large", "it is large")
    if os.path.exists(f"frozen-{event.session_id}"):
        raise Denied("frozen")
"""
CALL = {"ToolName": "refund", "Arguments": {"amount": 101, "to": "mia@corp.io"}}
_LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Desk:
    """A service, with its callers and its operator."""

    def __init__(self, fleet, *flags, front_ends=1):
        self.fleet = fleet
        fleet.hooks(HOOKS)
        (fleet.directory / "tenterhook.toml").write_text(CONFIG)
        fleet.worker(wait=False)
        self.front_ends = [each.ready() for each in [fleet.front_end(*flags, wait=False) for _ in range(front_ends)]]
        self.clients = [Client(each.target, timeout=30) for each in self.front_ends]

    def session(self, org_id=None, session_id=None, at=0):
        return self.clients[at].session(org_id=org_id or uuid.uuid4().hex, agent_id="a", session_id=session_id)

    def http(self, path, body=None, headers=None):
        headers = {"X-Tenterhook-Action": "1"} if headers is None else headers
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        try:
            with _LOCAL.open(urllib.request.Request(f"http://{self.front_ends[0].http}{path}", data, headers)) as reply:
                return reply.status, json.load(reply)
        except urllib.error.HTTPError as error:
            with error:
                return error.code, json.load(error)

    def decide(self, approval_id, verb="approve", **body):
        assert self.http(f"/api/approvals/{approval_id}/{verb}", body)[0] == 200

    def pending(self, session):
        return self.http(f"/api/approvals?org={session.org_id}")[1]["approvals"]

    def audited(self, session, count):
        def found():
            return [each for each in lines(self.fleet.directory / "audit.jsonl") if each["org_id"] == session.org_id]

        until(lambda: len(found()) >= count)
        self.fleet.drained()
        return found()

    def close(self):
        for client in self.clients:
            client.close()


def asked(session, call=CALL, **options):
    with pytest.raises(NeedsApproval) as raised:
        session.fire("pre_tool_call", call, **options)
    return raised.value


def outcome(session, call=CALL, **options):
    try:
        session.fire("pre_tool_call", call, **options)
    except Denied as denial:
        return "pending" if isinstance(denial, NeedsApproval) else denial.code
    return "passed"


@pytest.fixture(scope="module", params=["shared_redis", pytest.param("shared_cluster", marks=pytest.mark.slow)])
def desk(request, tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("desk"), request.getfixturevalue(request.param), uuid.uuid4().hex)
    try:
        yield (desk := Desk(fleet, "--max-approvals-per-org", "5", front_ends=2))
        desk.close()
    finally:
        fleet.close()


def test_a_call_passes_once_after_the_command_approves_it_and_both_steps_are_audited(desk):
    session = desk.session()
    request = asked(session)
    assert (request.approver, request.hook) == ("operator", "tools.pre_tool_call")
    assert request.payload["Arguments"]["amount"] == 100
    (listed,) = json.loads(desk.fleet.run("approvals", "list", "--json", "--org", session.org_id).stdout)
    assert (listed["id"], listed["arguments"]) == (request.approval_id, {"amount": 100, "to": "[EMAIL_1]"})
    assert '"amount": 100' in desk.fleet.run("approvals", "approve", listed["id"], "--by", "ops@corp.io").stdout
    assert session.fire("pre_tool_call", CALL)["Arguments"] == {"amount": 100, "to": "mia@corp.io"}

    records = sorted(desk.audited(session, 2), key=lambda each: each["time"])
    assert [(each["point"], each["session_id"]) for each in records] == [("on_approval", session.session_id)] * 2
    first, second = sorted((each["payload"] for each in records), key=len)
    assert (first["Status"], second["Status"], second["DecidedBy"]) == ("pending", "approved", "ops@corp.io")
    assert first["Arguments"] == second["Arguments"] == listed["arguments"]
    assert first["RequestedAt"] < second["DecidedAt"]
    assert len({each["id"] for each in records}) == 2
    assert asked(session).approval_id != request.approval_id


def test_it_is_bound_to_the_org_the_session_the_tool_and_the_arguments(desk):
    session = desk.session()
    approval_id = asked(session).approval_id
    again = {"tool_name": "refund", "ToolCallID": "9", "Arguments": dict(reversed(CALL["Arguments"].items()))}
    again["Messages"] = [{"role": "user", "content": "Well?"}]
    assert asked(desk.session(session.org_id, session.session_id, at=1), again).approval_id == approval_id
    desk.decide(approval_id)
    others = [
        outcome(desk.session(session.org_id)),
        outcome(desk.session(None, session.session_id)),
        outcome(session, CALL | {"ToolName": "transfer"}),
        # Redacted, these arguments are the same.
        outcome(session, CALL | {"Arguments": {"amount": 101, "to": "eve@corp.io"}}),
    ]
    assert others == ["pending"] * 4
    assert outcome(session, again) == "passed"


def test_of_twenty_calls_at_once_one_passes(desk):
    session = desk.session()
    desk.decide(asked(session).approval_id)
    sessions = [desk.session(session.org_id, session.session_id, at=number % 2) for number in range(20)]
    with ThreadPoolExecutor(20) as pool:
        assert sorted(pool.map(outcome, sessions)) == ["passed"] + ["pending"] * 19
    assert len(desk.pending(session)) == 1


def test_a_retry_of_the_call_that_passed_passes_again(desk):
    session = desk.session()
    desk.decide(asked(session).approval_id)

    def passes(event_id, at, call=CALL):
        ids = session.org_id, "a", session.session_id
        return fire_with_id(desk.clients[at], event_id, "pre_tool_call", ids, call).asks is None

    assert [passes("1", 0), passes("2", 0), passes("1", 1)] == [True, False, True]
    assert not passes("1", 0, CALL | {"ToolCallID": "another"})


def test_a_rejection_is_a_denial_with_its_reason_and_stands(desk):
    session = desk.session()
    desk.decide(approval_id := asked(session).approval_id, "reject", by="ann", reason="not this month")
    with pytest.raises(Denied, match=r"^approval_rejected: not this month$") as raised:
        session.fire("pre_tool_call", CALL)
    assert (type(raised.value), desk.pending(session)) == (Denied, [])
    status, answer = desk.http(f"/api/approvals/{approval_id}/approve", {})
    assert (status, "rejected already, by 'ann'" in answer["error"]) == (409, True)
    statuses = [each["payload"].get("Status", "denial") for each in desk.audited(session, 3)]
    assert sorted(statuses) == ["denial", "pending", "rejected"]


def test_a_denial_beats_an_approval_and_does_not_spend_it(desk):
    session = desk.session()
    desk.decide(asked(session).approval_id)
    (frozen := desk.fleet.directory / f"frozen-{session.session_id}").touch()
    assert outcome(session) == "frozen"
    frozen.unlink()
    assert outcome(session) == "passed"


def test_an_operator_outranks_the_caller_and_gets_both_reasons(desk):
    session, call = desk.session(), {"ToolName": "refund", "Arguments": {"amount": 900}}
    request = asked(session, call)
    assert request.reason == "the tool 'refund' needs a person's approval; it is large"
    desk.decide(request.approval_id)
    assert outcome(session, call) == "passed"
    assert asked(session, call | {"ToolName": "other"}).approval_id == ""


def test_a_caller_may_wait_and_no_hook_runs_meanwhile(desk):
    session = desk.session()
    approval_id = asked(session, wait=0.6).approval_id
    answered = partial(desk.front_ends[0].metric, "tenterhook_rpc_duration_seconds_count", method="Fire")
    before = answered()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(outcome, session, wait=60)
        until(lambda: answered() > before)  # A decision that came any sooner would let that very call pass.
        desk.decide(approval_id)
        assert waiting.result() == "passed"
    assert desk.fleet.notes().count({"fired": session.session_id}) == 3


def test_each_org_has_a_bound_and_what_cannot_be_shown_is_refused(desk):
    session = desk.session()
    each = [outcome(session, CALL | {"Arguments": {"n": number}}) for number in (0, 1, 2, 3, 4, 5, 0)]
    assert each == ["pending"] * 5 + ["too_many_approvals", "pending"]
    desk.decide(desk.pending(session)[0]["id"], "reject")
    assert outcome(session) == outcome(other := desk.session()) == "pending"
    assert outcome(other, CALL | {"Arguments": {"text": "x " * 40_000}}) == "approval_too_large"


def test_a_caller_that_does_not_know_of_operators_gets_a_plain_denial(desk):
    ids = {"org_id": uuid.uuid4().hex, "agent_id": "a", "session_id": "s"}
    event = {"point": "pre_tool_call", **ids, "json": json.dumps(CALL).encode()}
    with grpc.insecure_channel(desk.front_ends[0].target) as channel:
        call, request = channel.unary_unary(f"/{v1.SERVICE}/Fire"), v1_messages.FireRequest(event=event, can_ask=True)
        with pytest.raises(grpc.RpcError) as raised:
            call(request.SerializeToString())
        denial = v1_messages.Denial.FromString(dict(raised.value.trailing_metadata())[v1.DENIAL_KEY])
        assert (raised.value.code(), denial.approval_id in denial.reason) == (grpc.StatusCode.FAILED_PRECONDITION, True)
        desk.decide(denial.approval_id)
        assert not v1_messages.FireResponse.FromString(call(request.SerializeToString())).HasField("needs_approval")


@pytest.mark.slow
def test_so_does_the_first_release(desk, old):
    script = f"""
import tenterhook
assert not hasattr(tenterhook, "OnApproval")
try:
    tenterhook.Client("{desk.front_ends[0].target}").session(org_id="old", agent_id="a").fire("pre_tool_call", {CALL})
except tenterhook.Denied as denial:
    print(type(denial).__name__, denial.code)
"""
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | old, capture_output=True, text=True)
    assert done.stdout == "Denied tool_needs_approval\n", done.stderr


def test_the_routes_refuse_what_is_wrong(desk):
    path = f"/api/approvals/{asked(session := desk.session()).approval_id}/approve"
    assert desk.http(path, {}, headers={})[0] == 403
    assert [desk.http(path, body)[0] for body in (b"{", [], {"by": 1}, {"why": ""}, {"reason": "x" * 513})] == [400] * 5
    assert desk.http(f"/api/approvals/{'0' * 16}/reject", {})[0] == 404
    assert len(desk.pending(session)) == 1
    assert desk.http(path, b"")[1]["decided_by"] == "dashboard"


async def test_erasing_removes_a_sessions_or_an_orgs_and_nothing_else(desk):
    first, other = desk.session(), desk.session()
    second = desk.session(first.org_id)
    desk.decide(asked(first).approval_id)
    assert outcome(second) == outcome(other) == "pending"
    await preflight.refuse_unusable(connection := Connection(desk.fleet.url, Keys(desk.fleet.namespace)))
    assert await Approvals(connection).erase(first.org_id, first.session_id) == 1
    assert [each["session_id"] for each in desk.pending(first)] == [second.session_id]
    assert outcome(first) == "pending"
    assert await Approvals(connection).erase(first.org_id) == 2
    assert (desk.pending(first), len(desk.pending(other))) == ([], 1)
    await connection.close()


async def test_what_is_stored_is_bounded_in_bytes_and_all_expires(fleet, monkeypatch):
    monkeypatch.setattr(store, "_MAX_BYTES", 5000)
    approvals = Approvals(connection := Connection(fleet.url, Keys(fleet.namespace)))

    async def ask(org):
        return await approvals.ask(Header("1", 0, "", org, "a", "s"), "", "", {"Reason": "x" * 1000}, is_reported=True)

    answers = [await ask(org) for org in "abc"]
    assert [each.status for each in answers] == ["pending", "pending", "full"]
    await approvals.decide(answers[0].id, approve=True, by="ann")
    assert [(await ask(org)).status for org in "ca"] == ["pending", "passed"]
    keys = fleet.redis.client.keys(fleet.key("*"))
    assert all(fleet.redis.client.ttl(key) > 0 for key in keys)
    for org in "abc":
        await approvals.erase(org)
    left = {key.decode().split(":")[5] for key in fleet.redis.client.keys(fleet.key("*"))}
    assert (left, fleet.redis.client.get(fleet.key("approvals:bytes"))) == ({"bytes", "used"}, b"0")
    await connection.close()


@pytest.mark.slow
def test_requests_and_approvals_expire(fleet):
    desk = Desk(fleet, "--approval-ttl-ms", "1500")
    approved, ignored = desk.session(), desk.session()
    desk.decide(asked(approved).approval_id)
    approval_id = asked(ignored).approval_id
    assert sorted(each["payload"]["Status"] for each in desk.audited(ignored, 2)) == ["expired", "pending"]
    assert "may have expired" in fleet.run("approvals", "approve", approval_id, status=1).stderr
    assert outcome(approved) == "pending"
    desk.close()


@pytest.mark.slow
async def test_a_moved_request_is_audited_when_it_expires(fleet):
    desk, old = Desk(fleet), Connection(fleet.url, Keys(f"{fleet.namespace}-old"))
    new, session = Connection(fleet.url, Keys(fleet.namespace)), desk.session()
    header = Header("1", 0, "", session.org_id, "a", "s")
    await Approvals(old, store.ApprovalLimits(lasts_ms=1000)).ask(header, "", "", {}, is_reported=True)
    await Approvals(old).move_to(Approvals(new))
    until(lambda: "expired" in [each["payload"]["Status"] for each in desk.audited(session, 1)])
    await old.close()
    await new.close()
    desk.close()


@pytest.mark.slow
async def test_a_move_carries_the_events_that_no_old_front_end_was_left_to_queue(fleet):
    desk, old = Desk(fleet), Connection(fleet.url, Keys(f"{fleet.namespace}-old"))
    await preflight.prepare(old)
    header = Header("1", 0, "", (session := desk.session()).org_id, "a", "s")
    answer = await Approvals(old).ask(header, "", "", {}, is_reported=True)
    await Approvals(old).decide(answer.id, approve=True, by="ann")
    await old.close()
    fleet.run("move", "--namespace", old.keys.namespace, "--to-namespace", fleet.namespace)
    assert sorted(each["payload"]["Status"] for each in desk.audited(session, 2)) == ["approved", "pending"]
    desk.close()


@pytest.mark.slow
def test_nothing_passes_while_redis_is_away_and_a_decision_outlives_every_process(fleet):
    redis, desk = fleet.own_redis(), Desk(fleet)
    session = desk.session()
    approval_id = asked(session).approval_id
    desk.audited(session, 1)
    with Client(desk.front_ends[0].target, timeout=1, fail_open=True) as lax, ThreadPoolExecutor() as pool:
        same = lax.session(org_id=session.org_id, agent_id="a", session_id=session.session_id)
        redis.freeze()
        assert outcome(same) == "approval_unavailable"
        redis.thaw()
        fired = len(fleet.notes())
        waiting = pool.submit(outcome, same, wait=3)
        until(lambda: len(fleet.notes()) > fired)
        until(lambda: desk.front_ends[0].metric("tenterhook_rpc_duration_seconds_count", method="GetApproval"))
        desk.front_ends[0].kill()
        assert waiting.result() == "pending"
    fleet.run("approvals", "approve", approval_id)
    desk.close()
    with Client(fleet.front_end().target, timeout=30) as client:
        same = client.session(org_id=session.org_id, agent_id="a", session_id=session.session_id)
        until(lambda: any(each["payload"].get("Status") == "approved" for each in desk.audited(session, 1)))
        redis.terminate()
        assert outcome(same) == "approval_unavailable"
        redis.start()
        until(lambda: outcome(same) == "passed")
    assert b"mia@" not in b"".join(path.read_bytes() for path in redis.directory.rglob("*.aof"))


@pytest.mark.slow
def test_a_callers_token_decides_nothing(fleet):
    (fleet.directory / "tokens").write_text(token := "c" * 20)
    desk = Desk(fleet, "--tokens", "tokens", "--dashboard-token", "o" * 20)
    with Client(desk.front_ends[0].target, token=token) as client:
        path = f"/api/approvals/{asked(client.session(org_id='o', agent_id='a')).approval_id}/approve"
    statuses = [
        desk.http(path, {}, {"X-Tenterhook-Action": "1", "Authorization": f"Bearer {each}"})[0]
        for each in (token, "o" * 20)
    ]
    assert statuses == [401, 200]
    assert "caller" in fleet.run("check", "--tokens", "tokens", "--dashboard-token", token, status=1).stderr
    desk.close()


async def test_in_process_nobody_can_stand_in_for_an_operator():
    hooks, ran = Hooks(), []

    @hooks.pre_tool_call
    async def ask(event):
        raise NeedsApproval("ask", approver="operater")  # Misspelt, it is still not the caller.

    def refund() -> None:
        ran.append(True)

    loop = AgentLoop(ScriptedModel([calls("refund"), "No."]), tools=[refund], hooks=hooks, gate=lambda _: True)
    await loop.turn("Hi")
    assert (ran, loop.history[-2]["content"].split(":")[1]) == ([], " approval_unavailable")
    hooks = using(policies.rule, point="pre_tool_call", when="true", code="c", ask=True, approver="operator")
    request = denial_of(hooks, "pre_tool_call", {})
    assert (request.approver, request.approval_id) == ("operator", "")
