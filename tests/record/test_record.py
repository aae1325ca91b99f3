"""The record, through real front ends and workers, on SQLite and PostgreSQL."""

import gzip
import json
import random
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tenterhook import Client, ConfigError, Denied
from tenterhook_service.record.database import database_at
from tenterhook_service.record.timeline import MISSING
from tests.record.conftest import Recording
from tests.support.waiting import until

slow = pytest.mark.slow
EMAIL = "ada@example.com"
POLICIES = """
[[policy]]
use = "redact"
[[policy]]
use = "tools"
deny = ["cancel"]
ask = ["refund"]
approver = "operator"
[[policy]]
use = "models"
name = "trial"
mode = "shadow"
deny = ["gpt-4o"]
"""
SHORTEN = """
@hooks.pre_tool_call
def shorten(event):
    return {"Arguments": event.arguments | {"note": "short"}} if "note" in event.arguments else None
"""


def said(role, content):
    return {"role": role, "content": content}


def talk(session, turns, messages=None):
    """Each turn is a request and its reply. Returns the messages."""
    messages = messages or []
    for turn in turns:
        messages += [said("user", f"question {turn}")]
        session.fire("pre_llm_call", {"Model": "gpt-4o", "Messages": messages})
        session.fire("on_llm_response", {"Message": (reply := said("assistant", f"answer {turn}"))})
        messages += [reply]
    return messages


def eventful(client, org_id="acme", session_id="s"):
    """Five calls: a request, its reply, and three tool calls of which one is denied and one needs approval."""
    session = client.session(org_id=org_id, agent_id="support", session_id=session_id)
    messages = [said("user", f"I am {EMAIL} \0 é")]
    session.fire("pre_llm_call", {"Model": "gpt-4o", "Messages": messages})
    calls = [
        {"id": name, "type": "function", "function": {"name": name, "arguments": "{}"}}
        for name in ("cancel", "refund", "note")
    ]
    session.fire("on_llm_response", {"Message": (reply := said("assistant", None) | {"tool_calls": calls})})
    session.emit("post_llm_call", {"Model": "gpt-4o", "InputTokens": 1000, "OutputTokens": 100, "Message": reply})
    for name, arguments in {
        "cancel": {"id": 2**63},
        "refund": {"to": EMAIL},
        "note": {"note": f"long, {EMAIL}"},
    }.items():
        with suppress(Denied):
            session.fire("pre_tool_call", {"ToolName": name, "ToolCallID": name, "Arguments": arguments})
    session.emit("post_tool_call", {"ToolName": "note", "Result": EMAIL, "Error": EMAIL})
    client.flush()
    return session


@slow
def test_a_session_holds_what_happened_and_nothing_that_redact_removed(recording):
    recording.configure(POLICIES, hooks=SHORTEN)
    fleet = recording.fleet
    fleet.worker(wait=False)
    hidden, front_end = fleet.front_end(wait=False), fleet.front_end("--dashboard-payloads")
    with Client(front_end.target, timeout=60) as client:
        eventful(client)
    (approval,) = json.loads(recording.run("approvals", "list", "--json"))
    recording.run("approvals", "reject", approval["id"], "--by", "operator-1", "--reason", "too much")
    until(lambda: "too much" in recording.all_text() and "trial" in recording.all_text())
    recording.has(calls=5)

    assert "example.com" not in recording.all_text()
    (listed,) = json.loads(recording.run("sessions", "list", "--denied", "--json"))
    assert [listed[name] for name in ("session_id", "calls", "denials", "input_tokens", "dollars")] == [
        "s",
        5,
        1,
        1000,
        0.0035,
    ]
    shown = recording.run("sessions", "show", "--session", "s")
    for line in (
        r"user> I am [EMAIL_1] \x00 é",
        "pre_llm_call gpt-4o: in shadow mode, denied",
        "pre_tool_call cancel: denied",
        'arguments: {"id": 9223372036854775808}',
        "pre_tool_call refund: asked",
        "- long, [EMAIL_1]",
        "+ short",
        "usage gpt-4o: 1,000 tokens in, 100 out, $0.0035",
        "tool note failed",
        "refund rejected operator-1 too much",
    ):
        assert line in shown
    denial = next(each for each in recording.entries("s") if each.get("tool_name") == "cancel")
    assert denial["revision"] in front_end.log or denial["revision"] in recording.run("status")

    assert front_end.ask(f"/api/search?q={denial['event_id']}")[1]["events"][0]["session_id"] == "s"
    assert [front_end.ask(f"/api/search?q={name}")[1]["is_org"] for name in ("acme", "s")] == [True, False]
    assert front_end.ask("/api/sessions?org=acme&denied=1")[1]["sessions"][0]["calls"] == 5
    whole, bare = (json.dumps(each.ask("/api/session?org=acme&id=s")[1]) for each in (front_end, hidden.ready()))
    assert [(text in whole, text in bare) for text in ("I am", "long,", "tool_not_allowed", "shorten")] == [
        (True, False)
    ] * 2 + [(True, True)] * 2
    assert [
        front_end.ask(f"/api/{path}")[0] for path in ("session?org=b&id=s", "session?id=s", "sessions?after=x")
    ] == [404, 400, 400]

    (fleet.directory / "export.jsonl").write_text(recording.run("sessions", "export"))
    (fleet.directory / "new.toml").write_text('[[policy]]\nuse = "tools"\ndeny = ["note"]\nask = ["refund"]\n')
    assert "0 of 6 recorded verdicts would change" in recording.run("replay", "export.jsonl", "--dry-run")
    report = json.loads(recording.run("replay", "export.jsonl", "--dry-run", "--config", "new.toml", "--json"))
    assert [(each["was"], each["now"], each["first_session"]) for each in report["changed_verdicts"]] == [
        ("denied", "allowed", "s"),
        ("allowed", "denied", "s"),
    ]


