"""The Redis that `serve` runs for itself when it is given none."""

import asyncio
import fcntl
import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import product
from pathlib import Path
from typing import IO
from urllib.parse import quote

import platformdirs

from tenterhook import ConfigError
from tenterhook_service.config.settings import Settings
from tenterhook_service.process.children import Child, kept_running
from tenterhook_workers.queue.connection import Connection, RedisUnavailable
from tenterhook_workers.queue.keys import Keys
from tenterhook_workers.queue.preflight import OLDEST_REDIS

_PROGRAMS = ("redis-server", "valkey-server")
_MAX_SOCKET_PATH = 100
# A Redis whose parent was just killed needs a moment to save and go.
_LOCK_TRIES, _LOCK_PAUSE_S = 20, 0.1


def user_directory() -> Path:
    return platformdirs.user_data_path("tenterhook")


def find_program() -> str:
    """The first that is new enough. Ours come first: the set-up puts one there only when PATH has no good one."""
    problem = "no redis-server or valkey-server is installed"
    advice = "run `sudo apt-get install redis-server` or `brew install redis`"
    for directories in ([str(user_directory() / "redis" / "bin")], os.get_exec_path()):
        for name, directory in product(_PROGRAMS, directories):
            if program := shutil.which(name, path=directory):
                if not (version := _version_if_old(program)):
                    return program
                problem = f"{program} is version {version}"
                advice = f"put Redis {OLDEST_REDIS} or later, or Valkey, on PATH"
    raise ConfigError(f"{problem}: {advice}, or give --redis URL")


def _version_if_old(program: str) -> str | None:
    try:
        said = subprocess.run([program, "--version"], capture_output=True, text=True, errors="replace").stdout
    except OSError as error:
        raise ConfigError(f"cannot run {program}: {error.strerror}") from None
    found = re.search(r" v=((\d+)\S*)", said)
    return found[1] if found and int(found[2]) < OLDEST_REDIS else None


def url_for(settings: Settings) -> str:
    """--redis, or else the private Redis, which must be running."""
    if settings.redis:
        return settings.redis
    directory = _directory(settings.data_dir)
    if not _socket(directory).exists():
        raise ConfigError(f"no private Redis runs in {directory}: start `tenterhook serve`, or give --redis URL")
    return _url(directory)


@asynccontextmanager
async def running(data_dir: Path | None) -> AsyncIterator[str]:
    """Yields its URL."""
    program, directory = find_program(), _directory(data_dir)
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        _socket(directory).parent.mkdir(mode=0o700, exist_ok=True)
        lock = (directory / "lock").open("w")
    except OSError as error:
        raise ConfigError(f"cannot use {directory} ({error.strerror}): choose another with --data-dir") from None
    with lock:
        await _take(lock, directory)
        log_file = directory / "redis.log"
        log_file.write_text("")
        options = {
            "port": 0,
            "unixsocket": _socket(directory),
            "unixsocketperm": 600,
            "dir": directory,
            "logfile": log_file,
            "loglevel": "warning",
            "appendonly": "yes",
            "save": "",
            "maxmemory-policy": "noeviction",
        }
        arguments = [part for name, value in options.items() for part in (f"--{name}", str(value))]
        # Redis inherits the lock, so it holds for as long as anything can write these files.
        child = Child([program, *arguments], pass_fds=[lock.fileno()], stdout=subprocess.DEVNULL, umask=0o077)
        async with kept_running("the private Redis", child):
            await _until_it_answers(child, directory, log_file)
            yield _url(directory)


def _directory(data_dir: Path | None) -> Path:
    return (data_dir or user_directory() / "queue").resolve()


def _socket(directory: Path) -> Path:
    if len(os.fsencode(path := directory / "redis.sock")) <= _MAX_SOCKET_PATH:
        return path
    # Not TMPDIR, which may be as long, and may differ for the `status` that looks for it.
    short = Path(f"/tmp/tenterhook-{os.getuid()}")
    with suppress(FileNotFoundError):
        if (found := short.lstat()).st_uid != os.getuid() or found.st_mode & 0o077:
            raise ConfigError(f"{short} is open to others: remove it, or choose a shorter --data-dir")
    return short / f"{hashlib.sha256(os.fsencode(directory)).hexdigest()[:16]}.sock"


def _url(directory: Path) -> str:
    return f"unix://{quote(str(_socket(directory)))}"


async def _take(lock: IO[str], directory: Path) -> None:
    for _ in range(_LOCK_TRIES):
        with suppress(BlockingIOError):
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        await asyncio.sleep(_LOCK_PAUSE_S)
    raise ConfigError(
        f"another `tenterhook serve` uses {directory}: join it with --redis {_url(directory)}, or give --data-dir"
    )


async def _until_it_answers(child: Child, directory: Path, log_file: Path) -> None:
    connection = Connection(_url(directory), Keys())
    try:
        while child.exit_status is None:
            with suppress(RedisUnavailable):
                async with connection.operation():
                    await connection.redis.ping()
                return
            await asyncio.sleep(0.02)
    finally:
        await connection.close()
    raise ConfigError(f"the private Redis did not start: see {log_file}")
