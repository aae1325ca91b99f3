"""Real front ends, with Redis away, under overload, and stopping."""

import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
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
"""


@pytest.fixture(autouse=True)
def _hooks(fleet):
    fleet.hooks(HOOKS)


@pytest.mark.parametrize(("harm", "mend"), [("kill", "start"), ("freeze", "thaw")])
def test_with_redis_away_guards_go_on_and_async_calls_are_unavailable_within_a_second(fleet, harm, mend):
    redis = fleet.own_redis()
    front_end = fleet.front_end("--max-in-flight", "20")
    with Stub(front_end.target) as stub:
        stub.emit()
        getattr(redis, harm)()
        waiting = [
            stub.queued.future(request("on_error", {"Message": "the secret"}).SerializeToString()) for _ in range(50)
        ]
        assert stub.fire() == {"Model": "small"}
        assert {call.code() for call in waiting} == {StatusCode.UNAVAILABLE}
        assert front_end.metric("tenterhook_rpc_duration_seconds_bucket", code="UNAVAILABLE", le="1.0") == 50
        assert (front_end.get("/readyz")[0], front_end.metric("tenterhook_redis_up")) == (200, 0)
        front_end.logged("trying again")
        getattr(redis, mend)()
        front_end.logged("works again")
        until(lambda: stub.queued.future(request("on_error").SerializeToString()).code() is StatusCode.OK)
    assert "secret" not in front_end.log
    assert len(front_end.log.splitlines()) < 8


def test_a_put_that_timed_out_is_not_sent_again(fleet):
    redis = fleet.own_redis()
    with Stub(fleet.front_end().target) as stub:
        stub.emit()
        redis.freeze()
        assert failure(stub.emit).code() is StatusCode.UNAVAILABLE
        redis.thaw()
        stub.emit()
    assert fleet.count("events") in (2, 3)


def test_both_kinds_of_process_start_before_their_redis(fleet):
    redis = fleet.own_redis()
    redis.kill()
    worker, front_end = fleet.worker(wait=False), fleet.front_end()
    with Stub(front_end.target) as stub:
        assert stub.fire() == {"Model": "small"}
        worker.logged("cannot be reached")
        redis.start()
        worker.ready()
        stub.emit()
    until(lambda: fleet.count("finished") == 1)


def test_an_opening_reaches_every_front_end_even_one_that_starts_later(fleet):
    session = str(uuid.uuid4())
    first, second = fleet.front_end(), fleet.front_end()
    with Stub(first.target) as one, Stub(second.target) as other:
        for stub in (one, one, other, other):
            failure(stub.fire, {"Model": "fail"}, session_id=session)
        assert first.metric("tenterhook_open_breakers") == second.metric("tenterhook_open_breakers") == 0
        failure(one.fire, {"Model": "fail"}, session_id=session)
        until(lambda: second.metric("tenterhook_open_breakers") == 1)
        assert "disabled" in failure(other.fire, session_id=session).details()
        assert other.fire() == {"Model": "small"}
    with Stub(fleet.front_end().target) as later:
        assert "disabled" in failure(later.fire, session_id=session.upper()).details()
    assert 0 < fleet.redis.client.ttl(fleet.key("breakers")) <= 30


def test_sigterm_turns_not_ready_first_and_then_finishes_calls_in_flight(fleet):
    front_end = fleet.front_end("--shutdown-delay-ms", "2000", "--shutdown-grace-ms", "60000")
    with Stub(front_end.target) as stub, ThreadPoolExecutor() as pool:
        in_flight = pool.submit(stub.fire, {"Model": "wait"})
        until(fleet.notes)
        front_end.popen.terminate()
        until(lambda: front_end.get("/readyz")[0] == 503)
        health = health_pb2_grpc.HealthStub(stub.channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health_pb2.HealthCheckResponse.NOT_SERVING
        assert stub.fire() == {"Model": "small"}
        until(lambda: stub.queued.future(request("on_error").SerializeToString()).code() is StatusCode.UNAVAILABLE)
        (fleet.directory / "gate").touch()
        assert in_flight.result() == {"Model": "small"}
    assert front_end.popen.wait(30) == 0


@pytest.mark.parametrize("limit", [("--max-in-flight", "20"), ("--max-in-flight-bytes", "2050000")])
def test_ten_times_the_limit_is_shed_each_time_and_memory_stays_flat(fleet, limit):
    front_end, gate, sizes = fleet.front_end(*limit, env=ONE_ARENA), fleet.directory / "gate", []
    with Stub(front_end.target) as stub:
        for _ in range(6):
            data = request("pre_llm_call", {"Model": "wait", "UserID": "x" * 100_000}).SerializeToString()
            calls = [stub.blocking.future(data) for _ in range(200)]
            until(lambda calls=calls: sum(call.done() for call in calls) == 180)
            gate.touch()
            assert Counter(call.code() for call in calls) == {StatusCode.OK: 20, StatusCode.UNAVAILABLE: 180}
            gate.unlink()
            sizes.append(psutil.Process(front_end.pid).memory_info().rss / 2**20)
    # Each round sends 20 MB.
    assert sizes[-1] - sizes[1] < 30, sizes


def test_at_ten_times_what_its_cpu_can_serve_it_sheds_and_memory_stays_flat(fleet):
    fleet.hooks("""
        @hooks.pre_llm_call
        async def serves_20_a_second(event):
            time.sleep(0.05)
    """)
    front_end, calls, sizes = fleet.front_end("--max-wait-ms", "500", env=ONE_ARENA), [], []
    data, began = request("pre_llm_call", {"UserID": "x" * 50_000}).SerializeToString(), time.monotonic()
    with Stub(front_end.target) as stub:
        for number in range(1200):
            time.sleep(max(0, began + number / 200 - time.monotonic()))  # The rate of arrival.
            calls.append(stub.blocking.future(data, timeout=30))
            if number % 200 == 199:
                sizes.append(psutil.Process(front_end.pid).memory_info().rss / 2**20)
        codes = Counter(call.code() for call in calls)
        until(lambda: stub.blocking.future(data).code() is StatusCode.OK)
    assert codes.keys() == {StatusCode.OK, StatusCode.UNAVAILABLE}
    assert codes[StatusCode.UNAVAILABLE] > 600
    # Waiting calls would add 10 MB in every second. A stall of the machine adds as much, but only to its own second.
    assert median(after - before for before, after in pairwise(sizes)) < 4, sizes
