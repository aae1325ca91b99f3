"""What is checked of a Redis before it is trusted with events, and while it is used."""

import asyncio
import logging
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from itertools import count
from operator import methodcaller
from typing import Any

from redis import exceptions
from redis.asyncio import Redis
from redis.asyncio.sentinel import MasterNotFoundError

from tenterhook import ConfigError
from tenterhook_workers.queue.connection import Connection, RedisRefused, RedisUnavailable, Shard
from tenterhook_workers.queue.keys import FORMAT
from tenterhook_workers.queue.scripts import QUEUE_SCRIPTS
from tenterhook_workers.queue.shards import MAX_SHARDS, ON_A_CLUSTER, slot_of

log = logging.getLogger("tenterhook")

OLDEST_REDIS = 7
_TIMEOUT_S = 2.0
_WATCH_EVERY_S = 1.0
_UPGRADE_TIMEOUT_S = 120.0
_COVERAGE = "cluster-require-full-coverage"
_NOTHING_TO_UPGRADE, _BOTH_FORMATS = -1, -2
# Any other answer, such as BUSY, NOREPLICAS or a proxy's own, may tell of a state that passes.
_LASTING = ("DB index", "SELECT is not allowed", "unknown command", "WRONGTYPE", "DENIED")


async def refuse_unusable(connection: Connection) -> None:
    """Raises `ConfigError` for a Redis that we cannot use. Otherwise the connection then has its shards."""
    async with _asking(connection):
        info = await _info(connection.redis)
        if info.get("redis_mode", info.get("server_mode")) == "sentinel":
            raise ConfigError(f"{connection!r} is a Sentinel: use redis+sentinel://HOST:PORT/NAME")
        version = str(info.get("redis_version", OLDEST_REDIS))
        if int(version.partition(".")[0]) < OLDEST_REDIS:
            raise ConfigError(f"{connection!r} is version {version}; Tenterhook needs Redis 7 or later, or Valkey")
        if info.get("cluster_enabled"):
            await connection.nodes.learn(connection.redis)
            if not connection.nodes.is_cluster:
                raise RedisUnavailable(f"{connection!r} is a node of a Cluster that has no slots yet")
        elif not info:
            with suppress(exceptions.ResponseError):
                await connection.nodes.learn(connection.redis)
    expected = connection.shards_wanted or (ON_A_CLUSTER if connection.nodes.is_cluster else 1)
    try:
        stored, shards = [await _get(connection, key) for key in (connection.keys.format, connection.keys.shards)]
    except RedisUnavailable:
        if connection.nodes.is_cluster and await _some_shard_confirms(connection, expected):
            return
        raise
    if stored not in (None, b"1", b"%d" % FORMAT):
        raise ConfigError(
            f"{connection!r} holds data of format {stored.decode(errors='replace')[:20]!r} in namespace "
            f"{connection.keys.namespace!r}, which is newer than format {FORMAT}: upgrade Tenterhook"
        )
    _divide(connection, shards or b"%d" % (1 if await holds_format_1(connection) else expected))


async def holds_format_1(connection: Connection) -> bool:
    if connection.nodes.is_cluster:  # It never ran on one.
        return False
    async with _asking(connection):
        if (stored := await connection.redis.get(connection.keys.format)) is not None:
            return bool(stored == b"1")
        return bool(await connection.redis.type(replace(connection.keys, is_format_1=True).state) == b"hash")


async def prepare(connection: Connection) -> None:
    """For those who will write: also upgrades or marks the format, and warns of settings that can lose events."""
    await refuse_unusable(connection)
    if await holds_format_1(connection):
        await _upgrade(connection)
    if len(connection.shards_up) == len(connection.shards):  # Or else one of them has confirmed the number.
        await _mark(connection)
    connection.awaits_preflight = False
    await connection.ask_all(lambda shard: _check(shard, timeout_s=_TIMEOUT_S), connection.shards_up)
    if connection.redis.connection_pool.connection_kwargs.get("ssl_check_hostname") is False:
        log.warning("the URL of %r turns off a check of its certificate, so another host could pose as it", connection)
    servers = {f"the primary {shard.node}": shard.redis for shard in connection.shards_up if shard.node}
    await asyncio.gather(
        *(_warn(connection, *each) for each in (servers or {repr(connection): connection.redis}).items())
    )


async def keep_watching(connection: Connection) -> None:
    """Looks at one shard a second, in turn, and at any that is away: has it come back, or lost data?"""

    async def look_at(shard: Shard) -> None:
        await _check(shard, _WATCH_EVERY_S)
        if shard.loss_watch.has_untold_loss:
            try:
                await _mark(connection)
            except (ConfigError, RedisUnavailable) as error:
                log.error("%s", error)

    errors: dict[Shard, RedisUnavailable] = {}
    for turn in count():
        if not connection.awaits_preflight:
            shards, were_away = connection.shards, set(errors)
            troubled = (shard for shard in shards if shard.is_away or shard.loss_watch.has_untold_loss)
            _, errors = await connection.ask_all(look_at, {shards[turn % len(shards)], *were_away, *troubled})
            for shard in were_away | errors.keys():
                shard.report(errors.get(shard))
        await asyncio.sleep(_WATCH_EVERY_S)


