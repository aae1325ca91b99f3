"""Putting a changed config file's policies in force, all at once, with no restart."""

import asyncio
import gc
import logging
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Protocol

from prometheus_client import CollectorRegistry, Counter, Gauge

from tenterhook import Hooks
from tenterhook._model.failures import describe
from tenterhook._registry.hook import Hook
from tenterhook.errors import ConfigError
from tenterhook.policies._shared import library
from tenterhook_service.config.lifespans import close_lifespans, open_lifespans
from tenterhook_service.config.policy_set import PolicySet, build_each, find_policy
from tenterhook_service.config.text_files import TextFile, read_text
from tenterhook_service.config.toml_file import read_policies, read_settings, settings_as_written
from tenterhook_service.process.sighup import on_hang_up
from tenterhook_workers.fleet.counters import SharedTallies
from tenterhook_workers.queue.store import Store

log = logging.getLogger("tenterhook")

# The file is read, not watched: that follows a swapped symlink and works on any file system.
_POLL_S = 0.5
# A change counts once it has held for this long, so that half a file is not put in force.
_SETTLE_S = 0.2
_BETWEEN_POLICIES_S = 0.002
# A replaced policy stays open for calls under way, and for pairs from front ends that get the file later.
_LINGER_S = 300.0
_CATCH_UP_S = 1.0


class Host(Protocol):
    """What runs the hooks: a front end or a worker."""

    def adopt(self, hooks: Hooks) -> None: ...
    def retire(self, hooks: list[Hook]) -> None: ...


class Reloader:
    def __init__(self, first: PolicySet, file: TextFile | None, store: Store, registry: CollectorRegistry) -> None:
        self._in_force, self._started_with = first, file
        self._tallies = SharedTallies(store)
        for hooks in (first.own, first.hooks):
            hooks._count_in(self._tallies)
        self._revision = Gauge("tenterhook_policy_revision_info", "The one in force.", ["revision"], registry=registry)
        self._failures = Counter("tenterhook_reload_failures", "Reloads that were refused.", registry=registry)
        self._open: list[AsyncExitStack] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._hung_up = asyncio.Event()
        on_hang_up(self._hung_up.set)
        self._show()

    @asynccontextmanager
    async def running(self, host: Host) -> AsyncIterator[None]:
        """Inside it, the lifespans are open, counters are shared and the file is followed."""
        file = self._started_with
        if file and file.path.is_file():
            _import_libraries()
        await self._catch_up()
        own = await open_lifespans([self._in_force.own])
        # All that exists by now lives on, and a collection that walked it would take a whole budget.
        gc.collect()
        gc.freeze()
        async with AsyncExitStack() as stack:
            stack.push_async_callback(close_lifespans, own)
            stack.push_async_callback(self._stop)
            self._open.append(await open_lifespans(self._in_force.parts))
            self._spawn(self._tallies.keep_in_step())
            if file and file.path.is_file():
                self._spawn(self._follow(file, host))
            yield

    async def _stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        while self._open:
            await close_lifespans(self._open.pop())
        await self._catch_up()

    async def _catch_up(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._tallies.catch_up(), _CATCH_UP_S)

    async def _follow(self, file: TextFile, host: Host) -> None:
        def read() -> tuple[str, str]:
            try:
                return read_text(file.path), ""
            except ConfigError as error:
                return "", str(error)

        seen = file.text, ""
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._hung_up.wait(), _POLL_S)
            reading = await asyncio.to_thread(read)
            if reading == seen and not self._hung_up.is_set():
                continue
            await asyncio.sleep(_SETTLE_S)
            if reading != await asyncio.to_thread(read):
                continue
            self._hung_up.clear()
            text, trouble = seen = reading
            try:
                if trouble or not text.strip():
                    raise ConfigError(trouble or f"{file.path}: it is empty; to remove every policy, leave a comment")
                await self._reload(TextFile(file.path, text), host)
            except Exception as error:
                self._failures.inc()
                cause = error if isinstance(error, ConfigError) else describe(error)
                log.error("not reloaded, so revision %s stays in force: %s", self._in_force.revision, cause)
            else:
                if settings_as_written(TextFile(file.path, text)) != settings_as_written(file):
                    log.warning("%s: only policies are reloaded; the other changes need a restart", file.path)

    async def _reload(self, file: TextFile, host: Host) -> None:
        read_settings(file, ())
        tables = read_policies(file)
        found = await asyncio.to_thread(lambda: [find_policy(table) for table in tables])
        # On the loop, in steps of a few ms. A thread would hold the interpreter's lock against every call instead.
        built = []
        for each in build_each(tables, found):
            built.append(each)
            await asyncio.sleep(_BETWEEN_POLICIES_S)
        new = self._in_force.with_policies(built)
        self._open.append(await open_lifespans(new.parts))
        old, self._in_force = self._in_force, new
        host.adopt(new.hooks)
        self._show()
        self._spawn(self._retire(old, self._open[-2], host))
        log.info("reloaded %s: revision %s is in force", file.path, new.revision)

    async def _retire(self, old: PolicySet, stack: AsyncExitStack, host: Host) -> None:
        hooks = [hook for part in old.parts for hook in part._hooks.values()]
        await asyncio.sleep(max([_LINGER_S, *(hook.timeout or 0 for hook in hooks)]))
        host.retire(hooks)
        self._open.remove(stack)
        await close_lifespans(stack)

    def _show(self) -> None:
        self._tallies.is_used = bool(self._in_force.hooks._counters)
        self._revision.clear()
        self._revision.labels(self._in_force.revision).set(1)

    def _spawn(self, job: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(job))
        task.add_done_callback(self._tasks.discard)


def _import_libraries() -> None:
    """Now, since a reload that adds the first policy to need one would stall calls for the import."""
    for module in ("re2", "urllib3", "cel_expr_python.cel", "cel_expr_python.ext.ext_strings"):
        library(module)
    library("cel_expr_python.cel").NewEnv().compile("true")
