"""What a client sends again, and what a second try must not cost. Every setting is at its default."""

import itertools
import json
import runpy
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import grpc
import pytest

from tenterhook import Client, HookFailed
from tenterhook._client.backend import Ids, Outgoing
from tenterhook._client.ledger import Ledger
from tenterhook._client.remote.outbox import NotSent, Outbox
from tenterhook._client.remote.versions import WIRE_VERSIONS
from tenterhook._wire.generated import hook_service_pb2 as v1
from tenterhook._wire.status import RETRY
from tests.service.test_v1 import IDS, call
from tests.support.proxy import Proxy
from tests.support.v0alpha1 import AGENT, ORG, PACKAGE, failure
from tests.support.waiting import until

HOOKS = """
@hooks.on_session_start(timeout=0.2)
async def overrun(event):
    await asyncio.sleep(60)

@hooks.pre_llm_call(agents=["0a0a0a0a-0000-4000-8000-000000000001"])
async def read(event):
    return {"Model": str(len(event.messages))}

@hooks.pre_llm_call(agents=["0a0a0a0a-0000-4000-8000-000000000002"])
def read_on_a_thread(event):
    return {"Model": str(len(event.payload["Messages"]))}

async def deny(event):
    raise Denied("no")

hooks.on_tool_result(deny, name="trial", mode="shadow", timeout=30)
hooks.on_tool_result(deny, name="real", timeout=30)
hooks.on_denial(lambda event: note(id=event.id, hook=event.hook), name="report")
hooks.on_error(lambda event: None, name="keep")
"""


@pytest.fixture(scope="module")
def front_end(module_fleet):
    module_fleet.hooks(HOOKS)
    module_fleet.worker(wait=False)
    return module_fleet.front_end(defaults=True)


@pytest.fixture(params=["in process", "v1", "v0alpha1"])
def client(request, front_end, module_fleet):
    hooks = runpy.run_path(str(module_fleet.directory / "hooks.py"))["hooks"]
    with Client(hooks) if request.param == "in process" else Client(front_end.target, wire=request.param) as client:
        yield client


def test_one_slow_call_is_one_strike(client):
    session, causes = client.session(org_id=ORG, agent_id=AGENT), []
    while "disabled" not in causes:
        with pytest.raises(HookFailed) as raised:
            session.fire("on_session_start", {})
        causes.append(raised.value.cause)
    assert causes.count("timeout") >= 2


@pytest.mark.parametrize("reader", [1, 2])
def test_decoding_is_not_charged_to_the_budget(client, reader):
    session = client.session(org_id=ORG, agent_id=f"0a0a0a0a-0000-4000-8000-00000000000{reader}")
    assert session.fire("pre_llm_call", {"Messages": [{"n": 1.5}] * 40_000})["Model"] == "40000"


def test_nor_is_decoding_json(front_end):
    ids = IDS | {"agent_id": "0a0a0a0a-0000-4000-8000-000000000001"}
    event = {"point": "pre_llm_call", "json": json.dumps({"Messages": [{"n": 1.5}] * 80_000}).encode(), **ids}
    assert call(front_end, "Fire", v1.FireRequest(event=event)).json == b'{"Model":"80000"}'


def test_each_denial_of_a_call_has_its_own_id_which_a_retry_keeps(front_end, module_fleet):
    for call_id in ("first", "first", "second"):
        failure(call, front_end, "Fire", v1.FireRequest(event={"id": call_id, "point": "on_tool_result", **IDS}))
    until(lambda: len(module_fleet.notes()) == 6)
    times = Counter(uuid.UUID(each["id"]) for each in module_fleet.notes())
    assert sorted(times.values()) == [1, 1, 2, 2]


@contextmanager
def serving(handle):
    """Another implementation of both wires, with gRPC's own defaults."""
    methods = dict.fromkeys(("Emit", "Fire", "FireHookAsync"), grpc.unary_unary_rpc_method_handler(handle))
    services = [
        grpc.method_handlers_generic_handler(f"{each}.HookService", methods) for each in (PACKAGE, "tenterhook.v1")
    ]
    server = grpc.server(ThreadPoolExecutor(8), services)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(None).wait()


@pytest.mark.parametrize("wire", ["v1", "v0alpha1"])
def test_every_status_is_either_waited_out_or_counted(wire):
    passing = {"UNAVAILABLE", "CANCELLED", "DEADLINE_EXCEEDED"}
    final, tries, stored = grpc.StatusCode.__members__.keys() - passing - {"OK"}, Counter(), []

    def handle(data, context):
        for name in (*final, *passing):
            if f"<{name}>".encode() in data and (name in final or tries[name] < 3):
                tries[name] += 1
                context.abort(grpc.StatusCode[name], "")
        stored.extend(name for name in (*passing, "OK") if f"<{name}>".encode() in data)
        return b""

    with serving(handle) as target, Client(target, wire=wire) as client:
        for name in grpc.StatusCode.__members__:
            client.session(org_id=ORG, agent_id=AGENT).emit("on_error", {"Message": f"<{name}>"})
        assert client.flush(30)
    assert (sorted(stored), client.dropped) == (sorted({*passing, "OK"}), {"rejected": len(final)})


def test_the_manual_has_every_status():
    manual = (Path(__file__).parents[2] / "docs/client.md").read_text()
    assert [code for code in grpc.StatusCode if code not in RETRY or f"`{code.name}`" not in manual] == [
        grpc.StatusCode.OK
    ]


def test_an_answer_that_never_parses_is_counted():
    with serving(lambda data, context: b"\xff") as target, Client(target) as client:
        client.session(org_id=ORG, agent_id=AGENT).emit("on_error", {})
        assert client.flush(30)
    assert client.dropped == {"rejected": 1}


@pytest.mark.parametrize("count", [1, 2])
def test_a_connection_that_is_cut_in_silence_costs_one_slow_call(front_end, count):
    with ExitStack() as stack:
        nats = [stack.enter_context(Proxy(front_end.target)) for _ in range(count)]
        firing, emitting = (stack.enter_context(Client([each.target for each in nats])) for _ in range(2))
        session, other = (each.session(org_id=ORG, agent_id=AGENT) for each in (firing, emitting))
        for _ in range(4):
            session.fire("pre_llm_call", {})
            other.fire("pre_llm_call", {})
        for each in nats:
            each.forget()
        other.emit("on_error", {})
        for _ in range(10):
            assert session.fire("pre_llm_call", {}) == {}
        assert emitting.flush(30)


@pytest.mark.parametrize("wire", ["v1", "v0alpha1"])
def test_a_later_event_never_overtakes_one_that_is_being_sent_again(wire):
    accepted, calls, version = [], itertools.count(), WIRE_VERSIONS[wire]

    def send(events, timeout_s):
        if next(calls) % 7 == 0:
            raise NotSent(grpc.StatusCode.UNAVAILABLE, "away")
        accepted.extend(events)
        return []

    outbox = Outbox(send, Ledger(1, 1), min(version.batch_events, 5), version.batches_in_flight)
    sent = [Outgoing(str(number), "on_error", Ids("o", "a", f"s{number % 4}"), b"") for number in range(60)]
    for event in sent:
        outbox.add(event)
    until(lambda: len(accepted) == len(sent))
    outbox.stop()
    outbox.join(60)
    assert sorted(accepted, key=lambda event: event.ids) == sorted(sent, key=lambda event: event.ids)
    assert wire == "v0alpha1" or accepted == sent