@slow
def test_recorded_conversations_come_back_equal_while_workers_are_killed(recording, traces):
    recording.configure()
    fleet, lines = recording.fleet, gzip.decompress(traces.read_bytes()).splitlines()
    conversations = [json.loads(line) | {"session_id": f"session-{number}"} for number, line in enumerate(lines)]
    (fleet.directory / "all.jsonl").write_text("".join(json.dumps(each) + "\n" for each in conversations))
    workers = [fleet.worker("--lease-ms", 1000, wait=False) for _ in range(2)]
    targets = ",".join(each.ready().target for each in [fleet.front_end(wait=False) for _ in range(2)])
    chance, kills = random.Random(1), 0
    with ThreadPoolExecutor() as pool:
        replaying = pool.submit(recording.run, "replay", "all.jsonl", "--target", targets, "--timeout", 60, "--json")
        while not replaying.done():
            finished = fleet.count("finished")
            until(lambda finished=finished: fleet.count("finished") > finished + 700 or replaying.done())
            (worker := chance.choice(workers)).kill()
            worker.start()
            kills += 1
    points = json.loads(replaying.result())["points"]
    fleet.drained()
    if fleet.dead_letters():  # A worker that is killed while it runs a suspect's pair alone blames that pair.
        recording.run("dead", "retry", "--all")
    recording.has(calls=sum(each["calls"] for point, each in points.items() if not point.startswith("post_")))

    exported = {each["session_id"]: (each["model"], each["messages"]) for each in recording.exported()}
    assert exported == {each["session_id"]: (each["model"], each["messages"]) for each in conversations}
    assert recording.query("SELECT count(*) FROM tenterhook_entries") == [
        (sum(each["calls"] for each in points.values()),)
    ]
    size = sum(map(len, lines))
    print(f"{kills} kills; the database is {recording.size() / size:.2f} times the conversations")
    assert kills >= 2
    assert recording.size() <= 3 * size


@slow
def test_redis_carries_each_message_once_and_a_dropped_event_shows_as_a_gap(on_sqlite):
    on_sqlite.configure()
    fleet = on_sqlite.fleet
    front_end = fleet.front_end("--max-queued", 200)
    with Client(front_end.target, timeout=60) as client:
        session, long = client.session(org_id="acme", agent_id="a", session_id="s"), "x" * 2000
        messages = talk(session, [f"{turn} {long}" for turn in range(101)])
        until(lambda: front_end.metric("tenterhook_events_dropped_total") == 2)
        assert fleet.count("bytes") < 2 * len(json.dumps(messages))
        fleet.worker()
        on_sqlite.has(calls=200)
        talk(session, ["last"], messages)
    on_sqlite.has(calls=202)
    assert [each["missing"] for each in on_sqlite.entries("s") if each["kind"] == "gap"] == [2]
    assert on_sqlite.exported()[0]["messages"] == [*messages[:199], MISSING, MISSING, *messages[201:]]
    assert "2 message(s) were dropped" in fleet.run("sessions", "export").stderr


