"""Real front ends, with Redis away, under overload, and stopping."""

import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count, pairwise
from statistics import median

import psutil
import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support.v0alpha1 import Stub, failure, request
from tests.support.waiting import until

# Each of glibc's arenas keeps a burst's worth of freed memory, which for a while looks like growth.
ONE_ARENA = {"MALLOC_ARENA_MAX": "1"}
HOOKS = """
@hooks.pre_llm_call(timeout=60)
async def guard(event):
    assert event.model != "fail"
    if event.model == "wait":
        note(waiting=True)
        while not os.path.exists("gate"):
            await asyncio.sleep(0.05)
    return {"Model": "small"}

@hooks.post_tool_call
async def audit(event):
    note(result=event.result)
"""


@pytest.fixture(autouse=True)
def _hooks(fleet):
    fleet.hooks(HOOKS)


def emitting(stub, result=None):
    """An async call that is under way."""
    return stub.queued.future(request("post_tool_call", {"Result": result}).SerializeToString(), timeout=30)


def megabytes(process):
    return psutil.Process(process.pid).memory_info().rss / 2**20


@pytest.mark.parametrize(("harm", "mend"), [("kill", "start"), ("freeze", "thaw")])
@pytest.mark.slow
def test_with_redis_away_guards_go_on_and_async_calls_are_unavailable_within_a_second(fleet, harm, mend):
    redis = fleet.own_redis()
    front_end = fleet.front_end("--max-in-flight", "20")

    def refused_within_a_second():
        return front_end.metric("tenterhook_rpc_duration_seconds_bucket", code="UNAVAILABLE", le="1.0") or 0

    def a_round_is_prompt():
        before = refused_within_a_second()
        calls = [emitting(stub, "the secret") for _ in range(50)]
        assert stub.fire() == {"Model": "small"}
        # Only a frozen Redis keeps calls waiting, for the guard to overtake.
        overtook = harm == "kill" or sum(not call.done() for call in calls) >= 20
        assert {call.code() for call in calls} == {StatusCode.UNAVAILABLE}
        return overtook and refused_within_a_second() - before == 50

    with Stub(front_end.target) as stub:
        stub.emit()
        getattr(redis, harm)()
        # A busy machine can make a round slow, but cannot make a slow front end prompt.
        until(a_round_is_prompt)
        assert (front_end.get("/readyz")[0], front_end.metric("tenterhook_redis_up")) == (200, 0)
        front_end.logged("trying again")
        getattr(redis, mend)()
        front_end.logged("works again")
        until(lambda: emitting(stub).code() is StatusCode.OK)
    until(lambda: front_end.metric("tenterhook_redis_up") == 1)
    assert front_end.metric("tenterhook_events_enqueued_total") == 2
    assert "secret" not in front_end.log
    # The outage is logged, not each call that it failed.
    assert len(front_end.log.splitlines()) < 8


def test_a_put_that_timed_out_is_not_sent_again(fleet):
    redis, rounds, accepted = fleet.own_redis(), count(), []
    front_end = fleet.front_end()

    def emit_one(name):
        stub.emit({"Result": name})
        accepted.append(name)

    def a_put_times_out_and_is_stored():
        number = next(rounds)
        emit_one(f"before {number}")
        redis.freeze()
        assert emitting(stub, f"timed out {number}").code() is StatusCode.UNAVAILABLE
        redis.thaw()
        emit_one(f"after {number}")
        return fleet.count("events") > len(accepted)

    with Stub(front_end.target) as stub:
        # Sending it again shows as a duplicate only if the first one reached Redis.
        until(a_put_times_out_and_is_stored)
    assert front_end.terminate() == 0
    fleet.worker()
    fleet.drained()
    seen = Counter(each["result"] for each in fleet.notes())
    assert seen.keys() > set(accepted)
    assert set(seen.values()) == {1}, seen


def test_both_kinds_of_process_start_before_their_redis(fleet):
    redis = fleet.own_redis()
    redis.kill()
    worker, front_end = fleet.worker(wait=False), fleet.front_end()
    with Stub(front_end.target) as stub:
        assert stub.fire() == {"Model": "small"}
        assert emitting(stub, "too early").code() is StatusCode.UNAVAILABLE
        worker.logged("cannot be reached")
        assert "worker ready" not in worker.log
        redis.start()
        worker.ready()
        until(lambda: emitting(stub, "in time").code() is StatusCode.OK)
    fleet.drained()
    assert {each["result"] for each in fleet.notes()} == {"in time"}


def test_an_opening_reaches_every_front_end_even_one_that_starts_later(fleet):
    session = str(uuid.uuid4())
    failed, disabled = "required hook 'guard' failed", "required hook 'guard' is disabled for this session"
    first, second = fleet.front_end(), fleet.front_end()
    with Stub(first.target) as one, Stub(second.target) as other:
        # Each front end counts failures for itself, so only the last of these is a third.
        for stub in (one, one, other, other, one):
            assert failure(stub.fire, {"Model": "fail"}, session_id=session).details() == failed
        until(lambda: second.metric("tenterhook_open_breakers") == 1)
        assert 0 < fleet.redis.client.pttl(fleet.key("breakers")) <= 30_000
        for stub in (one, other):
            assert failure(stub.fire, session_id=session).details() == disabled
            assert stub.fire() == {"Model": "small"}
    with Stub(fleet.front_end().target) as later:
        assert failure(later.fire, session_id=session.upper()).details() == disabled
        assert later.fire() == {"Model": "small"}


