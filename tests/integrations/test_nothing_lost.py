"""What happened stays on record and is paid for, and a rewrite loses nothing that a provider needs."""

import asyncio
import json
import logging
import threading

import pytest
from agents import Agent as OpenAIAgent
from agents import Runner
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from pydantic_ai import Agent as PydanticAgent
from pydantic_ai import messages as native

from tenterhook import Denied, policies
from tests.integrations import rules
from tests.integrations.drivers import (
    LangChain,
    LangGraph,
    Loop,
    OpenAIAgents,
    PydanticAI,
    everywhere,
    langchain,
    on_adapters,
    on_langchain,
    openai_agents,
    pydantic_ai,
)
from tests.integrations.drivers.base import Script
from tests.integrations.rules import SECRET, payments, with_id
from tests.support.agents import calls

with_a_thread = pytest.mark.parametrize("kind", [Loop, LangChain, LangGraph, OpenAIAgents])


@with_a_thread
async def test_a_denial_after_a_tool_has_run_does_not_erase_it(kind, hooks, connect):
    pay, paid = payments()
    is_spent = True

    @hooks.pre_llm_call
    def budget(event):
        if paid and is_spent:
            raise Denied("quota_exceeded")

    agent = kind(connect(), [calls("pay", amount=5), "It was paid"], [pay], session="s")
    for text in ("Pay", "Hello?"):
        with pytest.raises(Denied):
            await agent.turn(text)
    is_spent = False
    await agent.turn("Well?")
    kept = [("user", "Pay"), ("assistant", ""), ("tool", "paid 5")]
    assert agent.requests[-1].messages[1:] == [*kept, ("user", "Well?")]


@with_a_thread
async def test_a_step_that_gets_requests_denied_is_withheld_from_them_and_tried_once(kind, hooks, connect):
    denials = []
    hooks.pre_llm_call(rules.deny_secrets)
    hooks.on_denial(lambda event: denials.append(event.code), name="note")

    def find(key: str) -> str:
        """Finds."""
        return SECRET

    agent = kind(client := connect(), [calls("find", key=SECRET), "One", "Two"], [find], session="s")
    with pytest.raises(Denied):
        await agent.turn("Find")
    assert [await agent.turn("Go on"), await agent.turn("Again")] == ["One", "Two"]
    assert agent.requests[-1].results == ["The tool ran, but its arguments and its result were withheld."]
    assert SECRET not in repr(agent.requests[1:])
    assert client.flush()
    assert denials == ["no", "no"]


@pytest.mark.parametrize("mode", ["async", "stream"])
@everywhere
async def test_a_call_that_is_cancelled_counts_against_a_quota(kind, mode, hooks, connect):
    hooks.use(policies.quota, tokens=200, window=366 * 86_400)
    client, loop, ended = connect(), asyncio.get_running_loop(), threading.Event()
    agent = kind(client, [])

    def cancelled(seen):
        loop.call_soon_threadsafe(turn.cancel)
        if threading.current_thread() is not threading.main_thread():
            ended.wait(30)
        raise asyncio.CancelledError

    agent.script.answer = cancelled
    turn = asyncio.create_task(agent.turn("word " * 200, mode))
    await asyncio.wait([turn])
    ended.set()
    assert client.flush()
    with pytest.raises(Denied, match="quota_exceeded"):
        await kind(client, ["Hello"]).turn("Hi")


def ungoverned(kind):
    script = Script(["Done"] * 2)
    if kind is PydanticAI:
        helper = PydanticAgent(pydantic_ai.Model("helper", script))

        async def delegate() -> str:
            """Asks another agent."""
            return (await helper.run("Go")).output
    elif kind is OpenAIAgents:

        async def delegate() -> str:
            """Asks another agent."""
            helper = OpenAIAgent("helper", model=openai_agents.Model("helper", script))
            return (await Runner.run(helper, "Go")).final_output
    else:

        async def delegate() -> str:
            """Asks another agent."""
            graph = create_agent(langchain.Model(model_name="helper", script=script))
            return (await graph.ainvoke({"messages": "Go"}))["messages"][-1].text

    return delegate


