"""What only hooks in this process have: lifespans, the queue in memory, and `tenterhook.testing`."""

import asyncio
import contextvars
import gc
import threading

import pytest

from tenterhook import Client, ConfigError, Denied, HookFailed, Hooks, Unavailable
from tenterhook.testing import fire
from tests.support.waiting import until


def test_lifespans_surround_the_client_even_if_it_is_forgotten():
    hooks, steps = Hooks(), []

    @hooks.lifespan
    async def pool():
        steps.append("open")
        yield
        steps.append("close")

    hooks.on_error(lambda event: steps.append("ran"), name="ran")
    Client(hooks).session(org_id="o", agent_id="a").emit("on_error", {})
    gc.collect()
    until(lambda: steps == ["open", "ran", "close"])


def test_a_lifespan_that_fails_fails_the_client():
    hooks = Hooks()

    @hooks.lifespan
    def pool():
        yield 1 / 0

    with pytest.raises(ZeroDivisionError):
        Client(hooks)


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt, asyncio.CancelledError, GeneratorExit])
def test_a_lifespan_cannot_exit_the_program(error):
    hooks = Hooks()

    @hooks.lifespan
    def pool():
        raise error
        yield

    with pytest.raises(ConfigError, match=error.__name__):
        Client(hooks)


def test_hooks_see_the_context_variables_that_a_lifespan_sets():
    hooks, pool, seen = Hooks(), contextvars.ContextVar("pool"), []

    @hooks.lifespan
    def open_pool():
        pool.set("open")
        yield

    hooks.on_error(lambda event: seen.append(pool.get()), name="use")
    fire(hooks, "on_error", {})
    assert seen == ["open"]


def test_a_hanging_hook_holds_up_no_other_and_fills_only_the_bound():
    hooks, seen, release = Hooks(), [], threading.Event()
    hooks.on_error(lambda event: release.wait(), name="hang", concurrency=1)
    hooks.on_error(lambda event: seen.append(event.id), name="quick")
    with Client(hooks, max_buffered=5) as client:
        for _ in range(8):
            client.session(org_id="o", agent_id="a").emit("on_error", {})
        until(lambda: len(seen) == 5)
        assert not client.flush(0)
        release.set()
    assert client.dropped == {"buffer_full": 3}


def test_a_hook_that_never_succeeds_is_counted():
    hooks, attempts = Hooks(), []

    @hooks.on_error(attempts=2, backoff=0, timeout=0.01)
    async def hang(event):
        attempts.append(event.attempt)
        await asyncio.sleep(60)

    with Client(hooks) as client:
        client.session(org_id="o", agent_id="a").emit("on_error", {})
    assert (attempts, client.dropped) == ([1, 2], {"hook_failed": 1})


def test_testing_fires_any_point():
    hooks, seen = Hooks(), []

    @hooks.pre_llm_call(orgs=["acme"])
    def guard(event):
        if event.loop_count:
            raise Denied("loop")
        return {"Model": "small"}

    hooks.on_denial(lambda event: seen.append((event.denied_point, event.code)), name="report")
    assert fire(hooks, "pre_llm_call", {"Model": "large"}) == {"Model": "large"}
    assert fire(hooks, "pre_llm_call", {"Model": "large"}, org_id="acme") == {"Model": "small"}
    with pytest.raises(Denied, match="loop"):
        fire(hooks, "pre_llm_call", {"LoopCount": 1}, org_id="acme")
    fire(hooks, "on_denial", {"Point": "made", "Code": "up"})
    assert seen == [("pre_llm_call", "loop"), ("made", "up")]


@pytest.mark.parametrize(
    ("point", "options"),
    [
        ("pre_llm_call", {}),
        ("pre_llm_call", {"required": False}),
        ("pre_llm_call", {"mode": "shadow"}),
        ("on_error", {}),
    ],
)
async def test_testing_raises_the_hooks_own_exception(point, options):
    hooks = Hooks()
    getattr(hooks, point)(lambda event: 1 / 0, name="broken", **options)
    with pytest.raises(ZeroDivisionError):
        fire(hooks, point, {})


def test_a_guard_that_blocks_the_loop_does_not_fail_open():
    hooks, release = Hooks(), threading.Event()

    @hooks.pre_llm_call
    async def block(event):
        release.wait()

    with Client(hooks, fail_open=True, budget_ms=10_000) as client:
        with pytest.raises((Unavailable, HookFailed)):
            client.session(org_id="o", agent_id="a").fire("pre_llm_call", {}, timeout=0.2)
        release.set()


def test_rewriting_a_large_event_before_storage_holds_up_no_fire():
    hooks, answered, stored = Hooks(), threading.Event(), []
    hooks.post_tool_call(lambda event: {"Result": answered.wait(10)}, name="slow", before_storage=True)
    hooks.post_tool_call(lambda event: stored.append(event.result), name="store")
    with Client(hooks) as client:
        session = client.session(org_id="acme", agent_id="support")
        session.emit("post_tool_call", {"Result": "x" * 100_000})
        session.fire("pre_llm_call", {})
        answered.set()
    assert (stored, client.dropped) == ([True], {})
