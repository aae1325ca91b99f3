"""Guards and observers around an operation, with no loop."""

import asyncio
import contextvars
import dataclasses
import functools
import signal
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenterhook import (
    Call,
    CallError,
    ConfigError,
    Coordinates,
    Denied,
    GuardError,
    Hooks,
    InferenceData,
    Operation,
    Request,
    StepData,
)

INFERENCE = Operation.INFERENCE
span = contextvars.ContextVar("span")


def inference(messages=({"role": "user", "content": "SECRET"},)):
    return Call(INFERENCE, inference=InferenceData(Request("m", messages=messages)))


async def run(hooks, call=None):
    async with hooks.compile().start(call or inference()):
        return "ran"


def test_a_call_has_its_place_and_only_its_own_payload():
    where = Coordinates("session", "loop", "turn", "step")
    call = Call(Operation.STEP, step=StepData(3), coordinates=where, agent_name="a", cause="timer")
    assert (call.operation, call.step.index, call.coordinates) == (Operation.STEP, 3, where)
    assert (call.agent_name, call.cause) == ("a", "timer")
    assert abs((datetime.now(UTC) - call.started_at).total_seconds()) < 60
    with pytest.raises(CallError, match=r"no \.inference"):
        _ = call.inference


@pytest.mark.parametrize(
    ("operation", "payloads"),
    [
        ("nap", {"step": StepData(0)}),
        ([], {"step": StepData(0)}),
        (Operation.STEP, {}),
        (Operation.STEP, {"step": None}),
        (Operation.STEP, {"step": StepData(0), "inference": InferenceData(Request("m"))}),
        (INFERENCE, {"step": StepData(0)}),
        (INFERENCE, {"inference": StepData(0)}),
    ],
)
def test_an_unknown_operation_or_a_wrong_payload_is_a_call_error(operation, payloads):
    with pytest.raises(CallError):
        Call(operation, **payloads)


def test_only_four_of_the_eight_operations_can_be_guarded(hooks):
    refused = []
    for operation in Operation:
        try:
            hooks.guard(operation)(lambda call: None)
        except ConfigError:
            refused.append(operation.name)
    assert (len(Operation), refused) == (8, ["STEP", "GATE_WAIT", "TOOL_EXECUTION", "JOURNAL_APPEND"])


def generator(call):
    yield


@pytest.mark.parametrize(
    ("mistake", "expected"),
    [
        (lambda hooks: Hooks().guard(INFERENCE)(print), "policy_revision"),
        (lambda hooks: Hooks(policy_revision="é" * 65), "128 bytes"),
        (lambda hooks: Hooks(policy_revision=" "), "one line"),
        (lambda hooks: hooks.guard(generator), "name the operation"),
        (lambda hooks: hooks.guard(INFERENCE)(generator), "would never run"),
        (lambda hooks: hooks.guard(INFERENCE)(lambda: None), "one argument"),
        (lambda hooks: hooks.around(INFERENCE)(lambda call: None), "must yield once"),
        (lambda hooks: (hooks.compile(), hooks.around(INFERENCE)(generator)), "in use already"),
    ],
)
def test_a_mistake_in_declaring_a_hook_is_a_config_error(hooks, mistake, expected):
    with pytest.raises(ConfigError, match=expected):
        mistake(hooks)


def test_an_operation_with_no_hooks_builds_nothing(hooks):
    hooks.around(Operation.STEP)(generator)
    runner = hooks.compile()
    assert runner.start(inference()) is runner.start(inference())
    assert runner.policy_revision == "r1"


@pytest.mark.parametrize(
    ("code", "reason", "expected"),
    [
        ("a" + "0_.-" * 15 + "abc", "é" * 512, Denied),
        ("a" * 65, "why", GuardError),
        ("Upper", "why", GuardError),
        ("1st", "why", GuardError),
        ("code\n", "why", GuardError),
        (None, "why", GuardError),
        ("code", "é" * 513, GuardError),
        ("code", " ", GuardError),
        ("code", "two\nlines", GuardError),
        ("code", "\x85", GuardError),
        ("code", "a\ud800", GuardError),
        ("code", 7, GuardError),
    ],
)
async def test_a_malformed_denial_still_refuses(hooks, code, reason, expected):
    @hooks.guard(INFERENCE)
    def deny(call):
        raise Denied(code, reason)

    with pytest.raises(expected):
        await run(hooks)


def as_kind(kind, body):
    async def quick(call):
        return body(call)

    async def awaiting(call):
        await asyncio.sleep(0)
        return body(call)

    wrapped = functools.wraps(quick)(lambda call: quick(call))
    return {"plain": body, "quick": quick, "awaiting": awaiting, "wrapped": wrapped}[kind]


