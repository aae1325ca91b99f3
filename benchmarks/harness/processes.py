"""The real processes of one run, on loopback, with a fresh Redis of their own."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

import psutil
import redis

from tenterhook_service.process.private_redis import find_program

T = TypeVar("T")

PATIENCE_S = 60
PERSISTENCE = {"appendonly": "yes", "appendfsync": "everysec", "save": "", "maxmemory-policy": "noeviction"}
ROOT = Path(__file__).parents[2]


class RunFailed(Exception):
    """A call failed, an event went missing or a process did not start, so there is no figure to trust."""


def expect(what: str, found: float, wanted: float) -> None:
    if found != wanted:
        raise RunFailed(f"{what}: expected {wanted}, found {found}")


def until(what: str, condition: Callable[[], T | None]) -> T:
    ends = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        if time.monotonic() > ends:
            raise RunFailed(f"waited {PATIENCE_S} s for {what}")
        time.sleep(0.02)
    return value


class Process:
    def __init__(self, command: Sequence[str], log: Path, variables: Mapping[str, str]) -> None:
        # The user's own settings must not change what is measured.
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("TENTERHOOK_")}
        environment = {**inherited, "PYTHONPATH": str(ROOT), **variables}
        self._log = log
        with log.open("w") as output:
            self._popen = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=log.parent, env=environment
            )

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def logged(self, pattern: str) -> re.Match[str]:
        """Waits for it."""

        def search() -> re.Match[str] | None:
            status, text = self._popen.poll(), self.log
            if not (found := re.search(pattern, text)) and status is not None:
                raise RunFailed(f"{self._log.stem} ended with status {status}:\n{text[-2000:]}")
            return found

        return until(f"{self._log.stem} to log {pattern!r}", search)

    def cpu_s(self) -> float:
        times = psutil.Process(self._popen.pid).cpu_times()
        return times.user + times.system

    def memory_mib(self) -> float:
        return psutil.Process(self._popen.pid).memory_info().rss / 2**20

    def freeze(self) -> None:
        self._popen.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._popen.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        self._popen.kill()
        self._popen.wait()


class Bench:
    """Whatever it starts ends with it."""

    def __init__(self, directory: Path, stack: ExitStack) -> None:
        self.directory, self._stack = directory, stack
        port = _free_port()
        options = {"bind": "127.0.0.1", "port": str(port), "dir": str(directory), **PERSISTENCE}
        arguments = [part for name, value in options.items() for part in (f"--{name}", value)]
        self.redis_process = self.start("redis", [find_program(), *arguments])
        self.redis_process.logged(r"(?i)ready to accept connections")
        self.redis_url = f"redis://127.0.0.1:{port}"
        self.redis = stack.enter_context(redis.Redis.from_url(self.redis_url, socket_timeout=PATIENCE_S))

    def start(self, name: str, command: Sequence[str], variables: Mapping[str, str] | None = None) -> Process:
        log = Path(tempfile.mkdtemp(dir=self.directory)) / f"{name}.log"
        process = Process(command, log, variables or {})
        self._stack.callback(process.kill)
        return process

    def python(self, module: str, *arguments: object, variables: Mapping[str, str] | None = None) -> Process:
        command = [sys.executable, "-m", module, *map(str, arguments)]
        return self.start(module.rpartition(".")[2], command, variables)

    def forbid_redis_to_rewrite(self) -> None:
        """A rewrite of the append-only file would take a core from whatever is being measured."""
        self.redis.config_set("auto-aof-rewrite-percentage", 0)

    def let_redis_rest(self) -> None:
        """A large fill starts a rewrite of the append-only file, which would take a core from what follows."""

        def is_resting() -> bool:
            info = self.redis.info("persistence")
            return not (info["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"])

        until("Redis to rewrite its file", is_resting)


@contextmanager
def fresh_bench() -> Iterator[Bench]:
    with tempfile.TemporaryDirectory(prefix="tenterhook-benchmark-") as directory, ExitStack() as stack:
        yield Bench(Path(directory), stack)


def install(directory: Path, versions: str, pip_arguments: Sequence[object], *then: Sequence[object]) -> Path:
    """Gives peers an environment of their own, unless it has these versions already. Returns its Python."""
    python, installed = directory / "bin" / "python", directory / "installed"
    if not installed.exists() or installed.read_text() != versions:
        if missing := [command[0] for command in then if not shutil.which(str(command[0]))]:
            raise RunFailed(f"the peers need {missing[0]}")
        print(f"  installing the peers in {directory}", file=sys.stderr)
        for command in (
            [sys.executable, "-m", "venv", "--clear", "--without-pip", directory],
            [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", *pip_arguments],
            *then,
        ):
            if (done := subprocess.run(list(map(str, command)), capture_output=True, text=True)).returncode:
                raise RunFailed(f"the peers could not be installed:\n{done.stderr}")
        installed.write_text(versions)
    return python


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
