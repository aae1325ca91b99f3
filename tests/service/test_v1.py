"""`tenterhook.v1` as other languages meet it, and the commands that fire events."""

import base64
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import msgpack
import pytest

from tenterhook._wire.generated import hook_service_pb2 as v1
from tenterhook_service import demo
from tests.support.processes import free_port
from tests.support.v0alpha1 import AGENT, ORG, PACKAGE, failure
from tests.support.waiting import until

PROTO = Path(__file__).parents[2] / "proto"
CONVERSATION = Path(demo.__file__).with_name("conversation.jsonl")
IDS = {"org_id": "acme", "agent_id": "a", "session_id": "s"}
HOOKS = """
@hooks.pre_llm_call
async def guard(event):
    if event.model == "deny":
        raise Denied("no", "é" * 5000)
    if event.model == "crash":
        raise RuntimeError
    return {"Model": "small"}

@hooks.pre_tool_call(tools=["refund"])
async def ask(event):
    raise NeedsApproval("refund", "ask a person")

@hooks.post_tool_call
async def audit(event):
    note(id=event.id, payload=event.payload)

@hooks.on_denial(orgs=["reported"])
async def denials(event):
    note(id=event.id, hook=event.hook)

rewritten = []

@hooks.on_error(orgs=["slow"], before_storage=True)
def rewrite_slowly(event):
    time.sleep(0.001)
    rewritten.append(event.id)

@hooks.on_session_start(orgs=["slow"], timeout=30)
async def count_rewritten(event):
    return {"Model": str(len(rewritten))}
"""


@pytest.fixture(scope="module")
def front_end(module_fleet):
    module_fleet.hooks(HOOKS)
    module_fleet.worker(wait=False)
    return module_fleet.front_end()


def call(front_end, method, request):
    with grpc.insecure_channel(front_end.target) as channel:
        data = request if isinstance(request, bytes) else request.SerializeToString()
        reply = channel.unary_unary(f"/tenterhook.v1.HookService/{method}")(data, timeout=30)
    return getattr(v1, f"{method}Response").FromString(reply)


def test_grpcurl_calls_both_versions_from_the_proto_files(front_end, program):
    def grpcurl(package, method, request):
        source = ["-import-path", PROTO, "-proto", f"{package.replace('.', '/')}/hook_service.proto"]
        command = [program("grpcurl"), "-plaintext", *source, "-d", json.dumps(request), front_end.target]
        done = subprocess.run([*command, f"{package}.HookService/{method}"], capture_output=True, text=True)
        return json.loads(done.stdout) if done.returncode == 0 else done.stderr

    def event(point, payload):
        return {**IDS, "point": point, "json": base64.b64encode(json.dumps(payload).encode()).decode()}

    common = {"org_id": ORG, "agent_id": AGENT, "session_id": ORG, "payload": {"Model": "large"}}
    assert grpcurl(PACKAGE, "FireHook", {"common": {**common, "hook_name": "pre_llm_call"}}) == {
        "output": {"Model": "small"}
    }
    assert grpcurl(PACKAGE, "FireHookAsync", {"common": {**common, "hook_name": "on_error"}}) == {}
    reply = grpcurl("tenterhook.v1", "Fire", {"event": event("pre_llm_call", {"Model": "large"})})
    assert base64.b64decode(reply["json"]) == b'{"Model":"small"}'
    assert "FailedPrecondition" in grpcurl("tenterhook.v1", "Fire", {"event": event("pre_llm_call", {"Model": "deny"})})
    assert grpcurl("tenterhook.v1", "Emit", {"events": [event("post_llm_call", {})]}) == {}
    points = grpcurl("tenterhook.v1", "ListEnforcingPoints", {"org_id": "o", "agent_id": "a"})
    assert points == {"points": ["pre_llm_call", "pre_tool_call"]}


def test_a_caller_that_cannot_ask_gets_a_structured_denial(front_end):
    event = v1.Event(point="pre_tool_call", json=b'{"ToolName": "refund"}', **IDS)
    denial = v1.Denial(hook="ask", code="refund", reason="ask a person")
    error = failure(call, front_end, "Fire", v1.FireRequest(event=event))
    assert error.code() is grpc.StatusCode.FAILED_PRECONDITION
    assert v1.Denial.FromString(dict(error.trailing_metadata())["tenterhook-denial-bin"]) == denial
    assert call(front_end, "Fire", v1.FireRequest(event=event, can_ask=True)).needs_approval == denial


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"point": "on_error"}, "call Emit"),
        ({"point": "x" * 100_000}, "point"),
        ({"org_id": ""}, "org_id is required"),
        ({"session_id": "é" * 65}, "session_id is longer"),
        ({"id": "x" * 129}, "id is longer"),
        ({"json": b"[]"}, "must be an object"),
        ({"msgpack": b"\xc1"}, "not valid msgpack"),
        (None, "do not parse"),
    ],
)
def test_a_bad_request_names_its_fault(front_end, fields, named):
    request = v1.FireRequest(event={"point": "pre_llm_call", **IDS, **fields}) if fields else b"\xff"
    error = failure(call, front_end, "Fire", request)
    assert error.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert named in error.details()


