"""One namespace on one Redis or Cluster: its shards, a deadline on every operation, and errors that are safe to log."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from operator import methodcaller
from typing import TypeVar

from redis import exceptions
from redis.asyncio import Redis
from redis.asyncio.sentinel import MasterNotFoundError

from tenterhook import ConfigError, TenterhookError
from tenterhook_workers.queue.keys import Keys
from tenterhook_workers.queue.losses import LossWatch
from tenterhook_workers.queue.nodes import Nodes
from tenterhook_workers.queue.shards import number_of, slot_of, tag_of
from tenterhook_workers.queue.urls import display

log = logging.getLogger("tenterhook")

T = TypeVar("T")

TIMEOUT_S = 5.0
_PAGE = 500


class RedisUnavailable(TenterhookError):
    """The operation failed, or may have. A Redis error's own text can hold a payload, so it is left out."""


class RedisFull(RedisUnavailable):
    """Redis is at `maxmemory`."""


class RedisRefused(RedisUnavailable):
    """Credentials, permissions or certificates are wrong, which waiting will not mend."""


class _Place:
    """What is talked to. Its `repr` is how errors name it."""

    _trouble = ""

    @asynccontextmanager
    async def operation(self, timeout_s: float = TIMEOUT_S) -> AsyncIterator[asyncio.Timeout]:
        """One deadline around everything inside, connecting included."""
        try:
            async with asyncio.timeout(timeout_s) as deadline:
                yield deadline
        except (exceptions.RedisError, OSError) as error:
            if isinstance(error, exceptions.ReadOnlyError):
                await self.reconnect()
            raise self._explained(error) from None
        except RuntimeError as error:
            # uvloop's answer to a write on a connection that has just been cut, which redis-py lets through.
            if "the handler is closed" not in str(error):
                raise
            raise self._explained(ConnectionError()) from None

    @property
    def redis(self) -> Redis:
        raise NotImplementedError

    async def reconnect(self) -> None:
        """Drops idle connections, which may still lead to a demoted primary."""
        with suppress(exceptions.RedisError, OSError):
            async with asyncio.timeout(0.05):
                await self.redis.connection_pool.disconnect(inuse_connections=False)

    def report(self, error: RedisUnavailable | None) -> None:
        """Logs when it goes away and when it is back, not every failure between."""
        trouble = str(error or "")
        if trouble and trouble != self._trouble:
            log.warning("%s; trying again until it works", trouble)
        elif self._trouble and not trouble:
            log.info("%r works again", self)
        self._trouble = trouble

    def _explained(self, error: Exception) -> RedisUnavailable:
        if isinstance(error, exceptions.OutOfMemoryError):
            return RedisFull(f"{self!r} is at maxmemory")
        if isinstance(error, exceptions.AuthenticationError):
            return RedisRefused(f"{self!r} refused the user name or password")
        if isinstance(error, exceptions.NoPermissionError) or "ACL failure" in str(error):
            return RedisRefused(f"{self!r} does not let this user run a command: see docs/redis.md for an ACL")
        if isinstance(error.__context__, ssl.SSLCertVerificationError):
            return RedisRefused(f"{self!r} has a certificate that fails: {error.__context__.verify_message}")
        if isinstance(error, MasterNotFoundError):
            return RedisUnavailable(f"no Sentinel of {self!r} names a primary")
        if isinstance(error, TimeoutError | exceptions.TimeoutError):
            return RedisUnavailable(f"{self!r} did not answer in time")
        if isinstance(error, exceptions.ConnectionError | OSError):
            return RedisUnavailable(f"{self!r} cannot be reached")
        if str(error).startswith("CLUSTERDOWN"):
            return RedisUnavailable(f"{self!r} says that the Cluster is down")
        return RedisUnavailable(f"{self!r} answered with {type(error).__name__}")


