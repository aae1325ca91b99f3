"""Child processes that end with this one, however it ends."""

import asyncio
import logging
import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from time import monotonic
from typing import Any

from tenterhook_service.config.settings import SETTINGS, variable_of

log = logging.getLogger("tenterhook")

# The shell waits on a pipe from us, which closes even on SIGKILL, and then ends the child.
_TETHER = """
trap '' HUP
exec 3<&0
"$@" </dev/null 3<&- & child=$!
{ read -r _ <&3; kill "$child"; } 2>/dev/null & watcher=$!
wait "$child" 2>/dev/null; status=$?
kill "$watcher" 2>/dev/null; wait "$watcher" 2>/dev/null
exit "$status"
"""
_RESTART_AFTER_S = 1.0

TENTERHOOK = (sys.executable, "-P", "-m", "tenterhook_service")


class Child:
    """In a session of its own, so that Ctrl-C reaches only us and we choose the order of stopping."""

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        self._command, self._options = command, options
        self.start()

    def start(self) -> None:
        self.life = object()
        """Differs each time that it is started."""
        self._started_at = monotonic()
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _TETHER, "tenterhook", *self._command],
            stdin=subprocess.PIPE,
            start_new_session=True,
            **self._options,
        )

    @property
    def exit_status(self) -> int | None:
        return self._process.poll()

    def send_sighup(self) -> None:
        """Sends it SIGHUP, which the shell ignores."""
        if self.exit_status is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGHUP)

    async def replace_if_ended(self, name: str) -> bool:
        """At most once a second, in case it ends at once each time."""
        if self.exit_status is None or monotonic() < self._started_at + _RESTART_AFTER_S:
            return False
        log.warning("%s ended with status %d; starting another", name, self.exit_status)
        await self.stop()
        self.start()
        return True

    async def stop(self, allowed_s: float = 20.0) -> None:
        process = self._process
        assert process.stdin
        process.stdin.close()
        try:
            await asyncio.to_thread(process.wait, allowed_s)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@asynccontextmanager
async def kept_running(name: str, child: Child, stop_allowed_s: float = 20.0) -> AsyncIterator[None]:
    async def watch() -> None:
        while True:
            await asyncio.sleep(_RESTART_AFTER_S)
            await child.replace_if_ended(name)

    watcher = asyncio.create_task(watch())
    try:
        yield
    finally:
        watcher.cancel()
        await child.stop(stop_allowed_s)


def environment(changes: Mapping[str, str]) -> dict[str, str]:
    """Ours, but with only these settings, so that a child inherits none by accident."""
    ours = {variable_of(name) for name in (*SETTINGS, "config")}
    inherited = {key: value for key, value in os.environ.items() if key not in ours}
    return {**inherited, variable_of("config"): os.devnull, **{variable_of(k): v for k, v in changes.items()}}
