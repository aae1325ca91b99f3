"""What a guard cannot read is refused, and the refusal says what to send. All at the default settings."""

import json
import logging

import pytest

from tenterhook import Client, Denied, Hooks, PayloadError, policies
from tenterhook._model.aliases import _ALIASES
from tenterhook._model.payload import DOCUMENTED, fold
from tenterhook.testing import fire
from tests.policies.helpers import denial_of
from tests.support.agents import calls, result, says, user
from tests.support.policies import YEAR, using


def refusal(hooks, point, payload, **ids):
    return (denial := denial_of(hooks, point, payload, **ids)) and str(denial)


def deny(event):
    raise Denied("no")


@pytest.mark.parametrize("payload", [{"ToolName": "RM"}, {"ToolName": " rm"}, {}, {"ToolName": ""}, {"name": "rm"}])
def test_a_guard_for_some_tools_runs_unless_the_call_is_plainly_for_another(payload):
    hooks = Hooks()
    hooks.pre_tool_call(deny, tools=["rm"])
    assert refusal(hooks, "pre_tool_call", payload) == "no"
    assert refusal(hooks, "pre_tool_call", {"ToolName": "ls"}) is None


def test_an_event_that_names_no_tool_is_rewritten_before_storage_but_reaches_no_tools_async_hook():
    hooks, seen = Hooks(), []
    hooks.post_tool_call(lambda event: {"Result": "gone"}, name="scrub", tools=["read"], before_storage=True)
    hooks.post_tool_call(lambda event: seen.append(event.result), name="all")
    hooks.post_tool_call(lambda event: seen.append("refunded"), name="ledger", tools=["refund"])
    fire(hooks, "post_tool_call", {"Result": "private"})
    assert seen == ["gone"]


@pytest.mark.parametrize("option", ["orgs", "agents"])
def test_orgs_and_agents_take_patterns(option):
    hooks = Hooks()
    hooks.pre_llm_call(deny, **{option: ["t-*", "team[1]", " padded "]})
    ids = ["t-1", "team[1]", "padded", "T-1", "at-1"]
    refusals = [refusal(hooks, "pre_llm_call", {}, **{f"{option[:-1]}_id": each}) for each in ids]
    assert refusals == ["no", "no", "no", None, None]


@pytest.mark.parametrize(
    ("pattern", "advice"), [("^t-", "regular"), ("(a|b)", "regular"), ("a,b", "item"), ("x" * 129, "128")]
)
def test_a_pattern_that_is_likely_to_match_nothing_is_warned_of(pattern, advice, caplog):
    Hooks().pre_llm_call(deny, orgs=["auth0|5", "github.*", pattern])
    [warning] = [each.getMessage() for each in caplog.records if each.levelno == logging.WARNING]
    assert pattern in warning
    assert advice in warning


@pytest.mark.parametrize(
    ("point", "read", "alias", "field"),
    [
        ("pre_tool_call", "arguments", "Args", "Arguments"),
        ("pre_tool_call", "arguments", "tool_input", "Arguments"),
        ("pre_tool_call", "tool_name", "name", "ToolName"),
        ("pre_llm_call", "messages", "input", "Messages"),
        ("pre_llm_call", "messages", "system", "Messages"),
        ("pre_llm_call", "tools", "functions", "Tools"),
        ("on_session_start", "system_prompt", "instructions", "SystemPrompt"),
        ("on_tool_result", "result", "tool_response", "Result"),
        ("on_llm_response", "message", "choices", "Message"),
    ],
)
def test_a_field_under_another_products_name_is_refused_only_if_a_hook_reads_it(point, read, alias, field):
    reads, ignores = Hooks(), Hooks()
    getattr(reads, point)(lambda event: [getattr(event, read)].clear(), name="guard")
    getattr(ignores, point)(lambda event: None, name="guard")
    assert refusal(reads, point, {alias: "x"}) == f"unreadable: the call has {alias} and no {field}: send it as {field}"
    assert refusal(reads, point, {"Unknown": "x"}) is None
    assert refusal(ignores, point, {alias: "x"}) is None


def test_no_alias_is_a_spelling_of_a_documented_name():
    """A payload with only documented names is not searched for one."""
    assert {fold(alias) for each in _ALIASES.values() for alias in each}.isdisjoint(map(fold, DOCUMENTED))
    assert "Messages" in DOCUMENTED


