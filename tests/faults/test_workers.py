"""Real worker processes, killed, paused and stopped."""

import time
from collections import Counter

import pytest

from tests.support.stored import stored_events, stray_keys
from tests.support.v0alpha1 import Stub, request
from tests.support.waiting import until

HOOKS = """
def wait_for_the_gate():
    while not os.path.exists("gate"):
        time.sleep(0.02)

@hooks.post_tool_call(timeout=3600, attempts=1)
async def audit(event):
    if event.tool_name == "poison":
        await asyncio.sleep(0.01)
        os._exit(9)
    note(n=event.result, step="began", attempt=event.attempt, pid=os.getpid())
    if event.tool_name == "slow":
        await asyncio.to_thread(wait_for_the_gate)
    note(n=event.result, step="ended", attempt=event.attempt, pid=os.getpid())
"""
QUICK = ("--lease-ms", "1500")


@pytest.fixture
def send(fleet):
    """Sends numbered events with these tool names, through a front end that starts when first needed."""
    fleet.hooks(HOOKS)
    stubs, sent = [], []

    def send(*tools):
        if not stubs:
            stubs.append(Stub(fleet.front_end().target))
        stubs[0].emit_many({"ToolName": tool, "Result": len(sent) + n} for n, tool in enumerate(tools))
        sent.extend(tools)

    yield send
    for stub in stubs:
        stub.channel.close()


def steps(fleet, step, **fields):
    return Counter(each["n"] for each in fleet.notes() if {"step": step, **fields}.items() <= each.items())


def assert_clean(fleet):
    fleet.drained()
    assert stored_events(fleet.redis.client, fleet.key("")) == 0
    until(lambda: not stray_keys(fleet.redis.client, fleet.namespace))


@pytest.mark.slow
def test_a_killed_workers_batch_is_taken_again_within_15_s_even_with_a_one_hour_hook(fleet, send):
    send("slow", "quick")
    first = fleet.worker()
    until(lambda: fleet.count("finished") == 1)
    second = fleet.worker()
    first.kill()
    assert until(lambda: steps(fleet, "began", pid=second.pid, attempt=1), timeout=15) == {0: 1}
    (fleet.directory / "gate").touch()
    assert_clean(fleet)
    assert steps(fleet, "ended") == {0: 1, 1: 1}


def test_a_paused_worker_that_comes_back_cannot_settle_or_harm_its_successor(fleet, send):
    send(*["slow"] * 3)
    paused = fleet.worker(*QUICK)
    until(lambda: len(steps(fleet, "began")) == 3)
    paused.freeze()
    successor = fleet.worker("--lease-ms", "6000")
    until(lambda: len(steps(fleet, "began", pid=successor.pid)) == 3)
    successor.freeze()
    token = fleet.redis.client.hget(fleet.key("batch:1"), "token")
    fleet.redis.client.zincrby(fleet.key("leases"), 3_600_000, 1)

    (fleet.directory / "gate").touch()
    paused.thaw()
    until(lambda: len(steps(fleet, "ended", pid=paused.pid)) == 3)
    assert paused.terminate() == 0
    assert (fleet.count("events"), fleet.redis.client.hget(fleet.key("batch:1"), "token")) == (3, token)
    successor.thaw()
    assert_clean(fleet)
    assert fleet.count("finished") == 3


def test_sigterm_hands_back_what_is_running_and_spends_no_attempt(fleet, send):
    send(*["slow"] * 300)
    first = fleet.worker("--shutdown-grace-ms", "100", "--lease-ms", "3600000")
    until(lambda: len(steps(fleet, "began")) == 256)
    assert first.terminate() == 0
    assert not fleet.redis.client.exists(fleet.key("leases"), fleet.key("workers"))
    (fleet.directory / "gate").touch()
    fleet.worker()
    assert_clean(fleet)
    assert steps(fleet, "ended", attempt=1) == Counter(range(300))


def test_sigterm_stops_intake_and_lets_what_is_running_finish(fleet, send):
    send("slow")
    worker = fleet.worker("--shutdown-grace-ms", "60000", "--http", "127.0.0.1:0")
    until(lambda: steps(fleet, "began"))
    assert worker.get("/readyz")[0] == 200
    worker.popen.terminate()
    until(lambda: worker.get("/readyz")[0] == 503)
    send("quick")
    (fleet.directory / "gate").touch()
    assert worker.popen.wait(30) == 0
    assert (steps(fleet, "began"), steps(fleet, "ended"), fleet.count("events")) == ({0: 1}, {0: 1}, 1)