KINDS = ["plain", "quick", "awaiting", "wrapped"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("error", [ValueError, SystemExit, asyncio.CancelledError, KeyboardInterrupt, GeneratorExit])
async def test_a_guard_that_fails_refuses_and_hides_its_cause(hooks, kind, error, caplog):
    def body(call):
        raise error(call.inference.request.messages[0]["content"])

    hooks.guard(INFERENCE)(as_kind(kind, body))
    with pytest.raises(GuardError) as raised:
        await run(hooks)
    assert isinstance(raised.value.cause, error)
    assert error.__name__ in caplog.text
    assert "SECRET" not in "".join(traceback.format_exception(raised.value)) + repr(raised.value) + caplog.text


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("answer", [False, Denied("no", "returned, not raised")])
async def test_a_guard_that_returns_something_refuses(hooks, kind, answer):
    hooks.guard(INFERENCE)(as_kind(kind, lambda call: answer))
    with pytest.raises(GuardError):
        await run(hooks)


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt, GeneratorExit])
@pytest.mark.parametrize("before", [True, False])
async def test_whatever_an_observer_raises_is_only_logged(hooks, error, before, caplog):
    @hooks.around(INFERENCE)
    def plain(call):
        if not before:
            yield
        raise error

    @hooks.around(INFERENCE)
    async def awaiting(call):
        if not before:
            yield
        raise error

    assert await run(hooks) == "ran"
    assert caplog.text.count(error.__name__) == 2


def test_ctrl_c_in_a_guard_still_interrupts(hooks):
    hooks.guard(INFERENCE)(lambda call: signal.raise_signal(signal.SIGINT))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run(hooks).send(None)
    finally:
        signal.signal(signal.SIGINT, before)


async def test_a_denial_from_a_task_group_is_a_denial(hooks):
    async def classify():
        raise Denied("toxic", "so says the classifier")

    @hooks.guard(INFERENCE)
    async def guard(call):
        async with asyncio.TaskGroup() as group:
            group.create_task(classify())

    with pytest.raises(Denied):
        await run(hooks)


async def test_observers_fail_open_and_are_logged_without_payloads(hooks, caplog):
    @hooks.around(INFERENCE)
    def early(call):
        raise ValueError(call.inference.request)
        yield

    @hooks.around(INFERENCE)
    async def late(call):
        result = yield
        await asyncio.sleep(0)
        raise ValueError(result.inference.request)

    @hooks.around(INFERENCE)
    def twice(call):
        yield
        yield

    assert await run(hooks) == "ran"
    assert all(f"hook {name} failed" in caplog.text for name in ("early", "late", "twice"))
    assert "SECRET" not in caplog.text


async def test_context_variables_reach_later_observers_and_the_operation_and_are_undone(hooks, caplog):
    seen = []

    @hooks.around(INFERENCE)
    def outer(call):
        token = span.set("outer")
        yield
        seen.append(span.get())
        span.reset(token)

    @hooks.around(INFERENCE)
    async def inner(call):
        await asyncio.sleep(0)
        span.set(span.get() + "/inner")  # And never resets it.
        yield

    hooks.guard(INFERENCE)(lambda call: seen.append(span.get()))
    async with hooks.compile().start(inference()):
        seen.append(span.get())
    assert seen == ["outer/inner", "outer/inner", "outer"]
    assert (span.get(None), caplog.text) == (None, "")


async def test_no_hook_can_change_the_request_and_all_share_one_copy(hooks):
    mine = [{"role": "user", "content": [{"type": "text", "text": "hi"}]}]
    call, seen = inference(mine), []
    request = call.inference.request
    for edit in (
        lambda: request.messages.append({}),
        lambda: request.messages[0]["content"][0].update(text="bye"),
        lambda: setattr(request, "model", "other"),
        lambda: setattr(call, "inference", None),
        lambda: setattr(call, "cause", "other"),
    ):
        with pytest.raises((TypeError, AttributeError, dataclasses.FrozenInstanceError)):
            edit()
    mine[0]["content"].clear()

    @hooks.around(INFERENCE)
    def observer(call):
        result = yield
        seen.extend([call.inference, result.inference])

    async with hooks.compile().start(call) as operation:
        operation.record(ai_message={"role": "assistant", "content": "hello"})
    assert seen[0].request is seen[1].request is request
    assert request.messages[0]["content"] == [{"type": "text", "text": "hi"}]
    assert (seen[0].ai_message, seen[1].ai_message["content"]) == (None, "hello")
    with pytest.raises(TypeError):
        seen[1].ai_message["content"] = "changed"


