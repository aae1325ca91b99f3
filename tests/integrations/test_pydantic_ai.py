"""The ways around a guard in Pydantic AI."""

from dataclasses import replace

import pytest
from pydantic import BaseModel
from pydantic_ai import BinaryContent, CachePoint, ModelRetry, Tool, ToolApproved, ToolReturn
from pydantic_ai import messages as native
from pydantic_ai.capabilities import ModelFallback, NativeTool
from pydantic_ai.exceptions import ModelAPIError
from pydantic_ai.native_tools import WebSearchTool

from tenterhook import Denied
from tests.integrations import rules
from tests.integrations.drivers.base import Script
from tests.integrations.drivers.pydantic_ai import Model, PydanticAI
from tests.integrations.rules import SECRET, payments
from tests.support.agents import calls

PICTURE = BinaryContent(b"png", media_type="image/png")


async def test_what_no_hook_changed_reaches_the_model_as_it_was(hooks, connect):
    hooks.pre_llm_call(rules.hide_in_requests)
    asked = native.UserPromptPart([SECRET, CachePoint(), PICTURE])
    thinking, said = native.ThinkingPart("Hmm", signature="signed"), native.TextPart(SECRET, id="t")
    call = native.ToolCallPart("pay", {"a": 1}, "c")
    failed = native.ToolReturnPart("pay", SECRET, "c", outcome="failed")
    reply = native.ModelResponse([thinking, said, call])
    history = [native.ModelRequest([asked]), reply, native.ModelRequest([failed])]
    agent = PydanticAI(connect(), ["Hello"])
    result = await agent.agent.run(message_history=history, deps="acme")
    assert [message.parts for message in agent.requests[0].native] == [
        [replace(asked, content=["[hidden]", CachePoint(), PICTURE])],
        [thinking, replace(said, content="[hidden]"), call],
        [replace(failed, content="[hidden]")],
    ]
    assert result.all_messages()[0].parts == [asked]


async def test_run_stream_is_held(hooks, connect):
    hooks.on_llm_response(rules.hide_in_replies)
    async with PydanticAI(connect(), [f"It is {SECRET}"]).agent.run_stream("Hi", deps="acme") as result:
        assert [text async for text in result.stream_text(delta=True, debounce_by=None)] == ["It is [hidden]"]
    assert SECRET not in repr(result.all_messages())


@pytest.mark.parametrize("mode", ["async", "stream"])
async def test_structured_output_passes_the_hooks_on_replies(mode, hooks, connect):
    class Answer(BaseModel):
        text: str

    hooks.on_llm_response(rules.hide_in_replies)
    agent = PydanticAI(connect(), [calls("final_result", text=SECRET)], output_type=Answer)
    assert await agent.turn("Hi", mode) == Answer(text="[hidden]")
    assert SECRET not in repr(agent.events)


async def test_a_retry_and_extra_content_are_screened(hooks, connect):
    def picky() -> str:
        """Wants another try."""
        raise ModelRetry(f"try {SECRET}")

    def rich() -> ToolReturn:
        """Returns more than a value."""
        return ToolReturn({"password": SECRET}, content=[SECRET, PICTURE], metadata="kept")

    steps = []
    hooks.on_tool_result(rules.hide_in_results)
    hooks.pre_llm_call(name="count")(lambda event: steps.append(event.loop_count))
    agent = PydanticAI(connect(), [calls("picky", "rich"), "Done"], [picky, rich])
    await agent.turn("Hi")
    assert SECRET not in repr(agent.requests[1].native)
    retried, returned, extra = agent.requests[1].native[-1].parts
    assert (retried.outcome, returned.content, returned.metadata) == ("retried", '{"password":"[hidden]"}', "kept")
    assert (extra.content, steps) == (["[hidden]", PICTURE], [0, 1])


async def test_a_fallback_model_is_governed_and_gets_no_denied_request(hooks, connect):
    hooks.pre_llm_call(name="topic")(lambda event: rules.deny(event) if "Bad" in str(event.messages) else None)
    hooks.pre_llm_call(rules.hide_in_requests)
    spare = Script(["Hello"])
    agent = PydanticAI(connect(), [ModelAPIError("large", "down")], capabilities=[ModelFallback(Model("spare", spare))])
    assert await agent.turn(SECRET) == "Hello"
    with pytest.raises(Denied):
        await agent.turn("Bad")
    assert [each.messages[-1] for each in spare.requests] == [("user", "[hidden]")]


@pytest.mark.parametrize(("edited", "expected"), [(None, [100]), ({"amount": 50}, [50]), ({"amount": 500}, [])])
async def test_a_persons_own_arguments_run_only_as_they_are(edited, expected, hooks, connect):
    hooks.pre_tool_call(name="cap")(lambda event: {"Arguments": {"amount": min(100, event.arguments["amount"])}})
    pay, paid = payments()
    agent = PydanticAI(connect(), [calls("pay", amount=900), "Done"], [Tool(pay, requires_approval=True)]).agent
    paused = await agent.run("Hi", deps="acme")
    assert paused.output.validated_args == {"call_0": {"amount": 100}}
    answers = paused.output.build_results(approvals={"call_0": ToolApproved(override_args=edited)})
    await agent.run(message_history=paused.all_messages(), deferred_tool_results=answers, deps="acme")
    assert paid == expected


async def test_a_hosted_tool_can_be_removed(hooks, connect):
    hooks.pre_llm_call(rules.offline)
    agent = PydanticAI(connect(), ["Hello"], [payments()[0]], capabilities=[NativeTool(WebSearchTool())])
    await agent.turn("Hi")
    assert agent.requests[0].tools == ["pay"]
