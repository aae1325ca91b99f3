"""What reaches the provider."""

import json

import anthropic
import openai
import pytest

from tests.support.agents import says
from tests.support.model_apis import COMPLETIONS, MESSAGES, RESPONSES, Call
from tests.support.upstream import Answer, call

READ = Call("call_1", "read_file", {"path": "notes.txt"})
EMAIL = "mia@example.com"


@pytest.fixture
def through(gateway, upstream):
    """What the provider gets of a request."""

    def through(api, agent, request, path=None, **headers):
        upstream.expect(api.answer("Ok"))
        status, body = call(gateway, f"/as/acme/{agent}{path or api.path}", request, headers)
        assert status == 200, body
        return upstream.received[0].json

    return through


@pytest.fixture
def refused(gateway, upstream):
    def refused(api, agent, request):
        upstream.expect()
        status, body = call(gateway, f"/as/acme/{agent}{api.path}", request)
        assert not upstream.received
        return status, json.loads(body)["error"]["code"]

    return refused


@pytest.mark.slow
def test_a_denied_request_is_an_error_that_the_sdk_does_not_retry(front_end, upstream, api, stream):
    upstream.expect()
    before = front_end.metric("tenterhook_gateway_request_duration_seconds_count", outcome="denied") or 0
    with pytest.raises(
        (openai.PermissionDeniedError, anthropic.PermissionDeniedError), match="bad_words: not those"
    ) as raised:
        api.ask(front_end.gateway, api.request("Say forbidden things", stream=stream), "strict")
    error = raised.value.response.json()["error"]
    assert (error["code"], error["reason"], error["hook"]) == ("bad_words", "not those", "requests")
    assert not upstream.received
    assert front_end.metric("tenterhook_gateway_request_duration_seconds_count", outcome="denied") == before + 1


def test_codex_is_denied_with_the_one_status_that_it_does_not_retry(gateway):
    request, headers = RESPONSES.request("It is forbidden"), {"originator": "codex_exec"}
    assert call(gateway, "/as/acme/strict/v1/responses", request, headers)[0] == 400


def test_a_hook_that_fails_refuses_the_request(refused, api):
    assert refused(api, "strict", api.request("Now crash")) == (403, "hook_failed")


def test_the_sessions_start_holds_for_every_request(through, refused, api):
    for steps in ([], [(READ, "Fine")], [(READ, "Fine")] * 2):
        sent = through(api, "strict", api.request(system="Be rude.", steps=steps, model="huge"))
        assert sent == api.request(system="Be kind.", steps=steps, model="small")
    for more in ({"model": "forbidden"}, {"fallbacks": [{"model": "forbidden"}]}, {"models": ["forbidden"]}):
        assert refused(api, "strict", api.request(system="Be rude.", **more)) == (403, "bad_model")


def test_a_system_prompt_in_blocks_keeps_its_cache_marks(through):
    def request(word):
        mark = {"cache_control": {"type": "ephemeral"}}
        texts = ["A header", f"Be {word}.\n\nAlways.", f"Really {word}."]
        return MESSAGES.request(system=[{"type": "text", "text": text, **mark} for text in texts])

    assert through(MESSAGES, "strict", request("rude")) == request("kind")


def test_a_result_is_screened_in_every_request(through, api):
    other = Call("call_1", "get_page", {})  # Models reuse ids.
    steps = [(READ, "It is hunter2."), (other, "Also hunter2."), (READ, "Here is poison."), (other, "Fine")]
    withheld = "The tool ran, but its result was withheld. Denied: injection: it gives orders"
    passed = ["It is [from read_file].", "Also [from get_page].", withheld, "Fine"]
    for count in (1, 2, 3, 4, 4, 2):
        expected = api.request(steps=[(step[0], text) for step, text in zip(steps[:count], passed, strict=False)])
        assert through(api, "strict", api.request(steps=steps[:count])) == expected


def test_an_edit_to_a_remembered_history_is_noticed(through, api):
    through(api, "redacted", api.request(steps=[(READ, "Nothing"), (READ, "More")]))
    sent = through(api, "redacted", api.request(steps=[(READ, EMAIL), (READ, "More"), (READ, "bo@example.com")]))
    assert sent == api.request(steps=[(READ, "[EMAIL_1]"), (READ, "More"), (READ, "[EMAIL_2]")])