def test_a_bad_event_costs_no_other(front_end, module_fleet):
    good = {"point": "post_tool_call", **IDS}
    events = [
        {**good, "id": "first", "msgpack": msgpack.packb({"n": 2**63})},
        {**good, "point": "on_denial"},
        {**good, "id": "unreadable", "msgpack": b"\x81\x01\x02"},
        {**good, "agent_id": ""},
        {**good, "id": "last", "json": b'{"n": 1}'},
    ]
    rejections = call(front_end, "Emit", v1.EmitRequest(events=events)).rejections
    assert [(each.index, each.code) for each in rejections] == [(1, 3), (3, 3)]
    module_fleet.drained()
    seen = {each["id"]: each.get("payload") for each in module_fleet.notes()}
    assert (seen["first"], seen["last"]) == ({"n": 2**63}, {"n": 1})
    (letter,) = module_fleet.dead_letters()
    assert "UnreadablePayload" in json.dumps(letter)
    assert "more than 1,000" in failure(call, front_end, "Emit", v1.EmitRequest(events=[good] * 1001)).details()


def test_a_denial_is_answered_while_redis_is_down_and_queued_when_it_is_back(fleet):
    fleet.hooks(HOOKS)
    redis = fleet.own_redis()
    front_end = fleet.front_end()
    redis.kill()
    for org_id in ("not reported", "reported"):
        event = {**IDS, "org_id": org_id, "point": "pre_llm_call", "json": b'{"Model": "deny"}'}
        assert "denied by hook" in failure(call, front_end, "Fire", v1.FireRequest(event=event)).details()
    redis.start()
    assert until(lambda: front_end.metric("tenterhook_events_enqueued_total", point="on_denial")) == 1


def test_the_fire_command(front_end, module_fleet):
    def fire(point, text, status=0):
        return module_fleet.run("fire", point, "-", "--target", front_end.target, input=text, status=status)

    assert json.loads(fire("pre_llm_call", '\ufeff{"model": "large",\r\n"n": 1}').stdout) == {"model": "small", "n": 1}
    assert "approval is asked for by hook ask" in fire("pre_tool_call", '{"ToolName": "refund"}', 3).stderr
    assert "must be a JSON object" in fire("pre_llm_call", "[]", 1).stderr
    event_id = fire("post_tool_call", "{}").stdout.split()[-1]
    until(lambda: event_id in [each["id"] for each in module_fleet.notes()])


def test_replay_fires_every_point_and_a_dry_run_agrees(front_end, module_fleet):
    def replay(*flags):
        report = json.loads(module_fleet.run("replay", CONVERSATION, "--json", *flags).stdout)
        counts = {point: (each["calls"], each["denied"], each["rewritten"]) for point, each in report["points"].items()}
        return counts, report["refusals"]

    blocking = {
        "on_session_start": (1, 0, 0),
        "pre_llm_call": (5, 0, 5),
        "on_llm_response": (5, 0, 0),
        "pre_tool_call": (2, 1, 0),
        "on_tool_result": (2, 0, 0),
    }
    counts, refusals = replay("--target", f"127.0.0.1:{free_port()},{front_end.target}")
    assert counts == blocking | {"post_llm_call": (5, 0, 0), "post_tool_call": (2, 0, 0)}
    assert [(each["hook"], each["cause"], each["first_line"]) for each in refusals] == [("ask", "refund", 1)]
    module_fleet.drained()
    notes = module_fleet.notes()
    assert replay("--dry-run", "--hooks", "hooks.py", "--budget-ms", 10_000) == (blocking, refusals)
    assert module_fleet.notes() == notes


def test_replay_fails_on_an_error_and_stops_when_nothing_is_reachable(front_end, module_fleet):
    (module_fleet.directory / "crash.jsonl").write_text('{"model": "crash", "messages": [{"role": "assistant"}]}')
    assert "guard" in module_fleet.run("replay", "crash.jsonl", "--target", front_end.target, status=1).stdout
    done = module_fleet.run("replay", CONVERSATION, "--target", f"127.0.0.1:{free_port()}", "--timeout", 1000, status=1)
    (line,) = done.stderr.splitlines()
    assert "no front end is reachable" in line


def test_blocking_calls_are_served_in_the_middle_of_a_long_emit(front_end):
    ids, seen = IDS | {"org_id": "slow"}, set()
    fire = v1.FireRequest(event={"point": "on_session_start", **ids})
    with ThreadPoolExecutor() as pool:
        emit = pool.submit(call, front_end, "Emit", v1.EmitRequest(events=[{"point": "on_error", **ids}] * 400))
        while not emit.done():
            seen.add(json.loads(call(front_end, "Fire", fire).json)["Model"])
    assert not emit.result().rejections
    assert seen - {"0", "400"}
