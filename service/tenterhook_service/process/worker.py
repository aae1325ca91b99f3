"""Starting and stopping a worker, or several behind one /metrics."""

import asyncio
import logging
from contextlib import AsyncExitStack
from pathlib import Path

from tenterhook_service.admin.http import Subject, ThisProcess, reporting_to_parent, serving_http
from tenterhook_service.config.policy_set import PolicySet
from tenterhook_service.config.reload import Reloader
from tenterhook_service.config.settings import Settings
from tenterhook_service.process import private_redis
from tenterhook_service.process.main import exit_stuck, new_registry, unless_stopped
from tenterhook_service.process.redis_check import Joining
from tenterhook_service.process.supervisor import supervising
from tenterhook_workers.queue.store import Store
from tenterhook_workers.runtime.worker import Worker

log = logging.getLogger("tenterhook")


async def work(settings: Settings, policy_set: PolicySet, stop: asyncio.Event, parent: Path | None) -> None:
    """With a `parent`, this is one of several processes, and the parent has the HTTP side."""
    async with AsyncExitStack() as stack:
        store = Store(private_redis.url_for(settings), settings.keys)
        stack.push_async_callback(store.close)

        async def open_http_side(subject: Subject) -> str:
            if parent:
                await stack.enter_async_context(reporting_to_parent(parent, subject))
            elif settings.http:
                return f"HTTP on {await stack.enter_async_context(serving_http(settings.http, subject, store))}, "
            return ""

        if settings.processes > 1:
            async with supervising(settings, stop) as children:
                where = await open_http_side(children)
                await children.until_all_are_ready()
                log.info("worker ready: %s%d processes", where, settings.processes)
                await children.until_stopped()
            return

        async_hooks, registry = policy_set.hooks._of_kind(blocking=False), new_registry()
        reloader = Reloader(policy_set, settings.config, store, registry)
        worker = Worker(policy_set.hooks, store, settings.terms, registry)
        where = await open_http_side(ThisProcess(registry, lambda: worker.is_ready and not stop.is_set()))
        joining = Joining(store)
        await joining.begin()
        await unless_stopped(stop, joining.finish())
        if not stop.is_set():
            await stack.enter_async_context(reloader.running(worker))
            await stack.enter_async_context(worker.publisher.running())
            names = ", ".join(hook.name for hook in async_hooks) or "none"
            log.info("worker ready: %s%r, async hooks: %s", where, store, names)
            await worker.run(stop, settings.shutdown_grace_ms / 1000, exit_stuck)
    log.info("worker stopped")