def test_sigterm_turns_not_ready_and_goes_on_serving_for_the_delay(fleet):
    # The delay outlasts the test, so nothing here races against its end.
    front_end = fleet.front_end("--shutdown-delay-ms", "600000")
    with Stub(front_end.target) as stub:

        def health():
            return health_pb2_grpc.HealthStub(stub.channel).Check(health_pb2.HealthCheckRequest()).status

        assert (front_end.get("/readyz")[0], health()) == (200, health_pb2.HealthCheckResponse.SERVING)
        front_end.popen.terminate()
        until(lambda: front_end.get("/readyz")[0] == 503)
        until(lambda: health() == health_pb2.HealthCheckResponse.NOT_SERVING)
    with Stub(front_end.target) as newcomer:
        assert newcomer.fire() == {"Model": "small"}
        newcomer.emit()
    assert fleet.count("events") == 1


def test_after_the_delay_it_refuses_new_calls_and_finishes_those_in_flight(fleet):
    front_end = fleet.front_end("--shutdown-delay-ms", "100", "--shutdown-grace-ms", "60000")
    with ThreadPoolExecutor() as pool, Stub(front_end.target) as stub:
        in_flight = pool.submit(stub.fire, {"Model": "wait"})
        until(fleet.notes)
        front_end.popen.terminate()
        until(lambda: emitting(stub).code() is StatusCode.UNAVAILABLE)
        assert not in_flight.done(), str(in_flight.exception())
        (fleet.directory / "gate").touch()
        assert in_flight.result() == {"Model": "small"}
    assert front_end.popen.wait(60) == 0


@pytest.mark.parametrize("limit", [("--max-in-flight", "20"), ("--max-in-flight-bytes", "2050000")])
@pytest.mark.slow
def test_ten_times_the_limit_is_shed_each_time_and_memory_stays_flat(fleet, limit):
    front_end, gate, sizes = fleet.front_end(*limit, env=ONE_ARENA), fleet.directory / "gate", []
    data = request("pre_llm_call", {"Model": "wait", "UserID": "x" * 100_000}).SerializeToString()
    with Stub(front_end.target) as stub:
        for _ in range(6):
            before = len(fleet.notes())
            calls = [stub.blocking.future(data) for _ in range(200)]
            # Each call is either refused or held inside the hook.
            until(lambda calls=calls, before=before: sum(c.done() for c in calls) + len(fleet.notes()) - before >= 200)
            assert len(fleet.notes()) - before == 20
            gate.touch()
            assert Counter(call.code() for call in calls) == {StatusCode.OK: 20, StatusCode.UNAVAILABLE: 180}
            assert sum("overloaded" in (call.details() or "") for call in calls) == 180
            gate.unlink()
            sizes.append(megabytes(front_end))
    # Each round sends 20 MB.
    assert sizes[-1] - sizes[1] < 30, sizes


@pytest.mark.slow
def test_at_ten_times_what_its_cpu_can_serve_it_sheds_and_memory_stays_flat(fleet):
    fleet.hooks("""
        @hooks.pre_llm_call
        async def serves_20_a_second(event):
            note()
            time.sleep(0.05)
    """)
    front_end, calls, waiting, sizes = fleet.front_end("--max-wait-ms", "500", env=ONE_ARENA), [], [], []
    data = request("pre_llm_call", {"UserID": "x" * 50_000}).SerializeToString()
    with Stub(front_end.target) as stub:
        # Ten calls arrive for each that is served, so the overload is the same at any speed of the machine.
        while len(calls) < 1200:
            served = len(fleet.notes())
            calls.extend(stub.blocking.future(data, timeout=120) for _ in range(10))
            until(lambda served=served: len(fleet.notes()) > served or all(call.done() for call in calls))
            waiting.append(sum(not call.done() for call in calls))
            if len(calls) % 200 == 0:
                sizes.append(megabytes(front_end))
        # With no shedding, over 1,000 would be waiting by now.
        assert max(waiting) < 500, waiting
        codes = Counter(call.code() for call in calls)
        assert codes.keys() == {StatusCode.OK, StatusCode.UNAVAILABLE}
        assert codes[StatusCode.OK] == len(fleet.notes()), "a call that is shed runs no hook"
        assert all("overloaded" in call.details() for call in calls if call.code() is StatusCode.UNAVAILABLE)
        until(lambda: stub.blocking.future(data).code() is StatusCode.OK)
    # Waiting calls would add 9 MB at each step. The median leaves out the first surge, before shedding begins.
    assert median(after - before for before, after in pairwise(sizes)) < 4, sizes