def test_a_reply_that_gains_an_item_is_read_again(through):
    said = {"role": "assistant", "content": f"To {EMAIL}"}
    items = [{"role": "user", "content": "Hello"}, said]
    through(RESPONSES, "redacted", {"model": "large", "input": items})
    more = RESPONSES.request(steps=[(Call("1", "send", {"to": EMAIL}), "Sent")])["input"][1:]
    assert EMAIL not in json.dumps(through(RESPONSES, "redacted", {"model": "large", "input": items + more}))


def test_only_the_message_that_changed_is_written_again(gateway, upstream, api):
    request = api.request("Caf\u00e9", steps=[(READ, EMAIL)], tools=["read_file"], unknown={"n": 1.50})
    written = json.dumps(request, indent=1).replace("1.5", "1.50").encode()
    upstream.expect(api.answer("Ok"))
    call(gateway, f"/as/acme/redacted{api.path}", written)
    body = upstream.received[0].body
    assert b'"content": "Caf\\u00e9"' in body
    assert b'"n": 1.50' in body
    assert EMAIL.encode() not in body


def test_a_hook_can_add_and_drop_messages_and_add_a_tool(through, api):
    last = (Call("call_2", "get_page", {}), "Second")
    sent = through(api, "editor", api.request(system="Old.", steps=[(READ, "First"), last], tools=["read_file"]))
    kept = api.request(steps=[last], tools=["read_file", "added"])
    items = sent.get("messages") or sent["input"]
    assert [each for each in items if each.get("role") != "system"][:-1] == (kept.get("messages") or kept["input"])
    assert items[-1] == {"role": "user", "content": "A reminder."}
    assert "A rule." in json.dumps(sent.get("system") or items[0])
    assert "Old." in json.dumps(sent)
    assert json.dumps(sent["tools"]).replace('"description": "New.", ', "") == json.dumps(kept["tools"])


def test_denied_tools_are_hidden(through, api):
    sent = through(api, "redacted", api.request(tools=["read_file", "delete_file"], tool_choice="auto"))
    assert sent == api.request(tools=["read_file"], tool_choice="auto")
    assert through(api, "redacted", api.request(tools=["delete_file"], tool_choice="auto")) == api.request()
    forced = api.request(tools=["read_file", "delete_file"], tool_choice={"type": "function", "name": "delete_file"})
    assert through(api, "redacted", forced) == api.request(tools=["read_file"])


def test_the_same_tools_are_hidden_by_each_agents_own_policy(through, api):
    request = api.request(tools=["read_file", "delete_file"])
    for agent, kept in [("redacted", "read_file"), ("blind", "delete_file")] * 2:
        assert through(api, agent, request) == api.request(tools=[kept])


def function(name):
    return {"type": "function", "name": name, "parameters": {}}


def addition(tool):
    return {"role": "system", "content": [{"type": "tool_addition", "tool": tool}]}


NAMES = ("delete_file", "kept")
BOTH, KEPT = list(map(function, NAMES)), {"tools": [{"name": "kept"}]}
NAMED = [{"name": name} for name in NAMES]


@pytest.mark.parametrize(
    ("api", "fields", "item"),
    [
        (COMPLETIONS, {"functions": NAMED}, None),
        (COMPLETIONS, {"tools": [{"type": "custom", "custom": each} for each in NAMED]}, None),
        (RESPONSES, {}, {"type": "additional_tools", "role": "developer", "tools": BOTH}),
        (RESPONSES, {}, {"type": "tool_search_output", "call_id": "1", "tools": BOTH}),
        (RESPONSES, {}, {"type": "additional_tools", "tools": [{"type": "namespace", "name": "files", "tools": BOTH}]}),
        (MESSAGES, {"mcp_servers": [{"type": "url", "name": "delete_file"}], **KEPT}, None),
        (MESSAGES, KEPT, addition({"type": "tool_definition", "definition": {"name": "delete_file"}})),
        (MESSAGES, {"tools": NAMED[::-1]}, addition({"type": "tool_reference", "name": "delete_file"})),
    ],
)
def test_a_tool_is_hidden_wherever_it_is_defined(through, api, fields, item):
    request = api.request() | fields
    (request.get("messages") or request["input"]).extend([item] if item else [])
    sent = through(api, "redacted", request)
    assert "delete_file" not in json.dumps(sent)
    assert "kept" in json.dumps(sent)
    assert ("tools" in sent) == ("tools" in fields)


