"""What has been released keeps working: public_api.txt lists its names, parameters, flags and routes.

`python -m tests.test_public_api` adds what is new to the list, and so promises it for good.
In the list, `name=` is optional, and the parameters after `*` go by name.
"""

import dis
import importlib
import inspect
import pkgutil
import re
from pathlib import Path
from typing import Unpack, get_args, get_origin
from unittest.mock import Mock

import click
import pytest

from tenterhook import AsyncSession, Counter, Event, Model, Operation, Result, Runner, Session, integrations
from tenterhook._model.points import POINTS
from tenterhook._operations.runner import Running
from tenterhook._registry.hook import BatchOptions, BlockingOptions
from tenterhook_service.admin.api import routes
from tenterhook_service.cli import main

RECORD = Path(__file__).with_name("public_api.txt")
ADAPTERS = [each.name for each in pkgutil.iter_modules(integrations.__path__) if not each.name.startswith("_")]
MODULES = ["", ".errors", ".openai", ".policies", ".testing", *(f".integrations.{name}" for name in ADAPTERS)]
NEVER_MADE_BY_USERS = {AsyncSession, Counter, Event, Model, Operation, Result, Runner, Session}
PROTOCOLS = {"__enter__", "__exit__", "__aenter__", "__aexit__"}


def signature(positional, named):
    return f"({', '.join([*positional, '*', *named] if named else positional)})"


def parameters(function):
    positional, named = [], []
    for each in inspect.signature(function).parameters.values():
        if get_origin(each.annotation) is Unpack:
            named += [f"{name}=" for name in get_args(each.annotation)[0].__annotations__]
        elif each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            named.append("**kwargs=" if each.kind is each.VAR_KEYWORD else "*args=")
        elif each.name not in ("self", "cls", "_cls"):
            (named if each.kind is each.KEYWORD_ONLY else positional).append(
                each.name + "=" * (each.default is not each.empty)
            )
    return signature(positional, named)


def members(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("tenterhook")]
    makers = [getattr(kind, each) for base in ours for each in ("__init__", "__new__") if each in vars(base)]
    makers = [each for each in makers if inspect.isfunction(each)]
    yield name + (parameters(makers[0]) if makers and not NEVER_MADE_BY_USERS & set(kind.__mro__) else "")
    found = {each for base in ours for each in (*vars(base), *inspect.get_annotations(base))}
    found |= {step.argval for each in makers for step in dis.get_instructions(each) if step.opname == "STORE_ATTR"}
    for member in found:
        if not member.startswith("_") or member in PROTOCOLS:
            value = inspect.getattr_static(kind, member, None)
            has_parameters = inspect.isfunction(value) and member not in PROTOCOLS
            yield f"{name}.{member}{parameters(value) if has_parameters else ''}"


def names():
    for module in (importlib.import_module(f"tenterhook{each}") for each in MODULES):
        for export in module.__all__:
            name, value = f"{module.__name__}.{export}", getattr(module, export)
            yield from members(name, value) if isinstance(value, type) else [name + parameters(value)]
    yield from members("operation", Running)
    for point in POINTS.values():
        options = (BlockingOptions if point.blocking else BatchOptions).__annotations__
        yield f"@hooks.{point.name}{signature([], [f'{each}=' for each in options])}"


def commands(name, command):
    def written(parameter, spelling):
        return spelling + "=" * (not parameter.required)

    arguments = [written(each, each.name) for each in command.params if isinstance(each, click.Argument)]
    options = [each for each in command.params if isinstance(each, click.Option)]
    yield name + signature(
        arguments, [written(each, flag) for each in options for flag in each.opts + each.secondary_opts]
    )
    if isinstance(command, click.Group):
        for each in command.list_commands(None):
            yield from commands(f"{name} {each}", command.get_command(None, each))


def dashboard():
    for route in routes(Mock(), Mock(), show_payloads=False, in_force=Mock()):
        if not route.path.startswith("/static/"):
            yield f"{route.method} {re.sub(r':.*}', '}', route.path)}"


def today():
    return sorted([*names(), *commands("$ tenterhook", main), *dashboard()])


def parsed(line):
    name, _, listed = line.removesuffix(")").partition("(")
    every = listed.split(", ") if listed else []
    positional = every[: every.index("*")] if "*" in every else every
    return name, (
        [each.rstrip("=") for each in positional],
        {each.rstrip("="): each.endswith("=") for each in every if each != "*"},
    )


def broken(promised, offered):
    now = dict(map(parsed, offered))
    for name, (order, is_optional) in map(parsed, promised):
        if name not in now:
            yield f"{name} is gone"
            continue
        new_order, is_optional_now = now[name]
        yield from (f"{name} has lost {each}" for each in is_optional if each not in is_optional_now)
        for each, optional in is_optional_now.items():
            if not optional and is_optional.get(each, True):
                yield f"{name} now requires {each}"
        if new_order[: len(order)] != order:
            yield f"{name} no longer begins with {', '.join(order)}"


def test_what_was_released_is_still_there():
    assert list(broken(RECORD.read_text().splitlines(), today())) == []


@pytest.mark.parametrize(
    ("now", "fault"),
    [
        ("f(a, b=, d=, *, e=, c=)", None),
        ("f(a=, b=, c=)", None),
        ("g(a, b=, *, c=)", "f is gone"),
        ("f(a, b=)", "f has lost c"),
        ("f(a, b, *, c=)", "f now requires b"),
        ("f(a, b=, *, c=, d)", "f now requires d"),
        ("f(a, *, b=, c=)", "f no longer begins with a, b"),
    ],
)
def test_only_a_change_that_breaks_a_caller_counts(now, fault):
    assert list(broken(["f(a, b=, *, c=)"], [now])) == ([fault] if fault else [])


if __name__ == "__main__":
    test_what_was_released_is_still_there()
    RECORD.write_text("".join(f"{line}\n" for line in today()))
