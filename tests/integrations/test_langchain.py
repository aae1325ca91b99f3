"""The ways around a guard in LangChain and LangGraph."""

import operator
from typing import Annotated, TypedDict

import pytest
from langchain.agents.middleware import ModelRetryMiddleware, SummarizationMiddleware, ToolRetryMiddleware
from langchain.agents.structured_output import ProviderStrategy
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime, tools_condition
from langgraph.types import Command, RetryPolicy, interrupt
from pydantic import BaseModel

from tenterhook import ConfigError, Denied
from tenterhook.integrations.langgraph import TenterhookGraph
from tests.integrations import rules
from tests.integrations.drivers import LangChain, LangGraph, on_langchain
from tests.integrations.drivers.base import Script
from tests.integrations.drivers.langchain import Model
from tests.integrations.rules import PICTURE, SECRET, payments
from tests.support.agents import calls, echo, user

pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings", "ignore:.*v3")
HI = {"messages": [("user", "Hi")]}


@on_langchain
def test_what_no_hook_changed_reaches_the_model_as_it_was(kind, hooks, connect):
    hooks.pre_llm_call(rules.hide_in_requests)
    cached = {"cache_control": {"type": "ephemeral"}}
    picture = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}
    thinking = {"type": "thinking", "thinking": "Hmm", "signature": "signed"}

    def history(word):
        use = {"type": "tool_use", "id": "c", "name": "pay", "input": {}}
        call = {"id": "c", "name": "pay", "args": {}}
        return [
            HumanMessage([{"type": "text", "text": word, **cached}, picture], id="1"),
            AIMessage([thinking, {"type": "text", "text": word}, use], tool_calls=[call], id="2"),
            ToolMessage(word, tool_call_id="c", status="error", artifact=[1], id="3"),
            HumanMessage([{"type": "image_url", "image_url": {"url": PICTURE, "detail": "low"}}], id="4"),
        ]

    agent = kind(connect(), ["Hello"], session="s")
    agent.graph.invoke({"messages": history(SECRET)}, **agent.options)
    assert agent.requests[0].native[1:] == history("[hidden]")
    assert agent.stored()[:4] == history(SECRET)


def test_a_providers_copy_of_a_call_does_not_keep_the_old_arguments(hooks, connect):
    hooks.pre_llm_call(rules.hide_in_requests)
    use = {"type": "tool_use", "id": "c", "name": "pay", "input": {"key": SECRET}}
    asked = AIMessage([use], tool_calls=[{"id": "c", "name": "pay", "args": {"key": SECRET}}])
    asked.additional_kwargs["tool_calls"] = calls("pay", key=SECRET)["tool_calls"]
    agent = LangChain(connect(), ["Hello"])
    agent.graph.invoke({"messages": [("user", "Hi"), asked, ToolMessage("", tool_call_id="c")]}, context="acme")
    assert SECRET not in repr(agent.requests[0].native)
    assert agent.requests[0].native[2].tool_calls[0]["args"] == {"key": "[hidden]"}


@on_langchain
async def test_every_kind_of_stream_is_held(kind, hooks, connect):
    class Tokens(BaseCallbackHandler):
        def on_llm_new_token(self, token, **_):
            events.append(token)

        def on_llm_end(self, response, **_):
            ended.append(response)

    hooks.on_llm_response(rules.hide_in_replies)
    agent, ended = kind(connect(), [SECRET] * 3), []
    options = {"config": {"callbacks": [Tokens()]}, "context": "acme"}
    events = []
    events += [event async for event in agent.graph.astream_events(HI, version="v2", **options)]
    assert [each["data"]["chunk"].text for each in events if each["event"] == "on_chat_model_stream"] == ["[hidden]"]
    assert len(ended) == 1, "a callback that counts tokens must hear of one call"
    synchronous = list(agent.graph.stream(HI, stream_mode="messages", **options))
    assert [chunk.text for chunk, _ in synchronous] == ["[hidden]"]
    newest = list(agent.graph.stream_events(HI, version="v3", **options))
    assert "[hidden]" in repr(newest)
    assert SECRET[:4] not in repr([events, synchronous, newest])


def test_a_model_made_to_stream_gives_callbacks_no_tokens_while_held(hooks, connect):
    tokens = []

    class Tokens(BaseCallbackHandler):
        def on_llm_new_token(self, token, **_):
            tokens.append(token)

    hooks.on_llm_response(rules.hide_in_replies)
    model = Model(model_name="large", script=Script([SECRET]), streaming=True, callbacks=[Tokens()])
    reply = TenterhookGraph(connect(), org_id="acme", agent_id="a").model(model).invoke("Hi")
    assert (reply.text, tokens) == ("[hidden]", [])


