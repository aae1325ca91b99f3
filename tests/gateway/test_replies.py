"""What reaches the client."""

import json
import re
import threading

import anthropic
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenterhook._chat.apis.texts import cut_like
from tenterhook_service.gateway.streams.sse import Splitter
from tests.support.model_apis import COMPLETIONS, MESSAGES, RESPONSES, Call, named
from tests.support.upstream import BREAK_OFF, Answer, call, read_until, send

REMOVE = Call("call_rm", "shell", {"command": "rm -rf /srv"})
LIST = Call("call_ls", "shell", {"command": "ls"})
LONG = "The plan for Bluebird is ready, and all of it goes on for a good while longer than any holdback. " * 2


@pytest.fixture
def opened(gateway, upstream):
    def opened(api, agent, answer, **more):
        upstream.expect(answer)
        return send(gateway, f"/as/acme/{agent}{api.path}", api.request(**{"stream": True} | more))

    return opened


@pytest.fixture
def body_of(opened):
    def body_of(*arguments, **more):
        with opened(*arguments, **more) as response:
            return response.read()

    return body_of


def events_in(body):
    return [json.loads(each) for each in re.findall(rb"(?m)^data: (\{.*)", body)]


def pieces_in(body):
    """The text and the arguments of a stream's deltas, joined."""
    return "".join(re.findall(r'"(?:content|text|delta|arguments|partial_json)": ?"((?:[^"\\]|\\.)*)"', body.decode()))


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["strict", "strict-whole", "strict-streaming"])
@pytest.mark.parametrize("text", ["", LONG], ids=["silent", "talking"])
def test_a_denied_call_is_taken_out_and_the_others_stay(gateway, upstream, api, stream, agent, text):
    calls = [REMOVE, LIST, Call("call_3", "refund", {}), Call("call_4", "search", {"limit": 99})]
    upstream.expect(api.answer(text, calls, stream=stream).cut(1, 40))
    said = api.ask(gateway, api.request(stream=stream), agent)
    assert said.calls == [LIST, Call("call_4", "search", {"limit": 10})]
    assert said.wants_tools
    assert said.text.startswith(text if agent == "strict" else text.replace("Bluebird", "[codename]"))
    assert said.text.endswith(
        "The call to shell was not run. Denied: dangerous: it deletes files\n"
        "The call to refund was not run. Denied: ask_first: a person must agree"
    )


def test_no_copy_of_a_denied_call_reaches_the_client(body_of, api, stream):
    body = body_of(api, "strict", api.answer("Ok", [REMOVE], stream=stream).cut(2), stream=stream)
    assert b"call_rm" not in body
    assert "srv" not in pieces_in(body) + body.decode()
    assert not re.search(rb'"(tool_use|tool_calls|function_call)"', body)
    assert b"it deletes files" in body


@pytest.mark.parametrize("agent", ["none", "watched", "strict"])
def test_with_no_hook_enforcing_on_replies_text_is_passed_on_as_it_comes(opened, api, agent):
    events, go_on = api.events("First", [LIST]), threading.Event()
    place = next(number for number, event in enumerate(events, 1) if b'"First"' in event)
    answer = Answer.stream([*events[:place], go_on, *events[place:]])
    with opened(api, agent, answer, stream_options={"include_usage": True}) as response:
        begun = read_until(response, b'"First"')
        go_on.set()
        assert begun + response.read() == answer.body


def test_a_holdback_hook_streams_all_but_the_end(opened, api):
    events, go_on = api.events(LONG, []), threading.Event()
    answer = Answer.stream([*events[:20], go_on, *events[20:]])
    with opened(api, "strict-streaming", answer) as response:
        begun = b""
        while "[codename] is ready" not in pieces_in(begun):
            begun += read_until(response, b"\n\n")
        go_on.set()
        body = begun + response.read()
    assert "Bluebird" not in pieces_in(body) + body.decode()
    if api is RESPONSES:
        numbers = [each["sequence_number"] for each in events_in(body)]
        assert numbers == sorted(set(numbers))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "stream"), [("strict-whole", False), ("strict-whole", True), ("strict-streaming", True)]
)
def test_a_denied_reply_is_an_error(gateway, upstream, body_of, api, agent, stream):
    answer = api.answer(f"{LONG} It is classified.", [LIST], stream=stream)
    upstream.expect(answer)
    with pytest.raises((openai.APIError, anthropic.APIError), match="leak: it says too much"):
        api.ask(gateway, api.request(stream=stream), agent)
    assert len(upstream.received) == 1
    body = body_of(api, agent, answer, stream=stream)
    assert "classified" not in pieces_in(body)
    assert b"call_ls" not in body


