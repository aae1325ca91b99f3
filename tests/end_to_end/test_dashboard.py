"""The dashboard, in a real browser and through its API, on two front ends and two workers."""

import json
import re
import signal
import subprocess
import urllib.error
import urllib.request
from base64 import b64encode
from contextlib import suppress
from functools import partial

import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request
from playwright.sync_api import expect

from tenterhook import Client, ConfigError, Denied, HookFailed
from tenterhook_service.admin.access import Access
from tenterhook_service.config.address import Address
from tenterhook_service.config.settings import Settings
from tests.support.browser import chromium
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


def ask(front_end, path, method="GET", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    request = urllib.request.Request(f"http://{front_end.http}{path}", method=method, headers=headers)
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        body = response.read()
        return response.status, json.loads(body) if "json" in response.headers["Content-Type"] else body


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
    until(lambda: [each["runs"] for each in ask(front_ends[0], "/api/overview")[1]["hooks"]] == [30, 45])
    until(lambda: len(ask(front_ends[0], "/api/overview")[1]["processes"]) == 4)
    return front_ends


def test_status_shows_the_same(front_ends, module_fleet):
    fleet = ask(front_ends[1], "/api/overview")[1]
    status = json.loads(module_fleet.run("status", "--json").stdout)
    assert (status["accepted"], status["finished"], status["dropped"]["org_full"]) == (45, 45, 15)
    for same in ("busiest_orgs", "most_dropped_orgs", "denials"):
        assert status[same] == fleet[same]
    assert re.search(r"\nguard +pre_llm_call +30 .* 10000 +0 +0 +3 +0 +0\n", module_fleet.run("status").stdout)

    # A shell starts a background job, such as CI, with SIGINT ignored.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    command = [*TENTERHOOK, "status", "--watch", "--json"]
    with subprocess.Popen(command, env=module_fleet.environment(), stdout=subprocess.PIPE, preexec_fn=heed) as watch:
        first, second = (json.loads(watch.stdout.readline()) for _ in range(2))
        watch.send_signal(signal.SIGINT)
        watch.communicate(timeout=60)
    assert (watch.returncode, first["time"] < second["time"]) == (0, True)


def test_payloads_are_hidden_unless_allowed(front_ends):
    letters = ask(front_ends[1], "/api/dead?hook=audit&org=calm")[1]
    shown, hidden = (ask(each, f"/api/dead/{letters[0]['id']}")[1] for each in front_ends)
    assert shown["payload"] == {"ToolName": MARKUP}
    assert "onerror" not in json.dumps([hidden, letters])


def test_another_site_can_neither_read_nor_act(front_ends):
    front_end = front_ends[0]
    retry = f"/api/dead/{ask(front_end, '/api/dead')[1][0]['id']}/retry"
    assert [ask(front_end, path, Host="rebound.example")[0] for path in ("/", "/api/overview", "/metrics")] == [
        403,
        403,
        200,
    ]
    assert ask(front_end, "/", Host="localhost:1")[0] == 200
    assert [ask(front_end, retry, method)[0] for method in ("POST", "GET", "OPTIONS")] == [403, 405, 405]
    assert len(ask(front_end, "/api/dead")[1]) == 2


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("overview?minutes=nan", 400),
        ("overview?minutes=61", 400),
        ("timeline?since=x", 400),
        ("org", 400),
        ("dead/1-1", 404),
    ],
)
def test_a_bad_request_is_explained(front_ends, path, status):
    found, body = ask(front_ends[0], f"/api/{path}")
    assert (found, list(body)) == (status, ["error"])


def test_summaries_are_bounded_and_expire(front_ends, module_fleet):
    client = module_fleet.redis.client
    with Client(front_ends[0].target, timeout=60) as caller:
        for number in range(260):
            with suppress(Denied):
                caller.session(org_id=f"org-{number}", agent_id="a").fire("on_session_start", {})
    until(lambda: any(client.zcard(key) > 120 for key in client.scan_iter(module_fleet.key("summary:calls:*"))))
    for key in client.scan_iter(module_fleet.key("summary:*")):
        assert 0 < client.ttl(key) <= 3720
        assert client.type(key) != b"zset" or client.zcard(key) <= 200


