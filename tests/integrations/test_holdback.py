"""Hooks on replies that leave them streaming, on each framework and on `AgentLoop`."""

import asyncio
import threading
from itertools import groupby

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from pydantic_ai import Agent
from pydantic_ai.models.function import DeltaThinkingPart, FunctionModel

from tenterhook import Client, ConfigError, Denied, PayloadError, policies
from tenterhook._client.core import Core
from tenterhook.integrations.pydantic_ai import TenterhookCapability
from tenterhook.testing import fire
from tests.integrations.drivers import LangChain, Loop, OpenAIAgents, everywhere, on_langchain
from tests.integrations.drivers.base import pieces
from tests.integrations.drivers.langchain import Model
from tests.support.agents import calls, echo, says

PROSE = "The flight leaves in the morning and lands by noon. " * 3


async def hide(event):
    return {"Message": {**event.message, "content": (event.message["content"] or "").replace("Bluebird", "[x]")}}


@everywhere
async def test_text_is_shown_before_the_reply_is_whole_and_tool_calls_wait(kind, hooks, connect):
    hooks.on_llm_response(hide, holdback=8)

    @hooks.on_llm_response(holdback=0, check=True)
    def until_shown(event):
        if event.partial:
            assert "tool_calls" not in event.message
        else:
            assert is_shown.wait(20)

    class Deltas(list):
        def append(self, text):
            super().append(text)
            is_shown.set()

    is_shown, first = threading.Event(), calls("echo", text="hi") | {"content": PROSE + "Bluebird"}
    agent = kind(connect(), [first, f"Bluebird. {PROSE}Bluebird!"], [echo])
    agent.deltas = Deltas()
    assert await agent.turn("Hi", "stream") == f"[x]. {PROSE}[x]!"
    assert "".join(agent.deltas) == f"{PROSE}[x][x]. {PROSE}[x]!"
    assert len(agent.deltas) > 15
    assert agent.requests[1].results == ["hi"]
    assert "Blue" not in repr(agent.events)


@everywhere
async def test_text_that_a_hook_denies_is_never_shown_and_the_call_is_audited(kind, hooks, connect):
    audited = []
    hooks.post_llm_call(audited.append, name="audit")

    @hooks.on_llm_response(holdback=8)
    async def no_codenames(event):
        if "Bluebird" in event.message["content"]:
            raise Denied("codename", "it names a project")

    agent = kind(client := connect(), [f"{PROSE}Bluebird {PROSE}"])
    with pytest.raises(Denied, match="names a project"):
        await agent.turn("Hi", "stream")
    assert PROSE.startswith("".join(agent.deltas))
    assert "Blue" not in repr(agent.events)
    assert client.flush(30)
    assert len(audited) == 1


@everywhere
@pytest.mark.parametrize("when", ["partial", "whole"])
async def test_changing_what_was_shown_ends_the_stream(kind, when, hooks, connect):
    @hooks.on_llm_response(holdback=4)
    async def shout(event):
        text = event.message["content"]
        return {"Message": says(text.upper())} if not event.partial or (when == "partial" and len(text) > 60) else None

    agent = kind(connect(), [PROSE])
    with pytest.raises(PayloadError, match="larger holdback"):
        await agent.turn("Hi", "stream")
    assert PROSE.startswith("".join(agent.deltas))


@everywhere
async def test_redact_streams(kind, hooks, connect):
    hooks.use(policies.redact, points=["on_llm_response"])
    agent = kind(connect(), [f"{PROSE}Write to ann.lee@example.com. {PROSE}"])
    assert await agent.turn("Hi", "stream") == "".join(agent.deltas) == f"{PROSE}Write to [EMAIL_1]. {PROSE}"
    assert len(agent.deltas) > 10
    assert "ann" not in repr(agent.events).replace("annotations", "")


