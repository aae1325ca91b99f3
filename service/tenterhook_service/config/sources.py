"""Where settings come from: finding and reading the config file, and naming what was given but has no effect."""

import difflib
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from tenterhook import ConfigError
from tenterhook.host import TextFile, names_a_file, place_in, read_text, settings_as_written, suggest
from tenterhook_service.config.settings import ORGS, SETTINGS, Settings, flag_of, variable_of

DEFAULT_PATH = Path("tenterhook.toml")

_PREFIX = variable_of("")
# Those of `fire` and `replay`, which may be set in the same shell.
_OF_CLIENT = ("TOKEN", "TLS", "TLS_CA", "TLS_CLIENT_CERT", "TLS_CLIENT_KEY")
# They are not settings, since a flag would show in the list of processes.
_PROVIDER_KEYS = ("OPENAI_KEY", "ANTHROPIC_KEY")
_OF_WORKER_ONLY = ("max_dead_letters", "max_dead_letter_bytes", "lease_ms")


def find_config(given: Path | None) -> TextFile | None:
    """A directory need not hold the file yet, so that a container can mount one either way."""
    if given is None:
        return _read_if_present(DEFAULT_PATH) if os.path.lexists(DEFAULT_PATH) else None
    return _read_if_present(given / DEFAULT_PATH) if given.is_dir() else TextFile(given, read_text(given))


def config_path(text: str) -> Path:
    """Docker makes a directory of a mounted file that does not exist, and that must not pass for an empty one."""
    kind = click.Path(exists=True, dir_okay=not text.endswith(".toml"), path_type=Path)
    return Path(os.fsdecode(kind.convert(text, None, None)))


def _read_if_present(path: Path) -> TextFile:
    """Empty if nothing has that name. A broken link or a directory that we may not search is an error."""
    try:
        path.lstat()
    except FileNotFoundError:
        return TextFile(path, "")
    except OSError:
        pass  # Reading it says why.
    return TextFile(path, read_text(path))


def read_settings(file: TextFile, wanted: tuple[str, ...]) -> dict[str, Any]:
    """The wanted settings. Every key is checked, so that a typo fails whichever command meets it first."""
    values: dict[str, Any] = {}
    for name, value in settings_as_written(file).items():
        place = place_in(file, name)
        if name not in SETTINGS:
            raise ConfigError(f"{place}: unknown key {name!r}; {suggest(name, [*SETTINGS, 'policy'])}")
        kind = SETTINGS[name].metadata["type"]
        if kind is not ORGS and not isinstance(value, str | int | float):
            raise ConfigError(f"{place}: {name} takes one value, not a {type(value).__name__}")
        if not isinstance(value, str) and (kind is click.STRING or isinstance(kind, click.Path)):
            raise ConfigError(f"{place}: {name} takes text in quotes")
        if name not in wanted and isinstance(kind, click.Path):
            continue  # A worker need not have the front end's key file.
        if isinstance(kind, click.Path) or (name == "hooks" and names_a_file(str(value))):
            value = file.path.parent / Path(str(value)).expanduser()
        try:
            values[name] = kind.convert(value if kind is ORGS else str(value), None, None)
        except click.BadParameter as error:
            raise ConfigError(f"{place}: {name}: {error.message}") from None
    return {name: value for name, value in values.items() if name in wanted}


def without_effect(
    settings: Settings, in_file: Mapping[str, Any], flags: Collection[str], *, is_front_end: bool
) -> Iterator[str]:
    """A sentence for each. It quotes no value, since one may be a password."""
    known = [name.upper() for name in (*SETTINGS, "config", *_PROVIDER_KEYS)]
    for name in sorted(each.removeprefix(_PREFIX) for each in os.environ if each.startswith(_PREFIX)):
        if name not in (*known, *_OF_CLIENT) and (meant := difflib.get_close_matches(name.upper(), known, 1, 0.7)):
            yield f"{_PREFIX}{name} is not a setting; did you mean {_PREFIX}{meant[0]}?"
    # A flag is typed on purpose, but a container's variables are easy to overlook.
    for name, value in in_file.items():
        if settings.config and name not in flags and getattr(settings, name) != value:
            yield f"{name} in {settings.config.path} has no effect, since {variable_of(name)} is set"
    for name in _OF_WORKER_ONLY:
        if name in flags and is_front_end and settings.redis:
            yield f"{flag_of(name)} has no effect on a front end with --redis: give it to `tenterhook worker`"