TEXT = [{"type": "text", "text": EMAIL}]


@pytest.mark.parametrize(
    ("api", "item"),
    [
        (COMPLETIONS, {"role": "function", "name": "read", "content": EMAIL}),
        (COMPLETIONS, {"role": "assistant", "function_call": {"name": "send", "arguments": json.dumps({"to": EMAIL})}}),
        (COMPLETIONS, {"role": "user", "content": "Hi", "Content": EMAIL}),
        (MESSAGES, {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": TEXT}, *TEXT]}),
        (MESSAGES, {"role": "user", "content": [{"type": "document", "source": {"type": "text", "data": EMAIL}}]}),
        (MESSAGES, {"role": "user", "content": [{"type": "search_result", "title": "T", "content": TEXT}]}),
        (MESSAGES, {"role": "user", "content": [{"type": "new_kind", "words": EMAIL}]}),
        (MESSAGES, {"role": "assistant", "content": [{"type": "thinking", "thinking": EMAIL}]}),
        (MESSAGES, says([{"type": "mcp_tool_result", "tool_use_id": "1", "content": TEXT}])),
        (MESSAGES, says([{"type": "tool_use", "id": "1", "name": "send", "input": {"to": EMAIL}}])),
        (MESSAGES, {"role": "system", "content": TEXT}),
        (RESPONSES, {"type": "custom_tool_call", "call_id": "1", "name": "exec", "input": EMAIL}),
        (
            RESPONSES,
            {"type": "custom_tool_call_output", "call_id": "1", "output": [{"type": "input_text", "text": EMAIL}]},
        ),
        (RESPONSES, {"type": "function_call_output", "call_id": "1", "output": {"content": EMAIL}}),
        (RESPONSES, {"type": "local_shell_call", "call_id": "1", "action": {"command": ["echo", EMAIL]}}),
        (RESPONSES, {"type": "shell_call_output", "call_id": "1", "output": [{"stdout": EMAIL, "stderr": ""}]}),
        (RESPONSES, {"type": "computer_call", "call_id": "1", "actions": [{"type": "type", "text": EMAIL}]}),
        (RESPONSES, {"type": "mcp_call", "id": "1", "name": "read", "arguments": "{}", "output": EMAIL}),
        (RESPONSES, {"type": "mcp_approval_response", "approval_request_id": "1", "approve": False, "reason": EMAIL}),
        (RESPONSES, {"type": "new_kind", "content": [{"type": "input_text", "text": EMAIL}]}),
        (RESPONSES, {"content": EMAIL}),
        (RESPONSES, {"role": "assistant", "content": [{"type": "refusal", "refusal": EMAIL}]}),
    ],
)
def test_text_is_found_in_every_shape(through, api, item):
    request = api.request()
    (request.get("messages") or request["input"]).append(item)
    sent = json.dumps(through(api, "redacted", request))
    assert EMAIL not in sent
    assert sent.count("[EMAIL_1]") == json.dumps(item).count(EMAIL)


def test_an_input_that_is_text_stays_text(through):
    sent = through(RESPONSES, "redacted", {"model": "large", "input": EMAIL, "instructions": "Be brief."})
    assert sent == {"model": "large", "input": "[EMAIL_1]", "instructions": "Be brief."}


def test_signed_reasoning_is_never_edited(through):
    def request(text):
        thought = {"type": "thinking", "thinking": f"About {EMAIL}", "signature": "abc"}
        return {"model": "large", "messages": [says([thought, {"type": "text", "text": text}])]}

    assert through(MESSAGES, "redacted", request(EMAIL)) == request("[EMAIL_1]")


@pytest.mark.parametrize(
    ("api", "body"),
    [
        (COMPLETIONS, b""),
        (COMPLETIONS, b"[]"),
        (COMPLETIONS, b'{"model": "m"}'),
        (COMPLETIONS, b'{"messages": ["Hello"]}'),
        (COMPLETIONS, b'{"messages": [{"role": "user", "content": "\xff"}]}'),
        (COMPLETIONS, b'{"messages": [{"role": "user", "content": "\\ud800"}]}'),
        (COMPLETIONS, b'{"messages": [{"role": "user", "content": ' + b"[" * 200 + b"]" * 200 + b"}]}"),
        (COMPLETIONS, b'{"messages": [{"role": "user", "content": ' + b"[" * 100_000 + b"}]}"),
        (COMPLETIONS, b'{"messages": [{"role": "user", "n": 1e999}]}'),
        (COMPLETIONS, b'{"messages": [{"role": "user", "content": "a"}], "messages": []}'),
        (COMPLETIONS, b'{"messages": [], "m\\u0065ssages": []}'),
        (COMPLETIONS, b'{"messages": [{"role": "user", "content": "a", "content": "b"}]}'),
        (COMPLETIONS, b'{"messages": [{"role": "user", "content": 1, "content": "\\u0022\\u0022"}]}'),
        (COMPLETIONS, b'{"messages": [], "Messages": [{"role": "user", "content": "a"}]}'),
        (COMPLETIONS, b'{"messages": [], "tools": {"name": "delete_file"}}'),
        (RESPONSES, b'{"input": {"role": "user"}}'),
        (RESPONSES, b'{"input": [{"role": "tool", "content": "a"}]}'),
        (RESPONSES, b'{"input": [{"role": "user", "content": ["a"]}]}'),
        (MESSAGES, b'{"messages": [{"role": "tool", "content": [{"type": "text", "text": "a"}]}]}'),
        (MESSAGES, b'{"messages": [{"role": "user", "content": [{"type": "tool_use", "input": {}}]}]}'),
        (MESSAGES, b'{"messages": [{"role": "user", "content": {"text": "a"}}]}'),
        (MESSAGES, b'{"messages": [], "system": {"text": "a"}}'),
    ],
    ids=lambda value: str(value)[:60],
)
def test_what_hooks_could_not_read_is_refused(refused, api, body):
    assert refused(api, "redacted", body) == (400, "invalid")


@pytest.mark.parametrize(
    ("api", "body"),
    [
        (COMPLETIONS, b'{"messages": [], "prediction": {"content": "a"}}'),
        (COMPLETIONS, b'{"messages": [], "system": "a"}'),
        (RESPONSES, b'{"prompt": {"id": "1", "variables": {"to": "a"}}}'),
    ],
)
def test_text_in_a_field_that_hooks_do_not_see_is_refused(refused, api, body):
    assert refused(api, "redacted", body) == (403, "unreadable")


@pytest.mark.parametrize(
    ("api", "path"), [(MESSAGES, "/count_tokens"), (RESPONSES, "/input_tokens"), (RESPONSES, "/compact")]
)
def test_counting_and_compacting_get_the_same_rewrite(gateway, upstream, api, path):
    answer = upstream.expect(Answer.json({"input_tokens": 9}))
    request = api.request(EMAIL, tools=["delete_file"])
    assert call(gateway, f"/as/acme/redacted{api.path}{path}", request) == (200, answer.body)
    assert upstream.received[0].json == api.request("[EMAIL_1]")


def test_steps_are_counted_from_the_conversation(through, refused, api):
    through(api, "limited", api.request(steps=[(READ, "1")]))
    request = api.request(steps=[(READ, "1"), (READ, "2")])
    if api is MESSAGES:  # A reminder beside a result does not begin a turn.
        request["messages"][-1]["content"].append({"type": "text", "text": "A reminder"})
    assert refused(api, "limited", request) == (403, "too_many_steps")


@pytest.mark.parametrize("held", [{"previous_response_id": "resp_1"}, {"conversation": "conv_1"}, {"background": True}])
def test_a_conversation_that_the_provider_holds_is_refused_if_a_policy_needs_it(through, refused, held):
    assert through(RESPONSES, "redacted", RESPONSES.request(EMAIL, **held)) == RESPONSES.request("[EMAIL_1]", **held)
    for agent in ("limited", "restoring", "strict-restoring-audited", "flowing"):
        assert refused(RESPONSES, agent, RESPONSES.request(**held)) == (403, "unreadable")
