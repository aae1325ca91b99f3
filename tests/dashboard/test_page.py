"""Each view and action, in each browser, on one real fleet."""

import json
import re
import threading
import uuid
from contextlib import suppress
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tenterhook import Client, Denied, HookFailed, NeedsApproval
from tests.dashboard.proxy import PrefixProxy
from tests.dashboard.test_api import MARKUP, TOKEN
from tests.support.model_apis import Completions
from tests.support.upstream import Upstream, call
from tests.support.waiting import until

pytestmark = pytest.mark.slow

BIG = 2**63 + 1
LONG = "W" * 128
POLICIES = f"""
[[policy]]
use = "tools"
deny = ["cancel"]
ask = ["refund"]
approver = "operator"
[[policy]]
use = "quota"
orgs = ["acme"]
dollars = 0.004
window = "month"
[[policy]]
use = "record"
orgs = ["acme", "odd", "{LONG}"]
"""
HOOKS = """
@hooks.pre_llm_call
async def guard(event):
    if event.model == "broken":
        raise LookupError
    if event.model.startswith("no "):
        raise Denied("nope", event.model)

@hooks.pre_tool_call(tools=["note"])
async def shorten(event):
    return {"Arguments": {"text": event.arguments["text"].replace("very long", "short")}}

@hooks.post_tool_call(attempts=1)
async def audit(event):
    if event.tool_name and not os.path.exists(f"mended-{event.org_id}"):
        raise KeyError(event.tool_name)
    note(org=event.org_id, tool=event.tool_name)
"""


@pytest.fixture(scope="module")
def world(module_fleet):
    """Two orgs have a recorded session: `acme`, and one whose ids are all as long as they may be."""
    fleet, upstream = module_fleet, Upstream()
    fleet.own_redis()
    fleet.hooks(HOOKS)
    (fleet.directory / "tenterhook.toml").write_text(POLICIES)
    fleet.worker(wait=False)
    guarded = fleet.front_end(wait=False, env={"TENTERHOOK_DASHBOARD_TOKEN": TOKEN})
    front_end = fleet.front_end("--dashboard-payloads", "--gateway", "127.0.0.1:0", "--openai-upstream", upstream.url)
    gateway, api = front_end.logged(r"gateway on (\S+),")[1], Completions()
    upstream.expect(api.answer("Hello"), api.answer("Hello"))
    for model in ("gpt-4o", "gpt-4o", "no model"):
        call(gateway, "/as/bakery/bot/v1/chat/completions", api.request(model=model))
    upstream.close()
    with Client(front_end.target, timeout=60, flush_timeout=60) as client:
        for ids in ("acme", "support", "s-1"), (LONG, LONG, LONG):
            live_a_little(client.session(org_id=ids[0], agent_id=ids[1], session_id=ids[2]))
        client.flush()
        until(lambda: sum(each["calls"] for each in front_end.ask("/api/sessions?org=acme")[1]["sessions"]) == 4)
        until(lambda: len(front_end.ask("/api/denials")[1]["denials"]) >= 3)
        fleet.drained()
        url = f"http://{front_end.http}/"
        yield SimpleNamespace(fleet=fleet, front_end=front_end, guarded=guarded.ready(), client=client, url=url)


def live_a_little(session):
    session.fire("pre_llm_call", {"Model": "gpt-4o", "Messages": [{"role": "user", "content": MARKUP}]})
    session.emit("post_llm_call", {"Model": "gpt-4o", "InputTokens": 1000, "OutputTokens": 100})
    for name, arguments in {"note": {"text": "a very long note"}, "cancel": {"id": BIG}, "refund": {}}.items():
        with suppress(Denied):
            session.fire("pre_tool_call", {"ToolName": name, "ToolCallID": name, "Arguments": arguments})
    session.emit("post_tool_call", {"ToolName": "note"})


@pytest.fixture
def org(world):
    """One that only this test uses."""
    name = f"org-{uuid.uuid4().hex[:8]}"
    session = world.client.session(org_id=name, agent_id="agent", session_id=f"session-of-{name}")

    def letters():
        return world.front_end.ask(f"/api/letters/count?org={name}")[1]["count"]

    def bury(count, **fields):
        wanted = letters() + count
        for number in range(count):
            session.emit("post_tool_call", {"ToolName": f"tool-{number}", **fields})
        until(lambda: letters() == wanted)

    def audited():
        world.client.flush()
        world.fleet.drained()
        return [each["tool"] for each in world.fleet.notes() if each["org"] == name]

    mend = (world.fleet.directory / f"mended-{name}").touch
    return SimpleNamespace(id=name, session=session, letters=letters, bury=bury, mend=mend, audited=audited)


