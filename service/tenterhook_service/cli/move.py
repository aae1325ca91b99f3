import asyncio

import click

from tenterhook_service.cli._options import with_settings
from tenterhook_service.cli._output import plain
from tenterhook_service.cli._redis import with_connection
from tenterhook_service.config.settings import OF_REDIS, Settings
from tenterhook_workers.fleet.moving import Move
from tenterhook_workers.fleet.overview import overview
from tenterhook_workers.queue import preflight
from tenterhook_workers.queue.connection import Connection, RedisUnavailable
from tenterhook_workers.queue.keys import Keys
from tenterhook_workers.queue.shards import MAX_SHARDS

_EVERY_S = 2


@click.command(short_help="Move to another Redis, or another number of shards.")
@with_settings(*OF_REDIS)
@click.option("--to", metavar="URL", envvar="TENTERHOOK_MOVE_TO", help="The new Redis. Default: the same one.")
@click.option("--to-namespace", metavar="NAME", help="The new namespace. Default: the same one.")
@click.option("--to-shards", type=click.IntRange(1, MAX_SHARDS), metavar="N", help="The new queue's --shards.")
def move(settings: Settings, to: str | None, to_namespace: str | None, to_shards: int | None) -> None:
    """Carry dead letters, pauses, approvals and counters' totals to a new queue, until the old one is unused.

    While it runs, point the front ends at the new queue, and let the old workers finish. It is safe to interrupt.
    """
    if not (to or to_namespace):
        raise click.UsageError("give --to, --to-namespace or both")

    async def run(source: Connection) -> None:
        target = Connection(to or source.url, Keys(to_namespace or settings.namespace), to_shards)
        try:
            await preflight.prepare(target)
            await _until_retired(source, target)
        finally:
            await target.close()

    with_connection(settings, run, writes=True)


async def _until_retired(source: Connection, target: Connection) -> None:
    await (steps := Move(source, target)).begin()
    click.echo(f"Moving to namespace {target.keys.namespace!r} of {target!r}, which has {len(target.shards)} shard(s).")
    for hook in await steps.pauses():
        click.echo(f"Paused {plain(hook)} there too. Its events stay here until you resume it here.")
    letters, said = 0, ""
    while True:
        # Asked first, so that the last round carries all that the last event added.
        front_ends, queued = await _what_is_left(source)
        if not front_ends:  # Until then, a caller may come back for its approval through an old one.
            await steps.approvals()
            await steps.notices()
        letters += await steps.dead_letters()
        totals = await steps.totals()
        if not (waiting := front_ends or queued):
            break
        if said != (said := waiting):
            click.echo(f"Waiting: {waiting}.")
        await asyncio.sleep(_EVERY_S)
    click.echo(f"Done: moved {letters:,} dead letter(s) and {totals:,} total(s). The old workers can stop.")


async def _what_is_left(source: Connection) -> tuple[str, str]:
    """In words: its front ends, and its events. Each is empty if there are none."""
    fleet = await overview(source, 1)
    for shard in fleet["queue"]["shards"]:
        if shard["error"]:
            raise RedisUnavailable(shard["error"])
    front_ends = sum(each["kind"] == "front end" and not each["silent"] for each in fleet["processes"])
    events, no_worker = fleet["queue"]["events"], "" if fleet["queue"]["workers"] else ", and no worker runs"
    return (
        f"{front_ends} front end(s) still use the old queue" if front_ends else "",
        f"{events:,} event(s) are still queued{no_worker}" if events else "",
    )