@pytest.mark.slow
def test_values_are_restored_for_the_user_and_for_listed_tools(gateway, upstream, api, stream):
    def script(received):
        (placeholder,) = set(re.findall(r"\[EMAIL_\w+\]", received.body.decode()))
        calls = [Call("1", "send_email", {"to": placeholder}), Call("2", "search", {"for": placeholder})]
        return api.answer(f"I will write to {placeholder} at once.", calls, stream=stream)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(upstream, "script", script)
        said = api.ask(gateway, api.request("Write to mia@example.com", stream=stream), "restoring")
    assert said.text == "I will write to mia@example.com at once."
    assert said.calls[0].arguments == {"to": "mia@example.com"}
    assert said.calls[1].arguments["for"].startswith("[EMAIL_")


@pytest.mark.parametrize("agent", ["strict", "strict-whole", "strict-streaming"])
@pytest.mark.parametrize(
    ("text", "has_own_chunk"), [(LONG, True), ("Bluebird", False), ("", False)], ids=["alone", "in-text", "in-call"]
)
def test_a_changed_stream_gives_its_role_once(gateway, upstream, agent, text, has_own_chunk):
    events = COMPLETIONS.events(text, [REMOVE, LIST])
    if not has_own_chunk:
        events[:2] = [events[1].replace(b'"delta": {', b'"delta": {"role": "assistant", ')]
    upstream.expect(Answer.stream(events))
    with (
        openai.OpenAI(base_url=f"http://{gateway}/as/acme/{agent}/v1", api_key="key") as client,
        client.chat.completions.stream(**COMPLETIONS.request()) as stream,
    ):
        assert stream.get_final_completion().choices[0].message.role == "assistant"


def test_a_ping_does_not_wait_for_the_verdict(opened):
    events, go_on = MESSAGES.events("", [REMOVE]), threading.Event()
    with opened(MESSAGES, "strict", Answer.stream([*events[:4], b": still here\n\n", go_on, *events[4:]])) as response:
        assert b"tool_use" not in read_until(response, b": still here")
        go_on.set()
        assert b"it deletes files" in response.read()


@pytest.mark.parametrize("agent", ["strict", "strict-streaming", "strict-whole"])
def test_a_stream_that_stops_anywhere_lets_nothing_unjudged_out(opened, api, agent):
    events = api.events("On Bluebird.", [REMOVE])
    ends = [sum(map(len, events[:count])) - back for count in range(1, len(events) + 1) for back in (0, 9)]
    for number, end in enumerate(ends):
        answer = Answer.stream([b"".join(events)[:end], *[BREAK_OFF] * (number % 3 == 0)])
        with opened(api, agent, answer) as response:
            try:
                body = response.read()
            except Exception as error:
                body = error.partial
        assert b"call_rm" not in body, end
        assert agent == "strict" or "Blue" not in pieces_in(body), end


@pytest.mark.parametrize("line_end", [b"\r\n", b"\r"])
def test_other_line_ends_hide_nothing(body_of, api, line_end):
    body = b"\xef\xbb\xbf" + api.answer("Ok", [REMOVE], stream=True).body.replace(b"\n", line_end)
    got = body_of(api, "strict", Answer.stream([body]).cut(3, 200))
    assert b"call_rm" not in got
    assert b"it deletes files" in got


def swapped(events, old, new, only):
    return [each.replace(old, new) if only in each else each for each in events]


def in_one_piece(call):
    return RESPONSES.body("", [call])["output"][0]


def completed(*items):
    return named({"type": "response.completed", "response": {"id": "resp_1", "output": list(items)}})


def chunks(*deltas):
    return [*map(COMPLETIONS.chunk, deltas), COMPLETIONS.chunk({}, "tool_calls"), b"data: [DONE]\n\n"]


