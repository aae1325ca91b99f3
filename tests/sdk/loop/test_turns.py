"""How a Turn builds its requests, and how it ends."""

import asyncio
import gzip
import inspect
import json
import subprocess
import sys
from contextlib import aclosing, suppress
from pathlib import Path

import pytest

from tenterhook import (
    AgentLoop,
    Compaction,
    ConfigError,
    Denied,
    GuardError,
    Operation,
    PayloadError,
    StepDone,
    TenterhookError,
    TextDelta,
    TurnDone,
    TurnFailed,
    TurnInterrupted,
)
from tenterhook.testing import ScriptedModel
from tests.support.agents import calls, echo, result, says, user


def no_poison(call):
    if "poison" in json.dumps(call.inference.request.messages):
        raise Denied("poison", "found it")


async def events_of(loop, text):
    return [event async for event in loop.stream(text) if not isinstance(event, TextDelta)]


async def test_each_request_is_the_history_then_the_staged_messages_then_the_tail():
    model = ScriptedModel(["one", calls("echo", text="x"), "two"])
    tails = iter(["tail 1", "tail 2"])
    loop = AgentLoop(model, system="Be brief.", tools=[echo], context=lambda: next(tails))
    await loop.turn("first")
    events = await events_of(loop, "second")

    before, step = [user("first"), says("one"), user("second")], [calls("echo", text="x"), result("echo", "x")]
    assert [request.messages for request in model.requests] == [
        [user("first"), user("tail 1")],
        [*before, user("tail 2")],
        [*before, *step, user("tail 2")],  # The provider was asked once in this Turn.
    ]
    assert {request.system for request in model.requests} == {"Be brief."}
    assert events == [StepDone(0, step), StepDone(1, [says("two")]), TurnDone([user("second"), *step, says("two")])]
    assert loop.history == [*before, *step, says("two")]
    assert loop.history[0] is model.requests[2].messages[0]  # Shared, not copied.
    with pytest.raises(TypeError):
        loop.history[0]["content"] = "changed"


async def test_a_change_during_a_turn_applies_to_the_next():
    def switch() -> str:
        loop.model, loop.tools, loop.system = second, [echo], "new"
        return "switched"

    first, second = ScriptedModel([calls("switch"), calls("switch"), "one"]), ScriptedModel(["two"], name="second")
    loop = AgentLoop(first, tools=[switch], system="old")
    assert [(await loop.turn("go")).text for _ in range(2)] == ["one", "two"]
    seen = [(r.model, r.system, r.tools[0]["function"]["name"]) for r in first.requests + second.requests]
    assert seen == [("scripted", "old", "switch")] * 3 + [("second", "new", "echo")]


async def test_operations_nest_and_carry_their_payloads(hooks, results, tmp_path):
    model = ScriptedModel([calls("echo", text="x"), "done"])
    loop = AgentLoop(model, hooks=hooks, tools=[echo], journal=tmp_path / "j", agent_id="helper")
    await loop.turn("go", cause="timer")

    order = ["inference", "tool_execution", "tool_call", "step", "inference", "step", "journal_append", "turn"]
    assert [each.operation for each in results] == order
    assert {(each.outcome, each.call.agent_name, each.call.cause) for each in results} == {
        ("completed", "helper", "timer")
    }
    inference, execution, tool_call, step, _, next_step, append, turn = results
    assert (step.step.index, next_step.step.index, turn.turn.input) == (0, 1, user("go"))
    assert step.call.coordinates == inference.call.coordinates != next_step.call.coordinates
    assert turn.call.coordinates == (loop.session_id, *step.call.coordinates[1:3], "")
    assert (inference.call.inference.request, inference.call.inference.ai_message) == (model.requests[0], None)
    assert inference.inference.ai_message == calls("echo", text="x")
    assert inference.inference.stream_result.finish_reason == "tool_calls"
    assert (tool_call.tool_call.result, execution.tool_execution.arguments) == ("x", {"text": "x"})
    assert append.journal_append.record == {"append": loop.history}


@pytest.mark.parametrize("operation", [Operation.TURN, Operation.INFERENCE])
@pytest.mark.parametrize(("raised", "told"), [(Denied("no", "because"), Denied), (ValueError(), GuardError)])
async def test_a_refusal_fails_the_turn_with_no_other_event(hooks, results, operation, raised, told):
    @hooks.guard(operation)
    def refuse(call):
        raise raised

    model = ScriptedModel(["never"])
    loop = AgentLoop(model, hooks=hooks)
    [end] = [event async for event in loop.stream("go")]
    assert (type(end), type(end.error), model.requests, loop.history) == (TurnFailed, told, [], [])
    assert {each.outcome for each in results} == {"denied" if told is Denied else "failed"}


