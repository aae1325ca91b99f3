"""Who may call: TLS, client certificates, and bearer tokens that can be tied to orgs."""

import hashlib
import re
import ssl
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import grpc

from tenterhook._model.names import UUID, normal_id
from tenterhook._wire.status import Refused
from tenterhook.errors import ConfigError
from tenterhook_service.config.settings import Settings
from tenterhook_service.config.text_files import read_text

_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{16,512}")

Orgs = frozenset[str] | None
"""The orgs that a caller may fire as. None is any."""


class Tokens:
    """Kept and compared as digests, so that neither timing nor a dump gives one away."""

    def __init__(self, path: Path) -> None:
        self._orgs: dict[bytes, Orgs] = {}
        for number, line in enumerate(read_text(path).splitlines(), 1):
            token, *orgs = line.split() or ["#"]
            if token.startswith("#"):
                continue
            if not _TOKEN.fullmatch(token):
                raise ConfigError(
                    f"{path}:{number}: a token is 16 to 512 of A-Z a-z 0-9 ._~+/=- and a space comes before its orgs"
                )
            # Guessing at either could leave a token with more rights than were meant.
            if any(org.startswith("#") or "," in org for org in orgs):
                raise ConfigError(f"{path}:{number}: part orgs with spaces, and give a comment a line of its own")
            if UUID.fullmatch(token) and not orgs:
                raise ConfigError(f"{path}:{number}: this looks like an org; put it on its token's line")
            if _digest(token) in self._orgs:
                raise ConfigError(f"{path}:{number}: this token is listed twice")
            self._orgs[_digest(token)] = frozenset(map(normal_id, orgs)) or None
        if not self._orgs:
            raise ConfigError(f"{path}: it holds no token")

    def authenticate(self, metadata: Iterable[Any] | None) -> Orgs:
        header = next((value for key, value in metadata or () if key == "authorization"), "")
        scheme, _, token = header.partition(" ")
        digest = _digest(token.strip())
        if scheme.lower() != "bearer" or digest not in self._orgs:
            raise Refused(grpc.StatusCode.UNAUTHENTICATED, "send a valid token as `authorization: Bearer TOKEN`")
        return self._orgs[digest]


def authorize(orgs: Orgs, org_id: str) -> None:
    if orgs is not None and org_id not in orgs:
        raise Refused(grpc.StatusCode.PERMISSION_DENIED, "this token may not fire for that org_id")


class Security(NamedTuple):
    credentials: grpc.ServerCredentials | None
    tokens: Tokens | None


def load(settings: Settings) -> Security:
    return Security(server_credentials(settings), Tokens(settings.tokens) if settings.tokens else None)


def server_credentials(settings: Settings) -> grpc.ServerCredentials | None:
    cert, key, client_ca = settings.tls_cert, settings.tls_key, settings.tls_client_ca
    if not (cert or key or client_ca):
        return None
    if not (cert and key):
        raise ConfigError("TLS needs both --tls-cert and --tls-key")
    # gRPC would report a bad file only as a port that it cannot bind.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert, key, password="")
    except OSError:
        raise ConfigError(f"{cert} and {key} are not a PEM certificate and its unencrypted key") from None
    try:
        if client_ca:
            context.load_verify_locations(client_ca)
    except OSError:
        raise ConfigError(f"{client_ca} holds no PEM certificate") from None
    return grpc.ssl_server_credentials(
        [(key.read_bytes(), cert.read_bytes())],
        client_ca.read_bytes() if client_ca else None,
        require_client_auth=client_ca is not None,
    )


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
