import gzip
import json
import os

import pytest
from click.testing import CliRunner

from tenterhook import ConfigError
from tenterhook_service.cli import main
from tenterhook_service.replay.conversations import read_conversations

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
        (LINE.replace("assistant", "assistant ").encode(), 'message 2 has an unknown "role"; did you mean assistant'),
        (LINE.encode("utf-16"), "not UTF-8"),
        (b"[" * 100_000, "not JSON"),
        (b'{"messages": [{}]}', 'message 1 has no "role"'),
    ],
    ids=range(5),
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
    assert fired["pre_tool_call"] == call | {"LoopCount": 0}
    assert fired["on_tool_result"] == fired["post_tool_call"] == call | {"Result": "done"}


@pytest.mark.parametrize("older", [None, "auto", {"name": None, "arguments": None}])
def test_a_function_call_that_names_no_function_is_no_call(tmp_path, older):
    message = {"role": "assistant", "content": "Hello", "function_call": older}
    (path := tmp_path / "older.jsonl").write_text(json.dumps({"messages": [message]}))
    assert [point for point, _ in events(path)][-1] == "post_llm_call"


def test_a_pipe_is_refused_rather_than_replayed_as_nothing(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    result = CliRunner().invoke(main, ["replay", str(pipe), "--dry-run"])
    assert result.exit_code == 1
    assert "cannot be a pipe" in result.output
