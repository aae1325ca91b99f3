"""Finding the `record` policy among the hooks. Nothing here imports the database library unless there is one."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TYPE_CHECKING, Any

from tenterhook import ConfigError, TenterhookError
from tenterhook.host import HookSet, TextFile, build_each, find_policy, read_policies

if TYPE_CHECKING:
    from tenterhook_service.record.database import Database
    from tenterhook_service.record.policy import Recorder

log = logging.getLogger("tenterhook")

_HOW_TO_TURN_ON = 'add a [[policy]] with use = "record" to tenterhook.toml'
_PURGE_EVERY_S = 3600
_POLL_S = 1.0


def recorders_in(hook_set: HookSet, org_id: str | None = None) -> "list[Recorder]":
    """Every org's, or else this org's and then the policy's own. It may have been recorded before under either."""
    hooks: list[Any] = []
    for hook in hook_set.at("on_verdict"):
        if org_id is not None and hook.variant_for:
            hooks += filter(None, [hook.variant_for(org_id), *hook.variants[:1]])
        else:
            hooks += hook.variants or [hook]
    owners = (getattr(hook.function, "__self__", None) for hook in hooks)
    return [each for each in owners if each and type(each).__module__ == f"{__package__}.policy"]


def recorder_in(hook_set: HookSet, org_id: str | None = None) -> "Recorder | None":
    """Of several, the first that this org is in."""
    own = [hook for hook in hook_set.at("on_verdict") if hook.orgs is None or org_id is None or org_id in hook.orgs]
    return next(iter(recorders_in(HookSet(tuple(own)), org_id or "") or recorders_in(hook_set, org_id or "")), None)


def record_policies(config: TextFile | None) -> HookSet:
    """Those alone, so that a command needs neither the hooks file nor other policies' secrets."""
    tables = [table for table in (read_policies(config) if config else []) if table.keys.get("use") == "record"]
    hook_set = HookSet()
    for _, part in filter(None, build_each(tables, list(map(find_policy, tables)))):
        hook_set = hook_set.joined(part)
    return hook_set


def required_databases(config: TextFile | None, org_id: str | None) -> "list[Database]":
    """Those that may hold this org's sessions, or any org's."""
    hook_set = record_policies(config)
    if not (first := recorder_in(hook_set, org_id)):
        raise ConfigError(f"nothing is recorded: {_HOW_TO_TURN_ON}, or give the --config that has one")
    return list(dict.fromkeys(each.database for each in (first, *recorders_in(hook_set, org_id))))


async def keep_purging(in_force: Callable[[], Awaitable[HookSet]]) -> None:
    """Enforces `keep_days`: at start-up, after each reload, and every hour."""
    while True:
        hook_set, wait_s = await in_force(), _PURGE_EVERY_S
        try:
            if recorders_in(hook_set):
                await asyncio.to_thread(_purge, hook_set)
        except TenterhookError as error:
            log.warning("old sessions were not removed: %s", error)
            wait_s = 60
        ends = monotonic() + wait_s
        while await in_force() is hook_set and monotonic() < ends:
            await asyncio.sleep(_POLL_S)


def _purge(hook_set: HookSet) -> None:
    from tenterhook_service.record import reading, writing

    failure = None
    for database in {recorder.database for recorder in recorders_in(hook_set)}:
        try:
            for org_id, oldest in reading.oldest_by_org(database).items():
                recorder = recorder_in(hook_set, org_id)
                if recorder and oldest > recorder.keep_days:
                    writing.remove_old(database, org_id, recorder.keep_days)
        except TenterhookError as error:  # The other databases do not wait for this one.
            failure = error
    if failure:
        raise failure
