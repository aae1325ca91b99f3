import click

from tenterhook.host import POINTS, Hook, is_async, load_policy_set
from tenterhook_service.cli._options import with_settings
from tenterhook_service.cli._output import print_table
from tenterhook_service.config.settings import SETTINGS, Settings
from tenterhook_service.process.front_end import load_security
from tenterhook_workers.queue.connection import Connection


@click.command(short_help="Load the hooks and settings, and list what would run.")
@with_settings(*SETTINGS)
def check(settings: Settings) -> None:
    """Load the hooks, policies and settings, and list what would run, without starting anything.

    It takes the flags of `serve`, and exits with 1 on a mistake that would stop `serve`.
    """
    policy_set = load_policy_set(settings.hooks, settings.config)
    hooks = policy_set.hook_set
    settings.check_together()
    load_security(settings)
    keys = settings.keys
    where = repr(Connection(settings.redis, keys)) if settings.redis else "a private Redis"

    at = {
        name: [*(hook for hook in hooks.before_storage if hook.point is point), *hooks.at(name)]
        for name, point in POINTS.items()
    }
    for name, point in POINTS.items():
        if at_point := at[name]:
            kind = f"blocking, in this order, within {settings.budget_ms} ms" if point.blocking else "async"
            click.echo(f"{name} ({kind})")
            print_table([(hook.name, ", ".join(_traits(hook))) for hook in at_point], indent="  ")
    if empty := [name for name in POINTS if not at[name]]:
        click.echo(f"No hooks at: {', '.join(empty)}")
    on_v1: dict[str, dict[str, None]] = {}
    for hook in hooks.hooks:
        if hook.point.wires == ("v1",) and not hook.before_storage:
            on_v1.setdefault(hook.policy or hook.name, {})[hook.point.name] = None
    if on_v1:
        click.echo("These need callers on v1, since v0alpha1 never fires these points:")
        print_table([(name, ", ".join(points)) for name, points in on_v1.items()], indent="  ")
    click.echo(f"Revision {policy_set.revision}")
    click.echo(f"gRPC on {settings.listen}; up to {settings.max_queued:,} events in {where}")


def _traits(hook: Hook) -> list[str]:
    scopes = {"orgs": hook.orgs, "agents": hook.agents, "tools": hook.tools}
    narrowed = [f"{name} {' '.join(sorted(scope))}" for name, scope in scopes.items() if scope]
    if hook.before_storage:
        return ["shadow, so not run" if hook.shadow else "rewrites before storage", *narrowed]
    traits = ["async def" if is_async(hook.function) else "def, on threads"]
    if hook.check:
        traits.append("check")
    if hook.shadow:
        traits.append("shadow")
    elif hook.point.blocking:
        traits.append("required" if hook.required else "optional")
    if hook.priority:
        traits.append(f"priority {hook.priority}")
    if hook.timeout:
        traits.append(f"timeout {hook.timeout:g} s")
    if not hook.point.blocking:
        traits += f"{hook.attempts} attempts from {hook.backoff:g} s", f"{hook.concurrency} at once"
    if hook.batch:
        traits.append(f"batches of {hook.batch} within {hook.linger:g} s")
    if hook.rate:
        traits.append(f"{hook.rate:g} a second")
    if hook.order:
        traits.append(f"in order by {hook.order}")
    return traits + narrowed
