"""Addresses, TLS and tokens: checked when a client is made, so that a mistake does not look like an outage."""

import os
import re
import ssl
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import grpc

from tenterhook._client.options import File, Options
from tenterhook._wire import MAX_MESSAGE_BYTES
from tenterhook.errors import ConfigError

_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    # Keeps an idle connection alive behind a NAT, and notices one that died in silence. By default gRPC pings only
    # during a call, stops after two pings, and waits for the answer by its ping timeout, not its keepalive timeout.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    # An agent's https_proxy is for its model's API.
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
)

_dialled_in: int | None = None


class HostPort(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def addresses_in(target: str | Sequence[str]) -> list[HostPort]:
    texts = [target] if isinstance(target, str) else target
    if not (isinstance(texts, list | tuple) and texts and all(isinstance(text, str) for text in texts)):
        raise ConfigError("a client takes HOST:PORT, a list of them, or a Hooks object")
    places = []
    for text in ",".join(texts).split(","):
        match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):(\d{1,5})", text.strip())
        if not match or not 0 < int(match[3]) < 65536:
            raise ConfigError(f"{text!r} is not HOST:PORT, such as localhost:50051 or [::1]:50051")
        places.append(HostPort(match[1] or match[2], int(match[3])))
    return list(dict.fromkeys(places))


def check_not_forked() -> None:
    if _dialled_in not in (None, os.getpid()):
        raise ConfigError(
            "this process was forked after its parent had called a front end, and gRPC does not survive that: "
            "fork before the first fire or emit, or use multiprocessing's spawn or forkserver method"
        )


class Dialler:
    def __init__(self, options: Options) -> None:
        token = options.token
        if token is not None and not (isinstance(token, str) and re.fullmatch(r"[!-~]+", token.strip())):
            raise ConfigError("the token must be printable ASCII with no spaces, and not empty")
        self.metadata = (("authorization", f"Bearer {token.strip()}"),) if token else ()
        self._uses_tls = bool(options.tls or options.tls_ca or options.tls_cert or options.tls_key)
        if self._uses_tls:
            _check_pem(options)
        self._pem = [_read(file) for file in (options.tls_ca, options.tls_key, options.tls_cert)]

    def dial(self, name: HostPort, address: HostPort) -> grpc.Channel:
        """The certificate must be for `name`, whichever of its addresses this is."""
        global _dialled_in
        _dialled_in = os.getpid()
        options = (*_CHANNEL_OPTIONS, ("grpc.default_authority", str(name)))
        target = f"{'ipv6' if ':' in address.host else 'ipv4'}:{address}"
        if self._uses_tls:
            return grpc.secure_channel(target, grpc.ssl_channel_credentials(*self._pem), options)
        return grpc.insecure_channel(target, options)


def _read(file: File | None) -> bytes | None:
    return Path(file).read_bytes() if file else None


def _check_pem(options: Options) -> None:
    cert, key, ca = options.tls_cert, options.tls_key, options.tls_ca
    if bool(cert) != bool(key):
        raise ConfigError("a client certificate and its key go together: give both")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if ca:
            context.load_verify_locations(ca)
    except OSError:
        raise ConfigError(f"{ca} is missing, or holds no PEM certificate") from None
    try:
        if cert:
            context.load_cert_chain(cert, key, password="")
    except OSError:
        raise ConfigError(f"{cert} and {key} are not a PEM certificate and its unencrypted key") from None