@on_langchain
async def test_every_kind_of_langchain_stream_gets_what_is_released_and_no_callback_more(kind, hooks, connect):
    class Tokens(BaseCallbackHandler):
        def on_llm_new_token(self, token, **_):
            heard.append(token)

        def on_llm_end(self, response, **_):
            heard.append("end")

    hooks.on_llm_response(hide, holdback=8)
    agent, heard, given = kind(connect(), [PROSE + "Bluebird"] * 3), [], {"messages": [("user", "Hi")]}
    options = {"config": {"callbacks": [Tokens()]}, "context": "acme"}
    events = [event async for event in agent.graph.astream_events(given, version="v2", **options)]
    synchronous = await asyncio.to_thread(lambda: list(agent.graph.stream(given, stream_mode="messages", **options)))
    newest = await asyncio.to_thread(lambda: list(agent.graph.stream_events(given, version="v3", **options)))
    streamed = [each["data"]["chunk"].text for each in events if each["event"] == "on_chat_model_stream"]
    for texts in (streamed, [chunk.text for chunk, _ in synchronous]):
        assert "".join(texts) == PROSE + "[x]"
        assert len(texts) > 5
    assert repr(newest).count("text-delta") > 5
    assert "Blue" not in repr([events, synchronous, newest])
    assert heard == ["end"] * 3


async def test_a_reply_is_held_if_one_hook_has_no_holdback_and_a_shadow_does_not_count(hooks, connect):
    seen = []
    hooks.on_llm_response(hide, holdback=8)
    hooks.on_llm_response(lambda event: seen.append(event.partial), name="whole", orgs=["strict"])
    hooks.on_llm_response(lambda event: seen.append(event.partial), name="shadow", mode="shadow")
    strict, other = (Loop(connect(), [PROSE], org=org) for org in ("strict", "other"))
    for agent in (strict, other):
        await agent.turn("Hi")
        assert agent.client.flush(30)
    assert (strict.deltas, seen) == ([PROSE], [False] * 3)
    assert len(other.deltas) > 5
    part = {"Message": says(PROSE), "Partial": True}
    assert fire(hooks, "on_llm_response", part, org_id="strict")["Message"] == says("")


async def test_a_later_hook_judges_only_what_an_earlier_one_has_settled(hooks, connect):
    hooks.on_llm_response(hide, holdback=8)

    @hooks.on_llm_response(holdback=3, check=True)
    async def no_colours(event):
        if "Blue" in event.message["content"]:
            raise Denied("colour", "it names a colour")

    assert await Loop(connect(), ["Twelve chars" + "Bluebird" * 9]).turn("Hi") == "Twelve chars" + "[x]" * 9


@pytest.mark.parametrize("required", [True, False])
async def test_a_hook_that_fails_on_a_part_releases_nothing(required, hooks, connect):
    @hooks.on_llm_response(holdback=0, required=required)
    async def only_whole(event):
        assert not event.partial
        return await hide(event)

    agent = Loop(connect(), ["Bluebird is the name of it, and more"])
    await agent.turn("Hi")
    assert agent.deltas == ["[x] is the name of it, and more"]


async def test_an_answer_that_does_not_say_it_is_settled_releases_nothing(hooks, connect, monkeypatch):
    """As from a front end of an earlier release, among newer ones."""
    monkeypatch.setattr("tenterhook._engine.chain.is_partial", lambda *_: False)
    hooks.on_llm_response(hide, holdback=8)
    agent = Loop(connect(), ["Twelve charsBluebird " + PROSE])
    await agent.turn("Hi")
    assert agent.deltas == ["Twelve chars[x] " + PROSE]


async def test_the_calls_of_a_long_reply_carry_text_in_proportion_to_it(hooks, connect, monkeypatch):
    monkeypatch.setattr("tenterhook._calls.release._STEPS_IN_WHOLE", 16)
    lengths, fire_ = [], Core.fire
    hooks.on_llm_response(hide, holdback=8)
    monkeypatch.setattr(Core, "fire", lambda *call: lengths.append(len(str(call[3].get("Message")))) or fire_(*call))
    await Loop(connect(), [PROSE * 100]).turn("Hi")
    assert sum(lengths) < 20 * len(PROSE * 100)


