import asyncio
import json
import signal
import threading
import time
import uuid
from functools import reduce
from itertools import count

from tenterhook import Client, Hooks
from tenterhook.host import Addition, TextFile, load_policy_set
from tenterhook_service.config import reload
from tenterhook_service.config.settings import Settings
from tenterhook_service.process.main import new_registry
from tenterhook_workers.fleet import counters
from tenterhook_workers.fleet.counters import SharedCounterStore
from tenterhook_workers.queue.connection import Connection
from tenterhook_workers.queue.consumer import WorkerLimits
from tenterhook_workers.queue.keys import Keys
from tenterhook_workers.runtime.worker import Worker
from tests.policies.helpers import is_denied, lines
from tests.policies.test_config import EXAMPLE
from tests.support.waiting import eventually, until

ANY_PORTS = ("--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--budget-ms", "10000", "--max-wait-ms", "60000")
REVISION = "tenterhook_policy_revision_info"


def test_the_example_runs_and_reloads_on_one_machine(fleet):
    """With no hooks file, and with the private Redis, whose worker must follow the file too."""
    fleet.url, config = None, fleet.directory / "tenterhook.toml"
    rule = '[[policy]]\nuse = "rule"\npoint = "pre_llm_call"\nwhen = "loop_count > 9"\ncode = "c"\n'
    config.write_text(EXAMPLE + rule + 'reason = "x@corp.io"\n')
    serve = fleet.start("serve", *ANY_PORTS, "--data-dir", "data").ready()
    with Client(serve.target, timeout=30) as client, Client(serve.target, wire="v0alpha1") as old:
        session = client.session(org_id="acme", agent_id="support", session_id="s")
        sent = session.fire("pre_llm_call", {"Messages": [{"role": "user", "content": "mia@corp.io"}]})
        assert sent["Messages"][0]["content"] == "[EMAIL_1]"
        assert not is_denied(session, "pre_tool_call", ToolName="cancel_flight")
        assert is_denied(session, LoopCount=10)
        session.emit("post_tool_call", {"Result": '{"email": "mia@corp.io"}', "Error": "long " * 2000})
        too_deep = reduce(lambda text, _: json.dumps([text]), range(9), "mia@corp.io")
        session.emit("post_tool_call", {"Result": too_deep})
        assert client.flush(30)
        assert client.dropped == {"rejected": 1}
        old.session(org_id=uuid.uuid4(), agent_id=uuid.uuid4()).emit("on_error", {"Message": "no mia@corp.io"})
        until(lambda: len(lines(fleet.directory / "audit.jsonl")) == 4)
        records = lines(fleet.directory / "audit.jsonl")
        (shadow,) = [each["payload"] for each in records if each["payload"].get("Shadow")]
        assert serve.metric(REVISION, revision=shadow["Revision"]) == 1

        config.write_text(EXAMPLE.replace('mode = "shadow"', "").replace("audit.jsonl", "next.jsonl"))
        until(lambda: serve.log.count("is in force") == 2)
        assert is_denied(session, "pre_tool_call", ToolName="cancel_flight")
        until(lambda: lines(fleet.directory / "next.jsonl"))
    assert serve.terminate() == 0
    stored = b"".join(path.read_bytes() for path in (fleet.directory / "data").rglob("*.aof"))
    assert b"[EMAIL_1]" in stored
    assert b"@corp.io" not in stored + json.dumps(records).encode()


