from tenterhook import Client
from tests.support.waiting import until

HOOKS = """
def sink(hooks):
    hooks.on_error(lambda event: note(hook="sink"), name="errors")

hooks.use(sink)
hooks.on_error(lambda event: note(hook="other"), name="other")
"""


def test_a_policy_is_paused_for_the_fleet_shown_in_status_and_resumed(fleet):
    fleet.hooks(HOOKS)
    assert "not checked" in fleet.run("pause", "sink.errors").stderr
    worker, front_end = fleet.worker(wait=False), fleet.front_end()
    worker.ready()
    with Client(front_end.target) as client:
        client.session(org_id="acme", agent_id="a").emit("on_error", {})
    until(lambda: fleet.redis.client.exists(fleet.key("backlog:sink.errors")) and fleet.notes())
    assert fleet.notes() == [{"hook": "other"}]
    status = fleet.status()
    assert (status["paused"], front_end.metric("tenterhook_paused_hooks")) == ({"sink.errors": None}, 1)
    assert "Hook sink.errors is paused until" in fleet.run("status").stdout
    assert "did you mean other" in fleet.run("pause", "othr", status=1).stderr

    assert fleet.run("resume", "sink").stdout == "Resumed sink.errors.\n"
    fleet.drained()
    assert fleet.notes()[1:] == [{"hook": "sink"}]
