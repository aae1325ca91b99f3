import functools
import re
from datetime import UTC, datetime
from typing import Any

import click

from tenterhook_service.cli._options import Command, Decorator, an_id, stacked, with_settings
from tenterhook_service.cli._output import print_json, print_table
from tenterhook_service.cli._redis import with_connection
from tenterhook_service.config.settings import OF_REDIS, Settings
from tenterhook_workers.queue.connection import Connection, RedisUnavailable
from tenterhook_workers.queue.dead import LETTER_ID, DeadLetters, Filter, Letter, age_of, content_of

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def _age(text: str) -> float:
    if not (match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *([smhd])", text.strip().lower())):
        raise ValueError(f"{text!r} is not an age such as 90s, 15m, 2h or 7d")
    return float(match[1]) * _SECONDS[match[2]]


def _letter_id(text: str) -> str:
    if not re.fullmatch(LETTER_ID, text):
        raise ValueError(f"{text!r} is not a dead letter's id, such as 1767225600000-0: see `tenterhook dead list`")
    return text


def _filtered(command: Command) -> Command:
    @click.option("--hook", metavar="NAME", help="Only this hook's.")
    @click.option("--org", type=an_id, metavar="ID", help="Only this org's.")
    @click.option("--older-than", type=_age, metavar="AGE", help="Only those dead for longer, such as 2h or 7d.")
    @click.option("--newer-than", type=_age, metavar="AGE", help="Only those dead for less.")
    @functools.wraps(command)
    def with_filter(
        *args: Any, hook: str | None, org: str | None, older_than: float | None, newer_than: float | None, **rest: Any
    ) -> None:
        command(*args, wanted=Filter(hook, org, older_than, newer_than), **rest)

    return with_filter


def _choosing(verb: str) -> Decorator:
    return stacked(
        with_settings(*OF_REDIS),
        _filtered,
        click.argument("ids", nargs=-1, type=_letter_id, metavar="[ID]..."),
        click.option("--all", "everything", is_flag=True, help=f"{verb} them all."),
    )


@click.group(short_help="List, show, retry or purge dead letters.")
def dead() -> None:
    """List, show, retry or purge dead letters: pairs of an event and a hook that failed for good."""


@dead.command("list")
@with_settings(*OF_REDIS)
@_filtered
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
def list_letters(settings: Settings, wanted: Filter, as_json: bool) -> None:
    """List dead letters, oldest first, without their payloads."""

    letters: list[Letter] = []

    async def read(connection: Connection) -> None:
        async for page in DeadLetters(connection).pages(wanted):
            letters.extend(page)

    try:
        with_connection(settings, read)
    except RedisUnavailable:
        if letters:  # Those of the shards that answered.
            _print_letters(letters, wanted, as_json)
        raise
    _print_letters(letters, wanted, as_json)


def _print_letters(letters: list[Letter], wanted: Filter, as_json: bool) -> None:
    letters = [_dated(letter) for letter in sorted(letters, key=age_of)]
    columns = ("id", "died", "hook", "org_id", "attempts", "error_type", "raised_at")
    if as_json:
        print_json(letters)
    elif letters:
        print_table([[name.upper() for name in columns], *([each[name] for name in columns] for each in letters)])
    else:
        click.echo("No dead letters." if wanted == Filter() else "No dead letters match.")


@dead.command()
@with_settings(*OF_REDIS)
@click.argument("letter_id", type=_letter_id, metavar="ID")
def show(settings: Settings, letter_id: str) -> None:
    """Print one dead letter as JSON, with its payload."""
    found = with_connection(settings, lambda connection: DeadLetters(connection).get(letter_id))
    if found is None:
        raise click.ClickException(f"there is no dead letter {letter_id}")
    letter, data = found
    print_json({**_dated(letter), **content_of(data)})


@dead.command(short_help="Queue dead letters again.")
@_choosing("Retry")
def retry(settings: Settings, ids: tuple[str, ...], everything: bool, wanted: Filter) -> None:
    """Queue dead letters again, each for the hook that failed, with all its attempts.

    Those that do not fit the queue's bound, or cannot be read, stay dead letters. It is safe to interrupt.
    """
    chosen = _choice(ids, everything, wanted)
    moved, refused, unreadable = with_connection(
        settings, lambda connection: DeadLetters(connection).retry(chosen), writes=True
    )
    click.echo(f"Queued {moved:,} again.")
    if refused:
        raise click.ClickException(f"{refused:,} did not fit the queue's bound and are kept: retry when it has drained")
    if unreadable:
        raise click.ClickException(f"{unreadable:,} cannot be read and are kept: see `dead show`, then `dead purge`")
    _check_found(ids, moved)


@dead.command()
@_choosing("Purge")
def purge(settings: Settings, ids: tuple[str, ...], everything: bool, wanted: Filter) -> None:
    """Delete dead letters for good."""
    chosen = _choice(ids, everything, wanted)
    purged = with_connection(settings, lambda connection: DeadLetters(connection).purge(chosen), writes=True)
    click.echo(f"Purged {purged:,}.")
    _check_found(ids, purged)


def _choice(ids: tuple[str, ...], everything: bool, wanted: Filter) -> tuple[str, ...] | Filter:
    if bool(ids) == (everything or wanted != Filter()):
        raise click.UsageError("give either ids, or --all or a filter such as --hook")
    return ids or wanted


def _check_found(ids: tuple[str, ...], found: int) -> None:
    if found < len(set(ids)):
        raise click.ClickException(f"{len(set(ids)) - found} of those ids name no dead letter")


def _dated(letter: Letter) -> Letter:
    times = {name: datetime.fromtimestamp(letter[name], UTC) for name in ("died", "time") if letter[name]}
    return letter | {name: at.isoformat(timespec="milliseconds") for name, at in times.items()}
