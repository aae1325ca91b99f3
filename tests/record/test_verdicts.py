"""The `on_verdict` event, in process."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenterhook import Client, Denied, HookFailed, Hooks, policies
from tenterhook._engine.message_log import MessageLog
from tenterhook._work.work import continued
from tests.support.agents import user

EMAIL, OTHER = "ada@example.com", "bob@example.org"


def verdicts_of(hooks, *calls):
    seen = []
    hooks.on_verdict(lambda event: seen.append(event.payload), name="seen", order="session")
    with Client(hooks, budget_ms=10_000) as client:
        session = client.session(org_id="org", agent_id="agent")
        for point, payload in calls:
            with suppress(Denied, HookFailed):
                session.fire(point, payload)
            client.flush()
    return seen


@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 3), st.lists(st.integers(0, 5), max_size=4), st.booleans()))
)
def test_any_series_of_conversations_can_be_rebuilt_from_what_was_new(edits):
    log, known, messages = MessageLog(), {}, []
    for dropped_at_end, dropped_at_start, added, has_origins in edits:
        keep = max(0, len(messages) - dropped_at_end // 3)
        messages = continued(messages if has_origins else list(messages), keep, [user(str(each)) for each in added])
        messages = continued([], 0, messages[:1] + messages[2:]) if dropped_at_start == 3 else messages
        first, places, ranges = log.follow(messages)
        assert first == len(known)
        known.update(enumerate((messages[place] for place in places), first))
        assert [known[number] for start, end in ranges for number in range(start, end)] == messages


def test_a_history_that_grows_or_slides_costs_only_its_new_messages():
    log, messages = MessageLog(), [user(str(number % 50)) for number in range(200)]
    for end in range(1, 101):
        assert log.follow(messages[:end]) == (end - 1, [end - 1], [[0, end]])
    log = MessageLog()
    for start in range(1, 40):
        _, places, ranges = log.follow(messages[:1] + messages[start : start + 10])
        assert len(ranges) <= 2
        assert start == 1 or places == [10]


def test_placeholders_are_those_that_the_model_saw_and_nothing_else_gets_out():
    hooks = Hooks()
    hooks.use(policies.redact, points=["pre_llm_call"])

    @hooks.pre_llm_call
    def guard(event):
        if "stop" in event.messages[-1]["content"]:
            raise Denied("stop", f"not for {OTHER}")

    first, second, third = user(f"I am {EMAIL}"), user(f"Write to {OTHER}"), user(f"stop, {EMAIL}")
    seen = verdicts_of(hooks, *(("pre_llm_call", {"Messages": [first, second, third][:end]}) for end in (1, 2, 3)))
    assert [each["Messages"] for each in seen[:2]] == [[user("I am [EMAIL_1]")], [user("Write to [EMAIL_2]")]]
    assert [(each["Outcome"], each["Log"]["ranges"]) for each in seen] == [
        ("rewritten", [[0, 1]]),
        ("rewritten", [[0, 2]]),
        ("denied", [[0, 3]]),
    ]
    assert "example" not in json.dumps(seen)


@pytest.mark.parametrize("points", [["pre_llm_call"], ["pre_llm_call", "post_tool_call"]])
def test_a_restored_value_is_in_no_change(points):
    """Out of its sentence, this one could not be found again."""
    hooks = Hooks()
    hooks.use(policies.redact, kinds=["secret"], restore=["log_in"], points=points)
    hooks.pre_tool_call(lambda event: {"Arguments": {"user": "root", "say": event.arguments["say"] + "!"}}, name="edit")
    hooks.pre_tool_call(lambda event: {"Arguments": {"say": event.arguments["say"] * 2}}, name="try", mode="shadow")
    messages = [user("password: hunter2-Xk93jd8sQ")]
    seen = []
    hooks.on_verdict(lambda event: seen.append(event.payload), name="seen")
    with Client(hooks, budget_ms=10_000) as client:
        session = client.session(org_id="org", agent_id="agent")
        placeholder = session.fire("pre_llm_call", {"Messages": messages})["Messages"][0]["content"].split()[-1]
        call = {"ToolName": "log_in", "Arguments": {"say": placeholder}, "Messages": messages}
        assert session.fire("pre_tool_call", call)["Arguments"]["say"] == "hunter2-Xk93jd8sQ!"
    assert sorted(step["Hook"] for each in seen for step in each["Steps"]) == [
        "edit",
        "redact.pre_llm_call",
        "redact.restore",
        "try",
    ]
    assert "hunter2" not in json.dumps(seen)


def test_a_change_that_repeats_at_each_step_is_reported_once():
    hooks, tools = Hooks(), [{"name": "a"}, {"name": "b"}]

    @hooks.pre_llm_call
    def trim(event):
        return {"Tools": tools[:1], "Messages": [user(each["content"][:4]) for each in event.messages]}

    messages = [user(f"{number} is a number") for number in range(3)]
    seen = verdicts_of(hooks, *(("pre_llm_call", {"Messages": messages[:end], "Tools": tools}) for end in (1, 2, 3)))
    assert ["Tools" in each for each in seen] == [True, False, False]
    assert seen[2]["Steps"][0]["Changes"] == [
        {"Field": "Tools"},
        {"Field": "Messages", "Place": 2, "Before": messages[2], "After": user("2 is")},
    ]


def test_failures_and_shadow_verdicts_are_reported_and_parts_of_a_reply_are_not():
    hooks = Hooks()
    hooks.use(policies.tools, deny=["cancel"], mode="shadow")
    hooks.on_session_start(lambda event: 1 / 0, name="broken")
    hooks.on_llm_response(lambda event: None, name="reads", holdback=0)
    reply = {"role": "assistant", "content": "Hello"}
    seen = verdicts_of(
        hooks,
        ("on_session_start", {}),
        ("on_llm_response", {"Message": reply, "Partial": True}),
        ("pre_tool_call", {"ToolName": "cancel"}),
    )
    assert [(each["Outcome"], each["Hook"], each["Shadow"]) for each in seen] == [
        ("failed", "broken", False),
        ("allowed", "", False),
        ("denied", "tools.pre_tool_call", True),
    ]
    assert seen[-1]["CallID"] == seen[-2]["CallID"]
