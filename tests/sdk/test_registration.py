import functools
from contextlib import asynccontextmanager

import pytest

from tenterhook import ConfigError, Hooks
from tenterhook.host import Engine, Monitor, hook_set_of


def noop(event):
    pass


def test_a_decorator_returns_the_function_itself():
    hooks = Hooks()
    assert hooks.pre_llm_call(noop) is noop
    assert hooks.on_error(name="other")(noop) is noop


def test_names_are_unique_across_points():
    hooks = Hooks()
    hooks.pre_llm_call(noop)
    with pytest.raises(ConfigError, match="duplicate hook name 'noop'"):
        hooks.on_error(noop)


def test_an_unknown_point_names_the_nearest():
    with pytest.raises(AttributeError, match="did you mean pre_llm_call"):
        Hooks().pre_lm_call(noop)


def test_assigning_to_a_point_is_refused_since_it_would_register_nothing():
    with pytest.raises(ConfigError, match=r"@hooks\.pre_llm_call"):
        Hooks().pre_llm_call = noop


@pytest.mark.parametrize(
    ("point", "options", "cause"),
    [
        ("pre_llm_call", {"requierd": False}, "did you mean required"),
        ("pre_llm_call", {"attempts": 3}, "for async points"),
        ("post_tool_call", {"required": False}, "for blocking points"),
        ("pre_llm_call", {"required": "no"}, "True or False"),
        ("pre_llm_call", {"timeout": 0}, "above 0"),
        ("pre_llm_call", {"timeout": float("nan")}, "above 0"),
        ("pre_llm_call", {"orgs": "acme"}, "a list"),
        ("pre_llm_call", {"orgs": []}, "one or more"),
        ("pre_llm_call", {"tools": ["x"]}, "does not have"),
        ("pre_llm_call", {"mode": "Shadow"}, '"enforce" or "shadow"'),
        ("pre_llm_call", {"name": "two\nlines"}, "1 to 128"),
        ("post_tool_call", {"concurrency": 0}, "1 or more"),
    ],
)
def test_a_bad_option_is_refused(point, options, cause):
    with pytest.raises(ConfigError, match=cause):
        getattr(Hooks(), point)(**options)


def takes_nothing():
    pass


def takes_two(event, context):
    pass


async def yields(event):
    yield


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (takes_nothing, "one argument"),
        (takes_two, "one argument"),
        (yields, "generator"),
        (lambda event: None, "name="),
        (functools.partial(noop), "name="),
        ("audit", "must be a function"),
    ],
)
def test_a_function_that_could_never_run_is_refused(function, cause):
    with pytest.raises(ConfigError, match=cause):
        Hooks().pre_llm_call(function)


def test_a_hook_added_too_late_to_run_is_refused():
    hooks = Hooks()
    hook_set_of(hooks)
    with pytest.raises(ConfigError, match="never run"):
        hooks.pre_llm_call(noop)


async def test_lifespans_open_in_order_and_close_in_reverse_even_after_an_error():
    hooks, steps = Hooks(), []

    @hooks.lifespan
    async def first():
        steps.append("open first")
        yield
        steps.append("close first")

    @hooks.lifespan
    def second():
        steps.append("open second")
        yield
        steps.append("close second")

    @hooks.lifespan
    @asynccontextmanager
    async def third():
        raise OSError
        yield

    with pytest.raises(OSError):  # noqa: PT011
        await Engine(Monitor()).adopt(hook_set_of(hooks))
    assert steps == ["open first", "open second", "close second", "close first"]


def test_a_lifespan_must_yield():
    with pytest.raises(ConfigError, match="must yield"):
        Hooks().lifespan(takes_nothing)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"linger": 1}, "needs batch="),
        ({"batch": 0}, "from 1 to"),
        ({"rate": 0}, "runs a second"),
        ({"order": "org"}, '"session"'),
        ({"backoff": 10, "max_backoff": 5}, "less than the first delay"),
        ({"batch": 5, "before_storage": True}, "runs before storage"),
    ],
)
def test_delivery_options_that_cannot_work_are_refused_with_the_reason(options, reason):
    with pytest.raises(ConfigError, match=reason):
        Hooks().post_tool_call(**options)
