"""The Redis form of rates, which all workers share."""

import asyncio

from tenterhook.host import Rates
from tenterhook_workers.fleet.scripts import FLEET_SCRIPTS
from tenterhook_workers.queue.connection import Connection, RedisUnavailable

_RETRY_S = 0.25


class SharedRates(Rates):
    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection

    async def reserve(self, name: str, seconds: float) -> float:
        """While Redis is away it waits, since no worker can know what the others are running."""
        times_us = round(seconds * 1e6), round(self.CATCH_UP_S * 1e6)
        while True:
            try:
                return int(await FLEET_SCRIPTS.run(self._connection, "reserve", name, *times_us)) / 1e6
            except RedisUnavailable:
                await asyncio.sleep(_RETRY_S)
