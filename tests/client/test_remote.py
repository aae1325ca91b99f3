"""What only a client across the wire meets: outages, several front ends, access, and other implementations."""

import socket
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import trustme

from tenterhook import Client, ConfigError, Denied, HookFailed, Unavailable
from tenterhook._client.remote import front_ends
from tenterhook._client.waiting import run
from tests.support.processes import free_port
from tests.support.v0alpha1 import AGENT, ORG, PACKAGE, FireHookRequest, FireHookResponse
from tests.support.waiting import until

HOOKS = """
@hooks.pre_llm_call
async def stamp(event):
    if event.model == "deny":
        raise Denied("no", "because")
    return {"Model": str(os.getpid())}

@hooks.post_tool_call
async def audit(event):
    note(id=event.id, result=event.result)
"""
TOKEN = "a-token-for-acme-alone"


def session_of(client):
    return client.session(org_id=ORG, agent_id=AGENT)


def answerer(session, **options):
    return int(session.fire("pre_llm_call", {}, **options)["Model"])


@pytest.fixture(scope="module")
def front_end(module_fleet):
    module_fleet.hooks(HOOKS)
    module_fleet.worker(wait=False)
    return module_fleet.front_end()


def test_a_frozen_or_killed_front_end_fails_no_fire_and_loses_no_event(fleet):
    fleet.hooks(HOOKS)
    fleet.worker(wait=False)
    victim, survivor = (each.ready() for each in [fleet.front_end(wait=False) for _ in range(2)])
    with Client([victim.target, survivor.target], timeout=30, flush_timeout=60) as client:
        session = session_of(client)
        until(lambda: {answerer(session) for _ in range(4)} == {victim.pid, survivor.pid})
        victim.freeze()
        assert {answerer(session, timeout=3) for _ in range(20)} == {survivor.pid}
        victim.thaw()
        until(lambda: answerer(session) == victim.pid)

        def work(number):
            for part in range(5):
                session.emit("post_tool_call", {"Result": number * 5 + part})
            if number == 150:
                victim.kill()
            return answerer(session)

        with ThreadPoolExecutor(8) as pool:
            assert set(pool.map(work, range(400))) == {victim.pid, survivor.pid}
    assert client.dropped == {}
    fleet.drained()
    assert {each["result"] for each in fleet.notes()} == set(range(2000))
    assert len({each["id"] for each in fleet.notes()}) == 2000


def test_an_outage_fails_closed_and_events_wait_within_the_bound(fleet):
    fleet.hooks(HOOKS)
    target = f"127.0.0.1:{free_port()}"
    with Client(target, max_buffered=10) as client, Client(target, fail_open=True) as lenient:
        session = session_of(client)
        with pytest.raises(Unavailable, match=target):
            answerer(session, timeout=0.3)
        assert session_of(lenient).fire("pre_llm_call", {"Model": "m"}, timeout=0.1) == {"Model": "m"}
        assert {"on_llm_response", "pre_llm_call"} <= run(session._core.enforcing(session._ids))
        for number in range(15):
            session.emit("post_tool_call", {"Result": number})
        assert not client.flush(0.1)

        back = fleet.front_end("--listen", target, wait=False)
        assert answerer(session, timeout=60) == back.pid
        assert client.flush(60)
    assert (fleet.count("events"), client.dropped) == (10, {"buffer_full": 5})


def test_closing_in_an_outage_counts_what_is_left():
    with Client(f"127.0.0.1:{free_port()}", flush_timeout=0.1, max_buffered_bytes=1000) as client:
        for _ in range(3):
            session_of(client).emit("on_error", {"Message": "x" * 400})
    assert client.dropped == {"buffer_full": 1, "closed": 2}


def test_a_front_end_added_to_a_name_is_found(front_end, fleet, monkeypatch):
    fleet.hooks(HOOKS)
    added, records = fleet.front_end(), [front_end]

    def resolve(host, port, **_):
        assert host == "hooks.test"
        return [(socket.AF_INET, 1, 6, "", ("127.0.0.1", int(each.target.split(":")[1]))) for each in records]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setattr(front_ends, "RESOLVE_EVERY_S", 0.05)
    with Client("hooks.test:50051") as client:
        session = session_of(client)
        assert answerer(session) == front_end.pid
        records.append(added)
        until(lambda: {answerer(session) for _ in range(4)} == {front_end.pid, added.pid})
        records.remove(front_end)
        until(lambda: {answerer(session) for _ in range(4)} == {added.pid})


