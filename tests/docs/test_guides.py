"""The guides that need more than tests/test_docs.py gives a page."""

import pytest
from playwright.sync_api import expect

from tenterhook import Client
from tests.support.browser import chromium
from tests.support.examples import Reader, blocks
from tests.support.processes import ROOT

pytestmark = pytest.mark.slow


def test_the_tutorial_runs_and_its_denial_is_on_the_dashboard(fleet, program):
    reader = Reader(fleet, program)
    reader.follow(blocks(ROOT / "docs/tutorial.md"))
    with chromium(program("chromium")) as browser:
        page = browser.new_page()
        page.goto(f"http://{reader.front_end.http}/")
        page.get_by_role("link", name="Denials", exact=True).first.click()
        rows = page.get_by_role("region", name="Denials").get_by_role("row").filter(has_text="tool_not_allowed")
        expect(rows).to_have_count(2)
        expect(rows.last).to_contain_text("shadow")
        rows.first.locator("a[href^='#/session']").click()
        for text in ("I am [EMAIL_1].", "tools.pre_tool_call", "the tool 'delete_account' is not allowed"):
            expect(page.get_by_role("main")).to_contain_text(text)
    reader.stop()


def test_the_upgrade_runs_what_an_earlier_release_queued(fleet, program, old):
    fleet.own_redis("--repl-diskless-sync-delay", "0")
    fleet.hooks("hooks.post_tool_call(lambda event: note(result=event.result), name='audit')")
    old_front_end = fleet.front_end(env=old)
    with Client(old_front_end.target, flush_timeout=60) as client:
        for number in range(3):
            client.session(org_id="acme", agent_id="support").emit("post_tool_call", {"Result": number})
    assert fleet.status()["events"] == 3

    reader = Reader(fleet, program)
    reader.follow(blocks(ROOT / "docs/how-to/upgrade.md"))
    assert sorted(each["result"] for each in fleet.notes()) == [0, 1, 2]
    assert b":1:state" in (fleet.directory / "before-upgrade.rdb").read_bytes()
    reader.stop()