@pytest.mark.slow
def test_shutdown_has_a_deadline_when_redis_is_frozen(fleet, send):
    redis = fleet.own_redis()
    send("slow")
    worker = fleet.worker("--shutdown-grace-ms", "0")
    until(lambda: steps(fleet, "began"))
    redis.freeze()
    assert worker.terminate() == 0
    assert "1 batches unsettled" in worker.log


@pytest.mark.slow
def test_an_event_that_kills_its_worker_is_a_dead_letter_alone(fleet, send):
    send(*["quick"] * 60, "poison", *["quick"] * 200)
    workers = [fleet.worker(*QUICK, wait=False)]

    def drained_by_replacing_the_dead():
        if not workers[-1].is_running:
            workers.append(fleet.worker(*QUICK, wait=False))
        return fleet.count("events") == 0

    until(drained_by_replacing_the_dead, timeout=120)
    (letter,) = fleet.dead_letters()
    assert (letter["hook"], letter["error_type"]) == ("audit", "WorkerDied")
    assert '"poison"' in fleet.run("dead", "show", letter["id"]).stdout
    assert set(steps(fleet, "ended")) == set(range(261)) - {60}
    assert [each.popen.returncode for each in workers] == [9, 9, 9, None]
    assert_clean(fleet)


@pytest.mark.slow
def test_a_worker_rides_out_restarts_of_redis_without_running_anything_twice(fleet, send):
    redis = fleet.own_redis()
    send("slow")
    worker = fleet.worker(*QUICK)
    until(lambda: steps(fleet, "began"))
    for restarts in (1, 2):
        redis.terminate()
        until(lambda restarts=restarts: worker.log.count("trying again") >= restarts)
        time.sleep(1.6)  # The outage itself, longer than a lease.
        redis.start()
        until(lambda restarts=restarts: worker.log.count("works again") >= restarts)
    (fleet.directory / "gate").touch()
    send(*["quick"] * 500)
    assert_clean(fleet)
    assert steps(fleet, "began") == Counter(range(501))


@pytest.mark.parametrize(("refused", "errors"), [("zscore", 100), ("expire", 20)], ids=["locking", "running"])
@pytest.mark.slow
def test_redis_errors_in_a_job_leak_no_slot(fleet, send, refused, errors):
    redis = fleet.own_redis()
    send(*["quick"] * 10)
    redis.client.execute_command(f"ACL SETUSER default -{refused}")
    fleet.worker("--lease-ms", "200")
    until(lambda: redis.client.info("stats")["total_error_replies"] > errors)
    assert not steps(fleet, "ended")
    redis.client.execute_command(f"ACL SETUSER default +{refused}")
    assert_clean(fleet)
    assert len(steps(fleet, "ended")) == 10


@pytest.mark.slow
def test_close_to_maxmemory_events_are_dropped_early_enough_to_drain_and_past_it_workers_say_why(fleet):
    redis = fleet.own_redis("--maxmemory", "12mb")
    fleet.hooks(HOOKS)
    front_end = fleet.front_end()
    with Stub(front_end.target) as stub:
        stub.emit_many({"Result": n, "Padding": "x" * 40_000} for n in range(400))
        accepted = fleet.count("events")
        assert 100 < accepted < 300
        assert front_end.metric("tenterhook_events_dropped_total", reason="redis_full") == 400 - accepted
        worker = fleet.worker(*QUICK)
        fleet.drained()
        assert len(steps(fleet, "ended")) == accepted
        assert worker.terminate() == 0

        until(lambda: stub.emit({"Result": 1000}) or fleet.count("events"))
        redis.client.config_set("maxmemory", 1)
        dropped = front_end.metric("tenterhook_events_dropped_total", reason="redis_full")
        assert stub.send(stub.queued, request("on_error")) == b""
        assert front_end.metric("tenterhook_events_dropped_total", reason="redis_full") == dropped + 1
    (worker := fleet.worker(*QUICK, "--http", "127.0.0.1:0", wait=False)).logged("at maxmemory")
    assert "at maxmemory" in fleet.run("status").stdout
    assert "worker ready" not in worker.log
    redis.client.config_set("maxmemory", 0)
    assert worker.ready().get("/readyz")[0] == 200
    assert_clean(fleet)
    assert steps(fleet, "ended")[1000] == 1


def test_a_worker_whose_loop_is_blocked_for_good_exits_and_says_where(fleet, send):
    send("any")
    fleet.hooks("""
        @hooks.post_tool_call
        async def audit(event):
            time.sleep(3600)
    """)
    worker = fleet.worker("--lease-ms", "300")
    assert worker.popen.wait(60) == 1
    assert "hooks.py:15 in audit" in worker.log
    assert fleet.count("events") == 1
