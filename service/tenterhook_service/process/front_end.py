"""Starting and stopping a front end, or several behind one port."""

import asyncio
import logging
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path

from tenterhook._wire.v0alpha1 import SERVICE as V0ALPHA1
from tenterhook._wire.v1 import SERVICE as V1
from tenterhook_service.admin import api
from tenterhook_service.admin.access import Access
from tenterhook_service.admin.http import Subject, ThisProcess, reporting_to_parent, serving_http
from tenterhook_service.config.address import Address
from tenterhook_service.config.policy_set import PolicySet
from tenterhook_service.config.reload import Reloader
from tenterhook_service.config.settings import DEFAULT_HTTP, OF_WORKER, Settings
from tenterhook_service.frontend import access as auth
from tenterhook_service.frontend.front_end import FrontEnd
from tenterhook_service.process import private_redis
from tenterhook_service.process.children import TENTERHOOK, Child, environment, kept_running
from tenterhook_service.process.main import new_registry, unless_stopped
from tenterhook_service.process.redis_check import Joining
from tenterhook_service.process.sighup import on_hang_up
from tenterhook_service.process.supervisor import supervising
from tenterhook_service.wires import v0alpha1, v1
from tenterhook_service.wires.grpc_server import GrpcServer
from tenterhook_service.wires.rpc import Methods
from tenterhook_workers.queue.store import RedisFull, Store

log = logging.getLogger("tenterhook")


async def serve(settings: Settings, policy_set: PolicySet, stop: asyncio.Event, parent: Path | None) -> None:
    """With a `parent`, this is one of several processes, and the parent has the HTTP side."""
    settings.check_together()
    # Before anything starts, so that a mistake in them is the only thing that is printed.
    security = auth.load(settings)
    if not parent:
        settings.listen.check_free("--listen")
        (settings.http or DEFAULT_HTTP).check_free("--http")

    async with AsyncExitStack() as stack:
        url = settings.redis or await stack.enter_async_context(private_redis.running(settings.data_dir))
        store = Store(url, settings.keys)
        stack.push_async_callback(store.close)
        if settings.processes > 1:
            await _serve_in_children(settings, store, stack, stop)
        else:
            await _serve_here(settings, policy_set, security, store, stack, stop, parent)
    log.info("front end stopped")


async def _serve_here(
    settings: Settings,
    policy_set: PolicySet,
    security: auth.Security,
    store: Store,
    stack: AsyncExitStack,
    stop: asyncio.Event,
    parent: Path | None,
) -> None:
    registry = new_registry()
    reloader = Reloader(policy_set, settings.config, store, registry)
    front_end = FrontEnd(policy_set.hooks, store, settings, registry)
    stack.push_async_callback(front_end.close)
    # A Redis that is away does not hold up a front end, since blocking calls do not need it.
    joining = Joining(store, lambda: _publish_bound(front_end), front_end.breaker.exchange)
    await joining.begin()
    await stack.enter_async_context(reloader.running(front_end))
    await stack.enter_async_context(front_end.publisher.running())
    await _start_own_worker(settings, store, stack)

    methods = Methods(settings, security.tokens, registry)
    services = {V0ALPHA1: v0alpha1.handlers(front_end, methods), V1: v1.handlers(front_end, methods)}
    server = GrpcServer(services, settings.listen, security.credentials, shares_port=parent is not None)
    await server.start(methods.overload)
    try:
        subject = ThisProcess(registry, lambda: not stop.is_set())
        if parent:
            await stack.enter_async_context(reporting_to_parent(parent, subject))
        else:
            await _open_http_side(settings, server.address, subject, store, stack)
        await unless_stopped(stop, _stay_in_fleet(joining, front_end))
        await server.turn_not_ready()
        await asyncio.sleep(settings.shutdown_delay_ms / 1000)
    finally:
        await server.stop(settings.shutdown_grace_ms / 1000)


async def _serve_in_children(settings: Settings, store: Store, stack: AsyncExitStack, stop: asyncio.Event) -> None:
    listen = stack.enter_context(settings.listen.reserved())
    await _start_own_worker(settings, store, stack)
    # A given --redis reaches them as it reached us, so that a password in the environment stays there.
    flags = ["--listen", str(listen), *([] if settings.redis else ["--redis", store.url])]
    async with supervising(settings, stop, flags) as children:
        await children.until_all_are_ready()
        await _open_http_side(settings, listen, children, store, stack)
        await children.until_stopped()


async def _open_http_side(
    settings: Settings, listen: Address, subject: Subject, store: Store, stack: AsyncExitStack
) -> None:
    address = settings.http or DEFAULT_HTTP
    routes = api.routes(store, Access(address, settings.dashboard_token), show_payloads=settings.dashboard_payloads)
    address = await stack.enter_async_context(serving_http(address, subject, store, routes))
    log.info("front end ready: gRPC on %s, HTTP on %s, %r", listen, address, store)


async def _publish_bound(front_end: FrontEnd) -> None:
    with suppress(RedisFull):
        await front_end.producer.publish_bound()


async def _stay_in_fleet(joining: Joining, front_end: FrontEnd) -> None:
    await joining.finish()
    await front_end.breaker.keep_in_step()


async def _start_own_worker(settings: Settings, store: Store, stack: AsyncExitStack) -> None:
    """Only beside the private Redis."""
    if not settings.redis:
        settings = replace(settings, redis=store.url)
        values = {name: getattr(settings, name) for name in ("hooks", "redis", "namespace", *OF_WORKER)}
        variables = {name: str(value) for name, value in values.items() if value is not None}
        flags = ["--policies", str(settings.config.path.absolute())] if settings.config else []
        worker = Child([*TENTERHOOK, "worker", *flags], env=environment(variables))
        on_hang_up(worker.hang_up)
        await stack.enter_async_context(kept_running("the worker", worker, settings.shutdown_grace_ms / 1000 + 5))
