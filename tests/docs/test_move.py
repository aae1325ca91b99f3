"""The commands of docs/how-to/move-to-a-cluster.md, as written, while events flow."""

import json
import re
import shlex

import pytest

from tenterhook import Client, Denied, NeedsApproval
from tests.support.cluster import own_cluster
from tests.support.processes import ROOT, free_port
from tests.support.waiting import until

pytestmark = pytest.mark.slow

TO_A_CLUSTER, _, TO_MORE_SHARDS = (ROOT / "docs/how-to/move-to-a-cluster.md").read_text().partition("\n## Change the")
HOOKS = """
used = hooks.counter("used", window=366 * 86400)

@hooks.pre_llm_call
def tell(event):
    return {"Model": str(used.total("all"))}

@hooks.pre_tool_call
def ask(event):
    raise NeedsApproval("refund", "it is a refund", approver="operator")

@hooks.post_tool_call(order="session", backoff=0.05)
async def audit(event):
    assert event.result % 50 or event.attempt > 1
    used.add(event, "all")
    await used.flush()
    note(n=event.result)

@hooks.post_tool_call(attempts=1)
async def picky(event):
    assert event.result % 100 or os.path.exists("mended")
    note(picky=event.result)

@hooks.on_error
async def resting(event):
    pass
"""


def refund(session, amount):
    """The id of the request, unless the call passes."""
    try:
        session.fire("pre_tool_call", {"ToolName": "refund", "Arguments": {"amount": amount}})
    except NeedsApproval as request:
        return request.approval_id


@pytest.mark.parametrize("section", [TO_A_CLUSTER, TO_MORE_SHARDS], ids=["to a Cluster", "to more shards"])
def test_a_move_loses_nothing(fleet, section):
    fleet.namespace, cluster = "default", own_cluster(fleet)
    old = fleet.own_redis() if section is TO_A_CLUSTER else cluster
    section = section.replace("redis://old:6379", old.url).replace("redis://cluster:6379", cluster.url)
    move, serve, worker, status = map(shlex.split, re.findall(r"^ *\$ tenterhook (.*)", section, re.MULTILINE))
    new = status[1:]
    fleet.hooks(HOOKS)
    settings = f'hooks = "hooks.py"\nlisten = "127.0.0.1:{free_port()}"\nhttp = "127.0.0.1:0"\nbudget_ms = 10_000'
    (fleet.directory / "tenterhook.toml").write_text(settings)
    old_worker, front_end = fleet.start("worker"), fleet.start("serve").ready()
    old_worker.ready()
    fleet.run("pause", "resting")
    assert "one queue" in fleet.run("move", "--to", fleet.url.replace("127.0.0.1", "localhost"), status=1).stderr

    with Client(front_end.target, timeout=60) as client:
        sessions = [client.session(org_id="org", agent_id="a") for _ in range(30)]

        def emit(numbers):
            for number in numbers:
                sessions[number % 30].emit("post_tool_call", {"Result": number})

        approved, rejected, pending = (refund(sessions[0], amount) for amount in (1, 2, 3))
        fleet.run("approvals", "approve", approved)
        fleet.run("approvals", "reject", rejected, "--reason", "too much")
        emit(range(300))
        (interrupted := fleet.start(*move)).logged("front end.* still use")
        interrupted.kill()
        (moving := fleet.start(*move)).logged("front end.* still use")
        assert client.flush(60)
        fleet.drained()
        old_worker.freeze()  # So that the move has events to wait for.
        emit(range(300, 600))
        until(lambda: fleet.count("events"))
        front_end.terminate()
        fleet.start(*serve).ready()
        moving.logged("still queued")
        old_worker.thaw()
        emit(range(600, 900))
        assert client.flush(60)
        assert moving.popen.wait(60) == 0, moving.log
        fleet.start(*worker).ready()
        old_worker.terminate()

        def audited():
            return [each["n"] for each in fleet.notes() if "n" in each]

        until(lambda: len(set(audited())) == 900)
        assert sorted(audited(), key=lambda n: n % 30) == sorted(range(900), key=lambda n: n % 30)
        until(lambda: sessions[0].fire("pre_llm_call", {"Model": "m"})["Model"] == "900")
        assert [each["id"] for each in json.loads(fleet.run("approvals", "list", "--json", *new).stdout)] == [pending]
        assert (refund(sessions[0], 1), refund(sessions[0], 3)) == (None, pending)
        assert refund(sessions[0], 1) not in (None, approved)
        with pytest.raises(Denied, match="too much"):
            refund(sessions[0], 2)

    for shown in re.findall(r"^ *((?:Moving|Waiting|Done)\b.*)\.$", section, re.MULTILINE):
        assert shown in moving.log or re.sub(r"\d[\d,]*", "N", shown) in re.sub(r"\d[\d,]*", "N", moving.log)
    until(lambda: len(fleet.dead_letters(*new)) == 9)
    assert re.search(r"\nPaused +resting\n(?s:.*)\nSHARD ", fleet.run(*status).stdout)
    assert (fleet.dead_letters(), fleet.run("approvals", "list", "--json").stdout) == ([], "[]\n")
    (fleet.directory / "mended").touch()
    fleet.run("dead", "retry", "--all", *new)
    until(lambda: len({each["picky"] for each in fleet.notes() if "picky" in each}) == 900)