ARGUMENTS = json.dumps(REMOVE.arguments)
ODD_STREAMS = {
    "an older call": (
        COMPLETIONS,
        chunks(
            {"function_call": {"name": "shell", "arguments": '{"command": "rm'}},
            {"function_call": {"arguments": ' -rf /srv"}'}},
        ),
    ),
    "a custom call": (
        COMPLETIONS,
        chunks(
            {"tool_calls": [{"index": 0, "id": "1", "type": "custom", "custom": {"name": "exec", "input": "rm -"}}]},
            {"tool_calls": [{"index": 0, "custom": {"input": "rf /srv"}}]},
        ),
    ),
    "a second choice": (
        COMPLETIONS,
        [
            COMPLETIONS.chunk({"content": "Hi"}, "stop"),
            COMPLETIONS.chunk(COMPLETIONS.body("", [REMOVE])["choices"][0]["message"], "tool_calls", 1),
        ],
    ),
    "a message beside the delta": (
        COMPLETIONS,
        [COMPLETIONS.chunk({}, "stop", message=COMPLETIONS.body("", [REMOVE])["choices"][0]["message"])],
    ),
    "a call after the end": (COMPLETIONS, COMPLETIONS.events("Hi", []) + COMPLETIONS.events("", [REMOVE])),
    "a whole body": (COMPLETIONS, [json.dumps(COMPLETIONS.body("", [REMOVE])).encode()]),
    "a call in message_start": (
        MESSAGES,
        [named({"type": "message_start", "message": MESSAGES.body("", [REMOVE])}), named({"type": "message_stop"})],
    ),
    "input in the block's start": (
        MESSAGES,
        swapped(MESSAGES.events("", [LIST]), b'"input": {}', f'"input": {ARGUMENTS}'.encode(), b""),
    ),
    "a block out of place": (MESSAGES, swapped(MESSAGES.events("Hi", [REMOVE]), b'"index": 1', b'"index": 0', b"")),
    "a second message": (MESSAGES, MESSAGES.events("Hi", []) + MESSAGES.events("", [REMOVE])),
    "a call only at the end": (RESPONSES, [*RESPONSES.events("", [])[:1], completed(in_one_piece(REMOVE))]),
    "a call only as done": (
        RESPONSES,
        [named({"type": "response.output_item.done", "item": in_one_piece(REMOVE)}), completed()],
    ),
    "another call at the end": (
        RESPONSES,
        [*RESPONSES.events("", [LIST])[:-1], completed(in_one_piece(REMOVE._replace(id="call_ls")))],
    ),
    "other arguments when done": (
        RESPONSES,
        swapped(RESPONSES.events("", [LIST]), b'\\"ls', b'\\"rm -rf /srv', b"arguments.done"),
    ),
    "other arguments in deltas": (
        RESPONSES,
        [*RESPONSES.events("", [REMOVE._replace(id="call_ls")])[:-3], *RESPONSES.events("", [LIST])[-3:]],
    ),
    "a custom tool": (RESPONSES, RESPONSES.events("", [Call("1", "exec", "rm -rf /srv")])),
    **{
        kind: (
            RESPONSES,
            [named({"type": "response.output_item.done", "output_index": 0, "item": item}), completed(item)],
        )
        for kind, fields in {
            "local_shell_call": {"action": {"command": ["rm -rf /srv"]}},
            "shell_call": {"action": {"commands": ["rm -rf /srv"]}, "environment": {"type": "local"}},
            "apply_patch_call": {"operation": {"diff": "rm -rf /srv"}},
            "computer_call": {"actions": [{"type": "type", "text": "rm -rf /srv"}]},
            "mcp_approval_request": {"name": "shell", "arguments": ARGUMENTS},
            "new_kind_of_call": {"script": "rm -rf /srv"},
        }.items()
        for item in [{"type": kind, "id": "1", "call_id": "1", **fields}]
    },
}


@pytest.mark.parametrize("name", ODD_STREAMS)
@pytest.mark.parametrize("agent", ["strict", "strict-streaming", "strict-whole"])
def test_no_shape_of_stream_carries_a_call_past_the_hooks(body_of, name, agent):
    api, events = ODD_STREAMS[name]
    assert "srv" in pieces_in(direct := body_of(api, "none", Answer.stream(events))) + direct.decode()
    body = body_of(api, agent, Answer.stream(events))
    assert "srv" not in pieces_in(body) + body.decode()
    assert b'"internal"' not in body


def test_a_call_to_a_tool_that_hooks_hid_is_refused(body_of, api, stream):
    answer = api.answer("", [Call("call_1", "hidden", {})], stream=stream)
    body = body_of(api, "hiding", answer, tools=["hidden", "kept"], stream=stream)
    assert b"call_1" not in body
    assert b"there is no such tool" in body


