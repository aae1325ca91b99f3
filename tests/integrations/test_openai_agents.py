"""The ways around a guard in the OpenAI Agents SDK."""

import asyncio
import json
import sys

import agents
import pytest
from agents import Agent, RunConfig, Runner, function_tool

from tenterhook import ConfigError
from tests.integrations import rules
from tests.integrations.drivers.openai_agents import Model, OpenAIAgents
from tests.integrations.rules import PICTURE, SECRET, payments, with_id
from tests.support.agents import calls, user

MCP_SERVER = f"""
from mcp.server import MCPServer

server = MCPServer("bank")

@server.tool()
def pay(amount: int) -> str:
    return "paid %d with {SECRET}" % amount

server.run()
"""


def helper_of(agent, *tools):
    return Agent("helper", model=agent.model("helper"), tools=list(map(function_tool, tools)))


async def test_what_no_hook_changed_reaches_the_model_as_it_was(hooks, connect):
    hooks.pre_llm_call(rules.hide_in_requests)

    def history(word):
        picture = {"type": "input_image", "image_url": PICTURE, "detail": "low"}
        said = [{"type": "output_text", "text": word, "annotations": []}]
        return [
            user([{"type": "input_text", "text": word}, picture]),
            {"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "sealed"},
            {"type": "web_search_call", "id": "w", "status": "completed", "action": {"type": "search", "query": "q"}},
            {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": said},
            {"type": "function_call", "id": "f", "call_id": "c", "name": "pay", "arguments": json.dumps({"a": word})},
            {"type": "function_call_output", "call_id": "c", "output": word},
            {"role": "user", "content": "Go on"},
        ]

    agent = OpenAIAgents(connect(), ["Hello"])
    await agent.runner.run(agent.agent, history(SECRET), context="acme")
    assert agent.requests[0].native["input"] == history("[hidden]")


@pytest.mark.parametrize("mode", ["async", "stream"])
async def test_an_agent_as_a_tool_is_governed_and_can_pause(mode, hooks, connect):
    audited, (pay, paid) = [], payments()
    hooks.pre_tool_call(tools=["pay"])(rules.ask)
    hooks.on_llm_response(rules.hide_in_replies)
    hooks.post_tool_call(name="audit")(lambda event: audited.append((event.tool_name, event.result, event.session_id)))
    replies = [calls("helper", input="Pay"), with_id(calls("pay", amount=1), "inner"), SECRET, "Done"]
    agent = OpenAIAgents(client := connect(), replies, session="s", gate=lambda name, _: name == "pay")
    agent.agent.tools.append(helper_of(agent, pay).as_tool("helper", "Helps"))
    assert await agent.turn("Hi", mode) == "Done"
    assert client.flush()
    assert (paid, sorted(audited)) == ([1], [("helper", "[hidden]", "s"), ("pay", "paid 1", "s")])


async def test_a_handoff_is_a_tool_call_and_its_target_is_governed(hooks, connect):
    verdicts, (pay, paid) = iter([rules.deny, id, rules.deny]), payments()
    hooks.pre_tool_call(name="guard")(lambda event: next(verdicts)(event) and None)
    transfer = calls("transfer_to_helper")
    agent = OpenAIAgents(connect(), [transfer, with_id(transfer, "b"), with_id(calls("pay", amount=1), "c"), "Done"])
    agent.agent.handoffs.append(helper_of(agent, pay))
    await agent.turn("Hi")
    assert [each.model for each in agent.requests] == ["large", "large", "helper", "helper"]
    denied = "Denied: no: not allowed"
    assert (paid, agent.requests[-1].results) == ([], [denied, '{"assistant": "helper"}', denied])


async def test_a_model_named_by_text_or_by_the_run_config_is_governed_and_keeps_its_defaults(hooks, connect):
    hooks.pre_llm_call(rules.hide_in_requests)
    agent = OpenAIAgents(connect(), ["Hello"] * 3)

    class Provider(agents.ModelProvider):
        def get_model(self, model_name):
            return agent.model(model_name)

    named, config = Agent("named", model="gpt-5"), RunConfig(model_provider=Provider())
    await Runner.run(named, SECRET, run_config=config)
    await agent.runner.run(named, SECRET, run_config=config, context="acme")
    await agent.runner.run(named, SECRET, run_config={"model": agent.model("other")}, context="acme")
    seen = [(each.model, each.messages[-1][1]) for each in agent.requests]
    assert seen == [("gpt-5", SECRET), ("gpt-5", "[hidden]"), ("other", "[hidden]")]
    plain, governed = (each.native["model_settings"] for each in agent.requests[:2])
    assert governed == plain != agents.ModelSettings()


async def test_a_tools_own_approval_shows_the_rewritten_call(hooks, connect):
    hooks.pre_tool_call(name="double")(lambda event: {"Arguments": {"amount": event.arguments["amount"] * 2}})
    shown, (pay, paid) = [], payments()
    tools = [function_tool(pay, needs_approval=True)]
    await OpenAIAgents(
        connect(), [calls("pay", amount=2), "Done"], tools, gate=lambda _, given: not shown.append(given)
    ).turn("Hi")
    assert (shown, paid) == ([{"amount": 4}], [4])


@pytest.mark.parametrize(("written", "told"), [("", "here"), ("{", "Error: the arguments are not a JSON object")])
async def test_arguments_that_do_not_parse_are_not_put_to_a_person(written, told, connect):
    def ping() -> str:
        """Answers."""
        return "here"

    asked = calls("ping")
    asked["tool_calls"][0]["function"]["arguments"] = written
    agent = OpenAIAgents(connect(), [asked, "Done"], [ping])
    await agent.turn("Hi")
    assert agent.requests[1].results == [told]


async def test_an_image_in_a_result_survives_a_redaction(hooks, connect):
    def look():
        """Looks."""
        return [agents.ToolOutputText(text=SECRET), agents.ToolOutputImage(image_url=PICTURE)]

    hooks.on_tool_result(rules.hide_in_results)
    agent = OpenAIAgents(connect(), [calls("look"), "Done"], [look])
    await agent.turn("Hi")
    expected = [{"type": "input_text", "text": "[hidden]"}, {"type": "input_image", "image_url": PICTURE}]
    assert agent.requests[1].native["input"][-1]["output"] == expected


async def test_a_slow_input_guardrail_lets_no_denied_tool_run(hooks, connect):
    denied, (pay, paid) = asyncio.Event(), payments()
    loop = asyncio.get_running_loop()
    hooks.pre_tool_call(name="deny")(lambda event: loop.call_soon_threadsafe(denied.set) and rules.deny(event))

    @agents.input_guardrail
    async def slow(*_):
        await denied.wait()
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=False)

    agent = OpenAIAgents(connect(), [calls("pay", amount=1), "Sorry"], [pay], input_guardrails=[slow])
    assert (await agent.turn("Hi"), paid) == ("Sorry", [])


async def test_with_no_hook_on_replies_a_chunk_arrives_before_the_reply_ends(connect):
    agent, arrived = OpenAIAgents(connect(), ["Hello"]), asyncio.Event()

    class Waiting(Model):
        async def stream_response(self, **arguments):
            async for event in super().stream_response(**arguments):
                if event.type == "response.completed":
                    await asyncio.wait_for(arrived.wait(), 10)
                yield event

    result = agent.runner.run_streamed(Agent("a", model=Waiting("large", agent.script)), "Hi", context="acme")
    async for event in result.stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            arrived.set()
    assert result.final_output == "Hello"


async def test_a_hosted_tool_can_be_removed(hooks, connect):
    hooks.pre_llm_call(rules.offline)
    agent = OpenAIAgents(connect(), ["Hello"], [payments()[0], agents.WebSearchTool()])
    await agent.turn("Hi")
    assert agent.requests[0].tools == ["pay"]


async def test_what_would_pass_the_hooks_by_is_refused(hooks, connect):
    hooks.pre_llm_call(rules.hide_in_requests)
    hooks.pre_tool_call(rules.deny)
    agent = OpenAIAgents(connect(), [])
    own_config = helper_of(agent).as_tool("helper", "Helps", run_config=RunConfig())
    for tools, options, why in [
        ([], {"conversation_id": "kept"}, "only the new items"),
        ([], {"previous_response_id": "kept"}, "only the new items"),
        ([agents.LocalShellTool(executor=print)], {}, "LocalShellTool past the tool hooks"),
        ([own_config], {}, "run_config"),
    ]:
        with pytest.raises(ConfigError, match=why):
            await agent.runner.run(agent.agent.clone(tools=tools), "Hi", context="acme", **options)
    with pytest.raises(ConfigError, match="SandboxAgent"):
        await agent.runner.run(agents.sandbox.SandboxAgent(name="boxed"), "Hi", context="acme")
    assert agent.requests == []


async def test_the_tools_of_an_mcp_server_are_governed(hooks, connect):
    hooks.pre_tool_call(name="double")(lambda event: {"Arguments": {"amount": event.arguments["amount"] * 2}})
    hooks.pre_tool_call(rules.ask)
    hooks.on_tool_result(rules.hide_in_results)
    async with agents.mcp.MCPServerStdio(
        {"command": sys.executable, "args": ["-c", MCP_SERVER]}, client_session_timeout_seconds=60
    ) as server:
        agent = OpenAIAgents(connect(), [calls("pay", amount=2), "Done"], mcp_servers=[server], gate=lambda *_: True)
        await agent.turn("Hi")
    assert agent.requests[1].results == ["paid 4 with [hidden]"]