async def test_a_reply_streams_through_a_front_end(fleet):
    fleet.hooks(
        "from tenterhook import Hooks, policies\nhooks = Hooks()\n"
        "hooks.use(policies.redact, points=['pre_llm_call', 'on_llm_response'], restore_replies=True)\n"
    )
    with Client(fleet.front_end().target, timeout=30) as client:
        agent = Loop(client, [f"{PROSE}ann@example.com and bob@example.com. {PROSE}"])
        client.session(org_id="acme", agent_id="support").fire("on_session_start", {})
        text = await agent.turn("I am ann@example.com")
    assert text == "".join(agent.deltas)
    assert text.startswith(f"{PROSE}ann@example.com and [EMAIL_")
    assert len(agent.deltas) > 10


def test_holdback_is_only_for_replies(hooks):
    for register, holdback in ((hooks.pre_llm_call, 5), (hooks.on_llm_response, -1), (hooks.on_error, 5)):
        with pytest.raises(ConfigError, match="holdback="):
            register(hide, holdback=holdback)


async def test_pydantic_ai_keeps_reasoning_and_a_reader_may_stop_early(hooks, connect):
    async def stream(*_):
        yield {0: DeltaThinkingPart(content="Do not say Bluebird")}
        for piece in pieces(PROSE + "Bluebird"):
            yield piece

    hooks.on_llm_response(hide, holdback=8)
    ours = TenterhookCapability(connect(), org_id="acme", agent_id="a")
    agent = Agent(FunctionModel(stream_function=stream), capabilities=[ours])
    async with agent.run_stream("Hi") as run:
        texts = [text async for text in run.stream_text(debounce_by=None)]
    assert (texts[-1], len(texts) > 5) == (PROSE + "[x]", True)
    assert [part.content for part in run.all_messages()[-1].parts] == ["Do not say Bluebird", PROSE + "[x]"]
    for cancels in (True, False):
        async with agent.run_stream("Hi") as run:
            async for _ in run.stream_text(debounce_by=None):
                break
            if cancels:
                await run.cancel()
        assert "Blue" not in (run.response.text or "")


async def test_langchain_blocks_stream_their_first_text_and_hold_the_rest(hooks, connect):
    class Blocks(Model):
        def _stream(self, *_, **__):
            blocks = [{"type": "thinking", "thinking": "Hm", "index": 0}]
            for index, text in texts.items():
                blocks += [{"type": "text", "text": piece, "index": index} for piece in pieces(text)]
            return (ChatGenerationChunk(message=AIMessageChunk([block])) for block in blocks)

    class InBlocks(LangChain):
        def model(self, name):
            return Blocks(model_name=name, script=None)

    texts = {1: f"{PROSE}To ann@example.com now: ", 2: f"bob@example.com {PROSE}"}
    hooks.use(policies.redact, points=["on_llm_response"])
    agent = InBlocks(connect(), [])
    expected = f"{PROSE}To [EMAIL_1] now: [EMAIL_2] {PROSE}"
    assert await agent.turn("Hi", "stream") == "".join(agent.deltas) == expected
    assert len(agent.deltas) > 5


async def test_the_agents_sdk_gets_each_opening_event_once_and_in_order(hooks, connect):
    hooks.on_llm_response(hide, holdback=8)
    agent = OpenAIAgents(connect(), [PROSE, PROSE + "Bluebird"])
    for _ in range(2):
        agent.events.clear()
        await agent.turn("Hi", "stream")
        events = [each for each in agent.events if hasattr(each, "sequence_number")]
        assert [each.sequence_number for each in events] == list(range(len(events)))
        kinds = [kind.removeprefix("response.") for kind, _ in groupby(each.type for each in events)]
        assert [kind for kind in kinds if kind != "in_progress"] == [
            *("created", "output_item.added", "content_part.added", "output_text.delta"),
            *("output_text.done", "content_part.done", "output_item.done", "completed"),
        ]