@pytest.mark.parametrize("where", ["guard", "begin", "finish", "finish after a cancellation"])
async def test_no_hook_can_swallow_a_cancellation_or_extend_a_deadline(hooks, where):
    released, ran = asyncio.Event(), []

    async def stubborn(place):
        while place in where and not released.is_set():
            try:
                await released.wait()
            except asyncio.CancelledError:
                asyncio.current_task().uncancel()

    @hooks.around(INFERENCE)
    async def observer(call):
        await stubborn("begin")
        yield
        await stubborn("finish")

    @hooks.guard(INFERENCE)
    async def guard(call):
        await stubborn("guard")

    async def operate():
        async with asyncio.timeout(0.1), hooks.compile().start(inference()):
            ran.append(True)
            if "cancellation" in where:
                await released.wait()

    try:
        with pytest.raises(TimeoutError):
            await operate()
    finally:
        released.set()
    assert bool(ran) == ("finish" in where)


async def test_a_hooks_own_timeout_is_not_a_cancellation(hooks):
    @hooks.guard(INFERENCE)
    async def patient(call):
        try:
            async with asyncio.timeout(0):
                await asyncio.Event().wait()
        except TimeoutError:
            return

    assert await run(hooks) == "ran"


OBSERVERS = st.tuples(
    st.sampled_from(["plain", "quick", "awaiting"]),
    st.sampled_from(["ok", "ok", "skips", "fails", "cancels"]),
    st.sampled_from(["ok", "ok", "fails", "cancels"]),
)
ACTS = st.sampled_from(["ok", "ok", "ok", "denies", "fails", "cancels"])


@settings(max_examples=200)
@given(st.lists(OBSERVERS, max_size=5), st.lists(st.tuples(st.sampled_from(KINDS), ACTS), max_size=3), ACTS)
def test_observers_begin_in_order_and_finish_once_in_reverse_on_every_outcome(observers, guards, body):
    hooks, log, operating = Hooks(policy_revision="r1"), [], []

    def act(what):
        if what == "fails":
            raise ValueError
        if what == "denies":
            raise Denied("no", "because")
        if what == "cancels":
            operating[0].cancel()

    def observer(number, kind, at_begin, at_finish):
        def plain(call):
            log.append(("begin", number))
            act(at_begin)
            if at_begin != "skips":
                log.append(("yield", number))
                log.append(("finish", number, (yield).outcome))
                act(at_finish)

        async def quick(call):
            for _ in (inner := plain(call)):
                result = yield
                with suppress(StopIteration):
                    inner.send(result)

        async def awaiting(call):
            await asyncio.sleep(0)
            for _ in (inner := plain(call)):
                result = yield
                await asyncio.sleep(0)
                with suppress(StopIteration):
                    inner.send(result)

        return {"plain": plain, "quick": quick, "awaiting": awaiting}[kind]

    for number, each in enumerate(observers):
        hooks.around(INFERENCE)(observer(number, *each))
    for number, (kind, what) in enumerate(guards):
        hooks.guard(INFERENCE)(as_kind(kind, lambda call, n=number, what=what: log.append(("guard", n)) or act(what)))

    async def operate():
        async with hooks.compile().start(inference()):
            await asyncio.sleep(0)
            log.append(("body", 0))
            act(body)
            await asyncio.sleep(0)

    async def main():
        operating.append(asyncio.create_task(operate()))
        [ended] = await asyncio.gather(operating[0], return_exceptions=True)
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)
        return ended

    with patch("tenterhook._operations.runner.GRACE_S", 60):  # So that a busy machine cannot use it up.
        ended = asyncio.run(main())

    acts = [(("begin", n), "ok" if each[1] != "cancels" else "cancels") for n, each in enumerate(observers)]
    acts += [(("guard", n), what) for n, (_, what) in enumerate(guards)] + [(("body", 0), body)]
    stop, how = next(((n, what) for n, (_, what) in enumerate(acts) if what != "ok"), (len(acts), "ok"))
    started = [entry for entry in log if entry[0] in ("begin", "guard", "body")]
    finished = [entry for entry in log if entry[0] == "finish"]
    began = [entry[1] for entry in log if entry[0] == "yield"]
    assert started == [entry for entry, _ in acts][: len(started)]
    assert len({entry[2] for entry in finished}) <= 1
    if how == "cancels":  # It arrives at the next await, so hooks that have none may still run, and refuse.
        assert len(started) > stop
        assert (("body", 0) in started) == (stop == len(acts) - 1)
        assert ended is not None
    else:
        assert len(started) == min(stop + 1, len(acts))
        assert {entry[2] for entry in finished} <= {{"ok": "completed", "denies": "denied", "fails": "failed"}[how]}
    cancellations = sum(what == "cancels" for _, what in acts) + sum(observers[n][2] == "cancels" for n in began)
    assert [entry[1] for entry in finished] == began[::-1]
    if how == "ok":
        assert isinstance(ended, asyncio.CancelledError) if cancellations else ended is None
