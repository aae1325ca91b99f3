"""Whatever hooks raise or compute, the process that runs them goes on. Every setting is at its default."""

import runpy
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tenterhook import Client, Denied, HookFailed
from tenterhook._wire.generated import hook_service_pb2 as v1
from tests.service.test_v1 import IDS, call
from tests.support.v0alpha1 import AGENT, ORG
from tests.support.waiting import until

HOOKS = """
import functools, sys, wrapt

class Unprintable(PayloadError):
    def __str__(self):
        sys.exit()

class Falsy(Exception):
    def __bool__(self):
        raise RuntimeError

class Later(RetryAfter):
    def __init__(self):
        pass

class Violations(Denied):
    def __len__(self):
        return 0

class Exiting(dict):
    def __iter__(self):
        sys.exit()

ERRORS = {each.__name__: each for each in (
    SystemExit, KeyboardInterrupt, asyncio.CancelledError, GeneratorExit, StopIteration, Unprintable, Falsy, Later
)}
ERRORS["Group"] = lambda: BaseExceptionGroup("", [SystemExit()])

def plain(event):
    if event.payload["Do"] == "Denied":
        raise Violations(Unprintable())
    if event.payload["Do"] in ERRORS:
        raise ERRORS[event.payload["Do"]]()
    return Exiting(a=1) if event.payload["Do"] == "Exiting" else None

async def awaiting(event):
    await asyncio.sleep(0)
    return plain(event)

async def spawning(event):
    return await asyncio.create_task(awaiting(event))

class Object:
    async def __call__(self, event):
        return await awaiting(event)

@wrapt.decorator
async def traced(wrapped, instance, arguments, keywords):
    await asyncio.sleep(0)
    return wrapped(*arguments, **keywords)

KINDS = {
    "plain": plain,
    "awaiting": awaiting,
    "spawning": spawning,
    "partial": functools.partial(Object()),
    "returning": lambda event: awaiting(event),
    "wrapt": traced(plain),
}
for kind, function in KINDS.items():
    hooks.pre_llm_call(function, name=f"guard.{kind}", agents=[kind], timeout=30)
    hooks.post_tool_call(function, name=f"audit.{kind}", agents=[kind], attempts=2, backoff=0, concurrency=1)
    hooks.on_error(lambda event, f=function: f(event), name=f"scrub.{kind}", agents=[kind], before_storage=True)

hooks.on_error(lambda event: note(stored=event.payload["Do"]), name="store")

@hooks.lifespan
def exits_on_closing():
    yield
    sys.exit(3)

@hooks.lifespan
async def loses_a_task():
    async def fail():
        await asyncio.sleep(0.05)
        note(failed=os.getpid())
        raise RuntimeError

    async with asyncio.TaskGroup() as group:
        group.create_task(fail())
        yield
"""
KINDS = ["plain", "awaiting", "spawning", "partial", "returning", "wrapt"]
ERRORS = "SystemExit KeyboardInterrupt CancelledError GeneratorExit StopIteration Unprintable Falsy Later Group".split()  # noqa: SIM905


@pytest.mark.parametrize("place", ["in process", "remote"])
def test_whatever_user_code_raises_fails_only_its_own_event(fleet, place, monkeypatch):
    fleet.hooks(HOOKS)
    monkeypatch.chdir(fleet.directory)
    processes = [fleet.worker(wait=False), fleet.front_end(defaults=True)] if place == "remote" else []
    with Client(processes[1].target if processes else runpy.run_path("hooks.py")["hooks"]) as client:
        until(lambda: len(fleet.notes()) == (len(processes) or 1))
        for kind in KINDS:
            for do in [*ERRORS, "Exiting", "Denied"]:
                session = client.session(org_id="o", agent_id=kind)
                with pytest.raises(Denied if do == "Denied" else HookFailed) as raised:
                    session.fire("pre_llm_call", {"Do": do})
                assert getattr(raised.value, "cause", "error") == "error", (kind, do)
            for do in [*ERRORS, "well"]:
                session.emit("post_tool_call", {"Do": do})
                session.emit("on_error", {"Do": do})
            assert session.fire("pre_llm_call", {"Do": "well"}) == {"Do": "well"}
        assert client.flush(60)
    fleet.drained()
    failures = len(KINDS) * len(ERRORS)
    assert client.dropped["rejected"] == failures
    assert (fleet.redis.client.xlen(fleet.key("dead")) if processes else client.dropped["hook_failed"]) == failures
    assert [each["stored"] for each in fleet.notes() if "stored" in each] == ["well"] * len(KINDS)
    assert [each.terminate() for each in processes] == [0] * len(processes)


