"""The dashboard's API, on two front ends and two workers. test_page.py has the page."""

import json
import re
import signal
import subprocess
import sys
from base64 import b64encode
from contextlib import suppress

import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from tenterhook import Client, ConfigError, Denied
from tenterhook_service.admin.access import Access
from tenterhook_service.config.address import Address
from tenterhook_service.config.settings import Settings
from tests.support.processes import TENTERHOOK
from tests.support.waiting import until

MARKUP = '<img src=x onerror="window.ran=1"><b>bold</b>'
TOKEN = "a-token-of-enough-length"
HOOKS = """
@hooks.pre_llm_call
async def guard(event):
    assert event.model != "fail"
    if event.model:
        raise Denied("nope", event.model)

@hooks.post_tool_call(attempts=1)
async def audit(event):
    assert not event.tool_name or os.path.exists("mended")
    note(tool=event.tool_name)
"""


@pytest.fixture(scope="module")
def front_ends(module_fleet):
    """After 30 calls, 3 denials, an open breaker, and 60 events of which 15 were dropped and 2 died."""
    fleet = module_fleet
    fleet.own_redis()
    fleet.hooks(HOOKS)
    flags = ["--max-queued-per-org", "35"]
    front_ends = [fleet.front_end(*flags, "--dashboard-payloads", wait=False), fleet.front_end(*flags)]
    with Client([each.ready().target for each in front_ends], timeout=60, flush_timeout=60) as client:
        calm, flood = (client.session(org_id=org, agent_id="agent") for org in ("calm", MARKUP))
        for model in [""] * 27 + [MARKUP] * 3:
            with suppress(Denied):
                calm.fire("pre_llm_call", {"Model": model})
        for tool in [""] * 8 + [MARKUP] * 2:
            calm.emit("post_tool_call", {"ToolName": tool})
        for _ in range(50):
            flood.emit("post_tool_call", {})
    for _ in range(2):
        fleet.worker(wait=False)
    fleet.drained()
    until(lambda: [each["runs"] for each in front_ends[0].ask("/api/overview")[1]["hooks"]] == [30, 45])
    until(lambda: len(front_ends[0].ask("/api/overview")[1]["processes"]) == 4)
    return front_ends


def test_status_shows_the_same(front_ends, module_fleet):
    fleet = front_ends[1].ask("/api/overview")[1]
    status = module_fleet.status()
    assert (status["accepted"], status["finished"], status["dropped"]["org_full"]) == (45, 45, 15)
    for same in ("busiest_orgs", "most_dropped_orgs", "denials"):
        assert status[same] == fleet[same]
    assert re.search(r"\nguard +pre_llm_call +30 .* 10000 +0 +0 +3 +0 +0\n", module_fleet.run("status").stdout)

    # A shell starts a background job, such as CI, with SIGINT ignored.
    heed = "import os, signal, sys; signal.signal(signal.SIGINT, signal.SIG_DFL); os.execv(sys.argv[1], sys.argv[1:])"
    command = [sys.executable, "-c", heed, *TENTERHOOK, "status", "--watch", "--json"]
    with subprocess.Popen(command, env=module_fleet.environment(), stdout=subprocess.PIPE) as watch:
        first, second = (json.loads(watch.stdout.readline()) for _ in range(2))
        watch.send_signal(signal.SIGINT)
        watch.communicate(timeout=60)
    assert (watch.returncode, first["time"] < second["time"]) == (0, True)


def test_payloads_are_hidden_unless_allowed(front_ends):
    letters = front_ends[1].ask("/api/dead?hook=audit&org=calm")[1]
    shown, hidden = (each.ask(f"/api/dead/{letters[0]['id']}")[1] for each in front_ends)
    assert shown["payload"] == {"ToolName": MARKUP}
    assert "onerror" not in json.dumps([hidden, letters])