@pytest.fixture
def proxy(world):
    with PrefixProxy(world.front_end.http) as proxy:
        yield proxy
        proxy.shutdown()


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def rows(page, title):
    return card(page, title).locator(".table tbody tr")


def button(place, name):
    return place.get_by_role("button", name=name, exact=isinstance(name, str))


def link(place, name):
    return place.get_by_role("link", name=name, exact=True)


def confirm(page, name):
    button(page.get_by_role("dialog"), name).click()


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text(f"Search for {text}")


def test_from_a_warning_to_the_line_that_fails_and_its_dead_letters(page, world):
    page.show(world.url)
    expect(page.locator(".chart .u-legend").first).to_contain_text("100,000")
    expect(page).to_have_title(re.compile(r"^\(\d\) Overview"))
    link(page.locator(".findings li", has_text="Hook audit fails"), "Look into it").click()
    line = (world.fleet.directory / "hooks.py").read_text().split("raise KeyError")[0].count("\n") + 1
    expect(rows(page, "Errors by type and place")).to_contain_text([re.compile(rf"KeyError.*hooks.py:{line} in audit")])
    link(card(page, "Errors by type and place"), "Dead letters").click()
    expect(page).to_have_url(f"{world.url}#/letters?hook=audit&error=KeyError")
    expect(page.get_by_label("Error", exact=True)).to_have_value("KeyError")
    page.go_back()
    page.reload()
    expect(page.locator("h1")).to_have_text("Hook audit")


def test_a_session_is_a_timeline_with_each_change_as_a_difference(page, world):
    page.show(world.url, "sessions", org="acme", denied=1)
    link(card(page, "Sessions"), "s-1").click()
    timeline = card(page, "Timeline")
    expect(timeline.locator("del")).to_have_text("very long")
    expect(timeline.locator("ins")).to_have_text("short")
    for text in (MARKUP, str(BIG), "tool_not_allowed", "1,000 tokens in, 100 out · $0.0035", "pending"):
        expect(timeline).to_contain_text(text)
    page.get_by_label("Only changes, refusals and errors").check()
    expect(timeline).not_to_contain_text(MARKUP)
    expect(timeline).to_contain_text("tool_not_allowed")


def test_a_long_session_comes_in_pages(page, world):
    session = world.client.session(org_id="acme", agent_id="support")
    for number in range(205):
        session.fire("pre_tool_call", {"ToolName": f"tool-{number}", "Arguments": {}})
    until(lambda: world.front_end.ask(f"/api/session?org=acme&id={session.session_id}")[1].get("total") == 205)
    page.show(world.url, "session", org="acme", id=session.session_id)
    link(page, "Later").click()
    expect(page.locator(".timeline code")).to_have_text([f"tool-{number}" for number in range(200, 205)])


def test_a_timeline_shows_whatever_a_caller_sent(page, world):
    session = world.client.session(org_id="odd", agent_id="support")
    parts = [{"type": "text", "text": "a part"}, {"type": "img", "props": {"src": "x"}}, {"type": "text", "text": BIG}]
    messages = [
        {"role": "user", "content": parts, "name": {"odd": 1}},
        {"role": "assistant", "content": None, "tool_calls": [None, {"function": {"name": 7}}]},
        {"role": "tool", "content": "long " * 500 + "end"},
        {"no role": True},
    ]
    session.fire("pre_llm_call", {"Model": "gpt-4o", "Messages": messages})
    session.emit("post_llm_call", {"Model": "gpt-4o", "InputTokens": 2**60, "OutputTokens": 1})
    session.emit("on_error", {"Stage": "tool", "ErrorType": "Boom", "Message": ""})
    until(lambda: world.front_end.ask(f"/api/session?org=odd&id={session.session_id}")[1].get("total") == 3)
    page.show(world.url, "session", org="odd", id=session.session_id)
    for text in ("a part", '"src": "x"', str(BIG), '"odd": 1', '"name": 7', '"no role": true', "Boom", "tokens in"):
        expect(card(page, "Timeline")).to_contain_text(text)
    page.get_by_text("2,503 characters").click()
    expect(page.get_by_text("long end")).to_be_visible()