@pytest.mark.parametrize(
    ("text", "script", "kept"),
    [
        ("poison", [], 0),
        ("go", [calls("echo", text="poison")], 3),
        ("go", [calls("echo", text="fine"), calls("echo", text="poison")], 5),
    ],
)
async def test_a_denied_turn_keeps_the_steps_that_ran_and_the_next_turn_works(hooks, text, script, kept):
    hooks.guard(Operation.INFERENCE)(no_poison)
    loop = AgentLoop(ScriptedModel([*script, "fine"]), hooks=hooks, tools=[echo])
    end = await loop.turn(text)
    assert (end.error.code, len(loop.history), end.messages) == ("poison", kept, loop.history)
    assert (await loop.turn("innocent")).text == "fine"


async def test_a_model_that_fails_does_not_make_the_loop_forget_what_its_tools_did():
    loop = AgentLoop(ScriptedModel([calls("echo", text="paid"), OSError("down")]), tools=[echo])
    step, end = await events_of(loop, "pay")
    assert isinstance(end.error, OSError)
    assert loop.history == [user("pay"), *step.messages]


async def test_a_turn_has_a_limit_of_steps():
    model = ScriptedModel([calls("echo")] * 9)
    end = await AgentLoop(model, tools=[echo], max_steps=3).turn("go")
    assert ("max_steps=3" in str(end.error), len(model.requests)) == (True, 3)


@pytest.mark.parametrize("how", ["interrupt", "cancel", "close"])
async def test_an_interrupted_turn_leaves_no_tool_call_without_its_result(hooks, results, how):
    started = asyncio.Event()

    async def hang() -> None:
        started.set()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return

    loop = AgentLoop(ScriptedModel([calls("echo"), calls("echo", "hang"), "next"]), hooks=hooks, tools=[echo, hang])
    if how == "close":
        async with aclosing(loop.stream("go")) as events:
            await anext(events)
            await started.wait()
    else:
        turn = asyncio.create_task(loop.turn("go"))
        await started.wait()
        loop.interrupt() if how == "interrupt" else turn.cancel()
        await asyncio.wait([turn])
        assert turn.cancelled() if how == "cancel" else turn.result() == TurnInterrupted(loop.history)
    assert (results[-1].operation, results[-1].outcome) == ("turn", "canceled")
    assert loop.history == [user("go"), calls("echo"), result("echo", "")]
    assert (await loop.turn("again")).text == "next"


async def test_an_interruption_at_the_last_moment_still_gives_one_end(hooks):
    @hooks.around(Operation.TURN)
    def late(call):
        yield
        loop.interrupt()

    loop = AgentLoop(ScriptedModel(["done"]), hooks=hooks)
    assert [type(event) for event in await events_of(loop, "go")] == [StepDone, TurnDone]


async def test_concurrent_turns_take_their_turns():
    model = ScriptedModel([f"reply {n}" for n in range(5)], chunk_size=1)
    loop = AgentLoop(model)
    await asyncio.gather(*(loop.turn(str(n)) for n in range(5)))
    assert loop.history == [each for n in range(5) for each in (user(str(n)), says(f"reply {n}"))]
    assert [request.messages for request in model.requests] == [loop.history[: 2 * n + 1] for n in range(5)]


LONG = [user("old"), says("older"), user("go"), calls("echo"), result("echo", ""), says("done")]


@pytest.mark.parametrize(("keep", "kept"), [(0, 0), (2, 1), (3, 3)])
async def test_compaction_summarises_the_older_messages_and_splits_no_call_from_its_result(hooks, results, keep, kept):
    model = ScriptedModel(["the gist", "hello"])
    loop = AgentLoop(model, hooks=hooks, history=LONG, compaction=Compaction(over=5, keep=keep))
    texts = [event.text async for event in loop.stream("hi") if isinstance(event, TextDelta)]
    assert model.requests[0].messages[:-1] == LONG[: 6 - kept]
    assert loop.history[0]["content"].endswith("the gist")
    assert (loop.history[1:], texts) == ([*LONG[6 - kept :], user("hi"), says("hello")], ["hello"])
    assert (results[0].operation, results[1].compaction.summary) == ("inference", "the gist")