COMPUTING = """
import threading
running, together = set(), threading.Barrier(256)

@hooks.post_tool_call
def compute(event):
    running.add(event.id)
    ends = time.thread_time() + 0.2
    while time.thread_time() < ends:
        sum(range(1000))
    running.remove(event.id)

@hooks.on_error
async def other(event):
    note(computing=len(running))

@hooks.post_llm_call
def wait(event):
    if together.wait(60) == 0:
        note(met=True)
"""


def test_a_plain_hook_that_computes_starves_no_other_and_one_that_waits_gets_all_its_threads(fleet):
    fleet.hooks(COMPUTING)
    worker, front_end = fleet.worker(wait=False), fleet.front_end(defaults=True)
    worker.ready()
    with Client(front_end.target) as client:
        session = client.session(org_id="o", agent_id="a")
        for point, count in (("post_tool_call", 1000), ("post_llm_call", 256)):
            for _ in range(count):
                session.emit(point, {})
        until(fleet.notes, 30)
        for number in range(2, 7):
            session.emit("on_error", {})
            until(lambda: len(fleet.notes()) == number, 8)  # noqa: B023
    assert 0 < max(each["computing"] for each in fleet.notes()[1:]) <= 32


SCRUBBING = """
@hooks.pre_tool_call
async def guard(event):
    pass

@hooks.post_tool_call
async def audit(event):
    note(id=event.id, is_clean="@" not in event.result)

@hooks.on_error(before_storage=True)
def scrub(event):
    time.sleep(event.payload.get("Seconds", 0))
    assert event.message != "bad"

hooks.on_error(lambda event: None, name="keep")
"""
TEXT = "Write to ann@example.com or call +1 415 555 0132 about order 12345, seat 14C. " * 77


@pytest.fixture(scope="module")
def scrubbing(module_fleet):
    module_fleet.hooks(SCRUBBING)
    (module_fleet.directory / "tenterhook.toml").write_text('[[policy]]\nuse = "redact"\n')
    module_fleet.worker(wait=False)
    return module_fleet.front_end(defaults=True)


def test_a_large_batch_is_redacted_and_stored_once_while_guards_go_on(scrubbing, module_fleet):
    event = {"point": "post_tool_call", "json": f'{{"Result": "{TEXT}"}}'.encode(), **IDS}
    with Client(scrubbing.target) as client, ThreadPoolExecutor() as pool:
        session, waits = client.session(org_id="o", agent_id="a"), []
        emit = pool.submit(call, scrubbing, "Emit", v1.EmitRequest(events=[event] * 600))
        for _ in range(600):
            session.emit("post_tool_call", {"Result": TEXT})
        while not (emit.done() and client.flush(0)):
            began = time.monotonic()
            session.fire("pre_tool_call", {"ToolName": "search"})
            waits.append(time.monotonic() - began)
    assert max(waits) < sum(waits) / 4
    module_fleet.drained()
    notes = module_fleet.notes()
    assert (len(notes), len({each["id"] for each in notes if each["is_clean"]}), client.dropped) == (1200, 1200, {})


def stored(front_end):
    return front_end.metric("tenterhook_events_enqueued_total", point="on_error")


def test_events_that_are_slow_to_store_are_not_sent_again_for_ever(scrubbing):
    before = stored(scrubbing)
    with Client(scrubbing.target) as client:
        for seconds in (2.2, 0, 0):
            client.session(org_id="o", agent_id="a").emit("on_error", {"Seconds": seconds})
        assert client.flush(30)
    assert (stored(scrubbing) - before, client.dropped) == (3, {})


def test_on_v0alpha1_an_event_that_fails_before_storage_is_rejected_and_blocks_no_other(scrubbing):
    before = stored(scrubbing)
    with Client(scrubbing.target, wire="v0alpha1") as client:
        for message in ["bad"] * 20 + ["good"]:
            client.session(org_id=ORG, agent_id=AGENT).emit("on_error", {"Message": message})
        assert client.flush(30)
    assert (stored(scrubbing) - before, client.dropped) == (1, {"rejected": 20})
