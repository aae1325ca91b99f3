"""What the adapters share, and the examples."""

import asyncio
import runpy
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenterhook import Client, ConfigError, Operation, PayloadError
from tenterhook._chat.patching import patched
from tests.integrations.drivers import OpenAIAgents, on_adapters
from tests.integrations.rules import ask, payments
from tests.support.agents import calls, says, user


@on_adapters
def test_a_client_whose_guards_could_not_hold_is_refused(kind, hooks, connect):
    with Client("127.0.0.1:1", wire="v0alpha1") as old, pytest.raises(ConfigError, match='wire="v1"'):
        kind(old, [])
    with pytest.raises(ConfigError, match="not a Hooks"):
        kind(hooks, [])
    guarded = type(hooks)(policy_revision="1")
    guarded.guard(Operation.TOOL_CALL)(ask)
    with Client(guarded) as client, pytest.raises(ConfigError, match="'ask' is an operation guard"):
        kind(client, [])


@on_adapters
async def test_a_hook_may_drop_and_add_messages(kind, hooks, connect):
    @hooks.pre_llm_call
    def trim(event):
        return {"Messages": [event.messages[0], user("Example"), says("Answer"), event.messages[-1]]}

    agent = kind(connect(), ["One", "Two"], session="s")
    await agent.turn("First")
    await agent.turn("Second")
    expected = [("system", "Be brief."), ("user", "Example"), ("assistant", "Answer"), ("user", "Second")]
    assert agent.requests[1].messages == expected


@on_adapters
@pytest.mark.parametrize("message", [{"content": "x"}, {"role": "tool"}, user(3), user([{"type": "text"}])])
async def test_a_malformed_rewrite_reaches_no_model(kind, message, hooks, connect):
    hooks.pre_llm_call(name="bad")(lambda event: {"Messages": [message]})
    agent = kind(connect(), ["Hello"])
    with pytest.raises(PayloadError):
        await agent.turn("Hi")
    assert agent.requests == []


@on_adapters
@pytest.mark.parametrize("mode", ["async", "stream"])
async def test_a_hook_may_take_the_calls_out_of_a_reply(kind, mode, hooks, connect):
    hooks.on_llm_response(name="talk")(lambda event: {"Message": says("I will not")})
    pay, paid = payments()
    assert await kind(connect(), [calls("pay", amount=1)], [pay]).turn("Hi", mode) == "I will not"
    assert paid == []


@on_adapters
async def test_a_tool_does_not_run_when_its_hook_fails(kind, hooks, connect):
    hooks.pre_tool_call(name="broken")(lambda event: 1 / 0)
    pay, paid = payments()
    agent = kind(connect(), [calls("pay", amount=1), "Sorry"], [pay])
    await agent.turn("Hi")
    assert (paid, agent.requests[1].results) == ([], ["Error: required hook 'broken' failed"])


@on_adapters
async def test_a_number_that_hooks_would_read_as_null_reaches_no_tool(kind, connect):
    def pay(amount: float) -> str:
        """Pays."""
        return "paid"

    agent = kind(connect(), [calls("pay", amount=float("inf")), "Sorry"], [pay])
    await agent.turn("Hi")
    assert agent.requests[1].results == ["Error: NaN and infinity are not JSON"]


@on_adapters
async def test_rewritten_arguments_are_validated(kind, hooks, connect):
    hooks.pre_tool_call(name="spoil")(lambda event: {"Arguments": {"amount": "lots"}})
    pay, paid = payments()
    assert await kind(connect(), [calls("pay", amount=1), "Sorry"], [pay]).turn("Hi") == "Sorry"
    assert paid == []


@on_adapters
async def test_nothing_but_the_approved_call_runs_when_a_hook_changes_its_mind(kind, hooks, connect):
    amounts, shown = iter([10, 20, 30]), []
    hooks.pre_tool_call(ask)
    hooks.pre_tool_call(name="fickle")(lambda event: {"Arguments": {"amount": next(amounts)}})
    pay, paid = payments()
    gate = lambda name, arguments: shown.append(arguments) or True  # noqa: E731
    agent = kind(connect(), [calls("pay", amount=1), "Done"], [pay], session="s", gate=gate)
    await agent.turn("Hi")
    assert shown == [{"amount": 10}]
    if kind is OpenAIAgents:
        assert paid == [10]
    else:
        assert (paid, agent.requests[1].results[0].split(":")[1]) == ([], " changed_since_approval")


@on_adapters
async def test_a_persons_refusal_holds_when_the_hook_has_stopped_asking(kind, hooks, connect):
    answered = []
    hooks.pre_tool_call(name="once")(lambda event: None if answered else ask(event))
    pay, paid = payments()
    agent = kind(
        connect(), [calls("pay", amount=1), "Sorry"], [pay], session="s", gate=lambda *_: bool(answered.append(1))
    )
    assert await agent.turn("Hi") == "Sorry"
    assert (answered, paid) == ([1], [])


messages = st.builds(lambda role, text: {"role": role, "content": text}, st.sampled_from("ab"), st.sampled_from("xyz"))


@given(st.lists(messages | st.none(), max_size=6), st.lists(messages, max_size=6))
def test_patching_gives_the_rewrite_and_keeps_what_hooks_never_saw(before, after):
    natives = list(enumerate(before))
    result = patched(natives, before, after, lambda new, old: (old and old[0], new))
    assert [view for _, view in result if view] == after
    assert [each for each in result if not each[1]] == [each for each in natives if not each[1]]
    origins = [index for index, _ in result if index is not None]
    assert len(origins) == len(set(origins))
    assert patched(natives, before, [view for view in before if view], None) == natives


def test_an_edit_goes_onto_its_own_original_when_others_are_dropped():
    before = [user("old"), says("a"), user("secret"), says("b")]
    after = [says("a"), user("hidden"), says("b"), user("new")]
    assert patched("ABCD", before, after, lambda new, old: f"{old}'") == ["B", "C'", "D", "None'"]


@pytest.mark.parametrize("name", ["langchain_agent", "langgraph_graph", "openai_agents_sdk", "pydantic_ai_agent"])
def test_the_example_runs_with_no_key(name, capsys, monkeypatch):
    """In this process, which has imported the frameworks already."""
    directory = Path(__file__).parents[2] / "examples" / "frameworks"
    monkeypatch.syspath_prepend(directory)
    with asyncio.Runner() as loop:
        loop.get_loop()
        runpy.run_path(str(directory / f"{name}.py"))
    del sys.modules["policy"], sys.modules["shop"]
    assert sorted(capsys.readouterr().out.splitlines()) == [
        "audit: find_customer gave Ada, card [card]",
        "denied: delete_customer, by read_only",
        "reply: Her card is [card].",
    ]