@on_adapters
async def test_a_sub_agent_without_the_adapter_is_warned_of_once(kind, hooks, connect, caplog):
    hooks.on_llm_response(rules.hide_in_replies)
    client, delegate = connect(), ungoverned(kind)
    delegate.__name__ = name = f"ask_{kind.__name__}"
    helper = kind(client, ["Done"])

    async def governed() -> str:
        """Asks an agent that has the adapter."""
        return await helper.turn("Go", "stream")

    made = [with_id(calls(tool), f"c{number}") for number, tool in enumerate(["governed", name, name])]
    agent = kind(client, [*made, "Bye"], [delegate, governed])
    assert await agent.turn("Hi") == "Bye"
    [warning] = [each.getMessage() for each in caplog.records if each.levelno == logging.WARNING]
    assert f"the tool {name!r} seems to run a model or an agent that no hook sees" in warning


def with_a_note(event):
    """Edits every text part of the first question, and adds one."""
    first = next(each for each in event.messages if each["role"] == "user")
    parts = [*rules.hide(first["content"]), {"type": "text", "text": "Be careful."}]
    return {"Messages": [{**each, "content": parts} if each is first else each for each in event.messages]}


MANUAL, QUESTION = f"A long manual, with {SECRET} in it", f"What is {SECRET}?"
NOTED = [rules.hide(MANUAL), rules.hide(QUESTION), "Be careful."]


@on_langchain
@pytest.mark.parametrize("is_a_block", [False, True])
def test_a_cache_marker_stays_with_its_text_in_langchain(kind, is_a_block, hooks, connect):
    def blocks(first, *rest):
        marked = [{"type": "text", "text": first}, {"cachePoint": {"type": "default"}}]
        marked = marked if is_a_block else [{**marked[0], "cache_control": {"type": "ephemeral"}}]
        return marked + [{"type": "text", "text": each} for each in rest]

    hooks.pre_llm_call(with_a_note)
    agent = kind(connect(), ["Hello"])
    agent.graph.invoke({"messages": [HumanMessage(blocks(MANUAL, QUESTION))]}, context="acme")
    assert agent.requests[0].native[1].content == blocks(*NOTED)


async def test_a_cache_marker_stays_with_its_text_in_the_agents_sdk(hooks, connect):
    def parts(first, *rest):
        marked = {"type": "input_text", "text": first, "prompt_cache_breakpoint": {"mode": "explicit"}}
        return [{"role": "user", "content": [marked, *({"type": "input_text", "text": each} for each in rest)]}]

    hooks.pre_llm_call(with_a_note)
    agent = OpenAIAgents(connect(), ["Hello"])
    await agent.runner.run(agent.agent, parts(MANUAL, QUESTION), context="acme")
    assert agent.requests[0].native["input"] == parts(*NOTED)


async def test_a_cache_marker_and_static_instructions_stay_in_pydantic_ai(hooks, connect):
    hooks.pre_llm_call(with_a_note)
    hooks.pre_llm_call(rules.hide_in_requests)
    agent, seen = PydanticAI(connect(), ["Hello"]), []
    agent.agent.instructions(lambda: f"Today it is {SECRET}.")
    model, reply = agent.agent.model, agent.agent.model.function

    async def noting(messages, info):
        seen.extend((part.content, part.dynamic) for part in info.model_request_parameters.instruction_parts)
        return await reply(messages, info)

    model.function = noting
    await agent.agent.run([MANUAL, native.CachePoint(), QUESTION], deps="acme")
    assert agent.requests[0].native[0].parts[0].content == [NOTED[0], native.CachePoint(), *NOTED[1:]]
    assert seen == [("Be brief.", False), ("Today it is [hidden].", True)]


def renamed(event):
    """Rewrites a reply's call, and gives it a field that only the chat format has."""
    asked = [
        {**call, "index": 0, "function": {**call["function"], "name": "pay"}}
        for call in event.message.get("tool_calls", ())
    ]
    return {"Message": rules.hide({**event.message, "tool_calls": asked})} if asked else None


def pay(key: str) -> str:
    """Pays."""
    return key


def call_item(name, key):
    return {"type": "function_call", "id": "fc_1", "call_id": "c", "name": name, "arguments": json.dumps({"key": key})}


