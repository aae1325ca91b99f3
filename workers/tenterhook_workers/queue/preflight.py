"""What is checked of a Redis before it is trusted with events."""

import logging
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

from redis import exceptions
from redis.asyncio.sentinel import MasterNotFoundError

from tenterhook import ConfigError
from tenterhook_workers.queue.connection import Connection, RedisRefused, RedisUnavailable
from tenterhook_workers.queue.keys import FORMAT, SHARDS
from tenterhook_workers.queue.scripts import QUEUE_SCRIPTS

log = logging.getLogger("tenterhook")

OLDEST_REDIS = 7
_TIMEOUT_S = 2.0
_UPGRADE_TIMEOUT_S = 120.0
_NOTHING_TO_UPGRADE, _BOTH_FORMATS = -1, -2
# Any other answer, such as BUSY, NOREPLICAS or a proxy's own, may tell of a state that passes.
_LASTING = ("DB index", "SELECT is not allowed", "unknown command", "WRONGTYPE", "DENIED")


async def refuse_unusable(connection: Connection) -> dict[str, Any]:
    """Raises `ConfigError` for a Redis that we cannot use. Returns its INFO, if this user may read that."""
    async with _asking(connection):
        info = await _info(connection)
        if info.get("cluster_enabled"):
            raise ConfigError(f"{connection!r} is a Redis Cluster, which is not supported: use one primary or Sentinel")
        if info.get("redis_mode", info.get("server_mode")) == "sentinel":
            raise ConfigError(f"{connection!r} is a Sentinel: use redis+sentinel://HOST:PORT/NAME")
        version = str(info.get("redis_version", OLDEST_REDIS))
        if int(version.partition(".")[0]) < OLDEST_REDIS:
            raise ConfigError(f"{connection!r} is version {version}; Tenterhook needs Redis 7 or later, or Valkey")
        stored, shards = [await connection.redis.get(key) for key in (connection.keys.format, connection.keys.shards)]
    if stored not in (None, b"1", b"%d" % FORMAT):
        raise ConfigError(
            f"{connection!r} holds data of format {stored.decode(errors='replace')[:20]!r} in namespace "
            f"{connection.keys.namespace!r}, which is newer than format {FORMAT}: upgrade Tenterhook"
        )
    if shards not in (None, b"%d" % SHARDS):
        raise ConfigError(
            f"{connection!r} holds a queue of {shards.decode(errors='replace')[:20]!r} shards in namespace "
            f"{connection.keys.namespace!r}, and this release runs only one: upgrade Tenterhook"
        )
    return info


async def holds_format_1(connection: Connection) -> bool:
    async with _asking(connection):
        if (stored := await connection.redis.get(connection.keys.format)) is not None:
            return bool(stored == b"1")
        return bool(await connection.redis.type(replace(connection.keys, is_format_1=True).state) == b"hash")


async def prepare(connection: Connection) -> None:
    """For those who will write: also upgrades or marks the format, and warns of settings that can lose events."""
    info = await refuse_unusable(connection)
    if await holds_format_1(connection):
        await _upgrade(connection)
    connection.awaits_preflight = False
    async with _asking(connection):
        with suppress(exceptions.OutOfMemoryError, exceptions.ReadOnlyError):
            await connection.redis.set(connection.keys.format, FORMAT, nx=True)
            await connection.redis.set(connection.keys.shards, SHARDS, nx=True)
    if connection.redis.connection_pool.connection_kwargs.get("ssl_check_hostname") is False:
        log.warning("the URL of %r turns off a check of its certificate, so another host could pose as it", connection)
    if not info:
        log.warning("%r does not allow INFO, so its eviction policy, persistence and memory go unchecked", connection)
        return
    if risk := eviction_risk(info.get("maxmemory_policy", "")):
        log.warning("%r %s", connection, risk)
    if not info.get("aof_enabled"):
        log.warning("%r has no append-only file, so a crash loses accepted events. Set appendonly yes", connection)


def eviction_risk(policy: str) -> str | None:
    """The end of a sentence about a Redis with this maxmemory-policy. Counters expire, so volatile-* takes them."""
    at_risk = {"allkeys": "accepted events", "volatile": "the totals of quotas and other counters"}
    what = at_risk.get(policy.partition("-")[0])
    return what and f"may evict {what}: its maxmemory-policy is {policy}. Set it to noeviction"


async def _upgrade(connection: Connection) -> None:
    keys = connection.keys
    arguments = replace(keys, is_format_1=True).prefix, keys.format, keys.shards
    events = await QUEUE_SCRIPTS.run(connection, "upgrade", *arguments, timeout_s=_UPGRADE_TIMEOUT_S)
    if events == _BOTH_FORMATS:
        raise ConfigError(
            f"{connection!r} holds queues of both format 1 and format 2 in namespace {keys.namespace!r}: drain the "
            f"first with the release that wrote it, stop that release, and set the key {keys.format} to 2"
        )
    if events != _NOTHING_TO_UPGRADE:
        log.warning(
            "upgraded %d queued events in %r to format 2: stop any process of an older release", events, connection
        )


async def _info(connection: Connection) -> dict[str, Any]:
    """Empty if an ACL forbids it, or the command has been renamed."""
    try:
        return dict(await connection.redis.info())
    except exceptions.ResponseError as error:
        if isinstance(error, exceptions.NoPermissionError) or str(error).startswith("unknown command"):
            return {}
        raise


@asynccontextmanager
async def _asking(connection: Connection) -> AsyncIterator[None]:
    """An operation that holds no payload, so its errors can say more than `Connection` may."""
    async with connection.operation(_TIMEOUT_S):
        try:
            yield
        except exceptions.RedisError as error:
            if explained := _explained(connection, error):
                raise explained from None
            raise


def _explained(connection: Connection, error: exceptions.RedisError) -> RedisUnavailable | None:
    text, cause = str(error), error.__context__
    if type(error) in (exceptions.ResponseError, exceptions.BusyLoadingError):
        # What follows an unknown command is its arguments, and those of AUTH are the password.
        answer = text.partition(", with args")[0][:200]
        return (RedisRefused if text.startswith(_LASTING) else RedisUnavailable)(f"{connection!r} answered: {answer}")
    if isinstance(error, MasterNotFoundError) and "AuthenticationError" in text:
        return RedisRefused(f"a Sentinel of {connection!r} refused the sentinel_username or sentinel_password")
    if isinstance(cause, FileNotFoundError) and connection.url.startswith("rediss"):
        return RedisRefused(f"a certificate or key file that the URL of {connection!r} names does not exist")
    if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLCertVerificationError):
        return RedisUnavailable(f"TLS with {connection!r} failed: {cause.reason or 'a file in its URL is not PEM'}")
    # Redis sends its reason and hangs up, and we may be writing by then.
    if isinstance(cause, ConnectionResetError | BrokenPipeError) or re.search("closed by server|max number", text):
        return RedisUnavailable(
            f"{connection!r} hung up: check TLS, client certificates, protected mode and maxclients"
        )
    return None
