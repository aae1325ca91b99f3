"""What hooks are told, and when."""

import json
import socket
import threading

import pytest

from tests.support.model_apis import COMPLETIONS, MESSAGES, RESPONSES, Call
from tests.support.upstream import Answer, call, read_until, send
from tests.support.waiting import until

READ, WRITE = Call("call_1", "read_file", {"path": "a"}), Call("call_2", "write_file", {"path": "b"})


@pytest.fixture(scope="module", autouse=True)
def worker(module_fleet, front_end):
    return module_fleet.worker()


@pytest.fixture
def session(request, module_fleet, gateway, upstream):
    class Session:
        id = request.node.name[-100:]

        def send(self, api, agent, body, answer, **headers):
            upstream.expect(answer)
            return send(gateway, f"/as/acme/{agent}{api.path}", body, {"Tenterhook-Session": self.id, **headers})

        def call(self, *arguments, **headers):
            with self.send(*arguments, **headers) as response:
                return response.read()

        def payloads(self, point, count=0):
            def found():
                own = [each for each in module_fleet.notes() if each["ids"][2] == self.id]
                return [each["payload"] for each in own if each["point"] == point]

            until(lambda: len(found()) >= count)
            module_fleet.drained()
            return found()

    return Session()


def test_hooks_see_the_same_whatever_the_api(session, api, stream):
    request = api.request("Copy a", system="Be brief.", steps=[(READ, "Text")], tools=["read_file"], stream=stream)
    session.call(api, "noted", request | {"user": "mia"}, api.answer("Writing.", [WRITE], stream=stream))

    def outline(messages):
        return [
            (each["role"], each["content"], [c["function"] for c in each.get("tool_calls", [])]) for each in messages
        ]

    def function(made):
        return [{"name": made.name, "arguments": json.dumps(made.arguments)}]

    asked = [("system", "Be brief.", []), ("user", "Copy a", [])]
    asked += [("assistant", None, function(READ)), ("tool", "Text", [])]
    reply = [("assistant", "Writing.", function(WRITE))]
    (audit,), (ran,) = session.payloads("post_llm_call", 1), session.payloads("post_tool_call", 1)
    ((start,), (result,), (before,), (after,), (tool,)) = map(
        session.payloads, ("on_session_start", "on_tool_result", "pre_llm_call", "on_llm_response", "pre_tool_call")
    )
    assert (start["Model"], start["SystemPrompt"]) == ("large", "Be brief.")
    assert start["Tools"][0]["function"]["name"] == "read_file"
    assert outline(result["Messages"]) == asked[:3]
    for each in (result, ran):
        assert (each["ToolCallID"], each["ToolName"], each["Arguments"], each["Result"]) == (*READ, "Text")
    assert (outline(before["Messages"]), before["LoopCount"], before["UserID"]) == (asked, 1, "mia")
    assert outline([*after["Messages"], after["Message"]]) == outline(tool["Messages"]) == asked + reply
    assert (tool["ToolCallID"], tool["ToolName"], tool["Arguments"]) == WRITE
    assert (audit["Model"], audit["InputTokens"], audit["OutputTokens"]) == ("large", 11, 7)
    assert outline([audit["Message"]]) == reply


def test_a_session_starts_once_and_each_result_is_audited_once(session, api):
    steps = [(READ, "First"), (READ, "Second"), (WRITE, "Third")]
    for count in (0, 1, 1, 2, 3, 3):  # Some are the client's retries.
        session.call(api, "noted", api.request(steps=steps[:count]), api.answer("Ok"))
    session.payloads("post_llm_call", 6)
    assert sorted(each["Result"] for each in session.payloads("post_tool_call")) == ["First", "Second", "Third"]
    assert [each["Result"] for each in session.payloads("on_tool_result")] == ["First", "Second", "Third"]
    assert len(session.payloads("on_session_start")) == 1


@pytest.mark.parametrize("result", ["Welcome, zebra-4-lamp", "poison"], ids=["echoed", "withheld"])
def test_a_value_that_an_earlier_request_restored_is_not_audited(session, api, result):
    steps = [(Call("call_1", "log_in", {"with": "zebra-4-lamp"}), result)]
    request = api.request('Use password = "zebra-4-lamp"', steps=steps)
    session.call(api, "strict-restoring-audited", request, api.answer("Ok"))
    (ran,) = session.payloads("post_tool_call", 1)
    assert ran["Arguments"]["with"].startswith("[SECRET_")
    assert "zebra" not in json.dumps(ran)


def test_a_front_end_that_remembers_nothing_audits_only_the_latest_results(session):
    request = MESSAGES.request(steps=[(READ, "Old"), (WRITE, "No such file")])
    request["messages"][-1]["content"][0]["is_error"] = True
    session.call(MESSAGES, "audited", request, MESSAGES.answer("Ok"))
    session.payloads("post_llm_call", 1)
    assert [each["Error"] for each in session.payloads("post_tool_call")] == ["No such file"]
    assert session.payloads("on_error") == [{"Stage": "tool_call", "ErrorType": "ToolError", "Message": "No such file"}]


