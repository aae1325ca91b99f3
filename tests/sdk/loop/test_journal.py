"""Resuming a conversation from its journal."""

import asyncio
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tenterhook import AgentLoop, Compaction, ConfigError, TurnFailed, TurnInterrupted
from tenterhook.testing import ScriptedModel
from tests.support.agents import says, user

FORMAT_1 = (Path(__file__).parent / "journal_format_1.jsonl").read_bytes()
HISTORY = [user("They said hello."), user("Zürich?"), says("Yes")]
NEW = [user("more"), says("ok")]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal.jsonl"


def resume(path, **options):
    return AgentLoop(ScriptedModel(["ok"] * 9), journal=path, **options)


@pytest.mark.parametrize(
    "saved",
    [
        FORMAT_1,
        FORMAT_1[:-1],
        b"\xef\xbb\xbf" + FORMAT_1,
        FORMAT_1.replace(b"\n", b"\r\n\r\n"),
        FORMAT_1.replace(b"\n", b"\r"),
    ],
    ids=["clean", "no last newline", "byte-order mark", "CRLF and blank lines", "CR"],
)
async def test_format_1_is_read_and_continued(path, saved):
    path.write_bytes(saved)
    loop = resume(path)
    assert (loop.session_id, loop.history) == ("trip-42", HISTORY)
    await loop.turn("more")
    assert resume(path).history == HISTORY + NEW


def test_a_new_process_resumes_the_conversation(path):
    code = f"""if True:
        import asyncio, os
        from tenterhook import AgentLoop
        from tenterhook.testing import ScriptedModel
        asyncio.run(AgentLoop(ScriptedModel(["Hello"]), journal={str(path)!r}, session_id="trip-42").turn("Hi"))
        os._exit(0)
    """
    subprocess.run([sys.executable, "-c", code], check=True)
    assert path.read_bytes().splitlines() == FORMAT_1.splitlines()[:2]
    assert path.stat().st_mode & 0o077 == 0
    assert resume(path).history == [user("Hi"), says("Hello")]


async def test_a_journal_torn_at_any_byte_loses_only_its_last_line(path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda file: None)
    after_lines = [[], [], [user("Hi"), says("Hello")], HISTORY[:1], HISTORY]
    for size in range(len(FORMAT_1)):
        path.write_bytes(FORMAT_1[:size])
        await resume(path).turn("more")
        assert resume(path).history == after_lines[FORMAT_1[: size + 1].count(b"\n")] + NEW


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        (FORMAT_1.replace(b'"format": 1', b'"format": 2'), ":1: this journal has format 2"),
        (FORMAT_1.replace(b'{"replace"', b'{"repl'), ":3: this line of the journal is damaged"),
        (FORMAT_1 + b'{"append": [{"role": "tool"}]}\n', ":5: a tool result has no call"),
        (b"my notes", ":1: this is not a Tenterhook journal"),
        (FORMAT_1.decode().encode("utf-16"), "in UTF-8"),
    ],
    ids=["newer", "damaged", "unpaired", "another file", "UTF-16"],
)
def test_a_file_that_cannot_be_resumed_is_refused_and_left_alone(path, saved, expected):
    path.write_bytes(saved)
    with pytest.raises(ConfigError, match=expected):
        resume(path)
    assert path.read_bytes() == saved


def test_a_wrong_place_or_session_is_refused(path):
    with pytest.raises(ConfigError, match="cannot open"):
        resume(path / "below")
    path.write_bytes(FORMAT_1)
    with pytest.raises(ConfigError, match="trip-42"):
        resume(path, session_id="another")


async def test_a_compaction_is_resumed(path):
    loop = resume(path, compaction=Compaction(over=3, keep=2))
    for _ in range(3):
        await loop.turn("more")
    assert (len(loop.history), resume(path).history) == (5, loop.history)


async def test_a_second_writer_is_refused(path):
    first, second = resume(path), resume(path)
    await first.turn("more")
    assert "someone else" in str((await second.turn("other")).error)
    assert (second.history, resume(path).history) == ([], NEW)


async def test_a_failed_write_commits_nothing(path, monkeypatch):
    def full(file):
        raise OSError("No space left on device")

    loop = resume(path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert isinstance(await loop.turn("lost"), TurnFailed)
    await loop.turn("more")
    assert loop.history == resume(path).history == NEW


async def test_an_interruption_during_a_write_leaves_history_and_journal_agreeing(path, monkeypatch):
    writing, interrupted = threading.Event(), threading.Event()
    monkeypatch.setattr(os, "fsync", lambda file: (writing.set(), interrupted.wait(30)))
    loop = resume(path)
    turn = asyncio.create_task(loop.turn("more"))
    await asyncio.to_thread(writing.wait)
    loop.interrupt()
    interrupted.set()
    assert await turn == TurnInterrupted(NEW)
    assert loop.history == resume(path).history == NEW


async def test_a_uuid_in_upper_case_resumes_the_same_session(path):
    session_id = "0a0a0a0a-0000-4000-8000-00000000000a"
    await resume(path, session_id=session_id).turn("more")
    assert resume(path, session_id=session_id.upper()).history == NEW
