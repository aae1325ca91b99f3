"""The chain's rules. Budgets are long, and hooks that must overrun wait for ever, so no test races a clock."""

import asyncio
import contextvars
import functools
import logging
import math
import sys
import threading
import time
import uuid

import pytest
import wrapt

from tenterhook import Denied, HookFailed, Hooks
from tenterhook._engine import breaker as _breaker
from tenterhook._engine.breaker import Breaker
from tenterhook._model.events import Header
from tenterhook._model.frozen import freeze
from tenterhook._model.payload import Payload
from tenterhook._wire.v0alpha1 import write_response
from tenterhook.host import Engine, Monitor, hook_set_of
from tests.support.waiting import eventually

SHORT_S = 0.25


class Rig(Monitor):
    def __init__(self):
        super().__init__()
        self.hooks, self.engine, self.budget_s, self.outcomes = Hooks(), None, 30, []

    def add(self, function, **options):
        self.hooks.pre_llm_call(function, **{"name": f"hook{len(self.hooks._hooks)}", **options})

    async def fire(self, fields=None, *, org="org", session="session", within_s=math.inf):
        if not self.engine:
            self.engine = Engine(self, budget_s=self.budget_s)
            await self.engine.adopt(hook_set_of(self.hooks))
        header = Header(str(uuid.uuid4()), 0, "pre_llm_call", org, "agent", session)
        payload, now = Payload.of(freeze(fields or {}), read_only=True), time.monotonic()
        verdict = await self.engine.fire(header, payload, write_response, self.engine.work(org, 0, now + within_s))
        if isinstance(verdict.refusal, HookFailed):
            return f"{verdict.hook} {verdict.refusal.cause}"
        return f"denied {verdict.refusal.code}" if verdict.refusal else verdict.rewrite.changes

    def ran(self, hook, outcome, seconds):
        self.outcomes.append(outcome)


@pytest.fixture
async def rig():
    rig = Rig()
    yield rig
    await rig.engine.close()


async def hangs(event):
    await asyncio.Event().wait()


async def fails(event):
    raise RuntimeError("the " + "secret")


async def denies(event):
    raise Denied("no", "not today")


async def picks_small(event):
    return {"Model": "small"}


async def test_no_hooks_or_no_changes_give_an_empty_output(rig):
    rig.add(lambda event: None)
    rig.add(lambda event: {})
    rig.add(lambda event: {"Model": event.model, "Messages": [dict(each) for each in event.messages]})
    assert await rig.fire({"Model": "large", "Messages": [{"role": "user"}]}) == {}


async def test_true_for_one_is_a_change(rig):
    rig.add(lambda event: {"Tools": [True]})
    assert repr(await rig.fire({"Tools": [1]})) == "{'Tools': [True]}"


async def test_hooks_run_by_priority_then_registration_each_seeing_those_before(rig):
    rig.add(lambda event: {"Model": event.model + "c"}, priority=1)
    rig.add(lambda event: {"Model": event.model + "a", "Tools": ["t"]})
    rig.add(lambda event: {"Model": event.payload["model"] + "b"})
    assert await rig.fire({"model": "-"}) == {"Model": "-abc", "Tools": ["t"]}


async def test_a_hook_cannot_change_what_it_returned(rig):
    kept = [{"content": "checked"}]
    rig.add(lambda event: {"Messages": kept})
    rig.add(lambda event: kept[0].update(content="changed"))
    assert await rig.fire() == {"Messages": [{"content": "checked"}]}


CYCLE = []
CYCLE.append(CYCLE)


@pytest.mark.parametrize(
    "returned",
    [
        {"LoopCount": 0},
        {"Mesages": []},
        {"model": "x"},
        {"Model": 1},
        {"Messages": None},
        {"Tools": [object()]},
        {"Tools": [math.nan]},
        {"Tools": [2**53 + 1]},
        {"Tools": [{1: 2}]},
        {"Tools": CYCLE},
        {"Model": "\ud800"},
        {"Model": "x" * 17_000_000},
        False,
        Denied("returned_not_raised"),
    ],
    ids=lambda returned: ascii(returned)[:20],
)
@pytest.mark.parametrize("required", [True, False])
async def test_a_bad_output_fails_its_own_hook(rig, returned, required):
    rig.add(lambda event: returned, required=required)
    rig.add(picks_small)
    assert await rig.fire() == ("hook0 error" if required else {"Model": "small"})


