"""SIGHUP. A loop keeps one handler for a signal, and several parts of a process need this one."""

import asyncio
import signal
from collections.abc import Callable

_listeners: list[Callable[[], None]] = []


def on_sighup(listener: Callable[[], None]) -> None:
    """For the rest of the process's life."""
    _listeners.append(listener)
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, _tell_all)


def _tell_all() -> None:
    for listener in _listeners:
        listener()
