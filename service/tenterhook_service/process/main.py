"""What a long-running process of either kind needs: logs, signals, a registry and a way out."""

import asyncio
import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

import uvloop
from prometheus_client import CollectorRegistry, ProcessCollector, disable_created_metrics

from tenterhook.host import run_loop
from tenterhook_service.config.settings import Settings
from tenterhook_service.process.logs import start_logging
from tenterhook_service.process.tracing import start_exporting

log = logging.getLogger("tenterhook")

# Past the grace, for the last settles, the lifespans and any child processes.
_CLOSING_S = 10.0
# The loop waits this long for a thread that computes, after each system call. Python's own 5 ms adds up to a budget.
_SWITCH_S = 0.0005

_sighup_listeners: list[Callable[[], None]] = []


def run_process(settings: Settings, main: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """Runs `main` with an event that SIGTERM or SIGINT sets. No hook can keep the process from ending."""
    start_logging(settings)
    start_exporting()
    keep_freed_memory()
    sys.setswitchinterval(_SWITCH_S)
    allowed_s = (settings.shutdown_delay_ms + settings.shutdown_grace_ms) / 1000 + _CLOSING_S
    loop, stop = uvloop.new_event_loop(), asyncio.Event()

    def on_signal(*_: object) -> None:
        loop.call_soon_threadsafe(stop.set)
        _exit_after(allowed_s, 1)

    # Not the loop's own handlers, which a hook that blocks the loop would keep from running.
    for each in (signal.SIGTERM, signal.SIGINT):
        signal.signal(each, on_signal)
    run_loop(loop, main(stop))
    # Python waits at exit for an executor's threads, and a hook may have left one hanging.
    _exit_after(2.0, 0)


def on_sighup(listener: Callable[[], None]) -> None:
    """For the rest of the process's life. A loop keeps one handler for a signal, and several parts need this one."""

    def tell_all() -> None:
        for each in _sighup_listeners:
            each()

    _sighup_listeners.append(listener)
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, tell_all)


async def unless_stopped(stop: asyncio.Event, job: Awaitable[None]) -> None:
    """Runs `job` until it ends or `stop` is set."""
    tasks: list[asyncio.Future[Any]] = [asyncio.ensure_future(stop.wait()), asyncio.ensure_future(job)]
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    for task in done:
        task.result()


def keep_freed_memory() -> None:
    """glibc hands a freed megabyte back to the system, and faulting it in again adds a quarter to a large call.

    Once it has freed one block of this size, it keeps twice as much: see M_MMAP_THRESHOLD in mallopt(3).
    """
    bytes(4 * 2**20)


def exit_stuck() -> None:
    """From another thread. Whatever runs this process then replaces it, and the event counts as its killer."""
    frame = sys._current_frames()[threading.main_thread().ident or 0]
    stack = [f"{each.f_code.co_filename}:{line} in {each.f_code.co_name}" for each, line in traceback.walk_stack(frame)]
    log.error("exiting, since a hook has blocked the event loop for eight leases:\n  at %s", "\n  at ".join(stack[:10]))
    os._exit(1)


def new_registry() -> CollectorRegistry:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    return registry


def _exit_after(seconds: float, status: int) -> None:
    def leave() -> None:
        if status:
            log.error("still not stopped after %.0f s; exiting now", seconds)
        sys.stdout.flush()
        os._exit(status)

    timer = threading.Timer(seconds, leave)
    timer.daemon = True
    timer.start()
