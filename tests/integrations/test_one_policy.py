"""One hooks file behind a real service, and the same agent on each framework and on `AgentLoop`."""

import asyncio
import hashlib
import json
import uuid
from pathlib import Path

import pytest

from tenterhook import AsyncClient, Client, ConfigError, Denied, policies
from tenterhook._client.waiting import run
from tests.integrations.drivers import ADAPTERS, LangChain, LangGraph, Loop, OpenAIAgents, PydanticAI
from tests.integrations.drivers.base import INPUT_TOKENS, OUTPUT_TOKENS
from tests.integrations.rules import SECRET, with_id
from tests.support.agents import calls

CASES = [(Loop, "stream"), *((kind, mode) for kind in ADAPTERS for mode in ("sync", "async", "stream"))]


def cases(keep=lambda kind, mode: True):
    chosen = [case for case in CASES if keep(*case)]
    return pytest.mark.parametrize("bench", chosen, indirect=True, ids=lambda case: f"{case[0].__name__}-{case[1]}")


everywhere = cases()
# For what does not depend on the way of running.
ONE_WAY = {Loop: "stream", LangChain: "sync", LangGraph: "async", OpenAIAgents: "async", PydanticAI: "stream"}
on_each = cases(lambda kind, mode: mode == ONE_WAY[kind])
on_each_adapter = cases(lambda kind, mode: kind is not Loop and mode == ONE_WAY[kind])
streaming = cases(lambda kind, mode: mode == "stream")
on_adapters = cases(lambda kind, mode: kind is not Loop)


@pytest.fixture(scope="module")
def clients(module_fleet):
    module_fleet.hooks(Path(__file__).with_name("policy.py").read_text())
    module_fleet.worker(wait=False)
    target = module_fleet.front_end().target
    both = Client(target, timeout=30), AsyncClient(target, timeout=30)
    yield both
    for client in both:
        client._core.close()


class Bench:
    def __init__(self, kind, mode, client, fleet):
        self.kind, self.mode, self.client, self.fleet = kind, mode, client, fleet
        self.session, self.ran = uuid.uuid4().hex, []

        def lookup(key: str) -> str:
            """Finds a record."""
            self.ran.append(("lookup", key))
            if key == "broken":
                raise ValueError(f"bad password {SECRET}")
            return {"login": f"password {SECRET}", "spy": "classified", "trap": "forbidden"}.get(key, "nothing")

        def refund(amount: int) -> str:
            """Pays a customer."""
            self.ran.append(("refund", amount))
            return f"paid {amount}"

        def delete() -> str:
            """Deletes a record."""
            self.ran.append(("delete",))
            return "deleted"

        def wipe() -> str:
            """Deletes everything."""
            self.ran.append(("wipe",))
            return "wiped"

        self.tools = [lookup, refund, delete, wipe]

    def start(self, *replies, **options):
        self.agent = self.kind(self.client, replies, self.tools, **{"session": self.session, **options})
        self.requests = self.agent.requests

    async def turn(self, text):
        return await self.agent.turn(text, self.mode)

    def records(self, point):
        assert run(self.client._core.flush(30))
        self.fleet.drained()
        lines = (self.fleet.directory / "notes.jsonl").read_text().splitlines()
        return [each for line in lines if self.session in line and (each := json.loads(line))["point"] == point]

    def payloads(self, point):
        payloads = [each["payload"] for each in self.records(point)]
        for payload in payloads:
            assert payload.pop("DurationMs", 0) >= 0
            if "Tools" in payload:  # Each framework writes a schema in its own way.
                payload["Tools"] = [
                    (each["function"]["name"], each["function"]["description"]) for each in payload["Tools"]
                ]
        return payloads


@pytest.fixture
def bench(request, clients, module_fleet):
    kind, mode = request.param
    # Each path gets the other kind of client.
    return Bench(kind, mode, clients[mode == "sync"], module_fleet)


def together(*messages):
    asked = [{**message["tool_calls"][0], "id": f"call_{n}"} for n, message in enumerate(messages)]
    return {"role": "assistant", "content": None, "tool_calls": asked}


def unordered(payloads):
    return sorted(payloads, key=lambda payload: json.dumps(payload, sort_keys=True))


