"""The page on a Redis Cluster with no record, one shard nearly full and one node lost."""

import pytest
from playwright.sync_api import expect

from tenterhook import Client
from tenterhook_workers.queue.shards import number_of
from tests.dashboard.test_page import card, rows
from tests.support.cluster import own_cluster

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def troubled(module_fleet):
    fleet = module_fleet
    cluster = own_cluster(fleet)
    fleet.hooks("@hooks.post_tool_call\ndef audit(event): ...")
    front_end = fleet.front_end("--max-queued", 120)
    with Client(front_end.target, timeout=60, flush_timeout=60) as client:
        for _ in range(9):
            client.session(org_id="org", agent_id="agent", session_id="session").emit("post_tool_call", {})
    full = number_of(12, "org", "session")
    owners = [cluster.owner_of_shard(number) for number in range(12)]
    lost = next(node for node in cluster.nodes[1:] if node is not owners[full])
    lost.kill()
    return f"http://{front_end.http}/", full, [number for number in range(12) if owners[number] is lost], lost.port


def test_the_shards_are_named_and_no_absence_is_claimed_of_those_that_are_away(page, troubled):
    url, full, away, port = troubled
    page.show(url, "fleet")
    expect(rows(page, "Shards").locator(".tag")).to_have_text(
        ["away" if number in away else "nearly full" if number == full else "up" for number in range(12)]
    )
    expect(page.locator(".findings")).to_contain_text(f"away, on 127.0.0.1:{port}")
    expect(page.locator(".findings")).to_contain_text(f"Shard {full} is 90% full")
    for view, title in {"letters": "Dead letters", "denials": "Denials"}.items():
        page.show(url, view)
        expect(card(page, title)).to_contain_text(f"shard {away[0]} (on 127.0.0.1:{port})")
        expect(card(page, title)).to_contain_text("None was found")
    page.show(url, "hook", name="audit")
    expect(page.locator("#currency")).to_contain_text("shards are away")


def test_with_no_record_it_says_what_one_would_add(page, troubled):
    for view, query in ("sessions", {}), ("session", {"org": "org", "id": "session"}), ("search", {"q": "org"}):
        page.show(troubled[0], view, **query)
        expect(card(page, "Sessions are not being recorded")).to_contain_text('use = "record"')
    expect(card(page, "An org")).to_contain_text("org")