def test_search_takes_an_org_a_session_or_an_event(page, world, org):
    event = world.front_end.ask("/api/denials?org=acme&code=tool_not_allowed")[1]["denials"][0]["id"]
    page.show(world.url, "nowhere")
    expect(page.locator("h1")).to_have_text("No such view")
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    search(page, "acme")
    expect(link(card(page, "An org"), "acme")).to_be_visible()
    search(page, "s-1")
    expect(rows(page, "Dead letters of this session")).to_have_count(1)
    search(page, MARKUP)
    expect(page.locator("main")).to_contain_text("Nothing was found")
    search(page, event)
    link(card(page, "Sessions with this event"), "s-1").click()
    expect(page.locator(".timeline > [aria-current]")).to_contain_text("cancel")


def test_denials_are_filtered_and_paged_and_explain_a_session_that_is_not_recorded(page, world, org):
    for number in range(55):
        with suppress(Denied):
            org.session.fire("pre_llm_call", {"Model": f"no {number} {MARKUP}"})
    until(lambda: "no 54 " in json.dumps(world.front_end.ask(f"/api/denials?org={org.id}")))
    page.show(world.url, "denials")
    page.get_by_label("Org", exact=True).fill(org.id)
    page.keyboard.press("Enter")
    expect(link(card(page, "Denials"), org.id)).to_have_count(50)
    link(page, "Older").click()
    expect(card(page, "Denials").locator("td.prose")).to_have_text([f"no {n} {MARKUP}" for n in (4, 3, 2, 1, 0)])
    link(page, org.session.session_id).first.click()
    expect(page.locator("main")).to_contain_text("The record does not have this session")
    expect(card(page, "Latest denials")).to_contain_text("no 54")


def test_orgs_show_their_spending(page, world):
    page.show(world.url, "orgs")
    expect(rows(page, "Spending")).to_contain_text([re.compile(r"acme.*\$0.0035.*\$0.004.*87%")])
    link(card(page, "Spending"), "acme").click()
    for title, text in {"Spending": "87%", "Latest sessions": "s-1", "Latest denials": "cancel"}.items():
        expect(card(page, title)).to_contain_text(text)


def test_the_gateway_is_shown_as_the_other_wires_are(page, world):
    page.show(world.url, "traffic")
    page.get_by_label("Over the last").select_option("60")
    expect(page).to_have_url(f"{world.url}#/traffic?minutes=60")
    expect(rows(page, "Model gateway").locator(".tag")).to_have_text(["ok 2", "denied 1"])
    expect(rows(page, "gRPC")).to_contain_text(["Emit", "Fire"])


def test_a_guard_whose_breaker_opened_stays_in_the_warnings(page, world, org):
    for _ in range(100):
        with pytest.raises(HookFailed):
            org.session.fire("pre_llm_call", {"Model": "broken"})
    page.show(world.url, "fleet")
    expect(card(page, "Open breakers")).to_contain_text(org.id)
    expect(rows(page, "Front ends and workers")).to_contain_text(["front end", "front end", "worker"])
    link(page, re.compile("^Overview")).click()
    expect(page.locator(".findings")).to_contain_text("Hook guard is disabled for")
    expect(rows(page, "Hooks").filter(has=link(page, "guard"))).to_contain_text("disabled")


def test_a_double_click_retries_one_letter_and_a_second_retry_says_it_has_gone(page, world, org):
    org.bury(3)
    org.mend()
    page.show(world.url, "letters", org=org.id)
    first, second, _ = (rows(page, "Dead letters").nth(place) for place in range(3))
    button(first, re.compile("Retry")).dblclick(delay=100)
    expect(first).to_contain_text("Queued again.")
    assert (len(org.audited()), org.letters()) == (1, 2)
    elsewhere = world.front_end.ask(f"/api/dead?org={org.id}")[1][0]["id"]
    world.front_end.ask(f"/api/dead/{elsewhere}/retry", "POST", X_Tenterhook_Action="1")
    button(second, f"Retry {elsewhere}").click()
    expect(second).to_contain_text("It has gone")
    assert len(org.audited()) == 2


def test_a_letter_shows_its_payload_exactly_and_can_be_purged(page, world, org):
    org.bury(1, Result=MARKUP, Arguments={"id": BIG})
    page.show(world.url, "letters", org=org.id)
    link(page, re.compile("^Inspect")).click()
    payload = json.loads(card(page, "Payload").locator("pre").inner_text())
    assert payload == {"ToolName": "tool-0", "Result": MARKUP, "Arguments": {"id": BIG}}
    button(page, "Purge").click()
    confirm(page, "Purge")
    expect(page.locator("main")).to_contain_text("Purged.")
    page.reload()
    expect(page.locator("main")).to_contain_text("It has gone")