async def _mark(connection: Connection) -> None:
    """Stores the format and the number of shards, unless they are there. Of two first users, one wins."""
    keys, shards = connection.keys, len(connection.shards)
    async with _asking(connection):
        with suppress(exceptions.OutOfMemoryError, exceptions.ReadOnlyError):
            await connection.nodes.call(slot_of(keys.format), lambda client: client.set(keys.format, FORMAT, nx=True))
            await connection.nodes.call(slot_of(keys.shards), lambda client: client.set(keys.shards, shards, nx=True))
    _divide(connection, await _get(connection, keys.shards) or b"%d" % shards)


async def _check(shard: Shard, timeout_s: float) -> None:
    """Whether it answers, and whether it has lost data since this process last looked."""
    watch = shard.loss_watch
    known = watch.known
    was_marked, accepted = await QUEUE_SCRIPTS.run(
        shard, "check", len(shard.connection.shards), int(watch.has_untold_loss), timeout_s=timeout_s
    )
    watch.told = known.losses
    watch.expect(watch.check(known, accepted=accepted, format=was_marked), "format", 1)


def _divide(connection: Connection, stored: bytes) -> None:
    holds = f"namespace {connection.keys.namespace!r} of {connection!r} holds a queue of"
    if not (stored.isdigit() and 0 < (shards := int(stored)) <= MAX_SHARDS):
        raise ConfigError(f"{holds} {stored.decode(errors='replace')[:20]!r} shards, which this release cannot run")
    if connection.shards_wanted not in (None, shards):
        raise ConfigError(
            f"{holds} {shards} shard(s), but --shards is {connection.shards_wanted}. Sessions would change shards, "
            "and events be left behind: leave --shards out, or see `tenterhook move` to change the number"
        )
    if shards != len(connection.shards):
        connection.divide(shards)


async def _some_shard_confirms(connection: Connection, shards: int) -> bool:
    """Each shard knows how many there are, so that a process can start while the node with that key is away."""
    if shards != len(connection.shards):
        connection.divide(shards)

    marks, _ = await connection.ask_all(
        lambda shard: shard.call(methodcaller("hget", shard.keys.state, "shards"), _TIMEOUT_S)
    )
    return b"%d" % shards in marks.values()


async def _get(connection: Connection, key: str) -> bytes | None:
    async with _asking(connection):
        value: bytes | None = await connection.nodes.call(slot_of(key), lambda client: client.get(key))
    return value


async def _warn(connection: Connection, name: str, server: Redis) -> None:
    with suppress(RedisUnavailable):
        async with connection.operation(_TIMEOUT_S):
            if not (info := await _info(server)):
                log.warning("%s does not allow INFO, so its eviction policy, persistence and memory go unchecked", name)
                return
            if risk := eviction_risk(info.get("maxmemory_policy", "")):
                log.warning("%s %s", name, risk)
            if not info.get("aof_enabled"):
                log.warning("%s has no append-only file, so a crash loses accepted events. Set appendonly yes", name)
            may_ask = not server.connection_pool.connection_kwargs.get("username")  # CONFIG would show passwords.
            if info.get("cluster_enabled") and may_ask and (await server.config_get(_COVERAGE)).get(_COVERAGE) == "yes":
                log.warning("%s stops serving whenever any other primary is away. Set %s no", name, _COVERAGE)


def eviction_risk(policy: str) -> str | None:
    """The end of a sentence about a Redis with this maxmemory-policy. Counters expire, so volatile-* takes them."""
    at_risk = {"allkeys": "accepted events", "volatile": "the totals of quotas and other counters"}
    what = at_risk.get(policy.partition("-")[0])
    return what and f"may evict {what}: its maxmemory-policy is {policy}. Set it to noeviction"


async def _upgrade(connection: Connection) -> None:
    keys = connection.keys
    arguments = replace(keys, is_format_1=True).prefix, keys.format, keys.shards
    events = await QUEUE_SCRIPTS.run(connection.shards[0], "upgrade", *arguments, timeout_s=_UPGRADE_TIMEOUT_S)
    if events == _BOTH_FORMATS:
        raise ConfigError(
            f"{connection!r} holds queues of both format 1 and format 2 in namespace {keys.namespace!r}: drain the "
            f"first with the release that wrote it, stop that release, and set the key {keys.format} to 2"
        )
    if events != _NOTHING_TO_UPGRADE:
        log.warning(
            "upgraded %d queued events in %r to format 2: stop any process of an older release", events, connection
        )


async def _info(server: Redis) -> dict[str, Any]:
    """Empty if an ACL forbids it, or the command has been renamed."""
    try:
        return dict(await server.info())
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
