"""The providers: where requests go, and with which headers."""

import os
import urllib.request
from collections.abc import Mapping
from typing import NamedTuple

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from tenterhook import ConfigError
from tenterhook.host import log
from tenterhook_service.config.settings import Settings, flag_of, variable_of
from tenterhook_service.gateway.identity import KEY_HEADERS
from tenterhook_service.gateway.routes import ANTHROPIC, OPENAI
from tenterhook_service.wires.http import HttpRefused

_OF_ONE_HOP = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "trailer"}
    | {"transfer-encoding", "upgrade", "content-length"}
)
# The body goes decompressed, to the method and the path that were judged.
_NOT_FOR_UPSTREAM = _OF_ONE_HOP | {"host", "expect", "content-encoding", "x-http-method-override", "x-original-url"}
# Alt-Svc would invite the client to come by another way.
_NOT_FOR_CLIENT = _OF_ONE_HOP | {"alt-svc"}
_OURS = "tenterhook-"
_NOT_ADDED = ("Accept", "Accept-Encoding", "User-Agent", "Content-Type")
_READABLE_CODINGS = ("gzip", "deflate")
_REDIRECTS = (301, 302, 303, 307, 308)
# A model may think for a long time before its first byte. It is the client that gives up.
_TIMEOUT = aiohttp.ClientTimeout(total=None, connect=30)


class Upstream(NamedTuple):
    provider: str
    origin: str
    """With its path prefix."""
    key: str | None
    """None if the caller's own key passes through."""
    proxy: str | None

    def __repr__(self) -> str:
        return f"Upstream({self.provider})"


def load_upstreams(settings: Settings) -> dict[str, Upstream]:
    upstreams = {}
    for provider, given in ((OPENAI, settings.openai_upstream), (ANTHROPIC, settings.anthropic_upstream)):
        if given:
            url, variable = _checked(given, flag_of(f"{provider}_upstream")), variable_of(f"{provider}_key")
            key = os.environ.get(variable, "").strip()
            if not (key.isascii() and key.isprintable()):
                raise ConfigError(f"{variable} holds a character that a header cannot carry")
            if bool(key) != bool(settings.tokens):
                problem = "has no effect without --tokens" if key else "is not set, so requests go upstream with no key"
                log.warning("%s %s", variable, problem)
            is_direct = urllib.request.proxy_bypass(url.host or "") or url.host in ("localhost", "127.0.0.1", "::1")
            proxy = None if is_direct else urllib.request.getproxies().get(url.scheme)
            upstreams[provider] = Upstream(provider, str(url).rstrip("/"), key if settings.tokens else None, proxy)
    return upstreams


class Providers:
    def __init__(self, upstreams: Mapping[str, Upstream]) -> None:
        self._upstreams = upstreams
        # Admission is the limit. A cookie that one caller was given must not go with another's request.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=_TIMEOUT,
            skip_auto_headers=_NOT_ADDED,
        )

    async def close(self) -> None:
        await self._session.close()

    def choose(self, provider: str | None, headers: Mapping[str, str]) -> Upstream:
        if provider is None:
            provider = ANTHROPIC if "anthropic-version" in headers or OPENAI not in self._upstreams else OPENAI
        if provider not in self._upstreams:
            raise HttpRefused(404, "no_upstream", f"this gateway was started without --{provider}-upstream")
        return self._upstreams[provider]

    async def send(
        self, upstream: Upstream, method: str, target: str, headers: Mapping[str, str], body: bytes, *, is_read: bool
    ) -> aiohttp.ClientResponse:
        """`target` is the path and the query, as they were sent. An answer that `is_read` comes decompressed."""
        sent = _without(headers, _NOT_FOR_UPSTREAM)
        if upstream.key is not None:
            for name in KEY_HEADERS:
                sent.popall(name, None)
            if upstream.key and upstream.provider == ANTHROPIC:
                sent["x-api-key"] = upstream.key
            elif upstream.key:
                sent["Authorization"] = f"Bearer {upstream.key}"
        if is_read and (accepted := sent.get("Accept-Encoding")):
            codings = [each for each in map(str.strip, accepted.split(",")) if each.startswith(_READABLE_CODINGS)]
            sent["Accept-Encoding"] = ", ".join(codings) or "identity"
        try:
            response = await self._session.request(
                method,
                URL(upstream.origin + target, encoded=True),
                headers=sent,
                data=body or None,
                allow_redirects=False,
                auto_decompress=is_read,
                proxy=upstream.proxy,
            )
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise failed(error) from None
        if response.status in _REDIRECTS:  # The client would follow it, with the request as it was before the hooks.
            response.close()
            reason = "the upstream answered with a redirect, which is not followed"
            raise HttpRefused(502, "upstream_redirected", reason)
        return response


def failed(error: BaseException) -> HttpRefused:
    """Its text may quote a header, so only its type is told."""
    return HttpRefused(502, "upstream_failed", f"the connection to the upstream failed ({type(error).__name__})")


def headers_for_client(response: aiohttp.ClientResponse, upstream: Upstream, *, is_read: bool) -> CIMultiDict[str]:
    headers = _without(response.headers, _NOT_FOR_CLIENT)
    if is_read:
        headers.popall("Content-Encoding", None)
    if key := upstream.key:
        return CIMultiDict([(name, value) for name, value in headers.items() if key not in value])
    return headers


def _without(headers: Mapping[str, str], names: frozenset[str]) -> CIMultiDict[str]:
    if (listed := headers.get("Connection", "").lower()) not in ("", "keep-alive"):
        names = names | set(listed.replace(",", " ").split())
    kept = [pair for pair in headers.items() if (name := pair[0].lower()) not in names and not name.startswith(_OURS)]
    return CIMultiDict(kept)


def _checked(text: str, flag: str) -> URL:
    try:
        url = URL(text.strip())
    except ValueError:
        url = URL()
    has_extras = url.user or url.password or url.query_string or url.fragment
    if url.scheme not in ("http", "https") or not url.host or has_extras:
        raise ConfigError(f"{flag} must be like https://HOST or https://HOST/PREFIX, with no login and no query")
    if url.path.rstrip("/").endswith("/v1"):
        raise ConfigError(f"{flag} must not end in /v1: each request's own path, which begins with /v1, is added to it")
    return url