@slow
def test_a_trimmed_history_and_a_sub_agent_on_two_front_ends(on_sqlite):
    on_sqlite.configure()
    fleet = on_sqlite.fleet
    fleet.worker(wait=False)
    front_ends, whole = [fleet.front_end(wait=False) for _ in range(2)], [said("system", "Be brief.")]
    for turn in range(6):
        with Client(front_ends[turn % 2].ready().target, timeout=60) as client:
            session = client.session(org_id="acme", agent_id="a", session_id="s")
            whole += talk(session, [turn], whole[:1] + whole[1:][-4:])[-2:]
            if turn == 3:
                inner = talk(session, ["inner", "inner"], [said("system", "Search.")])
    on_sqlite.has(calls=16)
    assert [each["messages"] for each in on_sqlite.exported()] == [inner, whole]
    assert on_sqlite.query("SELECT count(*) FROM tenterhook_bodies") == [(len(whole) + 3,)]


@slow
def test_while_the_database_is_down_its_events_wait(fleet, postgres):
    recording = Recording(fleet, postgres.new_database().replace("test@", "test:hunter2@"))
    recording.configure()
    worker, front_end = fleet.worker(wait=False), fleet.front_end()
    with Client(front_end.target, timeout=60) as client:
        session = client.session(org_id="acme\0", agent_id="a", session_id="s")
        messages = talk(session, range(2))
        recording.has(calls=4)
        postgres.stop()
        try:
            talk(session, range(2, 5), messages)
            worker.logged("cannot be opened.*its events wait in the queue")
            errors = fleet.run("sessions", "list", status=1).stderr + json.dumps(front_end.ask("/api/sessions"))
            assert fleet.count("events") == 6
        finally:
            postgres.start()
    recording.has(calls=10)
    assert (recording.exported()[0]["messages"], fleet.dead_letters()) == (messages, [])
    assert errors.count("cannot be opened") == 2
    assert "hunter2" not in errors + worker.log


FAILS = """
@hooks.post_tool_call(attempts=1)
def fails(event):
    raise LookupError
"""


@slow
def test_erase_removes_a_session_or_an_org_and_the_queue_does_not_bring_it_back(recording):
    recording.configure(POLICIES, hooks=FAILS)
    fleet, names = recording.fleet, [("acme", "gone-1"), ("acme", "kept"), ("gone-org", "a"), ("gone-org", "kept")]
    worker, front_end = fleet.worker(), fleet.front_end()
    with Client(front_end.target, timeout=60) as client:
        for org_id, session_id in names:
            eventful(client, org_id, session_id)
        recording.has(calls=20)
        worker.terminate()
        for org_id, session_id in names:  # These are still queued.
            eventful(client, org_id, session_id)
        until(lambda: front_end.metric("tenterhook_events_enqueued_total", point="on_verdict") >= 48)

        assert "give --org" in fleet.run("erase", "--session", "kept", "--yes", status=1).stderr
        assert "empty" in fleet.run("erase", "--org", "acme", "--session", "", "--yes", status=2).stderr
        assert "Aborted" in fleet.run("erase", "--session", "gone-1", input="n\n", status=1).stderr
        printed = recording.run("erase", "--session", "gone-1", input="y\n")
        assert all(text in printed for text in ("1 dead letter(s)", "1 approval(s)", "1 session(s)", "audit file"))
        assert "2 session(s)" in recording.run("erase", "--org", "gone-org", "--yes")
        fleet.worker()
        recording.has(calls=10)
        left = recording.all_text() + recording.run("approvals", "list", "--json") + json.dumps(fleet.dead_letters())
        assert ("gone-" in left, len(fleet.dead_letters())) == (False, 2)
        if path := recording.database.path:
            assert b"gone-" not in b"".join(each.read_bytes() for each in path.parent.iterdir())
        until(lambda: not fleet.redis.client.exists(fleet.key("erased")))

        talk(client.session(org_id="gone-org", agent_id="a"), ["afterwards"])
        recording.has(calls=12)


@slow
def test_keep_days_holds_for_each_org_and_after_a_change(recording):
    recording.configure(keys="[policy.per_org.brief]\nkeep_days = 2")
    fleet = recording.fleet
    worker, front_end = fleet.worker(wait=False), fleet.front_end()
    with Client(front_end.target, timeout=60) as client:
        for org_id, days in (("acme", 1), ("acme", 3), ("acme", 31), ("brief", 1), ("brief", 3)):
            talk(client.session(org_id=org_id, agent_id="a", session_id=str(days)), [org_id])
    recording.has(calls=10)
    recording.query("UPDATE tenterhook_sessions SET last_us = last_us - CAST(session_id AS BIGINT) * 86400000000")

    def kept():
        return sorted(map(tuple, recording.query("SELECT org_id, session_id FROM tenterhook_sessions")))

    worker.terminate()
    fleet.worker()
    until(lambda: kept() == [("acme", "1"), ("acme", "3"), ("brief", "1")])
    recording.configure(keys="keep_days = 0.5")
    until(lambda: kept() == [])
    assert (
        recording.query("SELECT * FROM tenterhook_entries") == recording.query("SELECT * FROM tenterhook_bodies") == []
    )