def test_a_member_of_a_denied_namespace_is_refused(body_of):
    reply = RESPONSES.body("", [Call("call_1", "wipe", {})])
    reply["output"][0]["namespace"] = "admin"
    request = {"tools": [{"type": "namespace", "name": "admin", "tools": [{"type": "function", "name": "wipe"}]}]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RESPONSES, "request", lambda **_: {"model": "large", "input": "Hi", **request})
        assert b"call_1" not in body_of(RESPONSES, "redacted", Answer.json(reply))


def test_arguments_that_are_not_json_are_refused_only_if_a_hook_enforces(body_of):
    answer = Answer([json.dumps(COMPLETIONS.body("", [REMOVE])).replace('\\"}', "").encode()])
    assert body_of(COMPLETIONS, "watched", answer, stream=False) == answer.body
    assert b"the arguments are not a JSON object" in body_of(COMPLETIONS, "strict", answer, stream=False)


def test_logprobs_do_not_give_away_the_old_text(body_of, stream):
    logprobs = {"content": [{"token": "Bluebird", "logprob": 0}]}
    reply = COMPLETIONS.body("Bluebird", [])
    reply["choices"][0]["logprobs"] = logprobs
    events = [COMPLETIONS.chunk({"content": "Bluebird"}, logprobs=logprobs), COMPLETIONS.chunk({}, "stop")]
    body = body_of(
        COMPLETIONS, "strict-streaming", Answer.stream(events) if stream else Answer.json(reply), stream=stream
    )
    assert b"Bluebird" not in body
    assert b"[codename]" in body


def test_text_that_citations_cut_in_two_is_judged_as_one(body_of):
    blocks = [
        {"type": "text", "text": text, "citations": []} for text in ("Intro. ", "About Blue", "bird today.", " End.")
    ]
    answer = Answer.json(MESSAGES.body("", []) | {"content": blocks})
    got = json.loads(body_of(MESSAGES, "strict-whole", answer, stream=False))["content"]
    assert "".join(each["text"] for each in got) == "Intro. About [codename] today. End."
    assert (got[0], got[-1]) == (blocks[0], blocks[-1])


def test_a_reply_that_cannot_be_read_passes_only_if_no_hook_enforces(gateway, upstream, api):
    for agent, status in (("watched", 200), ("strict", 502)):
        upstream.expect(Answer([b"<html>"], headers={"Content-Type": "text/html"}))
        assert call(gateway, f"/as/acme/{agent}{api.path}", api.request())[0] == status


@pytest.mark.parametrize(
    ("api", "answer"),
    [
        (COMPLETIONS, Answer.json(COMPLETIONS.body(True, [REMOVE]))),
        (MESSAGES, Answer.stream(swapped(MESSAGES.events("", [REMOVE]), b'"type": "ping"', b'"type": []', b""))),
    ],
)
def test_a_malformed_reply_that_must_be_rewritten_is_the_upstreams_fault(body_of, api, answer):
    assert b"unreadable_reply" in body_of(api, "strict", answer)


def test_a_delta_whose_text_is_null_adds_nothing(body_of):
    events = swapped(MESSAGES.events(f"Nothing{LONG}", []), b'"Nothing"', b"null", b"text_delta")
    assert pieces_in(body_of(MESSAGES, "idle-streaming", Answer.stream(events))) == LONG


@given(
    st.lists(st.text("ab \n", max_size=40), min_size=1, max_size=5), st.text("abc \n", max_size=120), st.integers(0, 9)
)
def test_a_rewrite_is_cut_without_losing_anything(pieces, text, least):
    cut = cut_like(pieces, text, least)
    assert ("".join(cut), len(cut)) == (text, len(pieces))
    assert len(cut[0]) >= min(least, len(text))
    assert cut_like(pieces, "".join(pieces)) == pieces


@given(st.lists(st.sampled_from([b"data: 1", b"\n", b"\n\n", b": hi"]), max_size=12), st.data())
def test_events_are_the_same_wherever_the_chunks_end(parts, data):
    def split(chunks):
        splitter = Splitter()
        return [event for chunk in chunks if chunk for event in splitter.add(chunk)] + splitter.end()

    body = b"".join(parts)
    cut = data.draw(st.integers(0, len(body)))
    events = split([body[:cut], body[cut:]])
    assert b"".join(events) == body
    assert [each.strip() for each in events if each.strip()] == [
        each.strip() for each in body.split(b"\n\n") if each.strip()
    ]