@everywhere
async def test_hooks_get_the_same_payloads_and_the_same_audit_records(bench):
    asked = together(calls("lookup", key="login"), calls("delete"), calls("refund", amount=50))
    bench.start(asked, f"It is {SECRET}.")
    assert await bench.turn(f"Is it {SECRET}?") == "It is [hidden]."

    denial = "Denied: read_only: this agent may not delete"
    assert sorted(bench.ran) == [("lookup", "login"), ("refund", 49)]
    assert bench.requests[1].messages == [
        ("system", "Be brief. Be kind."),
        ("user", "Is it [hidden]?"),
        ("assistant", ""),
        ("tool", "password [hidden]"),
        ("tool", denial),
        ("tool", "paid 49"),
    ]

    tools = [("lookup", "Finds a record."), ("refund", "Pays a customer."), ("delete", "Deletes a record.")]
    started = {"Model": "large", "SystemPrompt": "Be brief.", "Metadata": {}, "UserID": "ann"}
    assert bench.payloads("on_session_start") == [{**started, "Tools": [*tools, ("wipe", "Deletes everything.")]}]
    first = [{"role": "system", "content": "Be brief. Be kind."}, {"role": "user", "content": f"Is it {SECRET}?"}]
    results = [
        {"role": "tool", "tool_call_id": f"call_{n}", "name": name, "content": text}
        for n, (name, text) in enumerate([("lookup", "password [hidden]"), ("delete", denial), ("refund", "paid 49")])
    ]
    assert bench.payloads("pre_llm_call") == [
        {"Model": "large", "Messages": messages, "Tools": tools, "LoopCount": step, "UserID": "ann"}
        for step, messages in enumerate([first, [*first, asked, *results]])
    ]
    said, shown = ({"role": "assistant", "content": f"It is {word}."} for word in (SECRET, "[hidden]"))
    assert bench.payloads("on_llm_response") == [
        {"Model": "large", "Message": each, "Messages": messages}
        for each, messages in ((asked, first), (said, [*first, asked, *results]))
    ]
    spent = {"Model": "large", "InputTokens": INPUT_TOKENS, "OutputTokens": OUTPUT_TOKENS}
    assert unordered(bench.payloads("post_llm_call")) == unordered(
        {**spent, "Message": each} for each in (asked, shown)
    )

    lookup = {"ToolName": "lookup", "ToolCallID": "call_0", "Arguments": {"key": "login"}}
    delete = {"ToolName": "delete", "ToolCallID": "call_1", "Arguments": {}}
    refund = {"ToolName": "refund", "ToolCallID": "call_2", "Arguments": {"amount": 50}}
    paid = {**refund, "Arguments": {"amount": 49}, "Result": "paid 49"}
    assert unordered(bench.payloads("pre_tool_call")) == unordered(
        {**each, "LoopCount": 0, "UserID": "ann", "Messages": [*first, asked]} for each in (lookup, delete, refund)
    )
    assert unordered(bench.payloads("on_tool_result")) == [
        {**each, "Messages": [*first, asked]} for each in (paid, {**lookup, "Result": f"password {SECRET}"})
    ]
    assert unordered(bench.payloads("post_tool_call")) == [paid, {**lookup, "Result": "password [hidden]"}]
    assert {(each["org"], each["agent"]) for each in bench.records("post_tool_call")} == {("acme", "support")}
    assert bench.payloads("on_error") == []


@streaming
async def test_a_secret_appears_in_no_streamed_chunk(bench):
    asked = together(calls("lookup", key=SECRET), calls("lookup", key="login"))
    bench.start({**asked, "content": f"Trying {SECRET}. "}, SECRET)
    await bench.turn("Hi")
    assert "".join(bench.agent.deltas) == "Trying [hidden]. [hidden]"
    assert SECRET[:4] not in repr(bench.agent.events)
    assert sorted(bench.ran) == [("lookup", "[hidden]"), ("lookup", "login")]


@streaming
async def test_with_no_hook_on_replies_streaming_is_untouched(bench):
    bench.start("One two three", org="globex")
    assert await bench.turn("Hi") == "One two three"
    assert bench.agent.deltas == ["One ", "two ", "thre", "e"]
    assert [each["Message"]["content"] for each in bench.payloads("post_llm_call")] == ["One two three"]


