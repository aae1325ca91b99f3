"""`serve` with no --redis."""

import os
import signal
import stat

import psutil
import pytest

from tenterhook import ConfigError
from tenterhook_service.process.private_redis import find_program
from tests.support.processes import FREE_PORTS
from tests.support.v0alpha1 import Stub
from tests.support.waiting import until

HOOKS = """
@hooks.lifespan
def life():
    print("a lifespan opened")
    yield
    note(closed=os.getpid())

@hooks.post_tool_call(attempts=1000, backoff=0.01)
def audit(event):
    assert os.path.exists("database")
    note(tool=event.tool_name, pid=os.getpid())

hooks.on_error(lambda event: None, name="strip", before_storage=True)
"""


@pytest.fixture
def alone(fleet):
    fleet.url = None
    fleet.hooks(HOOKS)
    return fleet


def family(process):
    until(lambda: "worker ready" in process.log)
    return psutil.Process(process.pid).children(recursive=True)


def are_gone(processes):
    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(is_gone, processes))


@pytest.mark.parametrize(("ending", "name"), [("terminate", "data"), ("kill", "a long, long path/" * 8)])
@pytest.mark.slow
def test_its_children_end_with_it_and_the_queue_outlives_it(alone, ending, name):
    data = alone.directory / name
    server = alone.front_end("--data-dir", data)
    children = family(server)
    with Stub(server.target) as stub:
        stub.emit({"ToolName": "kept"})
    assert alone.status("--data-dir", data)["events"] == 1
    assert getattr(server, ending)() in (0, None)
    until(lambda: are_gone(children))
    assert "no private Redis runs" in alone.run("status", "--data-dir", data, status=1).stderr

    (alone.directory / "database").touch()
    again = alone.front_end("--data-dir", data)
    (record,) = until(lambda: [each for each in alone.notes() if "tool" in each])
    assert record["tool"] == "kept"
    assert record["pid"] in [child.pid for child in family(again)]
    assert again.terminate() == 0
    assert {"closed": again.pid} in alone.notes()
    assert {"closed": record["pid"]} in alone.notes()


@pytest.mark.slow
def test_only_this_user_and_one_server_can_use_it_and_a_dead_worker_is_replaced(alone):
    data = alone.directory / "data"
    (alone.directory / "tenterhook.toml").write_text("# No policies.\n")
    server = alone.front_end("--data-dir", data, env={"PYTHONUNBUFFERED": ""})
    assert "a lifespan opened" in server.log
    (redis,) = (child for child in family(server) if child.name().endswith("-server"))
    assert stat.S_IMODE(os.stat(server.logged(r"unix://(\S+\.sock)")[1]).st_mode) == 0o600  # noqa: PTH116
    assert not redis.net_connections("inet")
    second = alone.run("serve", "--hooks", "hooks.py", *FREE_PORTS, "--data-dir", data, status=1)
    assert "another `tenterhook serve` uses" in second.stderr

    server.popen.send_signal(signal.SIGHUP)
    until(lambda: server.log.count("is in force") == 2)
    heads, *rows = alone.run("status", "--data-dir", data).stdout.partition("\nHOOK")[2].splitlines()
    assert "SKIPPED" in heads
    assert ["strip", "on_error"] in [row.split()[:2] for row in rows]

    psutil.Process(int(server.logged(r"\[(\d+)\] worker ready")[1])).kill()
    until(lambda: server.log.count("worker ready") == 2)
    assert server.terminate() == 0


def test_with_no_redis_program_one_line_says_what_to_do(alone):
    nowhere = dict.fromkeys(("PATH", "HOME", "XDG_DATA_HOME"), str(alone.directory))
    (line,) = alone.run("serve", "--hooks", "hooks.py", *FREE_PORTS, status=1, env=nowhere).stderr.splitlines()
    assert "apt-get install redis-server" in line


def test_an_old_redis_is_named_or_passed_over_for_a_newer_one(tmp_path, monkeypatch):
    def install(directory, version):
        (program := tmp_path / directory / "redis-server").parent.mkdir()
        program.write_text(f"#!/bin/sh\necho Redis server v={version} sha=0\n")
        program.chmod(0o755)
        return str(program)

    for name in ("HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}/first:{tmp_path}/second")
    old = install("first", "6.0.16")
    with pytest.raises(ConfigError, match=f"{old} is version 6.0.16: put Redis 7"):
        find_program()
    assert install("second", "10.0.0") == find_program()
