"""Running the Lua that is kept in a directory."""

from pathlib import Path
from typing import Any

from redis.asyncio import Redis
from redis.commands.core import AsyncScript

from tenterhook_workers.queue.connection import TIMEOUT_S, Connection, RedisUnavailable

QUEUE_LUA = Path(__file__).with_name("lua")


class Scripts:
    """Those of the last directory. Each gets the common.lua of every directory, after the line with its flags."""

    def __init__(self, *directories: Path) -> None:
        common = b"".join((directory / "common.lua").read_bytes() for directory in directories)
        self._scripts = {
            path.stem: AsyncScript(None, path.read_bytes().replace(b"\n", b"\n%b\n" % common, 1))  # type: ignore[arg-type]
            for path in directories[-1].glob("*.lua")
        }

    async def run(self, connection: Connection, name: str, *args: Any, timeout_s: float = TIMEOUT_S) -> Any:
        """Never retried: a call that failed may still have run."""
        async with connection.operation(timeout_s):
            return await self.run_on(connection.redis, connection, name, *args)

    async def run_on(self, client: Redis, connection: Connection, name: str, *args: Any) -> Any:
        """For use inside `Connection.operation`."""
        if connection.awaits_preflight and name != "upgrade":
            raise RedisUnavailable(f"{connection!r} cannot be reached")
        return await self._scripts[name](args=(connection.keys.prefix, *args), client=client)


QUEUE_SCRIPTS = Scripts(QUEUE_LUA)
