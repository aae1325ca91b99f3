import gzip
import json
import os

import pytest
from click.testing import CliRunner

from tenterhook import ConfigError, Denied
from tenterhook.testing import fire, load
from tenterhook_service.cli import main
from tenterhook_service.replay.conversations import read_conversations
from tests.support.agents import calls, result, says, user

LINE = '{"model": "m", "messages": [{"role": "user", "content": "é"}, {"role": "assistant", "content": "b"}]}'


def events(path):
    return [event for conversation in read_conversations(path) for event in conversation.events()]


def test_a_file_reads_the_same_however_it_was_saved(tmp_path):
    (clean := tmp_path / "clean.jsonl").write_text(f"{LINE}\n{LINE}\n", "utf-8")
    saved = f"\ufeff{LINE.replace('messages', 'Messages').replace('user', 'User')}\r\n\r\n  \r\n{LINE}".encode()
    (other := tmp_path / "other.JSONL.GZ").write_bytes(gzip.compress(saved))
    assert events(other) == events(clean)
    assert [point for point, _ in events(clean)].count("pre_llm_call") == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{LINE}\n{LINE},".encode(), "bad.jsonl:2: not JSON"),
        (LINE.encode("utf-16"), "not UTF-8"),
        (b"[" * 100_000, "not JSON"),
    ],
    ids=range(3),
)
def test_a_bad_line_is_named(tmp_path, text, cause):
    (path := tmp_path / "bad.jsonl").write_bytes(text)
    with pytest.raises(ConfigError, match=cause):
        events(path)


@pytest.mark.parametrize(
    ("asks", "answer", "call_id"),
    [
        (
            {"role": "assistant", "function_call": {"name": "refund", "arguments": '{"amount": 5}'}},
            {"role": "function", "name": "refund", "content": "done"},
            "",
        ),
        (
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "t", "name": "refund", "input": {"amount": 5}}],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": "done"}]},
            "t",
        ),
    ],
    ids=["function_call", "tool_use"],
)
def test_other_forms_of_a_tool_call_fire_the_tool_points(tmp_path, asks, answer, call_id):
    (path := tmp_path / "older.jsonl").write_text(json.dumps({"messages": [asks, answer]}))
    call, fired = {"ToolName": "refund", "ToolCallID": call_id, "Arguments": {"amount": 5}}, dict(events(path))
    assert fired["pre_tool_call"] == call | {"LoopCount": 0, "Messages": [asks]}
    assert fired["post_tool_call"] == call | {"Result": "done"}
    assert fired["on_tool_result"] == call | {"Result": "done", "Messages": [asks]}


@pytest.mark.parametrize("older", [None, "auto", {"name": None, "arguments": None}])
def test_a_function_call_that_names_no_function_is_no_call(tmp_path, older):
    message = {"role": "assistant", "content": "Hello", "function_call": older}
    (path := tmp_path / "older.jsonl").write_text(json.dumps({"messages": [message]}))
    assert [point for point, _ in events(path)][-1] == "post_llm_call"