def test_another_site_can_neither_read_nor_act(front_ends):
    front_end = front_ends[0]
    retry = f"/api/dead/{front_end.ask('/api/dead')[1][0]['id']}/retry"
    assert [front_end.ask(path, Host="rebound.example")[0] for path in ("/", "/api/overview", "/metrics")] == [
        403,
        403,
        200,
    ]
    assert front_end.ask("/", Host="localhost:1")[0] == 200
    assert [front_end.ask(retry, method)[0] for method in ("POST", "GET", "OPTIONS")] == [403, 405, 405]
    assert len(front_end.ask("/api/dead")[1]) == 2


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("overview?minutes=nan", 400),
        ("overview?minutes=61", 400),
        ("timeline?since=x", 400),
        ("org", 400),
        ("dead/1-1", 404),
        ("denials?before=x", 400),
        (f"denials?org={'x' * 129}", 400),
        ("letters?before=1", 400),
        ("letters/count?until=x", 400),
        ("approvals?most=0", 400),
    ],
)
def test_a_bad_request_is_explained(front_ends, path, status):
    found, body = front_ends[0].ask(f"/api/{path}")
    assert (found, list(body)) == (status, ["error"])


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("letters/purge", 400),
        ("letters/purge?org_id=other&until=99999999999999", 400),
        ("letters/retry?org=&until=99999999999999", 400),
        ("dead/1-1/purge", 404),
        ("hook/pause?name=guard", 404),
        ("hook/resume", 400),
    ],
)
def test_a_bad_action_does_nothing(front_ends, path, status):
    assert front_ends[0].ask(f"/api/{path}", "POST", X_Tenterhook_Action="1")[0] == status
    queue = front_ends[0].ask("/api/overview")[1]["queue"]
    assert (queue["dead_letters"], queue["paused"]) == (2, {})


def test_any_front_end_gives_the_whole_fleets_figures(front_ends):
    fleet = front_ends[1].ask("/api/overview")[1]
    assert [(each["org_id"], each["count"]) for each in fleet["most_dropped_orgs"]] == [(MARKUP, 15)]
    assert [(each["error"], each["denied"]) for each in fleet["hooks"]] == [(0, 3), (2, 0)]
    (fire,) = until(
        lambda: [each for each in front_ends[1].ask("/api/overview")[1]["requests"] if each["call"] == "Fire"]
    )
    assert (fire["wire"], fire["outcomes"]["FAILED_PRECONDITION"]) == ("grpc", 3)
    org = front_ends[1].ask("/api/org?id=calm")[1]
    totals = [sum(each[kind] for each in org["minutes"]) for kind in ("calls", "denied", "accepted", "dropped")]
    assert (totals, len(org["denials"]), org["has_gaps"]) == ([30, 3, 10, 0], 3, False)


def test_summaries_are_bounded_and_expire(front_ends, module_fleet):
    client = module_fleet.redis.client
    with Client(front_ends[0].target, timeout=60) as caller:
        for number in range(260):
            with suppress(Denied):
                caller.session(org_id=f"org-{number}", agent_id="a").fire("on_session_start", {})
    until(lambda: any(client.zcard(key) > 120 for key in client.scan_iter(module_fleet.key("summary:calls:*"))))
    for key in client.scan_iter(module_fleet.key("summary:*")):
        assert -1 != client.ttl(key) <= 3720  # One may be about to expire.
        assert client.type(key) != b"zset" or client.zcard(key) <= 200


def test_with_a_token_all_but_metrics_and_probes_need_it(fleet):
    fleet.hooks("")
    front_end = fleet.front_end(env={"TENTERHOOK_DASHBOARD_TOKEN": TOKEN})
    paths = ["/", "/static/main.js", "/api/overview", "/metrics", "/healthz", "/readyz"]
    for wrong in ("", "Bearer wrong", "Basic !", "Bearer é"):
        assert [front_end.ask(path, Authorization=wrong)[0] for path in paths] == [401] * 3 + [200] * 3
    for right in (f"Bearer {TOKEN}", f"Basic {b64encode(f'anyone:{TOKEN}'.encode()).decode()}"):
        assert {front_end.ask(path, Authorization=right, Host="hooks.example")[0] for path in paths} == {200}
        assert front_end.ask("/api/dead/1-1/retry", "POST", Authorization=right)[0] == 403
    assert TOKEN not in front_end.log
    with pytest.raises(ConfigError, match="16 characters"):
        Settings(dashboard_token="short").check_together()


def test_beyond_loopback_it_is_off_without_a_token():
    with pytest.raises(web.HTTPForbidden) as raised:
        Access(Address("0.0.0.0", 9464), None).check(make_mocked_request("GET", "/", {"Host": "localhost"}))
    assert "--dashboard-token" in raised.value.text


@pytest.mark.slow
def test_demo_keep_prints_the_address_of_a_busy_dashboard(fleet):
    demo = fleet.start("demo", "--keep")
    demo.http = demo.logged(r"The dashboard is at http://(\S+)/")[1]
    until(lambda: len(demo.ask("/api/overview")[1]["busiest_orgs"]) == 5)
    children = psutil.Process(demo.pid).children(recursive=True)
    assert demo.terminate() == 0
    assert psutil.wait_procs(children, timeout=30)[1] == []
