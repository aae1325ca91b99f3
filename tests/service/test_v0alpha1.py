"""The wire, over a real socket."""

import json
import subprocess
import sys
import uuid

import pytest
from google.rpc import error_details_pb2, status_pb2
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support.v0alpha1 import AGENT, ORG, PACKAGE, POOL, Stub, failure, request
from tests.support.waiting import until

HOOKS = """
@hooks.on_session_start
async def greet(event):
    return {"SystemPrompt": f"{event.org_id} {event.system_prompt}"}

@hooks.pre_llm_call(timeout=0.5, agents=["0c0c0c0c-0000-4000-8000-00000000000c"])
async def slow(event):
    if event.model == "block":
        time.sleep(0.6)
        return
    try:
        await asyncio.sleep(60)
    except asyncio.CancelledError:
        await asyncio.sleep(60)

@hooks.pre_llm_call
async def obey(event):
    if "Do" in event.payload:
        exec(event.payload["Do"])
    if "Return" in event.payload:
        return eval(event.payload["Return"])

@hooks.post_tool_call
async def audit(event):
    note(id=event.id, payload=event.payload, session=event.session_id, time=event.time.timestamp())
"""


@pytest.fixture(scope="module")
def front_end(module_fleet):
    module_fleet.hooks(HOOKS)
    module_fleet.worker(wait=False)
    return module_fleet.front_end()


@pytest.fixture
def stub(front_end):
    with Stub(front_end.target) as stub:
        yield stub
    assert "Traceback" not in front_end.log


def error_info(error):
    status = status_pb2.Status.FromString(dict(error.trailing_metadata())["grpc-status-details-bin"])
    assert (status.code, status.message) == (error.code().value[0], error.details())
    info = error_details_pb2.ErrorInfo()
    assert status.details[0].Unpack(info)
    return info


def test_the_proto_has_the_specifications_names_and_no_more():
    file = POOL.FindFileByName("upsquad/runtime/hook/v0alpha1/hook_service.proto")
    fields = {name: {f.name: f.number for f in each.fields} for name, each in file.message_types_by_name.items()}
    assert fields == {
        "HookRequestCommon": {"hook_name": 1, "session_id": 2, "org_id": 3, "agent_id": 4, "payload": 5},
        "FireHookRequest": {"common": 1},
        "FireHookResponse": {"output": 1},
        "FireHookAsyncRequest": {"common": 1},
        "FireHookAsyncResponse": {},
    }


def test_only_changed_fields_come_back(stub):
    assert stub.fire({"Model": "large", "Big": 2**53 + 1}) == {}
    assert stub.fire({"Model": "large", "Return": "{'Model': 'small'}"}) == {"Model": "small"}


def test_a_uuid_in_upper_case_is_the_same_uuid(stub):
    output = stub.fire({"system_prompt": "hi"}, "on_session_start", org_id=ORG.upper())
    assert output == {"SystemPrompt": f"{ORG} hi"}


def test_an_async_event_reaches_its_hook_as_sent(stub, module_fleet):
    session, payload = str(uuid.uuid4()), {"ToolName": "é", "Unknown": {"n": [1, 2.5, None, True, "", {}]}}
    stub.emit(payload, session_id=session)
    (record,) = until(lambda: [each for each in module_fleet.notes() if each["session"] == session])
    assert json.dumps(record["payload"]) == json.dumps(payload)
    assert uuid.UUID(record["id"])


def test_a_payload_sent_in_two_parts_is_merged_as_protobuf_says(stub):
    first = request("pre_llm_call", {"Do": "raise Denied('seen')"}).SerializeToString()
    second = request("pre_llm_call", {"Model": "x"}).SerializeToString()
    assert "seen" in failure(stub.send, stub.blocking, first + second).details()