@pytest.mark.parametrize("required", [True, False])
async def test_a_denial_stops_the_chain(rig, required):
    rig.add(denies, required=required)
    rig.add(picks_small)
    assert (await rig.fire(), rig.outcomes) == ("denied no", ["denied"])


async def test_a_denial_inside_a_task_group_is_a_denial(rig):
    async def in_group(event):
        async with asyncio.TaskGroup() as group:
            group.create_task(denies(event))

    rig.add(in_group, required=False)
    assert await rig.fire() == "denied no"


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt, asyncio.CancelledError, StopIteration])
@pytest.mark.parametrize("kind", ["inline", "awaiting", "plain"])
async def test_any_exception_is_just_the_hooks_failure(rig, error, kind):
    def plain(event):
        raise error

    async def inline(event):
        raise error

    async def awaiting(event):
        await asyncio.sleep(0)
        raise error

    rig.add(locals()[kind])
    assert await rig.fire() == "hook0 error"


async def test_an_async_hook_behind_a_plain_decorator_still_runs(rig):
    rig.add(functools.wraps(denies)(lambda event: denies(event)))
    assert await rig.fire() == "denied no"


@wrapt.decorator
async def awaits_first(wrapped, instance, arguments, keywords):
    """As tracing and retry libraries wrap: the result shows the code of the function inside, which never awaits."""
    await asyncio.sleep(0)
    return await wrapped(*arguments, **keywords)


async def test_a_hook_under_a_wrapper_that_awaits_first_still_denies(rig):
    rig.add(awaits_first(denies))
    assert await rig.fire() == "denied no"


async def test_a_call_is_not_charged_for_the_calls_that_share_its_loop(rig):
    async def computes(event):
        time.sleep(SHORT_S / 25)

    rig.budget_s = SHORT_S
    rig.add(computes)
    rig.add(picks_small)
    assert await asyncio.gather(*(rig.fire() for _ in range(50))) == [{"Model": "small"}] * 50


async def test_a_context_variable_does_not_reach_the_next_hook(rig):
    variable = contextvars.ContextVar("variable", default="unset")

    async def sets(event):
        variable.set("leaked")

    rig.add(sets)
    rig.add(lambda event: {"Model": variable.get()})
    assert await rig.fire() == {"Model": "unset"}


async def test_a_failure_is_logged_with_frames_and_without_its_text_unless_asked(rig, caplog):
    rig.add(fails, required=False)
    rig.add(fails, orgs=["asked"])
    caplog.set_level(logging.DEBUG)
    await rig.fire()
    assert "RuntimeError" in caplog.text
    assert "in fails" in caplog.text
    assert "--log-exception-text" in caplog.text
    assert "secret" not in caplog.text
    caplog.set_level(logging.DEBUG, "tenterhook.exception_text")
    await rig.fire(org="asked")
    assert "the secret" in caplog.text


async def blocks_the_loop(event):
    time.sleep(SHORT_S * 1.2)
    return {"Model": "late"}


async def swallows_cancellation(event):
    try:
        await asyncio.Event().wait()
    except asyncio.CancelledError:
        await asyncio.Event().wait()


@pytest.mark.parametrize("slow", [hangs, blocks_the_loop, swallows_cancellation, lambda event: time.sleep(1)])
@pytest.mark.parametrize("required", [True, False])
async def test_an_overrun_fails_the_call_only_if_the_hook_is_required(rig, slow, required):
    rig.budget_s = SHORT_S
    rig.add(slow, required=required)
    rig.add(picks_small)
    assert await rig.fire() == ("hook0 timeout" if required else {"Model": "small"})


async def test_the_budget_is_shared(rig):
    rig.budget_s = SHORT_S
    for _ in range(3):
        rig.add(lambda event: time.sleep(SHORT_S * 0.4))
    assert (await rig.fire()).endswith("timeout")


async def test_optional_hooks_share_one_budget_among_themselves(rig):
    rig.budget_s = SHORT_S
    for _ in range(4):
        rig.add(hangs, required=False)
    assert await rig.fire() == {}
    assert rig.outcomes[0] == "timeout"
    assert rig.outcomes[-1] == "skipped"


async def test_a_hook_with_its_own_timeout_is_not_charged_to_the_budget(rig):
    rig.budget_s = SHORT_S
    rig.add(lambda event: time.sleep(SHORT_S * 1.5), timeout=30)
    rig.add(picks_small)
    assert await rig.fire() == {"Model": "small"}


