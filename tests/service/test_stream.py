"""`FireStream`, as another language's client would use it and as ours does, and each org's share of a front end."""

import asyncio
import json
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import msgpack
import pytest

from tenterhook import AsyncClient, Client, HookFailed, Unavailable
from tenterhook._client.remote import front_ends
from tenterhook._work.memory import Memory
from tenterhook._work.turns import Turns
from tenterhook._work.work import Work
from tenterhook.host import v1_messages as messages
from tenterhook_service.frontend.admission import Admission
from tenterhook_service.frontend.errors import Overloaded
from tests.support.agents import user
from tests.support.waiting import until

HOOKS = """
    @hooks.pre_llm_call(timeout=60)
    async def guard(event):
        if event.model == "deny":
            raise Denied("no", "not that")
        if event.model == "wait":
            note(waiting=event.id)
            try:
                while not os.path.exists(event.id):
                    await asyncio.sleep(0.01)
            except asyncio.CancelledError:
                note(cancelled=event.id)
                raise
        return {"Model": f"{os.getpid()} {len(event.messages)}"}
"""
TOKEN = "t" * 20


class Stream:
    def __init__(self, target, token=TOKEN):
        self._frames, self._channel = queue.SimpleQueue(), grpc.insecure_channel(target)
        method = self._channel.stream_stream(
            "/tenterhook.v1.HookService/FireStream", response_deserializer=messages.FireStreamResponse.FromString
        )
        self.call = method(iter(self._frames.get, None), 60, [("authorization", f"Bearer {token}")])
        self._answers = (answer for frame in self.call for answer in frame.answers)

    def send(self, *calls, **fields):
        self.send_bytes(messages.FireStreamRequest(calls=calls, **fields).SerializeToString())

    def send_bytes(self, data):
        self._frames.put(data)

    def answer(self):
        return next(self._answers)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._frames.put(None)
        self._channel.close()


def call(number, model="", org="acme", session="s", **fields):
    event = {"id": f"e{number}", "point": "pre_llm_call", "org_id": org, "agent_id": "a", "session_id": session}
    return {"number": number, "request": {"event": event | {"msgpack": msgpack.packb({"Model": model})}}, **fields}


@pytest.fixture(scope="module")
def front_end(module_fleet):
    module_fleet.hooks(HOOKS)
    (module_fleet.directory / "tokens").write_text(f"{TOKEN} acme globex")
    return module_fleet.front_end("--tokens", "tokens")


def test_each_call_has_its_own_status_and_a_slow_one_holds_up_no_other(front_end, module_fleet):
    with Stream(front_end.target) as stream:
        stream.send(
            call(1, "wait"),
            call(2),
            call(3, "deny"),
            call(4, org="other"),
            call(5, session=""),
            call(6, "wait", timeout_ms=200),
        )
        answers = {each.number: each for each in [stream.answer() for _ in range(5)]}
        assert answers[2].HasField("response")
        assert (answers[3].failure.denial.code, answers[3].failure.denial.reason) == ("no", "not that")
        assert [answers[number].failure.code for number in (3, 4, 5, 6)] == [9, 7, 3, 4]
        (module_fleet.directory / "e1").touch()
        assert stream.answer().number == 1


def test_a_call_that_is_cancelled_or_whose_stream_breaks_is_stopped(front_end, module_fleet):
    with Stream(front_end.target) as stream:
        stream.send(call(11, "wait"), call(12, "wait"))
        until(lambda: {"waiting": "e12"} in module_fleet.notes())
        stream.send(cancelled=[11])
        until(lambda: {"cancelled": "e11"} in module_fleet.notes())
        assert {"cancelled": "e12"} not in module_fleet.notes()
    until(lambda: {"cancelled": "e12"} in module_fleet.notes())