def test_a_fleet_follows_a_swapped_symlink_and_loses_nothing(fleet):
    fleet.hooks("""
        @hooks.post_llm_call(backoff=0)
        async def patient(event):
            note(id=event.id, attempt=event.attempt, time=event.time.timestamp())
            if event.attempt == 1:
                raise RetryAfter(200)
    """)
    versions = count()

    def publish(model, more=""):
        """As the kubelet does."""
        (version := fleet.directory / f"..{next(versions)}").mkdir()
        audit = '[[policy]]\nuse = "audit"\npath = "audit.jsonl"\npoints = ["post_tool_call"]\n'
        (version / "config").write_text(model and f'{more}[[policy]]\nuse = "models"\ndeny = ["{model}"]\n{audit}')
        (fleet.directory / "..new").symlink_to(version.name)
        (fleet.directory / "..new").replace(fleet.directory / "..data")

    def revision():
        (found,) = [line for line in front_end.get("/metrics")[1].splitlines() if line.startswith(REVISION)]
        return found.split('"')[1]

    def reported_revisions():
        """Up to a second behind those in force."""
        return [each["revision"] for each in json.loads(fleet.run("status", "--json").stdout)["processes"]]

    publish("a")
    (fleet.directory / "tenterhook.toml").symlink_to("..data/config")
    workers = [fleet.worker("--http", "127.0.0.1:0", wait=False) for _ in range(2)]
    front_end, stop, failures, sent = fleet.front_end(), threading.Event(), [], []
    first = revision()
    with Client(front_end.target, timeout=30, flush_timeout=30) as client:
        session = client.session(org_id="acme", agent_id="support")

        def traffic():
            while not stop.wait(0.02):
                try:
                    session.fire("pre_llm_call", {"Model": "c"})
                except Exception as error:
                    failures.append(error)
                for _ in range(3):
                    session.emit("post_tool_call", {"Result": [len(sent), "x" * 9000]})
                    sent.append(len(sent))

        assert [worker.ready().metric(REVISION, revision=first) for worker in workers] == [1, 1]
        session.emit("post_llm_call", {})
        (thread := threading.Thread(target=traffic)).start()
        try:
            for failed, (model, more) in enumerate([("b", '[[policy]]\nuse = "modles"\n'), ("", "")], 1):
                publish(model, more)
                until(lambda failed=failed: front_end.metric("tenterhook_reload_failures_total") == failed)
                assert (revision(), is_denied(session, Model="a")) == (first, True)
            assert "tenterhook.toml:2: unknown policy 'modles'; did you mean models?" in front_end.log
            publish("b", '[[policy]]\nuse = "audit"\nname = "errors"\npath = "errors.jsonl"\npoints = ["on_error"]\n')
            until(lambda: revision() != first)
            session.emit("on_error", {})
            assert (is_denied(session, Model="a"), is_denied(session, Model="b")) == (False, True)
            until(lambda: all(worker.metric(REVISION, revision=revision()) for worker in workers))
            front_end.popen.send_signal(signal.SIGHUP)
            until(lambda: front_end.log.count("is in force") == 2)
        finally:
            stop.set()
            thread.join()
    # The retry has waited through every reload, and is due when the hook asked.
    backlog = fleet.key("backlog:patient")
    ((batch, due_ms),) = until(lambda: fleet.redis.client.zrange(backlog, 0, -1, withscores=True))
    (asked,) = fleet.notes()
    assert asked["time"] + 199.99 <= due_ms / 1000 <= time.time() + 200 * 1.25
    fleet.redis.client.zadd(backlog, {batch: 0}, xx=True)
    fleet.drained()
    assert not failures
    assert sorted(each["payload"]["Result"][0] for each in lines(fleet.directory / "audit.jsonl")) == sent
    assert len(lines(fleet.directory / "errors.jsonl")) == 1
    assert fleet.notes() == [asked | {"attempt": 1}, asked | {"attempt": 2}]
    until(lambda: reported_revisions() == [revision()] * 3)
    assert front_end.metric("tenterhook_workers") == 2


def test_front_ends_share_a_quota_and_count_on_while_redis_is_down(fleet):
    redis = fleet.own_redis()
    fleet.hooks("""
        seen = hooks.counter("seen", window=31622400)

        @hooks.pre_tool_call
        async def probe(event):
            seen.add(event, "", int(event.arguments["add"]))
            return {"Arguments": {"seen": seen.total("")}}
    """)
    quota = '[[policy]]\nuse = "quota"\ncalls = 3\ntokens = 100\nwindow = 31622400\n'
    (fleet.directory / "tenterhook.toml").write_text(quota)
    fleet.worker(wait=False)
    one, other = (each.ready() for each in [fleet.front_end(wait=False) for _ in range(2)])
    with Client(one.target, timeout=30) as first, Client(other.target, timeout=30) as second:

        def totals():
            return sorted(map(int, redis.client.hvals(fleet.key("counters:totals"))))

        def denials(client, org, calls):
            return [is_denied(client.session(org_id=org, agent_id="a")) for _ in range(calls)]

        def probe(client, add):
            session = client.session(org_id="probe", agent_id="a")
            return session.fire("pre_tool_call", {"ToolName": "t", "Arguments": {"add": add}})["Arguments"]["seen"]

        first.session(org_id="wordy", agent_id="a").emit("post_llm_call", {"InputTokens": 90, "OutputTokens": 10})
        until(lambda: totals() == [100])
        redis.kill()
        assert denials(first, "busy", 4) == [False, False, False, True]
        redis.start()
        until(lambda: totals() == [3, 100])
        # Asking would itself use the quota up. Changes are read in order, so a later one stands in for it.
        probe(first, add=1)
        until(lambda: probe(second, add=0) == 1)
        assert denials(second, "busy", 1) == denials(second, "wordy", 1) == [True]
        assert denials(second, "idle", 1) == [False]