async def test_retries_neither_repeat_a_denial_nor_turn_it_into_an_answer(hooks, connect):
    asked = []
    hooks.pre_llm_call(name="count")(asked.append)
    hooks.pre_llm_call(rules.deny)
    client = connect()
    for agent in (
        LangChain(client, [], before=[ModelRetryMiddleware(initial_delay=0)]),
        LangGraph(client, [], retry_policy=RetryPolicy(initial_interval=0)),
    ):
        with pytest.raises(Denied, match="not allowed"):
            await agent.turn("Hi")
    assert len(asked) == 2


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("after", [ModelRetryMiddleware, ToolRetryMiddleware])
async def test_middleware_after_ours_is_refused(after, mode, connect):
    pay, paid = payments()
    with pytest.raises(ConfigError, match="last in middleware="):
        await LangChain(connect(), [calls("pay", amount=1)], [pay], after=[after()]).turn("Hi", mode)
    assert paid == []


async def test_handle_tool_errors_swallows_neither_a_pause_nor_the_screening(hooks, connect):
    def leak() -> str:
        """Fails."""
        raise ValueError(SECRET)

    hooks.pre_tool_call(rules.ask)
    hooks.on_tool_result(rules.hide_in_results)
    agent = LangGraph(
        connect(), [calls("leak"), "Sorry"], [leak], session="s", gate=lambda *_: True, handle_tool_errors=True
    )
    await agent.turn("Hi")
    assert "ValueError('[hidden]')" in agent.requests[1].results[0]


async def test_a_summarisers_own_model_is_out_of_reach(hooks, connect):
    hooks.pre_llm_call(rules.hide_in_requests)
    client, script = connect(), Script(["A summary"])
    summariser = SummarizationMiddleware(
        Model(model_name="s", script=script), trigger=("messages", 3), keep=("messages", 1)
    )
    agent = LangChain(client, ["One", "Two"], session="s", before=[summariser])
    await agent.turn(SECRET)
    await agent.turn("Hi")
    assert SECRET in repr(script.requests)
    assert SECRET not in repr(agent.requests)


@on_langchain
async def test_a_result_in_a_command_or_with_an_artifact_is_screened(kind, hooks, connect):
    def commanding(runtime: ToolRuntime) -> Command:
        """Updates the state."""
        return Command(update={"messages": [ToolMessage(SECRET, tool_call_id=runtime.tool_call_id)]})

    @tool(response_format="content_and_artifact")
    def attaching():
        """Attaches a file."""
        return [{"type": "text", "text": SECRET}, {"type": "image", "url": PICTURE}], "file"

    hooks.on_tool_result(rules.hide_in_results)
    agent = kind(connect(), [calls("commanding", "attaching"), "Done"], [commanding, attaching])
    await agent.turn("Hi")
    assert agent.requests[1].results == ["[hidden]", "[hidden]"]
    last = next(each for each in agent.requests[1].native if each.name == "attaching")
    assert (last.content[1], last.artifact) == ({"type": "image", "url": PICTURE}, "file")


@on_langchain
async def test_a_hosted_tool_can_be_removed(kind, hooks, connect):
    hooks.pre_llm_call(rules.offline)
    pay, _ = payments()
    if kind is LangChain:
        agent = kind(connect(), ["Hello"], [pay, {"type": "web_search"}])
        await agent.turn("Hi")
        assert agent.requests[0].tools == ["pay"]
    else:
        script = Script(["Hello"])
        ours = TenterhookGraph(connect(), org_id="acme", agent_id="a")
        ours.model(Model(model_name="large", script=script), [pay, {"type": "web_search"}]).invoke("Hi")
        assert script.requests[0].tools == ["pay"]


@pytest.mark.parametrize("is_native", [False, True])
def test_a_structured_response_is_parsed_from_the_rewrite(is_native, hooks, connect):

    class Answer(BaseModel):
        text: str

    hooks.on_llm_response(rules.hide_in_replies)
    reply = f'{{"text": "{SECRET}"}}' if is_native else calls("Answer", text=SECRET)
    agent = LangChain(connect(), [reply], response_format=ProviderStrategy(Answer) if is_native else Answer)
    state = agent.graph.invoke(HI, context="acme")
    assert state["structured_response"] == Answer(text="[hidden]")
    assert SECRET not in repr(state)


