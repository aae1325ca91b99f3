"""`per_org` and `known_orgs`."""

import json
import re
import threading

import pytest

from tenterhook import Client, ConfigError, Denied, Hooks, RetryAfter, policies
from tenterhook._registry.hooks import hook_set_of
from tenterhook.host import HookSet, PolicySet, TextFile, allowances, build_each, read_policies
from tenterhook.testing import fire, load
from tests.policies.helpers import code_for, code_of, is_denied
from tests.support.policies import YEAR, using
from tests.support.waiting import until

UUID = "0B9E6F0A-1111-4222-8333-444455556666"
MODELS = '[[policy]]\nuse = "models"\nallow = ["small"]\n'


def test_an_org_has_its_own_keys_and_any_other_has_the_policys():
    own = {"acme": {"allow": ["*"]}, "t-*": {"allow": ["medium"]}, "t-big-*": {"allow": ["large"]}}
    hooks = using(policies.models, allow=["small"], deny=["secret"], per_org=own | {UUID: {"allow": []}, "t-1": {}})

    def allowed(org):
        return [model for model in ("small", "medium", "large", "secret") if not code_for(hooks, org, Model=model)]

    assert allowed("acme") == ["small", "medium", "large"]
    assert allowed("nobody") == allowed("Acme") == allowed("t-1") == ["small"]
    assert (allowed("t-2"), allowed("t-big-2"), allowed(UUID.lower())) == (["medium"], ["large"], [])
    assert len(hook_set_of(hooks).hooks) == 2


def test_an_org_may_need_a_hook_that_the_others_do_not():
    hooks = using(policies.tools, ask=["refund"], per_org={"acme": {"deny": ["cancel"]}})
    offered = {"Tools": [{"type": "function", "function": {"name": "cancel"}}]}
    assert [len(fire(hooks, "pre_llm_call", offered, org_id=org)["Tools"]) for org in ("acme", "other")] == [0, 1]
    assert hook_set_of(hooks).enforcing("other", "a") == ["pre_tool_call"]


def test_an_org_may_have_its_own_mode_agents_and_tools():
    own = {"new": {"mode": "shadow"}, "few": {"agents": ["b"]}, "pay": {"tools": ["pay"]}}
    hooks = using(policies.rule, point="pre_tool_call", when="true", code="no", per_org=own)

    def code(org_id, agent_id="a", tool="x"):
        return code_of(hooks, "pre_tool_call", {"ToolName": tool}, org_id=org_id, agent_id=agent_id)

    assert [code("old"), code("few", agent_id="b"), code("pay", tool="pay")] == ["no"] * 3
    assert [code("new"), code("few"), code("pay")] == [None] * 3


def test_an_org_may_be_the_only_one_that_is_redacted_before_storage(tmp_path):
    hooks = using(policies.redact, kinds=["email"], mode="shadow", per_org={"strict": {"mode": "enforce"}})
    hooks.use(policies.audit, path=tmp_path / "all", per_org={"strict": {"path": tmp_path / "strict"}}, linger=60)
    with Client(hooks) as client:  # In one batch.
        for org in ("lax", "strict", "other"):
            client.session(org_id=org, agent_id="a").emit("on_error", {"Message": "a@x.io"})

    def written(name):
        lines = map(json.loads, (tmp_path / name).read_text().splitlines())
        return {line["org_id"]: line["payload"]["Message"] for line in lines}

    assert (written("all"), written("strict")) == ({"lax": "a@x.io", "other": "a@x.io"}, {"strict": "[EMAIL_1]"})


def test_orgs_have_their_own_limits_and_windows():
    hooks = using(policies.quota, calls=1, window=YEAR, per_org={"a": {"calls": 2}, "b": {"window": YEAR - 1}})
    assert [[code_for(hooks, org) is None for _ in range(3)].count(True) for org in "abc"] == [2, 1, 1]


def test_one_orgs_busy_destination_pauses_no_other():
    def deliver(hooks, *, is_busy: bool = False):
        @hooks.on_error(concurrency=1)
        async def on_error(event):
            if is_busy:
                raise RetryAfter(3600, pause=True)
            delivered.set()

    delivered = threading.Event()
    with Client(using(deliver, per_org={"busy": {"is_busy": True}}), flush_timeout=0) as client:
        for org in ("busy", "other"):
            client.session(org_id=org, agent_id="a").emit("on_error", {})
        assert delivered.wait(30)


@pytest.mark.parametrize(
    ("own", "line", "message"),
    [
        ('[policy.per_org.acme]\nalow = ["x"]', 7, "per_org 'acme': alow: unknown key; did you mean allow?"),
        ('[policy.per_org."a.b"]\nmode = "shadow"\nallow = "x"', 8, "allow takes a list"),
        ('[policy.per_org.acme]\nmode = "off"', 7, '"enforce" or "shadow"'),
        ('[policy.per_org.acme]\nname = "x"', 7, "for the whole policy"),
        ('[policy.per_org.acme]\ntools = ["x"]', 7, "ToolName"),
        ('[policy.per_org]\nacme = ["x"]', 7, "a table of this policy's keys"),
        ("[policy.per_org]\nacme = { deny = 1 }", 7, "deny takes a list"),
        (f"[policy.per_org.{UUID}]\n[policy.per_org.{UUID.lower()}]", 7, "given twice"),
        ('[policy.per_org.""]', 6, "1 to 128 bytes"),
        ('[[policy]]\nuse = "redact"\nper_org = ["acme"]', 8, "a table for each org"),
        ('[[policy]]\nuse = "redact"\norgs = ["a"]\n[policy.per_org.b]', 9, "never apply"),
        ('[[policy]]\nuse = "audit"\npath = "a"\n[policy.per_org.b]\nbatch = 2', 10, "batch cannot differ"),
        ('[[policy]]\nuse = "loop_limit"\nsteps = 1\n[policy.per_org.b]\nsteps = 0', 10, "1 or more"),
    ],
)
def test_a_mistake_in_an_orgs_keys_is_named_with_its_line(run, own, line, message):
    output = run(f'{MODELS}[policy.per_org.fine]\nAllow = ["x"]\n{own}\n', status=1)
    assert f"tenterhook.toml:{line}: " in output
    assert message in output