def test_a_filters_letters_are_retried_or_purged_together_after_a_confirmation(page, world, org):
    org.bury(60)
    page.show(world.url, "letters", org=org.id)
    link(page, "Older").click()
    expect(rows(page, "Dead letters")).to_have_count(10)
    link(page, "Newest").click()
    expect(rows(page, "Dead letters")).to_have_count(50)
    button(page, "Purge all that match").click()
    expect(page.get_by_role("dialog")).to_contain_text("Purge 60 dead letters?")
    confirm(page, "Cancel")
    assert org.letters() == 60

    button(page, "Purge all that match").click()
    expect(page.get_by_role("dialog")).to_contain_text("Purge 60 dead letters?")
    org.bury(2)
    confirm(page, "Purge 60")
    expect(rows(page, "Dead letters")).to_have_count(2)
    org.mend()
    button(page, "Retry all that match").click()
    confirm(page, "Retry 2")
    expect(card(page, "Dead letters")).to_contain_text(re.compile("Queued 2 again.*No dead letter matches"))
    assert len(org.audited()) == 2
    assert len(world.front_end.ask("/api/dead?org=acme")[1]) == 1


def test_a_hook_is_paused_and_resumed(page, world, org):
    page.show(world.url, "hook", name="audit")
    button(page, "Pause").click()
    confirm(page, "Pause")
    expect(button(page, "Resume")).to_be_visible()
    org.session.emit("post_tool_call", {})
    expect(page.locator(".findings")).to_contain_text("and 1 events wait for it")
    button(page, "Resume").click()
    assert org.audited() == [""]


def test_approvals_are_decided_in_an_inbox_where_none_moves(page, world, org):
    def refund(amount):
        org.session.fire("pre_tool_call", {"ToolName": "refund", "Arguments": {"amount": amount, "to": "a\u202eb"}})

    for amount in (BIG, 2):
        with pytest.raises(NeedsApproval):
            refund(amount)
    page.show(world.url, "approvals", org=org.id)
    large, small = (page.locator(".approval", has_text=f'"amount": {each},') for each in (BIG, 2))
    expect(large).to_contain_text(r"a\u202eb")
    button(large, "Reject").click()
    page.get_by_label("Reason").fill("too much")
    page.keyboard.press("Enter")
    expect(large).to_contain_text("Rejected.")
    button(small, "Approve").dblclick()
    confirm(page, "Approve")
    expect(small).to_contain_text("Approved.")
    refund(2)
    with pytest.raises(Denied, match="too much"):
        refund(BIG)
    expect(button(page, "Hide the decided")).to_be_visible()
    expect(page.locator(".approval")).to_have_count(2)
    button(page, "Hide the decided").click()
    expect(page.locator("main")).to_contain_text("No call is waiting")


@pytest.mark.parametrize(("arrives", "found"), [(True, "It has left the dead letters"), (False, "It is still a dead")])
def test_when_a_reply_is_lost_it_says_that_it_does_not_know_and_finds_out(page, proxy, org, arrives, found):
    org.bury(1)
    proxy.meddle = lambda method, _, forward: (arrives and forward() and None) if method == "POST" else forward()
    page.show(proxy.url, "letters", org=org.id)
    button(page, re.compile(r"^Retry \d")).click()
    expect(rows(page, "Dead letters")).to_contain_text("the result is not known")
    expect(rows(page, "Dead letters")).to_contain_text(found)


def test_a_slow_answer_neither_mixes_with_the_next_view_nor_passes_for_none(page, proxy):
    asked, release, answered = (threading.Event() for _ in range(3))

    def meddle(_, path, forward):
        if path == "/api/denials?org=acme":
            asked.set()
            release.wait(60)
            answered.set()
        return None if path == "/api/denials?org=lost" else forward()

    proxy.meddle = meddle
    page.show(proxy.url, "denials", org="acme")
    assert asked.wait(60)
    page.show(proxy.url, "denials", org="bakery")
    expect(card(page, "Denials")).to_contain_text("no model")
    release.set()
    assert answered.wait(60)
    with page.expect_response(re.compile("api/overview")):
        pass
    assert [each.count("no model") for each in rows(page, "Denials").all_inner_texts()] == [1]
    page.show(proxy.url, "denials", org="lost")
    expect(card(page, "Denials")).to_have_text(re.compile("^This could not be read.*Try again$"))