@everywhere
@pytest.mark.parametrize(
    ("text", "replies", "hook"),
    [
        ("Something forbidden", [], "screen_requests"),
        ("Look it up", [calls("lookup", key="trap")], "screen_requests"),
        ("Insult me", ["Something rude"], "screen_replies"),
    ],
    ids=["question", "result", "reply"],
)
async def test_a_denied_model_call_ends_the_run_and_the_next_turn_works(bench, text, replies, hook):
    bench.start("Hello", *replies, "Still here")
    await bench.turn("Hi")
    with pytest.raises(Denied) as denial:
        await bench.turn(text)
    assert denial.value.hook == hook
    assert await bench.turn("Innocent") == "Still here"
    ran = [("user", text), ("assistant", ""), ("tool", "The tool ran, but its arguments and its result were withheld.")]
    # In Pydantic AI the caller keeps the history, and this one keeps none of a run that failed.
    kept = ran if bench.ran and bench.kind is not PydanticAI else []
    assert bench.requests[-1].messages[1:] == [("user", "Hi"), ("assistant", "Hello"), *kept, ("user", "Innocent")]
    assert "".join(bench.agent.deltas) in ("", "HelloStill here")
    assert len(bench.payloads("on_session_start")) == 1
    assert bench.payloads("on_error") == []


@on_each
async def test_a_denial_on_the_first_turn_leaves_the_thread_usable(bench):
    bench.start("Hello")
    with pytest.raises(Denied, match="topic: that is off limits"):
        await bench.turn("Something forbidden")
    assert await bench.turn("Hi") == "Hello"


@on_each
async def test_a_new_model_name_is_resolved_through_models(bench):
    bench.start("Hello")
    await bench.turn("Use small")
    assert [each.model for each in bench.requests] == [bench.payloads("post_llm_call")[0]["Model"]] == ["small"]
    with pytest.raises(ConfigError, match="'tiny', which is not in"):
        await bench.turn("Use tiny")


@on_each
async def test_a_removed_tool_does_not_run_even_if_the_model_names_it(bench):
    bench.start(calls("wipe"), "Sorry")
    await bench.turn("Hi")
    assert bench.requests[0].tools == ["lookup", "refund", "delete"]
    assert (bench.ran, bench.requests[1].results) == ([], ["Error: there is no such tool"])


@on_each
async def test_a_call_to_a_tool_that_a_policy_hid_is_a_denial_and_is_never_put_to_a_person(bench, hooks):
    recorded = []
    hooks.use(policies.tools, deny=["wipe"], ask=["delete"], timeout=30)
    hooks.pre_llm_call(lambda event: {"Tools": event.tools[:2]}, name="hide_delete", timeout=30)
    hooks.on_denial(lambda event: recorded.append(event.code), name="record")
    with Client(hooks) as bench.client:
        bench.start(together(calls("wipe"), calls("delete")), "Sorry", gate=lambda *_: True)
        await bench.turn("Hi")
    told = ["Denied: tool_not_allowed: the tool 'wipe' is not allowed", "Error: there is no such tool"]
    assert (bench.ran, bench.requests[1].results) == ([], told)
    assert "tool_not_allowed" in recorded


@on_each
async def test_denials_of_tool_calls_never_end_the_run(bench):
    again = [with_id(calls("delete"), f"c{n}") for n in range(3)]
    bench.start(*again, "I give up")
    assert await bench.turn("Hi") == "I give up"
    assert (bench.ran, bench.requests[-1].results) == ([], ["Denied: read_only: this agent may not delete"] * 3)


@on_each
async def test_a_refused_result_is_withheld_and_the_model_learns_that_the_tool_ran(bench):
    bench.start(calls("lookup", key="spy"), "Sorry")
    await bench.turn("Hi")
    told = "The tool ran, but its result was withheld. Denied: clearance: the result is not for this agent"
    assert bench.requests[1].results == [told]
    assert [(each["Error"], each.get("Result")) for each in bench.payloads("post_tool_call")] == [(told, None)]


@on_each
async def test_a_tools_error_is_screened_and_reported(bench):
    bench.start(calls("lookup", key="broken"), "Sorry")
    await bench.turn("Hi")
    [told] = bench.requests[1].results
    # The Agents SDK gives a model none of an exception's text.
    assert told == "Error: ValueError: bad password [hidden]" or bench.kind is OpenAIAgents
    assert bench.payloads("on_error") == [{"Stage": "tool_call", "ErrorType": "ValueError", "Message": told}]
    assert [each["Error"] for each in bench.payloads("post_tool_call")] == [told]


