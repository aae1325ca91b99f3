from pathlib import Path

import click
from rich.console import Console
from rich.progress import Progress

from tenterhook import ConfigError, Session, Unavailable
from tenterhook.host import POINTS, HostClient, load_policy_set
from tenterhook_service.cli._options import with_settings
from tenterhook_service.cli._output import plain, print_json, print_table
from tenterhook_service.cli._target import Target, with_target
from tenterhook_service.config.settings import FILE, Settings
from tenterhook_service.replay.conversations import Conversation, read_conversations
from tenterhook_service.replay.dry_run import HookReport, blocking_part
from tenterhook_service.replay.report import Report, Unread, rows
from tenterhook_service.replay.verdicts import ChangedVerdicts

_GATES = {"deny": "denied", "ask": "asked", "rewrite": "rewritten"}


@click.command()
@click.argument("file", type=FILE)
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option(
    "--dry-run", is_flag=True, help="Use no server: run the blocking hooks and policies here, and no async one."
)
@click.option(
    "--fail-on",
    type=click.Choice(list(_GATES)),
    multiple=True,
    help="Exit with status 3 if a hook did this to any call. Repeat it for several.",
)
@with_settings("hooks", "budget_ms")
@with_target
def replay(
    settings: Settings, file: Path, as_json: bool, dry_run: bool, fail_on: tuple[str, ...], target: Target
) -> None:
    """Fire the events of recorded conversations, and report.

    FILE is JSON or JSON Lines, plain or .gz: conversations such as {"model": ..., "messages": [...]}, a log of
    requests, a batch file, ShareGPT or a Claude Code transcript. Each conversation is a session. Events go one
    at a time, as recorded, whatever the hooks answer. The exit status is 1 if any call ended in an error.

    \b
    tenterhook replay conversations.jsonl --target 10.0.0.5:50051,10.0.0.6:50051
    tenterhook replay conversations.jsonl --dry-run --config tenterhook.toml --fail-on deny
    """
    source_of = click.get_current_context().get_parameter_source
    if not dry_run and source_of("hooks") is click.core.ParameterSource.COMMANDLINE:
        raise click.UsageError("--hooks needs --dry-run; without it, the events go to a front end's own hooks")
    if not file.is_file():
        raise ConfigError(f"{file}: it is read twice, so it cannot be a pipe; save it to a file, plain or .gz")
    wire = target.options["wire"]
    points = {name for name, point in POINTS.items() if wire in point.wires and (point.blocking or not dry_run)}
    report, unread, total, console = Report(), Unread(), 0, Console(stderr=True)
    changed = ChangedVerdicts()
    client, by_hook = _dry_client(settings, target) if dry_run else (target.client(), None)
    with client, Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        for conversation in read_conversations(file):  # Once beforehand, so that a bad line stops it before any firing.
            _session(client, target, file, conversation)
            unread.add(conversation)
            total += sum(point in points for point, _ in conversation.events())
        if not total:
            raise ConfigError(f"{file}: it holds no conversation" + (f". {unread}" if unread.count else ""))
        if not dry_run:
            _check_reachable(client, target)
        bar = progress.add_task("Replaying", total=total)
        for conversation in read_conversations(file):
            session = _session(client, target, file, conversation)
            if by_hook:
                by_hook.lines[session.session_id] = conversation.line
            for point, payload in conversation.events():
                if point not in points:
                    continue
                try:
                    outcome = report.fire(client, session, point, payload, conversation.line)
                except Unavailable as error:
                    raise click.ClickException(
                        plain(f"stopped after {report.calls} of {total} events: {error}")
                    ) from None
                if POINTS[point].blocking:
                    changed.add(conversation, point, payload, outcome)
                progress.advance(bar)

    (_print_json if as_json else _print)(report, by_hook, changed, unread)
    if report.has_errors:
        raise SystemExit(1)
    if failed := [gate for gate in fail_on if _GATES[gate] in (by_hook or report).outcomes]:
        click.echo(f"Failed on: {', '.join(failed)}", err=True)
        raise SystemExit(3)
    if fail_on and unread.whole_records:
        raise click.ClickException(f"--fail-on cannot vouch for {unread.whole_records:,} record(s) that were not read")


def _print_json(report: Report, by_hook: HookReport | None, changed: ChangedVerdicts, unread: Unread) -> None:
    whole = report.as_json() | {"unread": {"count": unread.count, "first": unread.first}}
    if by_hook:
        whole |= by_hook.as_json()
    if changed.compared:
        whole |= {"compared_verdicts": changed.compared, "changed_verdicts": changed.as_json()}
    print_json(whole)


def _print(report: Report, by_hook: HookReport | None, changed: ChangedVerdicts, unread: Unread) -> None:
    print_table(report.point_rows())
    for table in (report.refusal_rows(), *([by_hook.hook_rows(), by_hook.example_rows()] if by_hook else [])):
        if table:
            click.echo()
            print_table(table)
    if changed.compared:
        click.echo(f"\n{changed}")
        print_table(rows(changed.as_json()))
    if by_hook and by_hook.not_run:
        click.echo(f"\nNot run, as they are at async points: {', '.join(by_hook.not_run)}")
    if unread.count:
        click.echo(f"\n{plain(str(unread))}")


def _session(client: HostClient, target: Target, file: Path, conversation: Conversation) -> Session:
    try:
        return client.session(**{"org_id": target.org_id, "agent_id": target.agent_id} | conversation.ids)
    except ConfigError as error:
        raise ConfigError(f"{file}:{conversation.line}: {error}") if conversation.ids else error from None


def _dry_client(settings: Settings, target: Target) -> tuple[HostClient, HookReport]:
    policy_set = load_policy_set(settings.hooks, settings.config)
    by_hook = HookReport(policy_set)
    hook_set, timeout = blocking_part(policy_set), target.options["timeout"]
    return HostClient(hook_set, by_hook, budget_ms=settings.budget_ms, timeout=timeout), by_hook


def _check_reachable(client: HostClient, target: Target) -> None:
    """A wrong address should show at once, not after a whole --timeout."""
    try:
        client.reach(min(1.0, target.options["timeout"]))
    except Unavailable as error:
        raise click.ClickException(plain(f"no front end is reachable: {error}")) from None
