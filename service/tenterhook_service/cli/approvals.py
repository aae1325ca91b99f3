import getpass
import json
import os
import re
from collections.abc import Callable
from typing import Any

import click

from tenterhook_service.cli._options import an_id, stacked, with_settings
from tenterhook_service.cli._output import plain, print_json, print_table
from tenterhook_service.cli._redis import with_connection
from tenterhook_service.config.settings import OF_REDIS, Settings
from tenterhook_workers.fleet.approvals import APPROVAL_ID, MAX_NAME_BYTES, MAX_REASON_BYTES, Approvals


def _approval_id(text: str) -> str:
    if not re.fullmatch(APPROVAL_ID, text := text.strip().lower()):
        raise ValueError(f"{text!r} is not an approval's id, such as 9f2c41d07be35a18: see `tenterhook approvals list`")
    return text


def _at_most(limit: int) -> Callable[[str], str]:
    def checked(text: str) -> str:
        if len(text.encode(errors="replace")) > limit:
            raise ValueError(f"it is longer than {limit} bytes")
        return text.strip()

    return checked


_deciding = stacked(
    with_settings(*OF_REDIS),
    click.argument("approval_id", type=_approval_id, metavar="ID"),
    click.option("--by", type=_at_most(MAX_NAME_BYTES), metavar="NAME", help="Who decides. Default: your user name."),
    click.option("--reason", type=_at_most(MAX_REASON_BYTES), default="", metavar="TEXT", help="Why."),
)


@click.group(short_help="List, approve or reject the calls that await an operator.")
def approvals() -> None:
    """List, approve or reject the tool calls that await an operator."""


@approvals.command("list")
@with_settings(*OF_REDIS)
@click.option("--org", "org_id", type=an_id, metavar="ID", help="Only this org's.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
def list_approvals(settings: Settings, org_id: str | None, as_json: bool) -> None:
    """List the pending approvals, oldest first."""
    pending, _, away = with_connection(settings, lambda connection: Approvals(connection).pending(org_id))
    if as_json:
        print_json(pending)
    elif pending:
        rows = [(each["id"], each["org_id"], each["session_id"], _call(each), each["reason"] or "") for each in pending]
        print_table([("ID", "ORG", "SESSION", "CALL", "REASON"), *rows])
    elif not away:
        click.echo("No call awaits an operator.")
    if away:
        raise click.ClickException(f"some may be missing: {'; '.join(away)}")


@approvals.command()
@_deciding
def approve(settings: Settings, approval_id: str, by: str | None, reason: str) -> None:
    """Let a call pass once, when the agent makes it again."""
    click.echo(f"Approved {_decide(settings, approval_id, by, reason, approve=True)}")


@approvals.command()
@_deciding
def reject(settings: Settings, approval_id: str, by: str | None, reason: str) -> None:
    """Deny a call. The agent is told the reason."""
    click.echo(f"Rejected {_decide(settings, approval_id, by, reason, approve=False)}")


def _decide(settings: Settings, approval_id: str, by: str | None, reason: str, *, approve: bool) -> str:
    decided = with_connection(
        settings,
        lambda connection: Approvals(connection).decide(approval_id, approve=approve, by=by or _user(), reason=reason),
        writes=True,
    )
    return plain(f"{_call(decided)} for {decided['org_id']}.")


def _call(approval: dict[str, Any]) -> str:
    """As ASCII, so that no letter can pass for another."""
    return f"{approval['tool_name']} {json.dumps(approval['arguments'])}"


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run as a user with no name.
        return f"uid {os.getuid()}"