def test_a_conversation_is_found_only_by_its_own_org_and_session(front_end):
    first = {"id": b"one", "messages": [msgpack.packb(user("a"))] * 2}
    then = {"id": b"two", "base": b"one", "keep": 2, "messages": [msgpack.packb(user("b"))]}
    with Stream(front_end.target) as stream:

        def answer(history, **ids):
            stream.send(call(1, history=history, **ids))
            return stream.answer()

        answer(first)
        assert answer(then, org="globex").resend
        assert answer(then, session="another").resend
        assert answer({**then, "keep": 3}).resend
        assert answer({**then, "messages": [b"\xc1"]}).failure.code == answer({"keep": 1}).failure.code == 3
        assert msgpack.unpackb(answer({**then, "forget": b"one"}).response.msgpack)["Model"].endswith(" 3")
        assert answer({**then, "id": b"three"}).resend


@pytest.mark.parametrize(
    ("token", "frame", "code"),
    [
        ("wrong", b"", "UNAUTHENTICATED"),
        (TOKEN, b"\xff", "INVALID_ARGUMENT"),
        (TOKEN, messages.FireStreamRequest(calls=[{}] * 1001).SerializeToString(), "INVALID_ARGUMENT"),
    ],
    ids=["token", "bytes", "too many"],
)
def test_a_bad_stream_is_ended_with_a_reason(front_end, token, frame, code):
    with Stream(front_end.target, token) as stream:
        stream.send_bytes(frame)
        with pytest.raises(grpc.RpcError) as error:
            stream.answer()
    assert error.value.code().name == code
    assert "Traceback" not in front_end.log


def test_our_client_says_that_its_token_is_wrong(front_end):
    with Client(front_end.target, token="w" * 20) as client, pytest.raises(Unavailable, match="UNAUTHENTICATED"):
        client.session(org_id="acme", agent_id="a").fire("pre_llm_call", {})


def test_our_client_sends_whole_calls_to_a_front_end_that_has_no_stream():
    def count(request, context):
        payload = msgpack.unpackb(messages.FireRequest.FromString(request).event.msgpack)
        return messages.FireResponse(msgpack=msgpack.packb({"Model": json.dumps(payload)})).SerializeToString()

    methods = {"Fire": grpc.unary_unary_rpc_method_handler(count)}
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("tenterhook.v1.HookService", methods)]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with Client(f"127.0.0.1:{port}", timeout=30) as client:
        session = client.session(org_id="o", agent_id="a")
        for length in (1, 2, 20):
            payload = {"messages": [user("word " * 1000)] * length, "LoopCount": 1}
            assert session.fire("pre_llm_call", payload)["Model"] == json.dumps(payload)
    server.stop(None).wait()


def test_a_stop_answers_the_calls_in_flight_and_waits_for_no_idle_stream(fleet):
    fleet.hooks(HOOKS)
    front_end = fleet.front_end("--shutdown-grace-ms", 600_000)
    with Stream(front_end.target) as busy, Stream(front_end.target) as idle:
        busy.send(call(1, "wait"))
        next(idle.call)
        until(fleet.notes)
        front_end.popen.terminate()
        assert [frame.closing for frame in idle.call] == [True]
        busy.send(call(2))
        assert busy.answer().failure.code == 14
        (fleet.directory / "e1").touch()
        assert busy.answer().HasField("response")
        assert front_end.popen.wait(60) == 0


def test_one_clients_sessions_spread_over_processes_and_each_stays_with_one(fleet, monkeypatch):
    fleet.hooks(HOOKS)
    payload = {"Messages": [user("word " * 1000)]}
    target = fleet.front_end("--processes", 2).target

    def process_of(client, session_id):
        return client.session(org_id="o", agent_id="a", session_id=session_id).fire("pre_llm_call", payload)["Model"]

    with Client(target, timeout=30) as client:
        process_of(client, "first")
        assert [process_of(client, n) for n in range(30)] == [process_of(client, n) for n in range(30)]
    monkeypatch.setattr(front_ends, "CONNECTION_AGE_S", 0.1)  # All eight may reach one process, but not for ever.
    monkeypatch.setattr(front_ends, "RESOLVE_EVERY_S", 0.1)
    with Client(target, timeout=30) as client:
        seen = set()
        until(lambda: seen.add(process_of(client, "same")) or len(seen) == 2)