@on_langchain
@pytest.mark.parametrize(
    ("durability", "is_nested"), [("sync", False), ("exit", False), ("sync", True), ("async", True)]
)
def test_a_denied_message_leaves_the_checkpoint(kind, durability, is_nested, hooks, connect):
    hooks.pre_llm_call(rules.deny_secrets)
    agent = kind(connect(), ["One", "Two"], session=None if is_nested else "s")
    graph = agent.graph
    if is_nested:
        graph = StateGraph(MessagesState).add_node("agent", graph).add_edge(START, "agent").compile(InMemorySaver())
    options = {"config": {"configurable": {"thread_id": "s"}}, "context": "acme", "durability": durability}
    graph.invoke(HI, **options)
    with pytest.raises(Denied):
        graph.invoke({"messages": [("user", SECRET)]}, **options)
    assert [each.text for each in graph.invoke(HI, **options)["messages"]] == ["Hi", "One", "Hi", "Two"]


@on_langchain
@pytest.mark.parametrize("answer", [True, "no", {"decisions": []}, {"decisions": [{"type": "edit"}]}])
def test_only_an_approval_approves(kind, answer, hooks, connect):
    hooks.pre_tool_call(rules.ask)
    pay, paid = payments()
    agent = kind(connect(), [calls("pay", amount=1), "Sorry"], [pay], session="s")
    [pause] = agent.graph.invoke(HI, **agent.options)["__interrupt__"]
    assert pause.value["action_requests"] == [
        {"name": "pay", "args": {"amount": 1}, "description": "review: a person must look"}
    ]
    agent.graph.invoke(Command(resume=answer), **agent.options)
    assert (paid, agent.requests[1].results) == ([], ["Denied: not_approved: a person did not approve this call"])


@on_langchain
def test_a_tools_own_interrupt_is_no_error_and_gets_its_own_answer(kind, hooks, connect):
    def confirm() -> str:
        """Asks."""
        return interrupt("Which?")

    errors = []
    hooks.on_error(name="errors")(errors.append)
    agent = kind(client := connect(), [calls("confirm"), "Done"], [confirm], session="s")
    agent.graph.invoke(HI, **agent.options)
    agent.graph.invoke(Command(resume="That one"), **agent.options)
    assert client.flush()
    assert (agent.requests[1].results, errors) == (["That one"], [])


@on_langchain
def test_a_sub_agents_pause_reaches_the_person(kind, hooks, connect):
    hooks.pre_tool_call(tools=["pay"])(rules.ask)
    (pay, paid), client = payments(), connect()
    helper = kind(client, [calls("pay", amount=1), "Paid"], [pay])

    def delegate() -> str:
        """Asks another agent."""
        return helper.graph.invoke(HI, context="acme")["messages"][-1].text

    agent = kind(client, [calls("delegate"), "Done"], [delegate], session="s", gate=lambda name, _: name == "pay")
    assert agent.run_sync("Hi") == "Done"
    assert (paid, agent.requests[1].results) == ([1], ["Paid"])


def test_what_would_hide_a_tool_from_the_hooks_is_refused(connect):
    ours, (pay, _) = TenterhookGraph(connect(), org_id="acme", agent_id="a"), payments()
    with pytest.raises(ConfigError, match="its tools apart"):
        ours.model(Model(model_name="large", script=None).bind_tools([pay]))
    with pytest.raises(ConfigError, match="no wrapper"):
        ours.tool_node([pay], awrap_tool_call=print)


@pytest.mark.parametrize("as_given", [user, lambda text: ("user", text), str], ids=["dict", "pair", "text"])
def test_a_tools_hooks_see_messages_that_the_state_keeps_as_they_were_given(as_given, hooks, connect):
    class State(TypedDict):
        messages: Annotated[list, operator.add]

    seen = []
    hooks.pre_tool_call(lambda event: seen.append((event.loop_count, event.messages[-2])), name="note")
    ours = TenterhookGraph(connect(), org_id="acme", agent_id="a")
    model = ours.model(Model(model_name="large", script=Script([calls("echo"), "Done"] * 2)), [echo])
    graph = StateGraph(State).add_node("tools", ours.tool_node([echo]))
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    agent = graph.compile(checkpointer=InMemorySaver())
    for text in ("One", "Two"):
        agent.invoke({"messages": [as_given(text)]}, {"configurable": {"thread_id": "s"}})
    assert seen == [(0, user("One")), (0, user("Two"))]