def test_check_prints_what_is_in_force_for_one_org(run):
    config = f"""known_orgs = ["acme", "t-*"]
{MODELS}[policy.per_org.acme]
allow = ["*"]
mode = "shadow"
[[policy]]
use = "loop_limit"
steps = 3
orgs = ["t-*"]
"""
    acme, other, unknown = (run(config, "check", "--org", org) for org in ("acme", "t-1", "who"))
    assert re.search(r'models +allow = \["\*"\], mode = "shadow"\n', acme)
    assert re.search(r"models.pre_llm_call .*shadow", acme)
    assert "loop_limit" not in acme
    assert re.search(r'allow = \["small"\]\n  loop_limit +steps = 3\n', other)
    assert ["not in known_orgs" in each for each in (acme, other, unknown)] == [False, False, True]
    assert "not in known_orgs" not in run(config, "check", "--org", "who", "--known-orgs", "what,who")


@pytest.mark.parametrize("written", ["[]", "[1]", "true", '[" "]'])
def test_known_orgs_that_name_none_are_refused(run, written):
    assert "tenterhook.toml:1: known_orgs: give one or more" in run(f"known_orgs = {written}\n{MODELS}", status=1)


def test_only_an_unknown_org_meets_known_orgs(tmp_path):
    (path := tmp_path / "c.toml").write_text(f'known_orgs = ["acme", "t-*", "{UUID}"]')
    hooks = load(path)
    assert [code_for(hooks, org) for org in ("acme", "t-9", UUID)] == [None] * 3
    for point in ("on_session_start", "pre_llm_call", "on_llm_response", "pre_tool_call", "on_tool_result"):
        assert {code_of(hooks, point, {}, org_id=org) for org in ("acme ", "ACME")} == {"unknown_org"}
    assert hook_set_of(hooks).enforcing("acme", "a") == []


def test_per_org_must_be_a_table_in_python_too():
    with pytest.raises(ConfigError, match="per_org 7: an org's id is text"):
        Hooks().use(policies.models, allow=[], per_org={7: {}})


def test_many_orgs_add_no_metric_and_are_reloaded(fleet):
    def config(count):
        orgs = "".join(f'[policy.per_org.t-{n}]\nallow = ["m-{n}"]\n' for n in range(count))
        return f"known_orgs = {json.dumps([f't-{n}' for n in range(count)])}\n{MODELS}{orgs}"

    def series():
        return sorted(re.findall(r"(?m)^tenterhook_hook\S+", front_end.get("/metrics")[1]))

    fleet.hooks("")
    (path := fleet.directory / "tenterhook.toml").write_text(config(1))
    with Client((front_end := fleet.front_end()).target, timeout=30) as client:
        before, last = series(), client.session(org_id="t-1999", agent_id="a")
        with pytest.raises(Denied, match="unknown_org"):
            last.fire("pre_llm_call", {"Model": "m-1999"})
        path.write_text(config(2000))
        until(lambda: not is_denied(last, Model="m-1999"))
        assert is_denied(last, Model="m-1998")
    assert series() == before
    assert "restart" not in front_end.log


def test_a_reload_makes_again_only_what_changed_and_keeps_the_counts(tmp_path):
    def reloaded(earlier, calls, own):
        orgs = "".join(f"[policy.per_org.{org}]\ncalls = {limit}\n" for org, limit in own.items())
        file = TextFile(tmp_path / "c.toml", f'[[policy]]\nuse = "quota"\nwindow = "month"\n{calls}\n{orgs}')
        built = build_each(read_policies(file), [policies.quota], earlier.policies)
        return PolicySet(HookSet(), "", HookSet()).with_policies(list(filter(None, built)), file).hook_set

    def limits(hook_set, org):
        return {each.unit: each.limit for each in allowances(hook_set, org)}

    first = reloaded(HookSet(), "calls = 1", {"a": 2, "b": 3, "c": 4})
    second = reloaded(first, "calls = 1", {"a": 2, "b": 5})
    third = reloaded(second, "calls = 1\ntokens = 9", {"a": 2})
    assert second.hooks[0].of_org("a") is first.hooks[0].of_org("a")
    assert [limits(second, org) for org in "abc"] == [{"calls": 2}, {"calls": 5}, {"calls": 1}]
    assert limits(third, "a") == {"calls": 2, "tokens": 9}
    counted = [each for made in (first, second, third) for each in allowances(made, "a") if each.unit == "calls"]
    assert len({each.slot for each in counted}) == 1
    assert [counter._name for counter in second.counters] == ["quota.calls"]


def test_a_policy_that_uses_another_has_its_counters():
    def outer(hooks, *, calls: int):
        hooks.use(policies.quota, calls=calls, window=YEAR)

    counters = hook_set_of(using(outer, calls=1, per_org={"a": {"calls": 2}})).counters
    assert {each._name for each in counters} == {"outer.quota.calls"}
