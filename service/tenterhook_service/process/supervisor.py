"""`--processes N`: children that each run this same command, replaced when they die and reported on as one."""

import asyncio
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
from prometheus_client.registry import Collector

from tenterhook import TenterhookError
from tenterhook_service.config.settings import Settings
from tenterhook_service.process.children import TENTERHOOK, Child
from tenterhook_service.process.main import on_sighup
from tenterhook_service.process.merged_metrics import MergedMetrics

_ASK_TIMEOUT_S = 2.0
_WATCH_EVERY_S = 0.25
# What a child counted since it was last read dies with it, so it is read now and then even if nobody scrapes.
_WATCHES_BETWEEN_READS = 20


class Supervisor:
    def __init__(self, children: list[tuple[Child, aiohttp.ClientSession]], stop: asyncio.Event) -> None:
        self._children = children
        self._stop = stop
        self._metrics = MergedMetrics()
        self._reading = asyncio.Lock()

    async def metrics(self) -> Collector:
        async def read(child: Child, session: aiohttp.ClientSession) -> None:
            life = child.life
            if (text := await _ask(session, "/metrics")) and life == child.life:
                self._metrics.update(life, text)

        async with self._reading:  # Or an older reading could follow a newer one, and look like a reset.
            await asyncio.gather(*(read(*each) for each in self._children))
        return self._metrics

    async def is_ready(self) -> bool:
        return not self._stop.is_set() and any(await self._readiness())

    async def until_all_are_ready(self) -> None:
        """A child that ends before then has a mistake that another would have too."""
        while not (self._stop.is_set() or all(await self._readiness())):
            if any(child.exit_status is not None for child, _ in self._children):
                raise TenterhookError("a child process could not start: see its message above")
            await asyncio.sleep(0.05)

    async def until_stopped(self) -> None:
        watches = 0
        while not self._stop.is_set():
            await asyncio.sleep(_WATCH_EVERY_S)
            if (watches := watches + 1) % _WATCHES_BETWEEN_READS == 0:
                await self.metrics()
            for child, _ in self._children:
                life = child.life
                if not self._stop.is_set() and await child.replace_if_ended("a child process"):
                    self._metrics.retire(life)

    def send_sighup(self) -> None:
        for child, _ in self._children:
            child.send_sighup()

    async def _readiness(self) -> list[str | None]:
        return await asyncio.gather(*(_ask(session, "/readyz") for _, session in self._children))


@asynccontextmanager
async def supervising(settings: Settings, stop: asyncio.Event, flags: Sequence[str] = ()) -> AsyncIterator[Supervisor]:
    """`flags` come after those that this process was given, and so win."""
    allowed_s = (settings.shutdown_delay_ms + settings.shutdown_grace_ms) / 1000 + 5
    children: list[tuple[Child, aiohttp.ClientSession]] = []
    async with AsyncExitStack() as stack:
        # Not TMPDIR, which can be too long for a socket's path.
        directory = Path(stack.enter_context(TemporaryDirectory(prefix="tenterhook-", dir="/tmp")))
        for number in range(settings.processes):
            socket = str(directory / str(number))
            session = aiohttp.ClientSession(
                "http://child", connector=aiohttp.UnixConnector(socket), timeout=aiohttp.ClientTimeout(_ASK_TIMEOUT_S)
            )
            await stack.enter_async_context(session)
            command = [*TENTERHOOK, *sys.argv[1:], *flags, "--processes", "1", "--report-to", socket]
            children.append((Child(command), session))
        supervisor = Supervisor(children, stop)
        on_sighup(supervisor.send_sighup)
        try:
            yield supervisor
        finally:
            await asyncio.gather(*(child.stop(allowed_s) for child, _ in children))


async def _ask(session: aiohttp.ClientSession, path: str) -> str | None:
    try:
        async with session.get(path, raise_for_status=True) as response:
            return await response.text()
    except (aiohttp.ClientError, OSError):
        return None
