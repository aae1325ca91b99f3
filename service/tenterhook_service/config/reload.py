"""Putting a changed config file's policies in force, all at once, with no restart."""

import asyncio
import gc
import logging
import sys
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, Protocol

from prometheus_client import CollectorRegistry, Counter, Gauge

from tenterhook import ConfigError
from tenterhook.host import (
    HookSet,
    PolicySet,
    TextFile,
    as_config_error,
    build_each,
    describe,
    find_policy,
    import_libraries,
    import_prices,
    read_policies,
    read_text,
    settings_as_written,
)
from tenterhook_service.config.sources import read_settings

log = logging.getLogger("tenterhook")

# The file is read, not watched: that follows a swapped symlink and works on any file system.
_POLL_S = 0.5
# A change counts once it has held for this long, so that half a file is not put in force.
_SETTLE_S = 0.2
_BETWEEN_POLICIES_S = 0.002
_SWITCH_S = 0.00002
_MANY_ORGS = 500
# A replaced policy stays open for calls under way, and for pairs from front ends that get the file later.
_LINGER_S = 300.0


class Host(Protocol):
    """What runs the hooks: a front end or a worker."""

    async def adopt(self, hook_set: HookSet) -> None: ...
    async def retire(self, old: HookSet) -> None: ...
    async def close(self) -> None: ...


class Reloader:
    def __init__(self, first: PolicySet, file: TextFile | None, registry: CollectorRegistry) -> None:
        self.is_reloading = False
        self.reload_requested = asyncio.Event()
        """Set it to have the file read again, even if it has not changed."""
        self._in_force, self._started_with = first, file
        self._revision = Gauge("tenterhook_policy_revision_info", "The one in force.", ["revision"], registry=registry)
        self._failures = Counter("tenterhook_reload_failures", "Reloads that were refused.", registry=registry)
        self._tasks: set[asyncio.Task[None]] = set()

    async def hook_set(self) -> HookSet:
        return self._in_force.hook_set

    @asynccontextmanager
    async def running(self, host: Host) -> AsyncIterator[None]:
        """Inside it, the host has the hooks and the file is followed."""
        await self._put_in_force(self._in_force, host)
        if (file := self._started_with) and (file.path.is_file() or not file.path.exists()):
            import_libraries()  # Now, since a reload that first needs one would stall calls for the import.
            self._spawn(self._follow(file, host))
        # All that exists by now lives on, and a collection that walked it would take a whole budget.
        gc.collect()
        gc.freeze()
        try:
            yield
        finally:
            for task in self._tasks:
                task.cancel()
            await host.close()

    async def _follow(self, file: TextFile, host: Host) -> None:
        def read() -> tuple[str, str]:
            try:
                return read_text(file.path), ""
            except ConfigError as error:
                return "", str(error)

        seen, first_settings = (file.text, ""), _needing_a_restart(file)
        if not file.text and (first := read())[1]:
            log.info("there is no %s, so no policy is in force until there is one", file.path)
            seen = first
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.reload_requested.wait(), _POLL_S)
            reading = await asyncio.to_thread(read)
            if reading == seen and not self.reload_requested.is_set():
                continue
            await asyncio.sleep(_SETTLE_S)
            if reading != await asyncio.to_thread(read):
                continue
            self.reload_requested.clear()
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
                if _needing_a_restart(TextFile(file.path, text)) != first_settings:
                    log.warning("%s: only policies are reloaded; the other changes need a restart", file.path)

    async def _reload(self, file: TextFile, host: Host) -> None:
        old, built = self._in_force, []
        with self._delaying_no_call():
            steps = build_each(*await asyncio.to_thread(_read, file), old.hook_set.policies)
            # A policy's own code runs on the loop, as it does at start-up. Calls are served after each org.
            for each in steps:
                built += [each] if each else []
                await asyncio.sleep(_BETWEEN_POLICIES_S if each else 0)
            new = await asyncio.to_thread(old.with_policies, built, file)
            await self._put_in_force(new, host)
            if sum(policy.orgs for policy in new.hook_set.policies) > _MANY_ORGS:
                gc.collect(1)
                gc.freeze()  # As at start-up. Counting references still frees them when they are replaced.
        self._spawn(_retire_later(old, host))
        log.info("reloaded %s: revision %s is in force", file.path, self._in_force.revision)

    @contextmanager
    def _delaying_no_call(self) -> Iterator[None]:
        """A call needs the interpreter's lock dozens of times, so whoever has it must hand it over at once."""
        switch_s, self.is_reloading = sys.getswitchinterval(), True
        sys.setswitchinterval(_SWITCH_S)
        try:
            yield
        finally:
            self.is_reloading = False
            sys.setswitchinterval(switch_s)

    async def _put_in_force(self, new: PolicySet, host: Host) -> None:
        try:
            await host.adopt(new.hook_set)
        except Exception as error:
            raise as_config_error(error, "a lifespan") from None
        self._in_force = new
        self._revision.clear()
        self._revision.labels(new.revision).set(1)

    def _spawn(self, job: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(job))
        task.add_done_callback(self._tasks.discard)


class OnDemand:
    """The hooks in force, for a process that runs none: the parent of several front ends."""

    def __init__(self, first: PolicySet, file: TextFile | None) -> None:
        self._in_force, self._file, self._reading = first, file, asyncio.Lock()

    async def hook_set(self) -> HookSet:
        async with self._reading:
            with suppress(ConfigError):  # Its children refuse that file too, and say why.
                await asyncio.to_thread(self._follow)
        return self._in_force.hook_set

    def _follow(self) -> None:
        if not (self._file and self._file.path.is_file()):
            return
        if (text := read_text(self._file.path)) != self._file.text and text.strip():
            self._file = file = TextFile(self._file.path, text)
            built = filter(None, build_each(*_read(file), self._in_force.hook_set.policies))
            self._in_force = self._in_force.with_policies(list(built), file)


def _read(file: TextFile) -> tuple[list[Any], list[Any]]:
    """Its policies' tables, and their functions."""
    read_settings(file, ())
    tables = read_policies(file)
    if "dollars" in file.text.lower():  # Not at start-up, as the other libraries are: it is large.
        import_prices()
    return tables, [find_policy(table) for table in tables]


def _needing_a_restart(file: TextFile) -> dict[str, Any]:
    return {name: value for name, value in settings_as_written(file).items() if name != "known_orgs"}


async def _retire_later(old: PolicySet, host: Host) -> None:
    await asyncio.sleep(max([_LINGER_S, *(hook.timeout or 0 for part in old.parts for hook in part.hooks)]))
    await host.retire(old.hook_set)
