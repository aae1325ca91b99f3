"""Starting and stopping a worker, or several behind one /metrics."""

import asyncio
import gc
import logging
from contextlib import AsyncExitStack
from pathlib import Path

from tenterhook.host import PolicySet
from tenterhook_service.admin.http import StatusSource, ThisProcess, reporting_to_parent, serving_http
from tenterhook_service.config.reload import Reloader
from tenterhook_service.config.settings import Settings
from tenterhook_service.process import private_redis
from tenterhook_service.process.main import exit_stuck, new_registry, on_sighup, unless_stopped
from tenterhook_service.process.redis_check import RedisCheck, finding_shards
from tenterhook_service.process.supervisor import supervising
from tenterhook_service.record.recorders import keep_purging
from tenterhook_workers.queue.connection import Connection
from tenterhook_workers.runtime.worker import Worker

log = logging.getLogger("tenterhook")

# Python's own 700 is fewer objects than one batch makes, so it would walk every event that is under way.
_COLLECT_AFTER_OBJECTS = 20_000


async def work(settings: Settings, policy_set: PolicySet, stop: asyncio.Event, parent: Path | None) -> None:
    """With a `parent`, this is one of several processes, and the parent has the HTTP side."""
    async with AsyncExitStack() as stack:
        connection = Connection(private_redis.url_for(settings), settings.keys, settings.shards)
        stack.push_async_callback(connection.close)

        async def open_http_side(source: StatusSource) -> str:
            if parent:
                await stack.enter_async_context(reporting_to_parent(parent, source))
            elif settings.http:
                return f"HTTP on {await stack.enter_async_context(serving_http(settings.http, source, connection))}, "
            return ""

        if settings.processes > 1:
            async with supervising(settings, stop) as children, finding_shards(connection):
                where = await open_http_side(children)
                await children.until_all_are_ready()
                log.info("worker ready: %s%d processes", where, settings.processes)
                await children.until_stopped()
            return

        gc.set_threshold(_COLLECT_AFTER_OBJECTS)
        registry = new_registry()
        reloader = Reloader(policy_set, settings.config, registry)
        worker = Worker(connection, settings.limits, registry)
        on_sighup(reloader.reload_requested.set)
        where = await open_http_side(ThisProcess(registry, lambda: worker.is_ready and not stop.is_set()))
        redis_check = RedisCheck(connection)
        await redis_check.begin()
        await unless_stopped(stop, redis_check.finish())
        if not stop.is_set():
            for part in (reloader.running(worker), worker.counter_store.running(), worker.publisher.running()):
                await stack.enter_async_context(part)
            stack.callback(asyncio.create_task(keep_purging(reloader.hook_set)).cancel)
            names = ", ".join(hook.name for hook in policy_set.hook_set.queued) or "none"
            worker.on_ready = lambda: log.info("worker ready: %s%r, async hooks: %s", where, connection, names)
            await worker.run(stop, settings.shutdown_grace_ms / 1000, exit_stuck)
    log.info("worker stopped")