@pytest.mark.slow
def test_the_page(front_ends, module_fleet, program):
    with chromium(program("chromium")) as browser:
        page, problems, origins = browser.new_page(), [], set()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("request", lambda request: origins.add(request.url.split("/")[2]))
        page.goto(f"http://{front_ends[0].http}/")

        def cells(place, text):
            return page.locator(f"#{place} tr", has_text=text).first.locator("td")

        for tile, text in {
            "accepted": "45 in all",
            "finished": "45 in all",
            "dropped": "15 in all",
            "letters": "2",
        }.items():
            expect(page.locator(f"#{tile}")).to_contain_text(text)
        for hook, numbers in {"guard": ["30", "0", "3"], "audit": ["45", "2", "0"]}.items():
            assert [cells("hooks", hook).nth(column).inner_text() for column in (2, 7, 9)] == numbers
        expect(page.locator("#processes tbody td:first-child")).to_have_text(["front end"] * 2 + ["worker"] * 2)
        expect(cells("most-dropped", "bold")).to_have_text([MARKUP, "", "15", "0"])
        expect(cells("denials", "nope").nth(3)).to_have_text(MARKUP)
        expect(page.locator("#findings")).to_contain_text(f"the most from {MARKUP}")
        expect(page.locator("#depth-chart .u-legend")).to_contain_text("100,000")

        with Client(front_ends[1].target, timeout=60) as client:
            session = client.session(org_id="calm", agent_id="agent", session_id="unlucky")
            for _ in range(3):
                with pytest.raises(HookFailed):
                    session.fire("pre_llm_call", {"Model": "fail"})
        expect(page.locator("#breakers")).to_contain_text("unlucky")

        # By keyboard, and the focus outlives the redrawing of its table.
        page.get_by_label("An org's id").press_sequentially("calm\n")
        expect(page.locator("dialog .facts dd")).to_have_text(["0", "33", "3", "10", "0"])
        page.keyboard.press("Escape")
        page.locator("#hooks").get_by_role("button", name="audit").focus()
        page.evaluate("document.activeElement.id = 'drawn-before'")
        expect(page.locator("#drawn-before")).to_have_count(0)
        page.keyboard.press("Enter")
        expect(page.locator("dialog .facts dd")).to_have_text(["45", "0", "0", "2"])
        page.keyboard.press("Escape")

        page.locator("#dead").get_by_role("button", name="Inspect").first.click()
        assert json.loads(page.locator("dialog pre").inner_text()) == {"ToolName": MARKUP}
        page.keyboard.press("Escape")
        (module_fleet.directory / "mended").touch()
        page.locator("#dead").get_by_role("button", name="Retry").first.click()
        until(lambda: {"tool": MARKUP} in module_fleet.notes())
        expect(page.locator("#dead tbody tr")).to_have_count(1)

        page.set_viewport_size({"width": 360, "height": 740})
        until(lambda: page.evaluate("document.documentElement.scrollWidth") <= 360)
        backgrounds = set()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert (len(backgrounds), page.evaluate("window.ran"), page.locator("main img").count()) == (2, None, 0)
        assert (problems, origins) == ([], {front_ends[0].http})

        module_fleet.redis.freeze()
        expect(page.locator("#findings")).to_contain_text("Redis is down")
        module_fleet.redis.thaw()
        expect(page.locator("#findings")).not_to_contain_text("Redis is down")


def test_with_a_token_all_but_metrics_and_probes_need_it(fleet):
    fleet.hooks("")
    front_end = fleet.front_end(env={"TENTERHOOK_DASHBOARD_TOKEN": TOKEN})
    paths = ["/", "/static/main.js", "/api/overview", "/metrics", "/healthz", "/readyz"]
    for wrong in ("", "Bearer wrong", "Basic !", "Bearer é"):
        assert [ask(front_end, path, Authorization=wrong)[0] for path in paths] == [401] * 3 + [200] * 3
    for right in (f"Bearer {TOKEN}", f"Basic {b64encode(f'anyone:{TOKEN}'.encode()).decode()}"):
        assert {ask(front_end, path, Authorization=right, Host="hooks.example")[0] for path in paths} == {200}
        assert ask(front_end, "/api/dead/1-1/retry", "POST", Authorization=right)[0] == 403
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
    until(lambda: len(ask(demo, "/api/overview")[1]["busiest_orgs"]) == 5)
    children = psutil.Process(demo.pid).children(recursive=True)
    assert demo.terminate() == 0
    assert psutil.wait_procs(children, timeout=30)[1] == []
