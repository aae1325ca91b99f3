"""The HTTP side of a front end or a worker: metrics and probes, and any routes that it is given."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Protocol

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.registry import Collector

from tenterhook_service.config.address import Address
from tenterhook_workers.fleet.metrics import FleetGauges
from tenterhook_workers.queue.connection import Connection, RedisUnavailable
from tenterhook_workers.queue.snapshot import snapshot

_SNAPSHOT_TIMEOUT_S = 0.5


class StatusSource(Protocol):
    """What is reported on: this process, or its children."""

    async def metrics(self) -> Collector: ...
    async def is_ready(self) -> bool: ...


class ThisProcess:
    def __init__(self, registry: Collector, is_ready: Callable[[], bool]) -> None:
        self._registry, self._is_ready = registry, is_ready

    async def metrics(self) -> Collector:
        return self._registry

    async def is_ready(self) -> bool:
        return self._is_ready()


@asynccontextmanager
async def serving_http(
    address: Address, source: StatusSource, connection: Connection, routes: Sequence[web.RouteDef] = ()
) -> AsyncIterator[Address]:
    async def with_the_fleets_gauges() -> bytes:
        try:
            fleet = await snapshot(connection, _SNAPSHOT_TIMEOUT_S)
        except RedisUnavailable:
            fleet = None
        return generate_latest(await source.metrics()) + generate_latest(FleetGauges(fleet))

    async with _runner(with_the_fleets_gauges, source, routes) as runner:
        try:
            await web.TCPSite(runner, address.host, address.port).start()
        except OSError as error:
            raise address.unusable("--http", error) from None
        yield address._replace(port=runner.addresses[0][1])


@asynccontextmanager
async def reporting_to_parent(socket: Path, source: StatusSource) -> AsyncIterator[None]:
    async def own_metrics() -> bytes:
        return generate_latest(await source.metrics())

    async with _runner(own_metrics, source, ()) as runner:
        await web.UnixSite(runner, socket).start()
        yield


@asynccontextmanager
async def _runner(
    exposition: Callable[[], Awaitable[bytes]], source: StatusSource, routes: Sequence[web.RouteDef]
) -> AsyncIterator[web.AppRunner]:
    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=await exposition(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        return web.Response(text="ready\n") if await source.is_ready() else web.Response(text="not ready\n", status=503)

    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), web.get("/healthz", healthz), web.get("/readyz", readyz), *routes])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        yield runner
    finally:
        await runner.cleanup()