@on_langchain
def test_a_rewritten_call_keeps_the_providers_id_in_langchain(kind, hooks, connect):
    hooks.on_llm_response(renamed)
    asked = AIMessage([call_item("old", SECRET)], tool_calls=[{"id": "c", "name": "old", "args": {"key": SECRET}}])
    agent = kind(connect(), [asked, "Done"], [pay])
    agent.graph.invoke({"messages": [("user", "Hi")]}, context="acme")
    assert agent.requests[1].native[2].content == [call_item("pay", "[hidden]")]
    assert agent.requests[1].results == ["[hidden]"]


@pytest.mark.parametrize("mode", ["async", "stream"])
async def test_a_rewritten_call_keeps_the_providers_id_in_the_agents_sdk(mode, hooks, connect):
    hooks.on_llm_response(renamed)
    asked = openai_agents.function_call("old", json.dumps({"key": SECRET}), call_id="c", item_id="fc_1")
    agent = OpenAIAgents(connect(), [[asked], "Done"], [pay])
    await agent.turn("Hi", mode)
    assert agent.requests[1].native["input"][1].items() >= call_item("pay", "[hidden]").items()


async def test_a_rewritten_call_keeps_the_providers_id_in_pydantic_ai(hooks, connect):
    hooks.on_llm_response(renamed)
    agent = PydanticAI(connect(), [calls("old", key=SECRET), "Done"], [pay])
    reply = agent.agent.model.function

    async def with_an_id(messages, info):
        response = await reply(messages, info)
        response.parts[0].id = "fc_1"
        return response

    agent.agent.model.function = with_an_id
    await agent.turn("Hi")
    [call] = agent.requests[1].native[1].parts
    assert (call.id, call.tool_name, call.args_as_dict()) == ("fc_1", "pay", {"key": "[hidden]"})


async def test_the_items_of_custom_and_shell_tools_are_screened_in_the_agents_sdk(hooks, connect):
    def history(word):
        output = [{"stdout": word, "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]
        return [
            {"role": "user", "content": "Hi"},
            {"type": "custom_tool_call", "id": "ctc_1", "call_id": "c", "name": "sql", "input": f"SELECT {word}"},
            {"type": "shell_call", "call_id": "d", "action": {"commands": [f"echo {word}"]}},
            {"type": "custom_tool_call_output", "call_id": "c", "output": word},
            {"type": "shell_call_output", "call_id": "d", "output": output},
        ]

    hooks.pre_llm_call(rules.hide_in_requests)
    agent = OpenAIAgents(connect(), ["Hello"])
    await agent.runner.run(agent.agent, history(SECRET), context="acme")
    assert agent.requests[0].native["input"] == history("[hidden]")


@on_langchain
def test_the_items_of_a_custom_tool_are_screened_in_langchain(kind, hooks, connect):
    def history(word):
        block = {"type": "custom_tool_call", "id": "ctc_1", "call_id": "c", "name": "sql", "input": word}
        return [
            HumanMessage("Hi", id="1"),
            AIMessage([block], tool_calls=[{"id": "c", "name": "sql", "args": {"__arg1": word}}], id="2"),
            ToolMessage([{"type": "custom_tool_call_output", "output": word}], tool_call_id="c", id="3"),
        ]

    results = []
    hooks.pre_llm_call(lambda event: results.append(event.messages[-1]["content"]), name="read")
    hooks.pre_llm_call(rules.hide_in_requests)
    agent = kind(connect(), ["Hello"])
    agent.graph.invoke({"messages": history(SECRET)}, context="acme")
    assert (results, agent.requests[0].native[1:]) == ([SECRET], history("[hidden]"))


async def test_a_call_whose_input_is_free_text_is_screened_in_pydantic_ai(hooks, connect):
    hooks.pre_llm_call(rules.hide_in_requests)
    call = native.ToolCallPart("sql", f"SELECT {SECRET}", "c", id="ctc_1")
    history = [native.ModelResponse([call]), native.ModelRequest([native.ToolReturnPart("sql", SECRET, "c")])]
    agent = PydanticAI(connect(), ["Hello"])
    await agent.agent.run(message_history=history, deps="acme")
    asked, answered = (message.parts[0] for message in agent.requests[0].native)
    assert (asked.id, asked.args, answered.content) == ("ctc_1", "SELECT [hidden]", "[hidden]")
