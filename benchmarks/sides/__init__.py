"""Tenterhook and its baselines, as a measure drives them. The programs that they run are in `programs`."""

from typing import NamedTuple, Protocol

from benchmarks.harness.processes import Bench, Process


class Server(NamedTuple):
    process: Process
    target: str

    @classmethod
    def once_ready(cls, baseline: Process) -> "Server":
        return cls(baseline, baseline.logged(r"ready on (\S+)\n")[1])


class Queue(Protocol):
    """What it takes to join the drain."""

    def fill(self, bench: Bench, events: int) -> None:
        """Stores that many of `events.tool_result`, numbered from 0."""

    def worker(self, bench: Bench, events: int) -> Process:
        """Starts one, whose hook gives each payload to a `Tally` that expects this many."""

    def producer(self, bench: Bench, events: int) -> Process:
        """Starts one, which sends that many and logs the time when it `began`."""

    def unfinished(self, bench: Bench) -> int: ...


class ServedQueue(Queue, Protocol):
    def front_end(self, bench: Bench) -> Server:
        """Starts a server whose `FireHookAsync` puts events on this queue."""
