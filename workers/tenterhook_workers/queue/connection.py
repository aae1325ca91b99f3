"""One namespace on one Redis: a deadline on every operation, and errors that are safe to log."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from redis import exceptions
from redis.asyncio import Redis
from redis.asyncio.sentinel import MasterNotFoundError

from tenterhook import TenterhookError
from tenterhook_workers.queue.keys import Keys
from tenterhook_workers.queue.losses import LossWatch
from tenterhook_workers.queue.urls import display, pool_for

log = logging.getLogger("tenterhook")

TIMEOUT_S = 5.0


class RedisUnavailable(TenterhookError):
    """The operation failed, or may have. A Redis error's own text can hold a payload, so it is left out."""


class RedisFull(RedisUnavailable):
    """Redis is at `maxmemory`."""


class RedisRefused(RedisUnavailable):
    """Credentials, permissions or certificates are wrong, which waiting will not mend."""


class Connection:
    """Belongs to the event loop that first uses it."""

    def __init__(self, url: str, keys: Keys) -> None:
        self.url = url
        self.keys = keys
        self.redis = Redis(connection_pool=pool_for(url))
        self.loss_watch = LossWatch(repr(self))
        self.awaits_preflight = False
        """While it does, no script runs: what it wrote could be in the way of an upgrade."""
        self._trouble = ""

    def __repr__(self) -> str:
        return f"Redis at {display(self.url)}"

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

    async def reconnect(self) -> None:
        """Drops idle connections, which may still lead to a demoted primary."""
        with suppress(exceptions.RedisError, OSError):
            async with asyncio.timeout(0.05):
                await self.redis.connection_pool.disconnect(inuse_connections=False)

    def report(self, error: RedisUnavailable | None) -> None:
        """Logs when Redis goes away and when it is back, not every failure between."""
        trouble = str(error or "")
        if trouble and trouble != self._trouble:
            log.warning("%s; trying again until it works", trouble)
        elif self._trouble and not trouble:
            log.info("%r works again", self)
        self._trouble = trouble

    async def close(self) -> None:
        with suppress(RedisUnavailable):
            async with self.operation(0.5):
                await self.redis.aclose(close_connection_pool=True)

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
        return RedisUnavailable(f"{self!r} answered with {type(error).__name__}")
