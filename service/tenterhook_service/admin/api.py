"""The dashboard's routes."""

import mimetypes
from collections.abc import Awaitable, Callable
from pathlib import Path

from aiohttp import web

from tenterhook_service.admin import fleet, letters, sessions, tenants
from tenterhook_service.admin.access import HEADERS, Access
from tenterhook_service.admin.query import InForce, View
from tenterhook_workers.queue.connection import Connection, RedisUnavailable

_STATIC = Path(__file__).with_name("static")


def routes(connection: Connection, access: Access, *, show_payloads: bool, in_force: InForce) -> list[web.RouteDef]:
    def authorized(view: View) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
        async def handle(request: web.Request) -> web.StreamResponse:
            try:
                access.check(request)
                answer = await view(request)
                response = answer if isinstance(answer, web.Response) else web.json_response(answer)
            except web.HTTPError as error:
                response = web.json_response({"error": error.text}, status=error.status)
                if challenge := error.headers.get("WWW-Authenticate"):
                    response.headers["WWW-Authenticate"] = challenge
            except RedisUnavailable as error:
                response = web.json_response({"error": str(error)}, status=503)
            response.headers.update(HEADERS)
            return response

        return handle

    views = [
        ("GET", "/", _file(_STATIC / "index.html")),
        *(("GET", f"/static/{path.relative_to(_STATIC)}", _file(path)) for path in _STATIC.rglob("*.*")),
        *fleet.views(connection),
        *letters.views(connection, show_payloads=show_payloads),
        *tenants.views(connection, in_force),
        *sessions.views(in_force, show_payloads=show_payloads),
    ]
    return [web.route(method, path, authorized(view)) for method, path, view in views]


def _file(path: Path) -> View:
    body, content_type = path.read_bytes(), mimetypes.guess_type(path)[0] or "text/plain"

    async def send(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=content_type, charset="utf-8")

    return send