@pytest.mark.parametrize(("method", "point"), [("blocking", "pre_llm_call"), ("queued", "on_error")])
@pytest.mark.parametrize(
    "fields",
    [
        {"hook_name": ""},
        {"hook_name": "PRE_LLM_CALL"},
        {"hook_name": "pre_tool_call"},
        {"hook_name": "語" * 100_000},
        {"session_id": ""},
        {"org_id": ORG.replace("-", "")},
        {"org_id": ORG + "\n"},
        {"agent_id": "語" * 100_000},
    ],
    ids=lambda fields: ascii(fields)[:30],
)
def test_a_bad_field_is_named(stub, method, point, fields):
    error = failure(stub.send, getattr(stub, method), request(point, **fields))
    assert error.code() is StatusCode.INVALID_ARGUMENT
    assert error.details().startswith(*fields)
    assert len(error.details()) < 200


def test_a_point_of_the_other_kind_names_the_right_method(stub):
    for error, method in [
        (failure(stub.fire, point="on_error"), "FireHookAsync"),
        (failure(stub.emit, point="pre_llm_call"), "FireHook"),
    ]:
        assert error.code() is StatusCode.INVALID_ARGUMENT
        assert error.details().endswith(f"call {method}")


@pytest.mark.parametrize("method", ["blocking", "queued"])
@pytest.mark.parametrize("data", [b"", b"\xff\xff\xff", b"\x0a\x04\x0a\x02\xff\xfe"])
def test_bytes_that_do_not_parse_are_invalid(stub, method, data):
    error = failure(stub.send, getattr(stub, method), data)
    assert (error.code(), error.details().split()[0]) == (StatusCode.INVALID_ARGUMENT, "common")


@pytest.mark.parametrize("method", ["fire", "emit"])
def test_a_struct_nested_too_deep_names_the_payload_and_the_limit(stub, method):
    def nested(levels):
        return {"a": nested(levels - 1)} if levels else 1

    getattr(stub, method)(nested(32))
    error = failure(getattr(stub, method), nested(40))
    assert error.code() is StatusCode.INVALID_ARGUMENT
    assert "payload" in error.details()
    assert "32 levels" in error.details()


def test_nan_and_a_value_with_no_kind_read_as_null(stub):
    message = request("pre_llm_call", {"n": float("nan"), "Do": "raise Denied('x', repr(event.payload))"})
    message.common.payload.fields["v"].Clear()
    assert "'n': None, 'v': None" in failure(stub.send, stub.blocking, message).details()


def test_a_denial_has_its_code_and_reason_in_the_message_and_as_error_info(stub):
    error = failure(stub.fire, {"Do": "raise Denied('loop_limit', 'too many steps')"})
    assert error.code() is StatusCode.FAILED_PRECONDITION
    assert "loop_limit: too many steps" in error.details()
    info = error_info(error)
    assert (info.reason, info.domain) == ("loop_limit", "tenterhook")
    assert info.metadata == {"kind": "denial", "hook": "obey", "code": "loop_limit", "reason": "too many steps"}


@pytest.mark.parametrize(
    "arguments",
    ["'c', '語' * 50_000", "'語' * 50_000, '\\0' * 50_000", "'\\ud800', 'a\\ud800\\r\\n'", "None, object()"],
)
def test_a_denial_stays_a_denial_whatever_it_says(stub, arguments):
    for _ in range(20):
        error = failure(stub.fire, {"Do": f"raise Denied({arguments})"})
        assert (error.code(), error_info(error).metadata["kind"]) == (StatusCode.FAILED_PRECONDITION, "denial")
        trailers = len(error.details().encode()) * 3 + len(error.trailing_metadata()[0][1]) * 4 // 3
        assert trailers < 7000


@pytest.mark.parametrize(
    "payload",
    [
        {"Do": "raise ValueError('the secret')"},
        {"Do": "raise asyncio.CancelledError('the secret')"},
        {"Do": "raise SystemExit('the secret')"},
        {"Do": "event.messages.append('the secret')"},
        {"Return": "{'the secret': 1}"},
        {"Return": "{'Tools': json.loads('[' * 60 + ']' * 60)}"},
        {"Return": "{'Model': 'the secret \\ud800'}"},
    ],
)
def test_a_failed_hook_is_named_and_its_text_is_not(stub, front_end, payload):
    error = failure(stub.fire, payload)
    assert (error.code(), error.details()) == (StatusCode.FAILED_PRECONDITION, "required hook 'obey' failed")
    assert "secret" not in front_end.log