def test_a_pause_of_the_process_opens_no_breaker(fleet):
    fleet.hooks("""
        import signal

        @hooks.pre_llm_call
        async def guard(event):
            signal.raise_signal(signal.SIGSTOP)
    """)
    front_end = fleet.front_end(defaults=True)
    ended = threading.Event()

    def thaw():
        while not ended.wait(0.1):
            front_end.thaw()

    threading.Thread(target=thaw).start()
    with Client(front_end.target, timeout=30) as client:
        session = client.session(org_id="o", agent_id="a")
        try:
            while (front_end.metric("tenterhook_hook_runs_total", outcome="timeout") or 0) < 8:
                with suppress(HookFailed):
                    session.fire("pre_llm_call", {})
                assert front_end.metric("tenterhook_open_breakers") == 0
        finally:
            ended.set()


async def test_one_orgs_large_calls_do_not_keep_anothers_waiting(fleet):
    fleet.hooks("from tenterhook import policies\nhooks.use(policies.redact)")
    async with AsyncClient(fleet.front_end(defaults=True).target, timeout=60) as client:

        def fire(org_id, messages):
            return client.session(org_id=org_id, agent_id="a").fire("pre_llm_call", {"Messages": messages})

        await fire("light", [])
        many = [[user(f"a{n}.{m}@example.com " * 50) for m in range(100)] for n in range(3)]
        heavy = [asyncio.create_task(fire("heavy", each)) for each in (*many, [user("b@example.com " * 8000)])]
        answered = 0
        while not any(task.done() for task in heavy):
            await fire("light", [user("Hello")])
            answered += 1
        await asyncio.gather(*heavy)
    assert answered > 10


def test_calls_that_wait_too_long_for_the_cpu_are_shed(fleet):
    fleet.hooks("""
        @hooks.pre_llm_call
        async def compute(event):
            time.sleep(0.02)
    """)
    with Stream(fleet.front_end("--max-wait-ms", 50).target) as stream:
        stream.send(*map(call, range(200)))
        codes = {(answer := stream.answer()).number: answer.failure.code for _ in range(200)}
    # Even of the first few. If their hooks all began at once, no other org could get between them.
    assert set(codes.values()) == {codes[number] for number in range(32)} == {0, 14}


async def test_orgs_take_turns_and_within_one_the_lowest_rank_goes_first():
    turns, order = Turns(), []

    async def work(org_id, rank):
        await turns.wait(org_id, rank, 1)
        order.append(f"{org_id}{rank}")

    await asyncio.gather(work("first", 0), *(work("a", rank) for rank in (3, 2, 1)), work("b", 9))
    assert order == ["first0", "a1", "b9", "a2", "a3"]


async def test_the_long_slice_of_a_lone_call_is_not_for_new_ones(monkeypatch):
    turns, now = Turns(), 100.0
    for module in ("turns", "work"):
        monkeypatch.setattr(f"tenterhook._work.{module}.monotonic", lambda: now)
    await (first := Work(Memory(), turns, "o", 0)).give_way()
    assert not Work(Memory(), turns, "o", 0).must_wait_to_begin
    now += 0.001
    assert Work(Memory(), turns, "o", 0).must_wait_to_begin
    assert not first.must_give_way


def test_an_org_that_fills_a_front_end_leaves_room_for_others_but_not_without_end():
    admission = Admission(64, 10**9)

    def admitted(org_id):
        try:
            return bool(admission.admitted(1, org_id))
        except Overloaded:
            return False

    assert sum(admitted("flood") for _ in range(100)) == 64
    assert sum(admitted("light") for _ in range(100)) == 4
    assert sum(admitted(str(org)) for org in range(100)) == 12


def test_memory_is_bounded_and_one_orgs_flood_leaves_anothers_items():
    memory = Memory(100_000)
    memory.put("light", "key", "kept", 1000)
    for key in range(1000):
        memory.put("flood", key, "x", 1000)
    assert (memory.get("light", "key"), memory.get("flood", "key")) == (("kept", 1000), None)
    for org in range(1000):
        memory.put(str(org), "key", "x", 1000)
        assert memory.size <= 100_000
    assert (memory.get("light", "key"), memory.get("999", "key")) == (None, ("x", 1000))