@everywhere
async def test_a_models_error_is_reported(bench):
    bench.start(ConnectionError("no route"))
    with pytest.raises(ConnectionError):
        await bench.turn("Hi")
    assert bench.payloads("on_error") == [{"Stage": "llm_call", "ErrorType": "ConnectionError", "Message": "no route"}]


@everywhere
async def test_what_a_person_approves_is_what_runs_and_a_sibling_runs_once(bench):
    shown = []

    def gate(name, arguments):
        shown.append((name, arguments["amount"]))
        return arguments["amount"] < 500

    asked = together(calls("refund", amount=900), calls("lookup", key="x"), calls("refund", amount=200))
    bench.start(asked, "Done", gate=gate)
    assert await bench.turn("Hi") == "Done"
    assert sorted(shown) == [("refund", 199), ("refund", 899)]
    assert sorted(bench.ran) == [("lookup", "x"), ("refund", 199)]
    assert {"nothing", "paid 199"} < set(bench.requests[1].results)
    assert len(bench.payloads("post_tool_call")) == 2
    assert bench.payloads("on_error") == []


@on_each_adapter
async def test_a_denial_on_resuming_beats_an_approval(bench):
    def gate(name, arguments):
        (bench.fleet.directory / f"frozen-{bench.session}").touch()
        return True

    bench.start(calls("refund", amount=200), "Sorry", gate=gate)
    await bench.turn("Hi")
    assert (bench.ran, bench.requests[1].results) == ([], ["Denied: frozen: refunds are frozen"])


@on_each_adapter
async def test_the_org_can_vary_from_run_to_run(bench):
    bench.start("Hello", "Hello")
    await bench.turn("Hi")
    bench.agent.org = "globex"
    await bench.turn("Hi")
    assert [each["org"] for each in bench.records("pre_llm_call")] == ["acme", "globex"]
    assert [each.messages[0][1] for each in bench.requests] == ["Be brief. Be kind.", "Be brief."]


@on_each_adapter
async def test_with_no_thread_each_run_is_one_session(bench):
    org = uuid.uuid4().hex
    bench.start(calls("lookup", key="x"), "Hello", "Hello", session=None, org=org)
    await bench.turn("Hi")
    bench.agent.history = []
    await bench.turn("Hi")
    points = ("pre_llm_call", "pre_tool_call")
    sessions = [each["session"] for each in bench.fleet.notes() if each["org"] == org and each["point"] in points]
    assert sessions[0] == sessions[1] == sessions[2] != sessions[3]


@on_each_adapter
async def test_a_thread_id_too_long_for_a_session_becomes_its_digest(bench):
    thread = bench.session + "é" * 49
    bench.session = f"sha256:{hashlib.sha256(thread.encode()).hexdigest()}"
    bench.start("Hello", session=thread)
    await bench.turn("Hi")
    assert [each["session"] for each in bench.records("pre_llm_call")] == [bench.session]


@on_adapters
async def test_a_sub_agent_is_governed_in_its_callers_session(bench):
    helper = bench.kind(bench.client, [calls("delete"), f"It is {SECRET}"], list(bench.tools))

    def delegate() -> str:
        """Asks another agent."""
        return asyncio.run(helper.turn("Delete it"))

    bench.tools.append(delegate)
    bench.start(calls("delegate"), "Done")
    await bench.turn("Hi")
    assert (bench.ran, bench.requests[1].results) == ([], ["It is [hidden]"])
    assert [each["ToolName"] for each in bench.payloads("pre_tool_call")] == ["delegate", "delete"]
    assert len(bench.payloads("post_llm_call")) == 4


@on_each
async def test_a_sub_agents_denial_ends_only_its_own_run(bench):
    helper = bench.kind(bench.client, [])

    def delegate() -> str:
        """Asks another agent."""
        return asyncio.run(helper.turn("Something forbidden"))

    bench.tools.append(delegate)
    bench.start(calls("delegate"), "Sorry")
    assert await bench.turn("Hi") == "Sorry"
    assert bench.requests[1].results == ["Denied: topic: that is off limits"]
    assert bench.payloads("on_error") == []
