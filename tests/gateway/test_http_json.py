"""/v1/fire and /v1/emit, checked against the OpenAPI file."""

import json

import jsonschema
import pytest

from tenterhook.host import POINTS
from tests.support.upstream import call
from tests.support.waiting import until

IDS = {"org_id": "acme", "agent_id": "strict-audited", "session_id": "s1"}


@pytest.fixture(scope="module")
def openapi(gateway):
    return json.loads(call(gateway, "/openapi.json", method="GET")[1])


@pytest.fixture
def post(gateway, openapi):
    def check(value, described):
        jsonschema.validate(
            value, described["content"]["application/json"]["schema"] | {"components": openapi["components"]}
        )

    def post(path, body, **options):
        status, answer = call(gateway, path, body, **options)
        operation = openapi["paths"][path]["post"]
        check(json.loads(answer), operation["responses"][str(status)])
        if status == 200 and path == "/v1/fire":
            check(body, operation["requestBody"])
        return status, json.loads(answer)

    return post


def tool_call(name, **arguments):
    return {"point": "pre_tool_call", **IDS, "payload": {"tool_name": name, "arguments": arguments, "Mine": [1.5]}}


def test_the_file_lists_every_point(openapi):
    for schema, blocking in (("Call", True), ("Event", False)):
        listed = openapi["components"]["schemas"][schema]["properties"]["point"]["enum"]
        assert set(listed) == {name for name, point in POINTS.items() if point.wires and point.blocking is blocking}


def test_fire_answers_with_the_whole_payload(post):
    for asked, passed in ((5, 5), (99, 10)):
        expected = tool_call("search", limit=passed)["payload"]
        assert post("/v1/fire", tool_call("search", limit=asked)) == (200, {"payload": expected})


def test_a_refusal_is_a_403(post, front_end):
    error = {"code": "dangerous", "reason": "it deletes files", "hook": "calls"}
    assert post("/v1/fire", tool_call("shell", command="rm -rf /srv")) == (403, {"error": error})
    status, answer = post("/v1/fire", tool_call("refund"))
    assert (status, answer["needs_approval"], answer["payload"]) == (403, True, tool_call("refund")["payload"])
    status, answer = post("/v1/fire", tool_call("search", limit="many"))
    assert (status, answer["error"]["code"], answer["error"]["hook"]) == (403, "hook_failed", "calls")
    assert front_end.metric("tenterhook_rpc_duration_seconds_count", method="HttpFire", code="403") == 3


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (b"{", "not valid JSON"),
        (b"[" * 100_000, "Expected `object`"),
        ({"point": "pre_tool_call", **IDS, "Payload": {}}, "unknown field `Payload`"),
        ({"point": "pre_tool_cal", **IDS}, "did you mean pre_tool_call?"),
        ({"point": "post_tool_call", **IDS}, "async"),
        ({"point": "pre_tool_call", **IDS, "org_id": ""}, "org_id is required"),
        ({"point": "pre_tool_call", **IDS, "org_id": 7}, "org_id"),
        ({"point": "pre_tool_call", **IDS, "payload": []}, "must be an object"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_mistake_is_named(post, body, said):
    status, answer = post("/v1/fire", body)
    assert status == 400
    assert said in answer["error"]["reason"]


def test_a_web_page_cannot_post_a_form(gateway):
    form = {"Content-Type": "text/plain"}
    assert call(gateway, "/v1/fire", tool_call("search"), form)[0] == 200
    assert call(gateway, "/v1/fire", tool_call("search"), form | {"Origin": "https://example.com"})[0] == 415


def test_emit_queues_the_good_events_and_lists_the_others(post, module_fleet):
    good = {"point": "post_tool_call", **IDS, "payload": {"ToolName": "search"}}
    events = [7, good | {"id": "first"}, good | {"point": "pre_llm_call"}, good | {"payload": 1}, good | {"id": "last"}]
    status, answer = post("/v1/emit", {"events": events})
    assert (status, [each["index"] for each in answer["rejections"]]) == (200, [0, 2, 3])
    module_fleet.worker()
    until(
        lambda: {each["id"] for each in module_fleet.notes() if each["point"] == "post_tool_call"} == {"first", "last"}
    )
    assert post("/v1/emit", {"events": [good] * 1001})[0] == 400