def test_an_alias_is_no_fault_beside_its_field_or_for_an_optional_or_async_hook():
    hooks, seen = Hooks(), []
    hooks.pre_tool_call(lambda event: seen.append(event.arguments), name="optional", required=False, timeout=10)
    hooks.post_tool_call(lambda event: seen.append(event.arguments), name="audit")
    with Client(hooks) as client:
        session = client.session(org_id="o", agent_id="a")
        session.fire("pre_tool_call", {"Args": {"a": 1}})
        session.fire("pre_tool_call", {"Args": {"a": 1}, "Arguments": {"b": 2}})
        session.emit("post_tool_call", {"Args": {"a": 1}})
    assert seen == [{"b": 2}, {}]


@pytest.mark.parametrize(
    ("policy", "settings", "point", "payload", "send"),
    [
        (policies.tools, {"deny": ["rm"]}, "pre_tool_call", {"name": "rm"}, "ToolName"),
        (policies.tools, {"ask": ["rm"]}, "pre_tool_call", {}, "ToolName"),
        (policies.models, {"deny": ["big"]}, "pre_llm_call", {}, "Model"),
        (policies.loop_limit, {"steps": 3}, "pre_llm_call", {}, "Messages"),
        (policies.loop_limit, {"repeats": 3}, "pre_llm_call", {"LoopCount": 9}, "Messages"),
        (
            policies.loop_limit,
            {"steps": 3},
            "pre_llm_call",
            {"Messages": [{"role": "model", "parts": []}]},
            "Anthropic",
        ),
        (policies.loop_limit, {"steps": 3}, "pre_llm_call", {"Messages": [user([{"toolResult": {}}])]}, "Anthropic"),
        (policies.loop_limit, {"steps": 3}, "pre_llm_call", {"Messages": [{"type": "ai"}]}, "Anthropic"),
        (policies.redact, {}, "pre_llm_call", {"input": "ann@example.com"}, "Messages"),
        (policies.redact, {}, "pre_llm_call", {"Messages": [], "system": "ann@example.com"}, "Messages"),
        (
            policies.rule,
            {"point": "pre_tool_call", "when": "tool_name == 'rm'", "code": "c"},
            "pre_tool_call",
            {},
            "ToolName",
        ),
    ],
)
def test_a_policy_refuses_a_call_that_it_cannot_judge(policy, settings, point, payload, send):
    assert send in refusal(using(policy, **settings), point, payload).partition("send")[2]


def test_what_a_policy_can_do_without_is_still_optional():
    assert refusal(using(policies.loop_limit, steps=3), "pre_llm_call", {"Messages": [user([{"type": "new"}])]}) is None
    assert refusal(using(policies.redact), "pre_llm_call", {"Messages": [], "system": "Be brief."}) is None
    when = "user_id == 'model' || has(payload.model)"
    assert refusal(using(policies.rule, point="pre_llm_call", when=when, code="c"), "pre_llm_call", {}) is None


RM, LS = {"name": "rm"}, {"name": "ls"}


@pytest.mark.parametrize(
    ("offered", "kept"),
    [
        ([{"toolSpec": RM}, {"toolSpec": LS}, {"cachePoint": {"type": "default"}}], slice(1, 3)),
        ([{"functionDeclarations": [RM, LS]}], [{"functionDeclarations": [LS]}]),
        ([{"function_declarations": [RM], "googleSearch": {}}], [{"googleSearch": {}}]),
        (
            [{"type": "namespace", "name": "fs", "tools": [RM, LS]}],
            [{"type": "namespace", "name": "fs", "tools": [LS]}],
        ),
        ([{"type": "namespace", "name": "fs", "tools": [RM]}, {"type": "namespace", "name": "crm", "tools": [LS]}], []),
        ([{"type": "namespace", "name": "old", "tools": [LS]}], []),
        ([{"type": "mcp", "allowed_tools": ["rm", "ls"]}], [{"type": "mcp", "allowed_tools": ["ls"]}]),
        (
            [
                {"type": "mcp", "allowed_tools": ["rm"]},
                {"type": "custom", "custom": RM},
                {"name": "ls", "function": RM},
            ],
            [],
        ),
    ],
)
def test_a_denied_tool_is_removed_in_every_shape(offered, kept):
    hooks = using(policies.tools, deny=["rm", "crm", "old.*"])
    assert fire(hooks, "pre_llm_call", {"Tools": offered})["Tools"] == (offered[kept] if type(kept) is slice else kept)


