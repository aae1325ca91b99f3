"""Who may see the dashboard, and keeping other sites from acting through an operator's browser."""

import hmac
import ipaddress
from contextlib import suppress

from aiohttp import BasicAuth, web

from tenterhook_service.config.address import Address

ACTION_HEADER = "X-Tenterhook-Action"

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Access:
    def __init__(self, address: Address, token: str | None) -> None:
        self._token = token
        self._is_loopback = address.is_loopback

    def check(self, request: web.Request) -> None:
        if self._token:
            if not hmac.compare_digest(_token_of(request).encode(errors="replace"), self._token.encode()):
                # Basic, so that a browser asks for it.
                challenge = {"WWW-Authenticate": 'Basic realm="Tenterhook", charset="UTF-8"'}
                raise web.HTTPUnauthorized(text="give the dashboard's token as the password", headers=challenge)
        elif not self._is_loopback:
            raise web.HTTPForbidden(text="beyond loopback the dashboard is off until --dashboard-token is set")
        elif not _names_loopback(request):  # A site could point a name of its own at 127.0.0.1.
            raise web.HTTPForbidden(text="with no --dashboard-token, the Host must be localhost or a loopback address")
        # Another site can send a header of its choice only after a preflight, which we never grant.
        if request.method == "POST" and ACTION_HEADER not in request.headers:
            raise web.HTTPForbidden(text=f"an action needs the header {ACTION_HEADER}")


def _token_of(request: web.Request) -> str:
    header = request.headers.get("Authorization", "")
    scheme, _, value = header.partition(" ")
    with suppress(ValueError):
        return value.strip() if scheme.lower() == "bearer" else BasicAuth.decode(header, "utf-8").password
    return ""


def _names_loopback(request: web.Request) -> bool:
    with suppress(ValueError):
        host = request.url.host or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    return False