def test_a_pipe_is_refused_rather_than_replayed_as_nothing(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    told = CliRunner().invoke(main, ["replay", str(pipe), "--dry-run"])
    assert told.exit_code == 1
    assert "cannot be a pipe" in told.output


ASKED = [user("Refund me"), calls("refund", amount=5), result("refund", "paid"), says("Done")]
SYSTEM, TOOL = {"role": "system", "content": "Be brief."}, {"name": "refund", "parameters": {}}
WHOLE = {"model": "m", "messages": [SYSTEM, *ASKED]}
USE = {"type": "tool_use", "id": "t", "name": "refund", "input": {"amount": 5}}
RESULT = user([{"type": "tool_result", "tool_use_id": "t", "content": "paid"}])
ITEMS = [
    user("Refund me"),
    {"type": "reasoning", "summary": []},
    {"type": "function_call", "call_id": "c", "name": "refund", "arguments": '{"amount": 5}'},
    {"type": "function_call_output", "call_id": "c", "output": "paid"},
]
SHARE_GPT = [
    {"from": "human", "value": "Refund me"},
    {"from": "function_call", "value": '{"name": "refund", "arguments": {"amount": 5}}'},
    {"from": "observation", "value": "paid"},
    {"from": "gpt", "value": "Done"},
]


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def entry(message, **more):
    return {"type": message["role"], "sessionId": "s", "uuid": "u", "message": message, **more}


LAYOUTS = {
    "an array": json.dumps([WHOLE]),
    "a pretty array": json.dumps([WHOLE], indent=2),
    "a pretty conversation": json.dumps(WHOLE, indent=2),
    "a bare list": json.dumps(WHOLE["messages"]),
    "a pretty bare list": json.dumps(WHOLE["messages"], indent=2),
    "a message on each line": lines(*WHOLE["messages"]),
    "a batch": lines({"custom_id": "1", "url": "/v1/chat/completions", "body": WHOLE}),
    "a log": lines({"request": {"messages": [SYSTEM, *ASKED[:-1]]}, "response": {"choices": [{"message": ASKED[-1]}]}}),
    "ShareGPT": json.dumps([{"system": "Be brief.", "conversations": SHARE_GPT}], indent=2),
    "Anthropic": lines(
        {"system": [{"type": "text", "text": "Be brief."}], "messages": [ASKED[0], says([USE]), RESULT, ASKED[-1]]}
    ),
    "Responses": lines(
        {"instructions": "Be brief.", "input": [*ITEMS, says([{"type": "output_text", "text": "Done"}])]}
    ),
    "Claude Code": lines(
        {"type": "summary", "summary": "A refund", "leafUuid": "u"},
        entry(ASKED[0]),
        entry(says([{"type": "thinking", "thinking": "Hmm"}]) | {"id": "m1", "model": "m"}),
        entry(says([USE]) | {"id": "m1"}),
        {"type": "progress", "sessionId": "s"},
        entry(RESULT),
        entry(says([{"type": "text", "text": "Done"}]) | {"id": "m2"}),
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_calls(tmp_path, layout):
    (path := tmp_path / "log.json").write_text(LAYOUTS[layout], newline="\r\n")
    [conversation] = read_conversations(path)
    fired = list(conversation.events())
    step = ["pre_llm_call", "on_llm_response", "post_llm_call"]
    assert [point for point, _ in fired] == [
        "on_session_start",
        *step,
        "pre_tool_call",
        "on_tool_result",
        "post_tool_call",
        *step,
    ]
    ran = dict(fired)["post_tool_call"]
    assert (ran["ToolName"], ran["Arguments"], ran["Result"]) == ("refund", {"amount": 5}, "paid")
    assert fired[0][1]["SystemPrompt"] == ("" if layout == "Claude Code" else "Be brief.")
    assert not conversation.unread


def test_a_request_with_no_reply_older_functions_and_a_custom_call_are_read(tmp_path):
    custom = {
        "role": "assistant",
        "tool_calls": [{"id": "c", "type": "custom", "custom": {"name": "sql", "input": "DROP"}}],
    }
    (path := tmp_path / "log.jsonl").write_text(lines({"messages": [custom]}, {"input": "Hi", "functions": [TOOL]}))
    fired = dict(events(path))
    assert (fired["pre_tool_call"]["ToolName"], fired["pre_tool_call"]["Arguments"]) == ("sql", {"input": "DROP"})
    tools = [{"type": "function", "function": TOOL}]
    assert fired["pre_llm_call"] == {"Model": "", "Messages": [user("Hi")], "LoopCount": 0, "Tools": tools}


def test_a_mistake_in_a_pretty_file_is_placed(tmp_path):
    (path := tmp_path / "log.json").write_text('\n[\n {"messages": []},\n {"messages":\n  [}\n]')
    with pytest.raises(ConfigError, match=r"log.json:5: not JSON"):
        events(path)


def dry_run(tmp_path, text, policy, *flags):
    (tmp_path / "log.jsonl").write_text(text)
    (tmp_path / "policy.toml").write_text(f"[[policy]]\ntimeout = 30\n{policy}")
    arguments = ["replay", str(tmp_path / "log.jsonl"), "--dry-run", "--config", str(tmp_path / "policy.toml")]
    return CliRunner().invoke(main, [*arguments, *flags])


DENY, ASK = (f'use = "tools"\n{key} = ["refund"]\n' for key in ("deny", "ask"))


def test_the_report_counts_what_it_could_not_read_and_names_the_first(tmp_path):
    text = lines(WHOLE, {"messages": [user([{"type": "hologram"}])]}, {"prompt": "Hi"}, {"input": [{"type": "new"}]})
    assert json.loads(dry_run(tmp_path, text, DENY, "--json").stdout)["unread"] == {
        "count": 3,
        "first": {"line": 2, "what": "a part of type 'hologram'"},
    }
    told = dry_run(tmp_path, text, DENY)
    assert told.exit_code == 0
    assert "Could not read 3 part(s) of the file. The first, on line 2: a part of type 'hologram'" in told.output
    assert dry_run(tmp_path, text, DENY, "--fail-on", "ask").exit_code == 1
    assert 'line 1: a record with no "messages"' in dry_run(tmp_path, lines({"prompt": "Hi"}), DENY).output


@pytest.mark.parametrize(
    ("bad", "cause"),
    [({"role": "assistant "}, 'an unknown "role"; did you mean assistant'), ({}, 'no "role"')],
)
def test_a_bad_message_is_reported_and_costs_only_its_own_conversation(tmp_path, bad, cause):
    text = lines(WHOLE, {"messages": [SYSTEM, bad]}, WHOLE)
    report = json.loads(dry_run(tmp_path, text, DENY, "--json").stdout)
    assert (report["points"]["pre_tool_call"]["denied"], report["unread"]["first"]["line"]) == (2, 2)
    assert f"message 2 has {cause}" in report["unread"]["first"]["what"]
    assert "cannot vouch for 1 record" in dry_run(tmp_path, text, DENY, "--fail-on", "ask").output


@pytest.mark.parametrize(
    ("policy", "fails_on"),
    [
        (DENY, "deny"),
        (ASK, "ask"),
        (DENY + 'mode = "shadow"', "deny"),
        ('use = "redact"\npatterns = {a = "Done"}\npoints = ["on_llm_response"]', "rewrite"),
    ],
)
def test_fail_on_gates_only_the_outcomes_that_it_names(tmp_path, policy, fails_on):
    statuses = {
        each: dry_run(tmp_path, lines(WHOLE), policy, "--fail-on", each).exit_code
        for each in ("deny", "ask", "rewrite")
    }
    assert statuses == {"deny": 0, "ask": 0, "rewrite": 0, fails_on: 3}


def test_a_lines_own_ids_are_used(tmp_path):
    rule = (
        'use = "rule"\npoint = "pre_tool_call"\ncode = "mine"\norgs = ["t-*"]\nwhen = "agent_id + session_id == \'ab\'"'
    )
    text = lines(WHOLE, WHOLE | {"org_id": "t-1", "agent_id": "a", "session_id": "b"})
    [refusal] = json.loads(dry_run(tmp_path, text, rule, "--json").stdout)["refusals"]
    assert (refusal["cause"], refusal["count"], refusal["first_line"]) == ("mine", 1, 2)
    assert "log.jsonl:1: org_id must be" in dry_run(tmp_path, lines(WHOLE | {"org_id": "x" * 200}), rule).output


def test_hooks_know_a_dry_run_and_a_test_loads_the_same_file(tmp_path):
    (tmp_path / "noting_hooks.py").write_text(
        "from tenterhook import Denied, Hooks\nhooks = Hooks()\n@hooks.on_session_start(timeout=30)\n"
        "def note(event):\n    raise Denied(f'dry_run_{event.dry_run}')\n"
    )
    (tmp_path / "log.jsonl").write_text(lines(WHOLE))
    (config := tmp_path / "tenterhook.toml").write_text(f'hooks = "noting_hooks.py"\n[[policy]]\n{DENY}')
    assert (
        "dry_run_True"
        in CliRunner()
        .invoke(main, ["replay", str(tmp_path / "log.jsonl"), "--dry-run", "--config", str(config)])
        .output
    )
    for point, code in (("on_session_start", "dry_run_False"), ("pre_tool_call", "tool_not_allowed")):
        with pytest.raises(Denied, match=code):
            fire(load(config), point, {"ToolName": "refund"})
    config.write_text('[[policy]]\nuse = "tool"')
    with pytest.raises(ConfigError, match=r"tenterhook.toml:2: unknown policy 'tool'; did you mean tools"):
        load(config)
