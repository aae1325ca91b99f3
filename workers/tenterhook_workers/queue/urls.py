"""From a URL to a pool of connections. arq's own settings mangle passwords and skip TLS host names."""

from collections.abc import Mapping
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from redis import RedisError
from redis.asyncio import ConnectionPool, Sentinel, SentinelConnectionPool
from redis.asyncio.connection import SSLConnection, parse_url

from tenterhook import ConfigError

_SCHEMES = ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel")
_SENTINEL_PORT = 26379
# No socket_timeout, which costs a task for each command: `Connection.operation` has the deadline.
# A batch is read in a few pieces, rather than 64 KiB at a time.
_SOCKET = {"socket_connect_timeout": 2.0, "socket_read_size": 2**20}
# Short, so that one frozen Sentinel leaves time to ask the next.
_SENTINEL_SOCKET = {"socket_timeout": 0.25, "socket_connect_timeout": 0.25}
_FORMS = "redis://HOST:PORT/DB, rediss://..., unix:///PATH or redis+sentinel://HOST:PORT,HOST:PORT/NAME"


def pool_for(url: str) -> ConnectionPool:
    """Connects to nothing yet."""
    try:
        scheme = urlsplit(url).scheme
        # An @ past the host means that a password's own / ? or # cut the URL short.
        if scheme not in _SCHEMES or (scheme != "unix" and url.count("@") > urlsplit(url).netloc.count("@")):
            raise ValueError
        if scheme == "unix" and urlsplit(url).netloc.rpartition("@")[2] not in ("", "localhost"):
            raise ValueError  # The same, or a path that lacks its third slash.
        pool = _sentinel_pool(url) if "+" in scheme else ConnectionPool(**_options(url))
        pool.make_connection()  # type: ignore[no-untyped-call]  # Refuses an unknown option now, not later.
    except (ValueError, TypeError, RedisError):
        # Neither the URL nor the error is quoted: both may hold the password.
        raise ConfigError(
            f"--redis is not a Redis URL, or has an unknown option. Use {_FORMS}, "
            "and percent-encode / ? # @ in a password"
        ) from None
    return pool


def pool_of_node(first: ConnectionPool, host: str, port: int) -> ConnectionPool:
    """For another node of the Cluster, with the credentials and TLS of the one that the URL names."""
    options = {key: value for key, value in first.connection_kwargs.items() if key != "path"}
    if first.connection_class is SSLConnection:
        # A node that gives only its address shares the certificate of the name in the URL, as hosted Clusters do.
        name = options["host"] if _is_address(host) and not _is_address(options["host"]) else host
        options |= {"connection_class": _NamedSSLConnection, "server_hostname": name}
    options.update(host=host, port=port)
    return ConnectionPool(**options)


def display(url: str) -> str:
    """Without credentials or options, so that it can be logged."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


class _NamedSSLConnection(SSLConnection):
    def __init__(self, server_hostname: str, **options: Any) -> None:
        super().__init__(**options)
        self._server_hostname = server_hostname

    def _connection_arguments(self) -> Mapping[str, Any]:
        return {**super()._connection_arguments(), "server_hostname": self._server_hostname}


def _is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


def _options(url: str) -> dict[str, Any]:
    parts = urlsplit(url)
    if parts.scheme != "unix":
        int(parts.path.strip("/") or 0)  # redis-py would take any other path for database 0.
    options: dict[str, Any] = {**_SOCKET, **parse_url(url)}
    if parts.scheme == "rediss":
        # Hosts document none, None and CERT_NONE.
        wanted = options["ssl_cert_reqs"] = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
        options["ssl_check_hostname"] = wanted != "none" and options.get("ssl_check_hostname", True)
        # Or redis-py would send no certificate from a file that holds its key too.
        options.setdefault("ssl_keyfile", options.get("ssl_certfile"))
    # A URL that is shared with an application may ask for text, or for RESP3, and we read replies as RESP2's bytes.
    return {**options, "decode_responses": False, "protocol": 2}


def _sentinel_pool(url: str) -> ConnectionPool:
    parts = urlsplit(url)
    credentials, at, hosts = parts.netloc.rpartition("@")
    name, _, db = parts.path.strip("/").partition("/")
    addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
    if not name or not all(address.hostname for address in addresses):
        raise ValueError
    options = _options(f"{parts.scheme.partition('+')[0]}://{credentials}{at}primary/{db}?{parts.query}")
    del options["host"]
    if options.pop("connection_class", None):
        options["ssl"] = True
    of_sentinels = {
        **_SENTINEL_SOCKET,
        **{key: value for key, value in options.items() if key.startswith("ssl")},
        "username": options.pop("sentinel_username", None),
        "password": options.pop("sentinel_password", None),
    }
    sentinels = [(address.hostname, address.port or _SENTINEL_PORT) for address in addresses]
    sentinel = Sentinel(sentinels, sentinel_kwargs=of_sentinels)  # type: ignore[no-untyped-call]
    return SentinelConnectionPool(name, sentinel, **options)  # type: ignore[no-untyped-call]