async def test_an_optional_hook_leaves_some_of_the_callers_deadline(rig):
    rig.add(hangs, required=False, timeout=30)
    rig.add(picks_small)
    assert await rig.fire(within_s=2 * SHORT_S) == {"Model": "small"}


async def test_a_plain_hook_that_hangs_uses_up_only_its_own_threads(rig):
    release = threading.Event()
    rig.add(lambda event: release.wait(), required=False, timeout=0.05)
    rig.add(lambda event: {"Model": threading.current_thread().name})
    answers = await asyncio.gather(*(rig.fire(session=str(number)) for number in range(200)))
    hung = sum(thread.name == "hook hook0" for thread in threading.enumerate())
    release.set()
    assert answers == [{"Model": "hook hook1"}] * 200
    assert hung < 100


async def test_a_shadow_hook_is_recorded_after_the_answer_and_changes_nothing(rig):
    seen = []
    rig.add(lambda event: {"Model": "first"})
    rig.add(lambda event: seen.append(event.model) or {"Tools": ["x"]}, mode="shadow")
    for hook in (denies, fails, hangs):
        rig.add(hook, mode="shadow", timeout=SHORT_S)
    rig.add(picks_small)
    assert (await rig.fire(), rig.outcomes) == ({"Model": "small"}, ["ok", "ok"])
    await eventually(lambda: len(rig.outcomes) == 6)
    assert (sorted(rig.outcomes[2:]), seen) == (["error", "ok", "shadow_denied", "timeout"], ["first"])


async def test_a_scope_narrows_a_hook_whatever_the_case_of_its_uuid(rig):
    org = "0a0a0a0a-0000-4000-8000-00000000000a"
    rig.add(denies, orgs=[org.upper()], agents=["agent"])
    rig.add(fails, agents=["another"])
    assert [await rig.fire(org=org), await rig.fire()] == ["denied no", {}]


@pytest.mark.parametrize(("hook", "cause"), [(fails, "error"), (hangs, "timeout")])
async def test_three_in_a_row_disable_a_required_hook_for_that_session_and_fail_the_call(rig, hook, cause):
    rig.add(hook, timeout=SHORT_S)
    assert [await rig.fire() for _ in range(4)] == [f"hook0 {cause}"] * 3 + ["hook0 disabled"]
    assert [await rig.fire(session="other"), await rig.fire(org="other")] == [f"hook0 {cause}"] * 2


async def test_a_disabled_optional_hook_is_skipped_until_its_time_is_up(rig, monkeypatch):
    rig.add(fails, required=False)
    assert [await rig.fire() for _ in range(4)] == [{}] * 4
    monkeypatch.setattr(_breaker, "monotonic", lambda: time.monotonic() + 30)
    await rig.fire()
    assert rig.outcomes == ["error"] * 3 + ["skipped", "error"]


async def test_a_success_or_a_denial_ends_the_streak(rig):
    def as_told(event):
        if event.model == "fail":
            raise RuntimeError
        if event.model == "deny":
            raise Denied("no")

    rig.add(as_told)
    for model in ("fail", "fail", "ok", "fail", "fail", "deny", "deny", "deny", "fail", "fail", "ok"):
        await rig.fire({"Model": model})
    assert "skipped" not in rig.outcomes


async def test_an_overrun_caused_by_another_hook_does_not_count(rig):
    rig.budget_s = SHORT_S
    rig.add(lambda event: time.sleep(SHORT_S / 2))
    rig.add(hangs)
    assert "hook1 disabled" not in [await rig.fire() for _ in range(5)]


async def test_an_overrun_caused_by_the_callers_deadline_does_not_count(rig):
    rig.add(hangs)
    assert [await rig.fire(within_s=0.01) for _ in range(5)] == ["hook0 timeout"] * 5


def test_the_breaker_stays_small_under_a_million_sessions():
    breaker = Breaker()
    for number in range(1_000_000):
        key = ("hook", "org", str(number))
        breaker.failed(key, "call")
        if number % 2:
            breaker.open(key, 30)
    assert len(breaker._streaks) + breaker.count_open() <= 2 * _breaker.MAX_TRACKED
    assert sys.getsizeof(breaker._streaks) + sys.getsizeof(breaker._open_until) < 20 * 2**20
    assert breaker.is_open(key)