@pytest.mark.parametrize(
    "tool", [{"spec": RM}, {"type": "x", "spec": RM}, {"type": "function"}, {"title": "rm"}, [RM], 3]
)
def test_a_tool_that_cannot_be_read_is_refused(tool):
    assert refusal(using(policies.tools, deny=["rm"]), "pre_llm_call", {"Tools": [tool]}).startswith("unreadable")


def test_a_repeat_is_the_same_call_with_the_same_result():
    def polls(*statuses):
        steps = [each for status in statuses for each in (calls("poll", job=1), result("poll", status))]
        return refusal(using(policies.loop_limit, repeats=2), "pre_llm_call", {"Messages": [user("Go"), *steps]})

    assert polls("10%", "50%", "90%", "done") is None
    assert polls("10%", "50%", "50%", "50%").startswith("repeated_call")


EMAIL = "ann@example.com"


@pytest.mark.parametrize(
    "part",
    [
        {"type": "file", "name": f"{EMAIL}.pdf"},
        {"type": "text", "text": "", "id": EMAIL},
        {"type": "tool", "role": EMAIL, "call_id": EMAIL},
        {"type": f"{EMAIL}_file"},
        {"type": "image", "source": {"data": "A" * 200, "name": EMAIL}, "data": {"name": EMAIL}},
    ],
)
def test_a_tools_own_data_is_never_taken_for_the_chat_format(part):
    messages = [
        result("find", [part]),
        result("find", part),
        user([{"type": "tool_result", "tool_use_id": "t", "content": [part]}]),
        {"type": "function_call_output", "call_id": "c", "output": [part]},
    ]
    redacted = json.dumps(fire(using(policies.redact), "pre_llm_call", {"Messages": messages}))
    assert "ann@" not in redacted
    assert redacted.count("A" * 200) == json.dumps(messages).count("A" * 200)


@pytest.mark.parametrize(
    "report",
    [
        {},
        {"Message": says("word " * 80)},
        {"InputTokens": 0, "OutputTokens": 0},
        {"InputTokens": 1, "Message": says("word " * 80)},
        {"OutputTokens": 1, "Messages": [user("word " * 80)]},
        {"usage": {"prompt_tokens": 90, "completion_tokens": 10}},
        {"usage": {"input_tokens": 1, "cache_read_input_tokens": 98, "output_tokens": 1}},
    ],
)
def test_a_quota_closes_whatever_is_missing_from_the_usage(report):
    hooks = using(policies.quota, tokens=150, window=YEAR)
    verdicts = []
    for _ in range(2):
        fire(hooks, "post_llm_call", report)
        verdicts.append(refusal(hooks, "pre_llm_call", {}))
    assert verdicts[0] is None
    assert verdicts[1].startswith("quota_exceeded")


@pytest.mark.parametrize(
    "when", ["arguments.n * 1.5 > 4", "arguments.n + 0.5 == 3.5", "7.5 % arguments.n == 1.5", "arguments.big * 2 > 1"]
)
@pytest.mark.parametrize("n", [3, 3.0])
def test_whole_numbers_and_fractions_mix_in_a_rule(when, n):
    hooks = using(policies.rule, point="pre_tool_call", when=when, code="big")
    assert refusal(hooks, "pre_tool_call", {"Arguments": {"n": n, "big": 2**63}}) == "big"


@pytest.mark.parametrize(
    ("when", "cause"),
    [
        ("arguments.amount > 1", r"the key amount is absent; test it first with has\(\)"),
        ("arguments[arguments.text] > 1", "a key is absent"),
        ("arguments.text * 2 > 1", r"\* does not take \(string, int64\)"),
        ("1 / arguments.zero > 1", "divide by zero"),
        ("int(arguments.text) > 1", "cannot convert string to int"),
    ],
)
def test_a_rules_error_names_its_cause_and_no_value(when, cause):
    hooks = using(policies.rule, point="pre_tool_call", when=when, code="c")
    with pytest.raises(PayloadError, match=cause) as error:
        fire(hooks, "pre_tool_call", {"Arguments": {"text": "private", "zero": 0}})
    assert "private" not in str(error.value)