async def test_a_summary_that_gets_the_request_denied_is_not_kept(hooks):
    hooks.guard(Operation.INFERENCE)(no_poison)
    model = ScriptedModel(["poison", "the gist", "hello"])
    loop = AgentLoop(model, hooks=hooks, history=LONG, compaction=Compaction(over=5, keep=1))
    assert ((await loop.turn("hi")).error.code, loop.history) == ("poison", LONG)
    assert (await loop.turn("hi")).text == "hello"


@pytest.mark.parametrize("script", [[], [""], [OSError()]], ids=["denied", "blank", "failed"])
async def test_without_a_summary_the_turn_goes_on_with_the_whole_history(hooks, script):
    @hooks.guard(Operation.COMPACTION)
    def hold(call):
        if not script:
            raise Denied("legal_hold", "keep everything")

    loop = AgentLoop(
        ScriptedModel([*script, "hello"]), hooks=hooks, history=LONG, compaction=Compaction(over=5, keep=1)
    )
    await loop.turn("hi")
    assert loop.history == [*LONG, user("hi"), says("hello")]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"model": "gpt"}, ConfigError),
        ({"client": "localhost:50051"}, ConfigError),
        ({"context": "Today is Friday."}, ConfigError),
        ({"tools": [echo, echo]}, ConfigError),
        ({"tools": [lambda: None]}, ConfigError),
        ({"tools": echo}, ConfigError),
        ({"tools": "echo"}, ConfigError),
        ({"models": [ScriptedModel([])]}, ConfigError),
        ({"journal": True}, ConfigError),
        ({"max_steps": 0}, ConfigError),
        ({"history": LONG[:4]}, PayloadError),
        ({"history": LONG[4:]}, PayloadError),
    ],
)
def test_a_mistake_is_refused_when_the_loop_is_made(options, error):
    with pytest.raises(error):
        AgentLoop(**{"model": ScriptedModel([]), **options})


@pytest.mark.parametrize("option", list(inspect.signature(AgentLoop).parameters))
def test_no_option_fails_with_an_error_that_is_not_ours(option):
    for value in (None, 7, echo, [7], {"a": 7}):
        with suppress(TenterhookError):
            AgentLoop(**{"model": ScriptedModel([]), option: value})


async def test_none_is_no_tools():
    loop = AgentLoop(model := ScriptedModel(["hello"]), tools=None)
    await loop.turn("hi")
    assert (loop.tools, model.requests[0].tools) == ((), [])


@pytest.mark.parametrize("tail", [7, ["Friday"], {"day": "Friday"}, b"Friday", object()])
async def test_a_context_that_is_not_text_fails_the_turn_by_name(tail):
    end = await AgentLoop(ScriptedModel(["hello"]), context=lambda: tail).turn("hi")
    assert str(end.error) == f"the context= function must return text or None, not a {type(tail).__name__}"


async def test_a_context_may_be_a_whole_user_message():
    await AgentLoop(model := ScriptedModel(["hello"]), context=lambda: user("Friday")).turn("hi")
    assert model.requests[0].messages == [user("hi"), user("Friday")]


async def test_every_recorded_conversation_is_requested_exactly_as_it_was(traces):
    def recorded_tool(name):
        async def tool(**arguments):
            return next(answers)

        tool.__name__ = name
        return tool

    with gzip.open(traces, "rt") as lines:
        conversations = [json.loads(line)["messages"] for line in lines]
    replied = 0
    for messages in conversations:
        answers = iter([each["content"] for each in messages if each["role"] == "tool"])
        tools = map(recorded_tool, {each["name"] for each in messages if each["role"] == "tool"})
        replies = [n for n, each in enumerate(messages) if each["role"] == "assistant"]
        model = ScriptedModel([*(messages[n] for n in replies), "the end"], chunk_size=50)
        loop = AgentLoop(model, system=messages[0]["content"], tools=tools)
        for message in messages:
            if message["role"] == "user":
                assert isinstance(await loop.turn(message), TurnDone)
        assert [request.chat_messages() for request in model.requests] == [*(messages[:n] for n in replies), messages]
        replied += len(replies)
    assert (len(conversations), replied) == (100, 1163)


def test_the_example_runs():
    example = Path(__file__).parents[3] / "examples" / "agent_loop.py"
    done = subprocess.run([sys.executable, example], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert (done.returncode, done.stderr) == (0, "")
    assert all(text in done.stdout for text in ("[card]", "approve refund", "Denied: no_deleting", "resumed with"))


def test_importing_tenterhook_stays_light():
    heavy = "{'openai', 'pydantic', 'redis', 'arq'}"
    code = f"import sys, tenterhook, tenterhook.testing; assert not {heavy} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