def test_tls_and_tokens(fleet):
    fleet.hooks(HOOKS)
    authority, files = trustme.CA(), {name: fleet.directory / name for name in ("tls_ca", "tls_cert", "tls_key")}
    issued = authority.issue_cert("localhost")
    pems = (authority.cert_pem, issued.cert_chain_pems[0], issued.private_key_pem)
    for pem, path in zip(pems, files.values(), strict=True):
        pem.write_to_path(path)
    (fleet.directory / "tokens").write_text(f"{TOKEN} {ORG}\n")
    server = fleet.front_end(
        "--tokens", "tokens", "--tls-cert", "tls_cert", "--tls-key", "tls_key", "--tls-client-ca", "tls_ca"
    )
    target = server.target.replace("127.0.0.1", "localhost")

    with Client(target, token=TOKEN + "\n", fail_open=True, **files) as client:
        ours, theirs = session_of(client), client.session(org_id="another", agent_id="a")
        assert answerer(ours) == server.pid
        with pytest.raises(Unavailable, match="PERMISSION_DENIED"):
            answerer(theirs)
        for session in (ours, theirs, ours):
            session.emit("post_tool_call", {})
    assert (fleet.count("events"), client.dropped) == (2, {"rejected": 1})

    with Client(target, fail_open=True, **files) as client, pytest.raises(Unavailable, match="UNAUTHENTICATED"):
        answerer(session_of(client))
    # The certificate is for the name, not for this address.
    with Client(server.target, token=TOKEN, **files) as client, pytest.raises(Unavailable):
        answerer(session_of(client), timeout=0.3)

    flags = ["--tls-ca", "tls_ca", "--tls-client-cert", "tls_cert", "--tls-client-key", "tls_key", "--org", ORG]
    assert str(server.pid) in fleet.run("fire", "pre_llm_call", "--target", target, "--token", TOKEN, *flags).stdout


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("localhost", {}, "HOST:PORT"),
        ([], {}, "HOST:PORT"),
        ("localhost:1", {"fail_open": "false"}, "True or False"),
        ("localhost:1", {"timeout": float("nan")}, "above 0"),
        ("localhost:1", {"time_out": 1}, "did you mean timeout"),
        ("localhost:1", {"token": ""}, "token"),
        ("localhost:1", {"tls_ca": __file__}, "no PEM"),
    ],
)
def test_a_bad_option_is_refused_at_once(target, options, message):
    with pytest.raises(ConfigError, match=message):
        Client(target, **options)


def test_v0alpha1_to_our_own_front_end(front_end):
    with Client(front_end.target, wire="v0alpha1") as client:
        session = session_of(client)
        assert answerer(session) == front_end.pid
        with pytest.raises(Denied, match="no: because"):
            session.fire("pre_llm_call", {"Model": "deny"})
        for call, point in ((session.fire, "pre_tool_call"), (session.emit, "post_llm_call")):
            with pytest.raises(ConfigError, match=f"v0alpha1 has no point {point}"):
                call(point, {})
        with pytest.raises(ConfigError, match="UUID"):
            client.session(org_id="acme", agent_id=AGENT)


def test_v0alpha1_to_another_implementation():
    calls = []

    def handle(data, context):
        payload = FireHookRequest.FromString(data).common.payload
        calls.append(model := payload["Model"])
        if model in grpc.StatusCode.__members__:
            context.abort(grpc.StatusCode[model], "its own words")
        response = FireHookResponse()
        response.output.update({"Model": "theirs"})
        return b"\xff" if model == "garbage" else response.SerializeToString()

    methods = dict.fromkeys(("FireHook", "FireHookAsync"), grpc.unary_unary_rpc_method_handler(handle))
    server = grpc.server(
        ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler(f"{PACKAGE}.HookService", methods)]
    )
    target = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        with Client(target, wire="v0alpha1", fail_open=True) as client:
            session = session_of(client)
            assert session.fire("pre_llm_call", {"Model": "ours", "n": 2**53}) == {"Model": "theirs", "n": 2**53}
            for model, error, tries in [
                ("FAILED_PRECONDITION", HookFailed, 1),
                ("DEADLINE_EXCEEDED", HookFailed, 2),
                ("INTERNAL", Unavailable, 1),
                ("garbage", Unavailable, 1),
            ]:
                with pytest.raises(error):
                    session.fire("pre_llm_call", {"Model": model})
                assert calls.count(model) == tries
            for model in ("emitted", "INVALID_ARGUMENT", "emitted"):
                session.emit("on_error", {"Model": model})
        assert (calls.count("emitted"), client.dropped) == (2, {"rejected": 1})
        with Client(target) as client, pytest.raises(Unavailable, match='wire="v0alpha1"'):
            answerer(session_of(client))
    finally:
        server.stop(None).wait()


FORKS = """
import multiprocessing, socket, sys, threading, time
from tenterhook import Client, ConfigError
from hooks import hooks

def slowly(*arguments, resolve=socket.getaddrinfo, lock=threading.Lock(), **options):
    "Holds a lock while the first fork is asked for, as the real one may."
    with lock:
        time.sleep(0.2)
        return resolve(*arguments, **options)

socket.getaddrinfo = slowly
target, mark = sys.argv[1:]
session = Client(hooks if target == "here" else target, budget_ms=10_000).session(org_id="o", agent_id="a")

def child():
    try:
        session.fire("pre_llm_call", {})
        session.emit("post_tool_call", {"Result": mark + " child"})
    except ConfigError as error:
        print(error, flush=True)

def fork():
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0

fork()
session.fire("pre_llm_call", {})
fork()
session.fire("pre_llm_call", {})
session.emit("post_tool_call", {"Result": mark + " parent"})
"""


@pytest.mark.parametrize("place", ["here", "remote"])
def test_a_fork_works_or_says_why_not_and_exit_flushes(place, front_end, module_fleet):
    mark, is_here = uuid.uuid4().hex, place == "here"
    command = [sys.executable, "-c", FORKS, place if is_here else front_end.target, mark]
    done = subprocess.run(command, cwd=module_fleet.directory, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    assert ("forked after" in done.stdout) is not is_here
    module_fleet.drained()
    seen = sorted(each["result"].split()[1] for each in module_fleet.notes() if mark in each["result"])
    assert seen == ["child"] * (2 if is_here else 1) + ["parent"]
