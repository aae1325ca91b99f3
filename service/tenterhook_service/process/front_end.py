"""Starting and stopping a front end, or several behind one port."""

import asyncio
import logging
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import grpc

from tenterhook import ConfigError
from tenterhook.host import PolicySet
from tenterhook_service.admin import api
from tenterhook_service.admin.access import Access
from tenterhook_service.admin.http import StatusSource, ThisProcess, reporting_to_parent, serving_http
from tenterhook_service.admin.query import InForce
from tenterhook_service.config.address import Address
from tenterhook_service.config.reload import OnDemand, Reloader
from tenterhook_service.config.settings import DEFAULT_HTTP, OF_WORKER, Settings
from tenterhook_service.frontend.access import Tokens
from tenterhook_service.frontend.front_end import FrontEnd
from tenterhook_service.gateway.server import GatewayPlan, GatewayServer, plan_gateway
from tenterhook_service.process import private_redis
from tenterhook_service.process.children import TENTERHOOK, Child, environment, kept_running
from tenterhook_service.process.garbage import collect_rarely
from tenterhook_service.process.main import new_registry, on_sighup, unless_stopped
from tenterhook_service.process.redis_check import RedisCheck, finding_shards
from tenterhook_service.process.supervisor import supervising
from tenterhook_service.wires.grpc_server import GrpcServer
from tenterhook_service.wires.tls import server_credentials
from tenterhook_workers.queue.connection import Connection, RedisFull

log = logging.getLogger("tenterhook")


class Security(NamedTuple):
    credentials: grpc.ServerCredentials | None
    tokens: Tokens | None
    gateway: GatewayPlan | None


def load_security(settings: Settings) -> Security:
    tokens = Tokens(settings.tokens) if settings.tokens else None
    if tokens and settings.dashboard_token and settings.dashboard_token in tokens:
        raise ConfigError("--dashboard-token is also a caller's token, so that caller could approve its own calls")
    return Security(server_credentials(settings), tokens, plan_gateway(settings))


async def serve(settings: Settings, policy_set: PolicySet, stop: asyncio.Event, parent: Path | None) -> None:
    """With a `parent`, this is one of several processes, and the parent has the HTTP side."""
    settings.check_together()
    # Before anything starts, so that a mistake in them is the only thing that is printed.
    security = load_security(settings)
    if not parent:
        settings.listen.check_free("--listen")
        (settings.http or DEFAULT_HTTP).check_free("--http")
        if settings.gateway:
            settings.gateway.check_free("--gateway")

    async with AsyncExitStack() as stack:
        url = settings.redis or await stack.enter_async_context(private_redis.running(settings.data_dir))
        connection = Connection(url, settings.keys, settings.shards)
        stack.push_async_callback(connection.close)
        if settings.processes > 1:
            await _serve_in_children(settings, policy_set, connection, stack, stop)
        else:
            await _serve_here(settings, policy_set, security, connection, stack, stop, parent)
    log.info("front end stopped")


async def _serve_here(
    settings: Settings,
    policy_set: PolicySet,
    security: Security,
    connection: Connection,
    stack: AsyncExitStack,
    stop: asyncio.Event,
    parent: Path | None,
) -> None:
    registry = new_registry()
    reloader = Reloader(policy_set, settings.config, registry)
    on_sighup(reloader.reload_requested.set)
    front_end = FrontEnd(connection, settings, security.tokens, registry)
    # A Redis that is away does not hold up a front end, since blocking calls do not need it.
    redis_check = RedisCheck(connection, lambda: _publish_bound(front_end), front_end.breaker.exchange)
    await redis_check.begin()
    for part in (reloader.running(front_end), front_end.counter_store.running(), front_end.publisher.running()):
        await stack.enter_async_context(part)
    # A collection during a reload would walk all that a large file becomes.
    collecting = collect_rarely(lambda: reloader.is_reloading, lambda: front_end.remembered_bytes)
    stack.callback(asyncio.create_task(collecting).cancel)
    await _start_own_worker(settings, connection, stack)

    server = GrpcServer(front_end, settings, security.credentials, shares_port=parent is not None)
    await server.start()
    listeners: list[GrpcServer | GatewayServer] = [server]
    try:
        if security.gateway:
            gateway = GatewayServer(front_end, settings, security.gateway, registry)
            await gateway.start(shares_port=parent is not None)
            listeners.append(gateway)
            settings = replace(settings, gateway=gateway.address)
        source = ThisProcess(registry, lambda: not stop.is_set())
        if parent:
            await stack.enter_async_context(reporting_to_parent(parent, source))
        else:
            await _open_http_side(settings, server.address, source, reloader.hook_set, connection, stack)
        await unless_stopped(stop, _stay_in_fleet(redis_check, front_end))
        await server.turn_not_ready()
        await asyncio.sleep(settings.shutdown_delay_ms / 1000)
    finally:
        await asyncio.gather(*(each.stop(settings.shutdown_grace_ms / 1000) for each in listeners))


async def _serve_in_children(
    settings: Settings, policy_set: PolicySet, connection: Connection, stack: AsyncExitStack, stop: asyncio.Event
) -> None:
    listen = stack.enter_context(settings.listen.reserved())
    await _start_own_worker(settings, connection, stack)
    # A given --redis reaches them as it reached us, so that a password in the environment stays there.
    flags = ["--listen", str(listen), *([] if settings.redis else ["--redis", connection.url])]
    if settings.gateway:
        settings = replace(settings, gateway=stack.enter_context(settings.gateway.reserved()))
        flags += ["--gateway", str(settings.gateway)]
    async with supervising(settings, stop, flags) as children, finding_shards(connection):
        await children.until_all_are_ready()
        await _open_http_side(
            settings, listen, children, OnDemand(policy_set, settings.config).hook_set, connection, stack
        )
        await children.until_stopped()


async def _open_http_side(
    settings: Settings,
    listen: Address,
    source: StatusSource,
    in_force: InForce,
    connection: Connection,
    stack: AsyncExitStack,
) -> None:
    address = settings.http or DEFAULT_HTTP
    routes = api.routes(
        connection,
        Access(address, settings.dashboard_token),
        show_payloads=settings.dashboard_payloads,
        in_force=in_force,
    )
    address = await stack.enter_async_context(serving_http(address, source, connection, routes))
    gateway = f"gateway on {settings.gateway}, " if settings.gateway else ""
    log.info("front end ready: gRPC on %s, HTTP on %s, %s%r", listen, address, gateway, connection)


async def _publish_bound(front_end: FrontEnd) -> None:
    with suppress(RedisFull):
        await front_end.producer.publish_bound()


async def _stay_in_fleet(redis_check: RedisCheck, front_end: FrontEnd) -> None:
    await redis_check.finish()
    await front_end.breaker.keep_in_step()


async def _start_own_worker(settings: Settings, connection: Connection, stack: AsyncExitStack) -> None:
    """Only beside the private Redis."""
    if not settings.redis:
        settings = replace(settings, redis=connection.url)
        values = {name: getattr(settings, name) for name in ("hooks", "redis", "namespace", "shards", *OF_WORKER)}
        variables = {name: str(value) for name, value in values.items() if value is not None}
        flags = ["--policies", str(settings.config.path.absolute())] if settings.config else []
        worker = Child([*TENTERHOOK, "worker", *flags], env=environment(variables))
        on_sighup(worker.send_sighup)
        await stack.enter_async_context(kept_running("the worker", worker, settings.shutdown_grace_ms / 1000 + 5))