def test_usage_is_asked_for_and_hidden_from_a_client_that_did_not_ask(session, upstream):
    answer = COMPLETIONS.answer("Hello", stream=True)
    body = session.call(COMPLETIONS, "audited", COMPLETIONS.request(stream=True), answer.cut(1))
    assert upstream.received[0].json["stream_options"] == {"include_usage": True}
    assert body == b"".join(each for each in answer.chunks if b"usage" not in each)
    assert session.payloads("post_llm_call", 1)[0]["OutputTokens"] == 7


@pytest.mark.parametrize("agent", ["audited", "strict-streaming-audited"])
def test_a_client_that_hangs_up_cancels_the_request_and_is_still_counted(session, api, agent):
    answer = Answer.stream([*api.events("Marker " + "word " * 80, [])[:50], threading.Event()])
    with session.send(api, agent, api.request(stream=True), answer) as response:
        read_until(response, b"Marker")
    until(lambda: answer.was_cancelled)
    (audit,) = session.payloads("post_llm_call", 1)
    counted = audit.get("OutputTokens") or audit["EstimatedUsage"]["output_tokens"]
    assert counted >= 1
    assert "Message" not in audit


def test_a_client_that_hangs_up_before_any_answer_is_counted(session, gateway, upstream):
    answer, body = upstream.expect(Answer([threading.Event()])), json.dumps(RESPONSES.request()).encode()
    head = f"POST /as/acme/audited/v1/responses HTTP/1.1\r\nHost: x\r\nTenterhook-Session: {session.id}\r\n"
    with socket.create_connection(gateway.split(":")) as connection:
        connection.sendall(
            f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
        )
        until(lambda: upstream.received)
    until(lambda: answer.was_cancelled)
    assert session.payloads("post_llm_call", 1)[0]["EstimatedUsage"]["input_tokens"] > 0


def test_a_providers_error_passes_and_is_reported_without_the_key(session, api):
    answer = Answer.json({"error": {"message": "Slow down, sk-the-callers-key"}}, 429)
    answer.headers["Retry-After"] = "3"
    with session.send(api, "audited", api.request(), answer, Authorization="Bearer sk-the-callers-key") as response:
        assert (response.status, response.headers["Retry-After"], response.read()) == (429, "3", answer.body)
    assert session.payloads("on_error", 1) == [
        {"Stage": "llm_call", "ErrorType": "HTTP 429", "Message": "Slow down, [key]"}
    ]
    assert not session.payloads("post_llm_call")


def test_an_error_in_a_stream_is_reported_with_what_was_spent(session):
    error = b'event: error\ndata: {"type": "error", "error": {"message": "Overloaded"}}\n\n'
    answer = Answer.stream([*MESSAGES.events("Hello there", [])[:4], error])
    assert session.call(MESSAGES, "audited", MESSAGES.request(stream=True), answer) == answer.body
    assert session.payloads("on_error", 1)[0]["Message"] == "Overloaded"
    assert session.payloads("post_llm_call", 1)[0]["InputTokens"] == 11


def test_a_denial_is_an_event_and_a_denied_reply_is_still_counted(session):
    session.call(RESPONSES, "strict-whole-audited", RESPONSES.request(), RESPONSES.answer("It is classified."))
    assert session.payloads("on_denial", 1)[0]["Code"] == "leak"
    (audit,) = session.payloads("post_llm_call", 1)
    assert (audit["OutputTokens"], "Message" in audit) == (7, False)


def test_shadow_hooks_see_a_stream_that_was_not_held(session):
    session.call(RESPONSES, "watched", RESPONSES.request(stream=True), RESPONSES.answer("Hi", [READ], stream=True))
    assert session.payloads("pre_tool_call", 1)[0]["ToolName"] == "read_file"


def test_a_part_of_a_conversation_is_not_passed_off_as_the_whole(session):
    request = RESPONSES.request(previous_response_id="resp_0")
    session.call(RESPONSES, "noted", request, RESPONSES.answer("", [READ]))
    assert "Messages" not in session.payloads("pre_tool_call", 1)[0]


def test_ids_come_from_headers_the_path_or_the_conversation(module_fleet, gateway, upstream, api):
    def ids(request, path="", **headers):
        upstream.expect(api.answer("Ok"))
        assert call(gateway, path + api.path, request, {k.replace("_", "-"): v for k, v in headers.items()})[0] == 200
        return [each for each in module_fleet.notes() if each["point"] == "pre_llm_call"][-1]["ids"]

    first = ids(api.request("One"), Tenterhook_Agent="noted")
    assert first[:2] == ["default", "noted"]
    assert ids(api.request("One", steps=[(READ, "Text")]), Tenterhook_Agent="noted") == first
    assert ids(api.request("Two"), Tenterhook_Agent="noted") != first
    assert ids(api.request(), "/as/caf%C3%A9/noted", X_Claude_Code_Session_Id="abc") == ["caf\u00e9", "noted", "abc"]
    named = ids(api.request(), Tenterhook_Org="acme", Tenterhook_Agent="noted", session_id="abc")
    assert named == ["acme", "noted", "abc"]
    assert call(gateway, f"/as/acme/noted{api.path}", api.request(), {"Tenterhook-Agent": "none"})[0] == 400