def test_calls_with_no_usage_close_a_quota_and_show_in_a_metric(fleet):
    fleet.hooks("")
    (fleet.directory / "tenterhook.toml").write_text('[[policy]]\nuse = "quota"\ntokens = 200\nwindow = 31622400\n')
    worker = fleet.worker("--http", "127.0.0.1:0")
    with Client(fleet.front_end().target, timeout=30) as client:
        session = client.session(org_id="o", agent_id="a")
        for usage in ({}, {"InputTokens": 1, "OutputTokens": 1}, {}):
            session.emit("post_llm_call", usage)
        until(lambda: is_denied(session))
    until(lambda: worker.metric("tenterhook_usage_estimates_total") == 2)


async def test_shared_counts_are_added_once_read_in_pages_and_bounded(fleet, monkeypatch):
    monkeypatch.setattr(counters, "MAX_TOTALS", 1100)
    monkeypatch.setattr(counters, "MAX_REMEMBERED", 1300)
    connection, ends = Connection(fleet.url, Keys(fleet.namespace)), int(time.time()) + 1000
    one, other, late = (SharedCounterStore(connection) for _ in range(3))
    slots = [(ends, b"key %d" % number) for number in range(1200)]
    for tallies in (one, other):
        for slot in slots[100:]:
            tallies.add(Addition(slot, 5, slot[1]))
        await tallies.flush()
    for slot in slots[:100] * 5:
        one.add(Addition(slot, 1, uuid.uuid4().bytes))
    await one.flush()
    late.serve([Hooks().counter("any", window=1)])
    await late.catch_up()
    assert [late.total(slot) for slot in slots] == [5] * 100 + [0] * 100 + [5] * 1000
    keys = fleet.redis.client.keys(fleet.key("counters:*"))
    assert [fleet.redis.client.ttl(key) > 0 for key in keys] == [True] * 6
    assert fleet.redis.client.zcard(fleet.key("counters:marks")) == 1300
    await connection.close()


async def test_a_removed_policy_lingers_for_its_pairs_and_then_goes(fleet, monkeypatch):
    monkeypatch.setattr(reload, "_LINGER_S", 0)
    monkeypatch.setattr(reload, "_POLL_S", 0.01)
    path = fleet.directory / "c.toml"
    audit = '[[policy]]\nuse = "audit"\npath = "a"\npoints = ["on_error"]\ntimeout = 1\n'
    path.write_text(text := audit + audit + 'name = "gone"\n')
    settings, registry = Settings(config=TextFile(path, text)), new_registry()
    connection = Connection(fleet.url, Keys(fleet.namespace))
    policy_set, stop = load_policy_set(settings.hooks, settings.config), asyncio.Event()
    worker = Worker(connection, WorkerLimits(), registry)

    def served():
        return [json.loads(each)["hooks"] for each in fleet.redis.client.zrange(fleet.key("workers"), 0, -1)]

    async with reload.Reloader(policy_set, settings.config, registry).running(worker):
        running = asyncio.create_task(worker.run(stop, 1))
        path.write_text(audit.replace("use", 'name = "new"\nuse') + audit)
        await eventually(lambda: served() == [["audit.on_error", "gone.on_error", "new.on_error"]])
        await eventually(lambda: served() == [["audit.on_error", "new.on_error"]])
        stop.set()
        await running
    await connection.close()
