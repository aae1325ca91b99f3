"""The listener of --gateway, which also has /v1/fire and /v1/emit."""

import asyncio
import logging
import ssl
from typing import Any, NamedTuple

from aiohttp import web
from prometheus_client import CollectorRegistry

from tenterhook_service.config.address import Address
from tenterhook_service.config.settings import Settings
from tenterhook_service.frontend.front_end import FrontEnd
from tenterhook_service.gateway.gateway import Gateway
from tenterhook_service.gateway.routes import Routes
from tenterhook_service.gateway.upstream import Upstream, load_upstreams
from tenterhook_service.wires.http_json import PATHS, HttpJson
from tenterhook_service.wires.tls import server_context

_BACKLOG = 2048
_MAX_HEADER_BYTES = 32_768
# aiohttp logs a request that it cannot parse, with the header in it, and that may be a key.
_SILENT = logging.Logger("tenterhook.unparsed", logging.CRITICAL + 1)


class GatewayPlan(NamedTuple):
    """All that can be wrong in the settings is found in making this, before anything starts."""

    address: Address
    routes: Routes
    upstreams: dict[str, Upstream]
    tls: ssl.SSLContext | None


def plan_gateway(settings: Settings) -> GatewayPlan | None:
    if not settings.gateway:
        return None
    routes, upstreams = Routes(settings.gateway_pass), load_upstreams(settings)
    return GatewayPlan(settings.gateway, routes, upstreams, server_context(settings))


class GatewayServer:
    def __init__(self, front_end: FrontEnd, settings: Settings, plan: GatewayPlan, registry: CollectorRegistry) -> None:
        self.address, self._tls = plan.address, plan.tls
        self._gateway, self._json = Gateway(front_end, settings, plan.routes, plan.upstreams), HttpJson(front_end)
        registry.register(self._gateway.metrics)
        front_end.describers["gateway"] = self._gateway.metrics.summary
        front_end.publisher.wires.append(self._gateway.metrics.requests)
        self._handlers: set[asyncio.Task[Any]] = set()
        self._is_stopping = False
        server = web.Server(
            self._handle,
            handler_cancellation=True,  # A client that hangs up ends its request to the provider.
            auto_decompress=False,
            access_log=None,
            logger=_SILENT,
            max_field_size=_MAX_HEADER_BYTES,
        )
        self._runner = web.ServerRunner(server, shutdown_timeout=0.5)

    async def start(self, *, shares_port: bool) -> None:
        await self._runner.setup()
        host, port = self.address
        self._site = web.TCPSite(
            self._runner, host, port, ssl_context=self._tls, backlog=_BACKLOG, reuse_port=shares_port
        )
        try:
            await self._site.start()
        except OSError as error:
            await self._gateway.close()
            raise self.address.unusable("--gateway", error) from None
        self.address = self.address._replace(port=self._runner.addresses[0][1])

    async def stop(self, grace_s: float) -> None:
        """Requests under way may finish within the grace. The others are broken off, and their usage is counted."""
        self._is_stopping = True
        await self._site.stop()
        if self._handlers:
            await asyncio.wait(self._handlers, timeout=grace_s)
        for task in self._handlers:
            task.cancel()
        await self._runner.cleanup()
        await self._gateway.close()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if self._is_stopping:  # On a connection that was open already.
            (response := web.Response(status=503, text="this front end is stopping: try another\n")).force_close()
            return response
        task = asyncio.current_task()
        assert task
        self._handlers.add(task)
        try:
            return await (self._json.handle if request.path in PATHS else self._gateway.handle)(request)
        finally:
            self._handlers.discard(task)
