import os
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.cluster import Cluster
from tests.support.processes import ROOT, Fleet, RedisServer
from tests.support.queue import Queue

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    """One Redis for the tests that do it no harm. Each has a namespace of its own."""
    server = RedisServer(tmp_path_factory.mktemp("shared") / "redis")
    yield server
    server.close()


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    """The same, as a Cluster of three primaries."""
    cluster = Cluster(tmp_path_factory.mktemp("shared") / "cluster")
    yield cluster
    cluster.close()


@pytest.fixture(scope="session")
def postgres(program):
    from tests.support.postgres import Postgres, find_postgres  # Its library is optional.

    server = Postgres(find_postgres() or program("postgres"))
    yield server
    server.close()


@pytest.fixture
def fleet(tmp_path, shared_redis):
    fleet = Fleet(tmp_path, shared_redis, uuid.uuid4().hex)
    yield fleet
    fleet.close()


@pytest.fixture
async def open_queue(fleet):
    """Makes a `Queue` on the fleet's Redis of that moment. They are closed before the Redis is."""
    queues = []
    yield lambda shards=None: queues.append(Queue(fleet, shards)) or queues[-1]
    for queue in queues:
        await queue.close()


@pytest.fixture(scope="module")
def module_fleet(tmp_path_factory, shared_redis):
    fleet = Fleet(tmp_path_factory.mktemp("fleet"), shared_redis, uuid.uuid4().hex)
    yield fleet
    fleet.close()


def _lacking(what):
    """Outside CI a test may go without a tool; in CI it may not."""
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide {what}")
    pytest.skip(f"needs {what}")


@pytest.fixture(scope="session")
def traces():
    """The file of recorded airline conversations."""
    path = Path(os.environ.get("TENTERHOOK_TRACES") or _lacking("TENTERHOOK_TRACES"))
    return path / "airline.jsonl.gz" if path.is_dir() else path


@pytest.fixture(scope="session")
def program():
    """Finds a program on PATH, or under the name that a variable gives."""

    def find(name):
        return os.environ.get(name) or shutil.which(name) or _lacking(name)

    return find


@pytest.fixture
def old(tmp_path_factory, program):
    """The variables with which a process runs the first release, which wrote format 1."""
    release, packages = "e71ded0", ("sdk", "workers", "service")
    directory = tmp_path_factory.mktemp("release")
    command = [program("git"), "archive", release, *packages]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs commit {release} in the history")
    subprocess.run(["tar", "-xC", directory], input=archive.stdout, check=True)
    return {"PYTHONPATH": os.pathsep.join(str(directory / each) for each in packages)}