def test_a_disabled_required_hook_fails_the_call(stub):
    session = str(uuid.uuid4())
    for _ in range(3):
        failure(stub.fire, {"Do": "1 / 0"}, session_id=session)
    error = failure(stub.fire, {}, session_id=session)
    assert (error.code(), error_info(error).metadata["cause"]) == (StatusCode.FAILED_PRECONDITION, "disabled")


@pytest.mark.parametrize("model", ["block", "swallow"])
def test_an_overrun_is_deadline_exceeded_even_if_the_hook_blocks_or_swallows_it(stub, model):
    error = failure(stub.fire, {"Model": model}, agent_id="0c0c0c0c-0000-4000-8000-00000000000c")
    assert (error.code(), error.details()) == (StatusCode.DEADLINE_EXCEEDED, "required hook 'slow' ran out of time")


def test_messages_go_up_to_16_mib_both_ways(stub):
    text = "x" * 15 * 2**20
    assert stub.fire({"UserID": text, "Return": "{'Model': event.user_id}"}) == {"Model": text}
    for call in (stub.fire, stub.emit):
        assert failure(call, {"UserID": "x" * 2**24}).code() is StatusCode.RESOURCE_EXHAUSTED


def test_no_label_takes_a_callers_value(stub, front_end):
    stub.fire()
    failure(stub.fire, point="chosen_by_caller")
    status, text = front_end.get("/metrics")
    assert status == 200
    assert not any(value in text for value in ("chosen_by_caller", ORG, AGENT))
    count = "tenterhook_rpc_duration_seconds_count"
    assert front_end.metric(count, method="FireHook", point="pre_llm_call", code="OK")
    assert front_end.metric(count, method="FireHook", point="", code="INVALID_ARGUMENT")
    assert front_end.metric("tenterhook_hook_runs_total", point="pre_llm_call", hook="obey", outcome="ok")
    assert front_end.metric("tenterhook_hook_duration_seconds_count", point="pre_llm_call", hook="obey")
    for gauge in ("queue_events", "queue_bytes", "queue_oldest_seconds", "dead_letters"):
        assert front_end.metric(f"tenterhook_{gauge}") is not None


def test_health_is_served_on_both_sides(stub, front_end):
    for service in ("", f"{PACKAGE}.HookService"):
        reply = health_pb2_grpc.HealthStub(stub.channel).Check(health_pb2.HealthCheckRequest(service=service))
        assert reply.status == health_pb2.HealthCheckResponse.SERVING
    assert [front_end.get(path)[0] for path in ("/healthz", "/readyz")] == [200, 200]


def test_grpcurl_needs_no_proto(front_end, program):
    def grpcurl(method, **common):
        data = ["-d", json.dumps({"common": {"session_id": ORG, "org_id": ORG, "agent_id": AGENT, **common}})]
        command = [program("grpcurl"), "-plaintext", *(data if common else []), front_end.target, method]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        return done.stdout + done.stderr

    fire = f"{PACKAGE}.HookService/FireHook"
    assert f"{PACKAGE}.HookService" in grpcurl("list")
    assert "SERVING" in grpcurl("grpc.health.v1.Health/Check")
    assert json.loads(grpcurl(fire, hook_name="on_session_start")) == {"output": {"SystemPrompt": f"{ORG} "}}
    assert '"reason": "nope"' in grpcurl(fire, hook_name="pre_llm_call", payload={"Do": "raise Denied('nope')"})


def test_we_load_no_stubs_that_a_user_may_have_too():
    code = f"""
import tenterhook, tenterhook_service.process.front_end
from google.protobuf import descriptor_pool
descriptor_pool.Default().FindMessageTypeByName("{PACKAGE}.FireHookRequest")
"""
    assert "KeyError" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