@slow
def test_an_orgs_own_database_is_read_purged_and_erased(on_sqlite):
    fleet, own = on_sqlite.fleet, Recording(on_sqlite.fleet, "sqlite:///own.db")
    on_sqlite.configure(keys=f'[policy.per_org.apart]\nurl = "{own.url}"')
    fleet.worker(wait=False)
    front_end = fleet.front_end()
    with Client(front_end.target, timeout=60) as client:
        for org_id, session_id in (("acme", "s"), ("apart", "s"), ("apart", "old"), ("moved", "m")):
            talk(client.session(org_id=org_id, agent_id="a", session_id=session_id), [org_id])
    on_sqlite.has(calls=4)
    own.has(calls=4)
    listed = json.loads(on_sqlite.run("sessions", "list", "--json"))
    assert [each["org_id"] for each in listed] == ["moved", "apart", "apart", "acme"]
    assert len(on_sqlite.exported()) == 4
    assert on_sqlite.entries("old")
    assert "several orgs" in fleet.run("erase", "--session", "s", "--yes", status=1).stderr

    own.query("UPDATE tenterhook_sessions SET last_us = 0 WHERE session_id = 'old'")
    on_sqlite.configure(keys="".join(f'[policy.per_org.{each}]\nurl = "{own.url}"\n' for each in ("apart", "moved")))
    until(lambda: own.query("SELECT session_id FROM tenterhook_sessions") == [("s",)])
    on_sqlite.run("erase", "--org", "moved", "--yes")
    assert on_sqlite.query("SELECT org_id FROM tenterhook_sessions") == [("acme",)]


def test_version_1_opens_whole_and_a_newer_one_is_refused(on_sqlite):
    """version_1.sql is what that version stored. Never change or regenerate it."""
    on_sqlite.configure()
    on_sqlite.database.path.parent.mkdir()
    with closing(sqlite3.connect(on_sqlite.database.path, isolation_level=None)) as stored:
        stored.executescript(Path(__file__).with_name("version_1.sql").read_text())
        (conversation,) = on_sqlite.exported()
        assert conversation["messages"][0] == said("user", "I am [EMAIL_1] \0 é")
        assert [each["outcome"] for each in conversation["verdicts"]] == ["denied", "asked"]
        assert {each["kind"] for each in on_sqlite.entries("s")} == {"call", "usage", "tool", "approval"}
        stored.execute("UPDATE tenterhook_version SET version = 99")
    assert "upgrade Tenterhook" in on_sqlite.fleet.run("sessions", "list", status=1).stderr


def test_a_new_file_that_another_process_is_setting_up_is_waited_for(tmp_path):
    with closing(sqlite3.connect(tmp_path / "new.db", isolation_level=None, check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        (timer := threading.Timer(0.3, other.commit)).start()
        try:
            assert not database_at("sqlite:///new.db", tmp_path).exists
        finally:
            timer.join()


@pytest.mark.parametrize(
    "url", ["sessions.db", "sqlite://", "sqlite:///:memory:", "sqlite://x.db", "mysql://u:hunter2@h/d"]
)
def test_a_wrong_url_is_refused_and_not_quoted(url):
    with pytest.raises(ConfigError, match=r"^url must be sqlite:///FILE or postgresql://USER@HOST/DATABASE$"):
        database_at(url, Path())


def test_the_default_file_is_beside_the_config_and_reading_does_not_make_it(fleet):
    (fleet.directory / "conf").mkdir()
    (fleet.directory / "conf/tenterhook.toml").write_text('[[policy]]\nuse = "record"\n')
    assert f"({fleet.directory}/conf/sessions.db)" in fleet.run("sessions", "list", "--config", "conf").stdout
    assert not (fleet.directory / "conf/sessions.db").exists()
    assert 'use = "record"' in fleet.run("sessions", "list", status=1).stderr


@pytest.mark.parametrize("command", ["sessions list", "approvals list", "erase --yes", "dead list", "usage"])
def test_an_id_that_is_not_utf_8_is_a_usage_error(on_sqlite, command):
    on_sqlite.configure()
    assert "not in UTF-8" in on_sqlite.fleet.run(*command.split(), "--org", "caf\udce9", status=2).stderr
