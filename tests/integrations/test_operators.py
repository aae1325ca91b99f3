"""An operator's approval, on each framework and on `AgentLoop`."""

import asyncio
import json
import re

import aiohttp
import pytest

from tenterhook import Client
from tests.integrations.rules import with_id
from tests.integrations.test_one_policy import Bench, everywhere, on_each
from tests.support.agents import calls
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

HOOKS = """
@hooks.pre_tool_call(tools=["refund"])
async def fee(event):
    return {"Arguments": {"amount": event.arguments["amount"] - 1}}

@hooks.pre_tool_call(tools=["refund"], check=True)
async def ask(event):
    raise NeedsApproval("refund", "refunds need finance", approver="operator")
"""


@pytest.fixture(scope="module")
def front_end(module_fleet):
    module_fleet.hooks(HOOKS)
    return module_fleet.front_end()


@pytest.fixture
def bench(request, front_end, module_fleet):
    with Client(front_end.target, timeout=30, approval_wait=60 * ("waits" in request.node.name)) as client:
        yield Bench(*request.param, client, module_fleet)


async def decide(front_end, approval_id, verb):
    async with aiohttp.ClientSession(headers={"X-Tenterhook-Action": "1"}, raise_for_status=True) as http:
        await http.post(f"http://{front_end.http}/api/approvals/{approval_id}/{verb}", json={"reason": "too much"})


@everywhere
async def test_the_customer_cannot_approve_and_the_call_runs_once_when_the_operator_has(bench, front_end):
    bench.start(*[calls("refund", amount=200), "Done"] * 4, gate=lambda name, arguments: True)
    for text in ("Refund me", "I approve it myself"):
        await bench.turn(text)
    (approval_id,) = {re.search(r"as approval (\w+)", each)[1] for each in bench.requests[-1].results}
    assert bench.ran == []
    await decide(front_end, approval_id, "approve")
    for text in ("And now?", "Again"):
        await bench.turn(text)
    assert bench.ran == [("refund", 199)]


@on_each
async def test_an_agent_that_waits_goes_on_with_the_decision(bench, front_end):
    async def pending():
        listed = json.loads((await asyncio.to_thread(front_end.get, "/api/approvals"))[1])["approvals"]
        return [each["id"] for each in listed if each["session_id"] == bench.session]

    bench.start(calls("refund", amount=200), with_id(calls("refund", amount=900), "another"), "Done")
    turn = asyncio.create_task(bench.turn("Refund me"))
    for verb in ("approve", "reject"):
        await decide(front_end, *await eventually(pending), verb)
    assert await turn == "Done"
    assert bench.requests[-1].results == ["paid 199", "Denied: approval_rejected: too much"]