def test_a_refresh_takes_away_neither_the_focus_nor_a_selection(page, world, org):
    def more_runs():
        before = runs.inner_text()
        org.session.fire("pre_llm_call", {"Model": ""})
        return before

    page.show(world.url)
    row = rows(page, "Hooks").filter(has=link(page, "guard"))
    runs = row.locator("[data-label=Runs]")
    row.locator("[data-label=Point] span").evaluate("node => getSelection().selectAllChildren(node)")
    link(row, "guard").evaluate("node => { node.focus(); window.drawn = node }")
    expect(runs).not_to_have_text(more_runs())
    assert page.evaluate("[document.activeElement === drawn, String(getSelection())]") == [True, "pre_llm_call"]

    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Hook guard")
    expect(page.locator("h1")).to_be_focused()
    button(page, "Live").click()
    expect(page.locator("#currency")).to_contain_text("Updates are stopped")


def test_a_row_that_moves_keeps_the_focus_and_waits_for_a_click_to_end(page, proxy):
    order = ["first", "second", "third"]

    def meddle(_, path, forward):
        status, _, body = answer = forward()
        if not path.startswith("/api/overview"):
            return answer
        busiest = [{"org_id": name, "count": 1} for name in order]
        return status, [], json.dumps(json.loads(body) | {"busiest_orgs": busiest}).encode()

    proxy.meddle, links = meddle, card(page, "Busiest orgs").get_by_role("link")
    page.show(proxy.url, "orgs")
    links.first.focus()
    order = ["second", "third", "first"]
    expect(links).to_have_text(order)
    expect(links.last).to_be_focused()
    links.first.hover()
    page.mouse.down()
    order = ["third", "first", "second"]
    with page.expect_response(re.compile("api/overview")) as refresh:
        pass
    refresh.value.finished()
    page.evaluate("new Promise((done) => setTimeout(done, 100))")
    page.mouse.up()
    expect(page.locator("h1")).to_have_text("Org second")


def test_behind_a_tls_proxy_with_a_path_and_a_token(page, browser, world, proxy, org):
    org.bury(1)
    org.mend()
    proxy.upstream = world.guarded.http
    page.show(proxy.url.replace("//", f"//anyone:{TOKEN}@"), "session", org="acme", id="s-1")
    expect(card(page, "Timeline")).to_contain_text("tool_not_allowed")
    expect(page.locator("main")).to_contain_text("Conversations are hidden")
    assert not re.search(f"onerror|very long|{BIG}", page.locator("main").inner_text())
    search(page, org.id)
    button(page, re.compile(r"^Retry \d")).click()
    expect(page.locator("main")).to_contain_text("Queued again.")
    assert (org.audited(), set(proxy.strays) - {"/favicon.ico"}) == (["tool-0"], set())


TOO_SMALL = """() => [...document.querySelectorAll("a, button, select, summary, .check, :not(.check) > input")]
    .filter((node) => node.checkVisibility())
    .filter((node) => Math.min(node.offsetWidth, node.offsetHeight) < 44).map((node) => node.outerHTML)"""
TOO_WIDE = """() => [document.documentElement, ...document.querySelectorAll("section, .table, .tiles li")]
    .filter((node) => node.scrollWidth > node.clientWidth + 1).map((node) => node.innerText.slice(0, 60))"""


def test_every_view_fits_a_desktop_and_a_phone_with_the_longest_ids(page, world):
    letter = world.front_end.ask(f"/api/dead?org={LONG}")[1][0]["id"]
    views = [(view, {}) for view in ("", "orgs", "traffic", "fleet")]
    views += [(view, {"org": LONG}) for view in ("sessions", "denials", "letters", "approvals")]
    views += [("session", {"org": LONG, "id": LONG}), ("org", {"id": LONG}), ("search", {"q": LONG})]
    for view, query in [*views, ("hook", {"name": "audit"}), ("letter", {"id": letter})]:
        page.show(world.url, view, **query)
        page.wait_for_selector("section")
        expect(page.locator(".loading")).to_have_count(0)
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 740})
            assert page.evaluate(TOO_WIDE) == [], (view, width)
        assert page.evaluate(TOO_SMALL) == [], view


def test_it_says_when_redis_is_down_and_recovers(page, world):
    page.show(world.url)
    expect(button(page, "Live")).to_be_visible()
    world.fleet.redis.freeze()
    try:
        expect(page.locator("#currency")).to_contain_text("Redis is down")
        expect(button(page, "Not current")).to_be_visible()
    finally:
        world.fleet.redis.thaw()
    expect(page.locator("#currency")).to_be_empty()