class Connection(_Place):
    """Belongs to the event loop that first uses it. It has one shard until the preflight finds how many there are."""

    def __init__(self, url: str, keys: Keys, shards_wanted: int | None = None) -> None:
        self.url, self.keys, self.shards_wanted = url, keys, shards_wanted
        self.nodes = Nodes(url)
        self.is_closed = False
        self.awaits_preflight = False
        """While it does, no script runs: what it wrote could be in the way of an upgrade, or in the wrong shard."""
        self.divide(1)

    def __repr__(self) -> str:
        return f"Redis at {display(self.url)}"

    @property
    def redis(self) -> Redis:
        """The server that the URL names, which may hold none of our keys."""
        return self.nodes.first

    def divide(self, shards: int) -> None:
        self.shards = [Shard(self, number, replace(self.keys, tag=tag_of(number, shards))) for number in range(shards)]

    def shard_of(self, *names: str) -> "Shard":
        """A session's is that of its org and its id."""
        shards = self.shards
        return shards[0] if len(shards) == 1 else shards[number_of(len(shards), *names)]

    @property
    def shards_up(self) -> list["Shard"]:
        """Those that are not away, or all if none is left."""
        return [shard for shard in self.shards if not shard.is_away] or self.shards

    def nearest_up(self, to: "Shard | None" = None) -> "Shard":
        """That shard, by default the first, or else the next that is not away. For what can start again elsewhere."""
        first = to.number if to else 0
        in_order = self.shards[first:] + self.shards[:first]
        return next((shard for shard in in_order if not shard.is_away), in_order[0])

    async def ask_all(
        self, ask: Callable[["Shard"], Awaitable[T]], shards: Iterable["Shard"] | None = None
    ) -> tuple[dict["Shard", T], dict["Shard", RedisUnavailable]]:
        """All at once. Returns the answers, and why the other shards gave none."""
        answers: dict[Shard, T] = {}
        errors: dict[Shard, RedisUnavailable] = {}

        async def ask_one(shard: Shard) -> None:
            try:
                answers[shard] = await ask(shard)
            except RedisUnavailable as error:
                errors[shard] = error

        await asyncio.gather(*map(ask_one, self.shards if shards is None else shards))
        return answers, errors

    async def from_all(self, ask: Callable[["Shard"], Awaitable[T]]) -> list[T]:
        """It raises if any shard gives no answer, once the others have given theirs."""
        answers, errors = await self.ask_all(ask)
        raise_any(errors)
        return list(answers.values())

    async def from_any(
        self, ask: Callable[["Shard"], Awaitable[T]], shards: Iterable["Shard"] | None = None
    ) -> tuple[dict["Shard", T], dict["Shard", RedisUnavailable]]:
        """As `ask_all`, but it raises if no shard answers."""
        answers, errors = await self.ask_all(ask, shards)
        if not answers:
            raise_any(errors)
        return answers, errors

    def copy(self) -> "Connection":
        """For another event loop."""
        copy = Connection(self.url, self.keys)
        copy.nodes.copy_from(self.nodes)
        copy.shards = [Shard(copy, shard.number, shard.keys) for shard in self.shards]
        return copy

    async def close(self) -> None:
        self.is_closed = True
        with suppress(RedisUnavailable):
            async with self.operation(0.5):
                await self.nodes.close()


class Shard(_Place):
    def __init__(self, connection: Connection, number: int, keys: Keys) -> None:
        self.connection, self.number, self.keys = connection, number, keys
        self.slot = slot_of(keys.prefix)
        self.loss_watch = LossWatch(self)
        self.is_away = False
        """Whether the last call failed."""

    def __repr__(self) -> str:
        if len(self.connection.shards) == 1:
            return repr(self.connection)
        return f"shard {self.number} ({f'on {self.node}' if self.node else repr(self.connection)})"

    @property
    def node(self) -> str | None:
        """The address of its primary, in a Cluster."""
        node = self.connection.nodes.owner(self.slot)
        return node and f"{node[0]}:{node[1]}"

    @property
    def redis(self) -> Redis:
        """Where it was last found. `call` also follows it."""
        return self.connection.nodes.client_for(self.slot)

    async def call(self, command: Callable[[Redis], Awaitable[T]], timeout_s: float = TIMEOUT_S) -> T:
        nodes = self.connection.nodes
        try:
            async with self.operation(timeout_s):
                if self.is_away:
                    await nodes.refresh(avoiding=self.slot)
                answer = await nodes.call(self.slot, command)
        except RedisUnavailable as error:
            self.is_away = not isinstance(error, RedisFull)
            raise
        self.is_away = False
        return answer

    async def scan_hash(self, name: str) -> AsyncIterator[tuple[bytes, bytes]]:
        """Of its key with this name: a page at a time, each with its own deadline. A field may come twice."""
        cursor = None
        while cursor != 0:
            cursor, page = await self.call(methodcaller("hscan", self.keys.prefix + name, cursor or 0, count=_PAGE))
            for item in page.items():
                yield item

    def share_of(self, bound: int, flag: str) -> int:
        """The shares add up to the bound exactly. That of 0, which means no limit, is 0."""
        shards = len(self.connection.shards)
        if 0 < bound < shards:
            raise ConfigError(f"{flag} is {bound}, too few to share between {shards} shards: make it {shards} or more")
        return bound // shards + (self.number < bound % shards)


def raise_any(errors: dict[Shard, RedisUnavailable]) -> None:
    """The error of the first of these shards, which also names the others."""
    if errors:
        first, *others = sorted(errors, key=lambda shard: shard.number)
        also = f"; also away: shard {', '.join(str(shard.number) for shard in others)}" if others else ""
        raise type(errors[first])(f"{errors[first]}{also}")
