"""Gives a command its settings: a flag beats the environment, which beats the file."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from tenterhook.host import normal_id
from tenterhook_service.config.settings import SETTINGS, Settings, flag_of, variable_of
from tenterhook_service.config.sources import DEFAULT_PATH, config_path, find_config, read_settings, without_effect

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

_config = click.option(
    "--config",
    type=config_path,
    metavar="FILE",
    envvar=variable_of("config"),
    help=f"A file of settings and policies, or its directory. Default: {DEFAULT_PATH}, if it is here.",
)
as_child = click.option("--report-to", type=Path, hidden=True, help="For --processes: the socket that the parent asks.")


def stacked(*decorators: Decorator) -> Decorator:
    """As if they were written above a command, in this order."""
    return lambda command: functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


def with_settings(*names: str) -> Decorator:
    """Adds these settings as flags, and --config. The command gets `settings` as its first argument."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_them(config: Path | None, **values: Any) -> None:
            file = find_config(config)
            in_file = read_settings(file, names) if file else {}
            chosen = dict(in_file)
            source_of = click.get_current_context().get_parameter_source
            for name in names:
                value = values.pop(name)
                if source_of(name) is not ParameterSource.DEFAULT:
                    chosen[name] = value
            settings = Settings(**chosen, config=file)
            if "http" in names:  # Only those that run a service, or check one.
                flags = [name for name in names if source_of(name) is ParameterSource.COMMANDLINE]
                for warning in without_effect(settings, in_file, flags, is_front_end="listen" in names):
                    click.echo(f"Warning: {warning}", err=True)
            command(settings, **values)

        return stacked(*map(_option, names), _config)(with_them)

    return decorate


def an_id(text: str) -> str:
    if not text:  # As from a shell's variable that is not set, which must not mean every session.
        raise ValueError("it is empty")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("it is not in UTF-8") from None
    return normal_id(text)


with_subject = stacked(
    click.option("--org", "org_id", type=an_id, metavar="ID", help="Only this org."),
    click.option("--session", "session_id", type=an_id, metavar="ID", help="Only this session."),
)


def _option(name: str) -> Decorator:
    setting, flag = SETTINGS[name], flag_of(name)
    about, default = setting.metadata, setting.default
    if about["type"] is click.BOOL:
        return click.option(f"{flag}/--no-{flag[2:]}", name, envvar=variable_of(name), help=about["help"])
    meaning = about["help"] if default is None else f"{about['help']} Default: {default}."
    # As a function, so that help shows no range.
    kind = about["type"]
    convert = functools.wraps(str)(lambda value: kind.convert(value, None, None))
    return click.option(flag, name, type=convert, metavar=about["metavar"], envvar=variable_of(name), help=meaning)
