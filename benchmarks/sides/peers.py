"""taskiq, dramatiq and saq, each with one job for each event."""

from dataclasses import dataclass
from functools import cache

from benchmarks.harness import tally
from benchmarks.harness.processes import ROOT, Bench, Process, install

_REQUIREMENTS = ROOT / "benchmarks" / "peers.txt"


@dataclass(frozen=True)
class Peer:
    name: str
    at_once: int

    def __str__(self) -> str:
        return f"{self.at_once} at once"

    def worker(self, bench: Bench, events: int) -> Process:
        process = bench.start(self.name, self._command("work", bench), tally.expecting(events))
        process.logged("worker ready")
        return process

    def producer(self, bench: Bench, events: int) -> Process:
        return bench.start(f"{self.name}-producer", [*self._command("send", bench), str(events)])

    def fill(self, bench: Bench, events: int) -> None:
        self.producer(bench, events).logged("all sent")

    def unfinished(self, bench: Bench) -> int:
        if self.name == "dramatiq":
            return bench.redis.hlen("dramatiq:default.msgs")
        if self.name == "saq":
            return bench.redis.zcard("saq:default:incomplete")
        (group,) = bench.redis.xinfo_groups("taskiq")
        return group["lag"] + group["pending"]

    def _command(self, command: str, bench: Bench) -> list[str]:
        program = f"benchmarks.programs.peers.with_{self.name}"
        return [_python(), "-m", program, command, bench.redis_url, str(self.at_once)]


CANDIDATES = {
    name: [Peer(name, at_once) for at_once in tunings]
    for name, tunings in {"taskiq": (10, 100), "dramatiq": (1, 8), "saq": (10, 100)}.items()
}
"""The settings among which the drain finds each one's fastest."""


@cache
def _python() -> str:
    return str(install(ROOT / ".tools" / "peers", _REQUIREMENTS.read_text(), ["-r", _REQUIREMENTS]))
