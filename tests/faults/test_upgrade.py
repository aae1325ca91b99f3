"""The steps in docs/how-to/upgrade.md, with real processes of the last release that wrote format 1."""

import pytest

from tenterhook import Client
from tenterhook_service.process.redis_check import RedisCheck
from tenterhook_workers.queue.connection import RedisUnavailable
from tests.support.stored import stored_events
from tests.support.waiting import until

HOOKS = """
calls = hooks.counter("calls", window=366 * 86400)

@hooks.pre_llm_call
async def total(event):
    return {"Model": str(calls.total("all"))}

@hooks.post_tool_call(attempts=2, backoff=float(os.environ.get("BACKOFF", 0)), timeout=600)
async def audit(event):
    if "BACKOFF" in os.environ:
        if event.result == "running":
            note(started=True)
            await asyncio.sleep(600)
        if event.result == "retried":
            raise ConnectionError
    calls.add(event, "all")
    await calls.flush()
    note(result=event.result, attempt=event.attempt)

@hooks.on_error(attempts=1)
async def report(event):
    assert "BACKOFF" not in os.environ
    note(result="dead", attempt=event.attempt)
"""

pytestmark = pytest.mark.slow


def test_a_fleet_is_upgraded_while_old_processes_run_and_nothing_is_lost(fleet, old):
    redis, old_prefix = fleet.own_redis().client, f"tenterhook:{fleet.namespace}:1:"
    fleet.hooks(HOOKS)
    old |= {"BACKOFF": "200"}
    old_worker, old_front_end = fleet.worker(env=old, wait=False), fleet.front_end(env=old)
    with Client(old_front_end.target) as client:
        emit = client.session(org_id="acme", agent_id="a").emit
        emit("on_error", {})
        for result in ("done", "retried", "running"):
            emit("post_tool_call", {"Result": result})
        until(lambda: len(fleet.notes()) == 2 and redis.exists(old_prefix + "dead", old_prefix + "backlog:audit") == 2)
        until(lambda: redis.hget(old_prefix + "state", "events") == b"2")
        old_worker.freeze()
        emit("post_tool_call", {"Result": "waiting"})

    # Commands read the old queue, and leave it as it is.
    assert fleet.status()["events"] == 3
    assert "format 1" in fleet.run("dead", "retry", "--all", status=1).stderr

    front_end = fleet.front_end()
    front_end.logged("upgraded 3 queued events")
    assert stored_events(redis, fleet.key("")) == 3
    old_worker.thaw()
    old_worker.logged("trying again until it works")
    with Client(old_front_end.target, flush_timeout=0) as client:
        session = client.session(org_id="acme", agent_id="a")
        assert session.fire("pre_llm_call", {})["Model"] == "1"
        session.emit("post_tool_call", {"Result": "never acknowledged"})
        until(lambda: old_front_end.metric("tenterhook_rpc_duration_seconds_count", code="UNAVAILABLE"))
    with Client([old_front_end.target, front_end.target], flush_timeout=60) as client:
        client.session(org_id="acme", agent_id="a").emit("post_tool_call", {"Result": "new"})
    assert [old_front_end.terminate(), old_worker.terminate()] == [0, 0]
    assert "upgrade Tenterhook" in fleet.run("worker", "--hooks", "hooks.py", status=1, env=old).stderr

    ((retry, _),) = redis.zrange(fleet.key("backlog:audit"), 0, -1, withscores=True)
    redis.zadd(fleet.key("backlog:audit"), {retry: 0})
    fleet.worker()
    fleet.run("dead", "retry", "--all")
    fleet.drained()
    runs = sorted((each["result"], each["attempt"]) for each in fleet.notes() if "result" in each)
    assert runs == [("dead", 1), ("done", 1), ("new", 1), ("retried", 2), ("running", 1), ("waiting", 1)]
    with Client(front_end.target) as client:
        until(lambda: client.session(org_id="acme", agent_id="a").fire("pre_llm_call", {})["Model"] == "5")
    assert {key.decode() for key in redis.scan_iter(f"*{old_prefix}*") if b":summary:" not in key} == {
        old_prefix + "state"
    }
    assert "lost data" not in front_end.log


async def test_a_process_writes_nothing_until_it_has_looked_at_the_format(open_queue):
    queue = open_queue()
    check = RedisCheck(queue.connection)
    with pytest.raises(RedisUnavailable):
        await queue.put()
    await check.begin()
    await queue.producer.publish_bound()
