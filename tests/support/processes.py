"""Real processes for tests: Redis servers, front ends and workers."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import textwrap
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil
import redis
from prometheus_client.parser import text_string_to_metric_families

from tenterhook_service.process.private_redis import find_program
from tenterhook_workers.queue.shards import number_of, tag_of
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
FREE_PORTS = ("--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
TENTERHOOK = [sys.executable, "-P", "-m", "tenterhook_service"]
_LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_ports_given = set()


def free_port():
    """Below the range of outgoing connections, and apart for each pytest worker, so it stays free."""
    first = 10_000 + (os.getpid() % 200) * 100
    for port in range(first, 32_000):
        if port not in _ports_given:
            with suppress(OSError), socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
                _ports_given.add(port)
                return port
    raise RuntimeError("no free port")


def clean_environment(**more):
    return {key: value for key, value in os.environ.items() if not key.startswith("TENTERHOOK_")} | more


def output_of(*command, cwd):
    """Of an installer, or what it installed. It must succeed."""
    # PYTHONPATH could expose the checkout, and a git hook's GIT_DIR could aim a commit at it.
    leaks = ("PYTHONPATH", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
    variables = {key: value for key, value in clean_environment().items() if key not in leaks}
    variables["PYTHONDONTWRITEBYTECODE"] = ""  # We install without compiling, so let imports cache.
    done = subprocess.run([*map(str, command)], cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def open_url(url, method="GET", headers=()):
    """With no proxy. An error's status is an answer too."""
    try:
        return _LOCAL.open(urllib.request.Request(url, method=method, headers=dict(headers)), timeout=30)
    except urllib.error.HTTPError as error:
        return error


class Process:
    is_frozen = False

    def __init__(self, command, log_path, **options):
        self.command, self.log_path, self._options = [str(part) for part in command], log_path, options
        self.start()

    def start(self):
        with self.log_path.open("w") as log:
            self.popen = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self._options
            )

    @property
    def pid(self):
        return self.popen.pid

    @property
    def is_running(self):
        return self.popen.poll() is None

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def logged(self, pattern):
        def search():
            was_running = self.is_running
            found = re.search(pattern, self.log)
            assert found or was_running, f"it ended with {self.popen.returncode}:\n{self.log}"
            return found

        return until(search)

    def freeze(self):
        self.popen.send_signal(signal.SIGSTOP)
        self.is_frozen = True

    def thaw(self):
        self.popen.send_signal(signal.SIGCONT)
        self.is_frozen = False

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def terminate(self):
        """SIGTERM. Returns the exit status."""
        self.popen.terminate()
        return self.popen.wait(60)

    def close(self):
        """Ends it and whatever it started."""
        with suppress(psutil.NoSuchProcess):
            family = psutil.Process(self.pid).children(recursive=True) if self.is_running else []
            self.kill()
            for each in family:
                with suppress(psutil.NoSuchProcess):
                    each.kill()


class RedisServer(Process):
    def __init__(self, directory, *arguments, program=None, port=None):
        directory.mkdir()
        self.directory, self.port = directory, port or free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis(port=self.port, socket_timeout=10)
        common = ["--bind", "127.0.0.1", "--port", self.port, "--dir", directory, "--save", "", "--appendonly", "yes"]
        super().__init__([program or find_program(), *common, *arguments], directory / "log")

    def start(self):
        super().start()
        self.logged(r"(?i)ready to accept connections")

    def close(self):
        self.client.close()
        super().close()


class Service(Process):
    """A front end or a worker."""

    def ready(self):
        line = self.logged(rf"\[{self.pid}\] (?:front end|worker) ready: .*")[0]
        self.target, self.http = (
            (found := re.search(rf"{kind} on (\S+),", line)) and found[1] for kind in ("gRPC", "HTTP")
        )
        return self

    def get(self, path):
        """The status and the text."""
        with open_url(f"http://{self.http}{path}") as response:
            return response.status, response.read().decode()

    def ask(self, path, method="GET", **headers):
        """The status and the body, parsed if it is JSON. In a header's name, `_` stands for `-`."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        with open_url(f"http://{self.http}{path}", method, headers) as response:
            body = response.read()
            return response.status, json.loads(body) if "json" in response.headers["Content-Type"] else body

    def metric(self, name, **labels):
        """The sum of the series that have these labels, or None if there is none."""
        families = text_string_to_metric_families(self.get("/metrics")[1])
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        values = [sample.value for sample in samples if labels.items() <= sample.labels.items()]
        return sum(values) if values else None


HOOKS_PRELUDE = """\
import asyncio, json, os, time
from tenterhook import *

hooks = Hooks()

def note(**record):
    "Appends a line to notes.jsonl, in one write."
    file = os.open("notes.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(file, (json.dumps(record) + "\\n").encode())
    os.close(file)

"""


class Fleet:
    """Starts processes in one directory, on one namespace of one Redis, and ends them all."""

    def __init__(self, directory: Path, redis_server, namespace):
        self.directory, self.namespace, self.processes = directory, namespace, []
        self.use(redis_server)

    def use(self, server):
        """A `RedisServer` or a `Cluster`, from now on."""
        self.redis, self.url = server, server.url
        return server

    def hooks(self, source, name="hooks.py"):
        """Writes a hooks file, which has `hooks`, `note` and the public names already."""
        (self.directory / name).write_text(HOOKS_PRELUDE + textwrap.dedent(source))

    def own_redis(self, *arguments, **options):
        """For a test that harms its Redis. The fleet uses it from now on."""
        return self.use(self.another_redis(*arguments, **options))

    def another_redis(self, *arguments, **options):
        return self.adopt(RedisServer(self.directory / f"redis-{len(self.processes)}", *arguments, **options))

    def adopt(self, process):
        self.processes.append(process)
        return process

    def environment(self, **more):
        ours = {"TENTERHOOK_NAMESPACE": self.namespace}
        return clean_environment(**ours, **({"TENTERHOOK_REDIS": self.url} if self.url else {})) | more

    def start(self, *arguments, env=None):
        log_path = self.directory / f"{arguments[0]}-{len(self.processes)}.log"
        variables = self.environment(**env or {})
        return self.adopt(Service([*TENTERHOOK, *arguments], log_path, cwd=self.directory, env=variables))

    def front_end(self, *arguments, wait=True, env=None, defaults=False):
        """With a long budget, unless one is given or `defaults` is set, so that a busy machine fails no call."""
        patience = [] if defaults else ["--budget-ms", "10000", "--max-wait-ms", "60000"]
        process = self.start("serve", "--hooks", "hooks.py", *FREE_PORTS, *patience, *arguments, env=env)
        return process.ready() if wait else process

    def worker(self, *arguments, wait=True, env=None):
        process = self.start("worker", "--hooks", "hooks.py", *arguments, env=env)
        return process.ready() if wait else process

    def run(self, *arguments, status=0, env=None, input=None):
        """Runs a command to its end."""
        done = subprocess.run(
            [*TENTERHOOK, *map(str, arguments)],
            cwd=self.directory,
            env=self.environment(**env or {}),
            input=input,
            capture_output=True,
            text=True,
            timeout=150,
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    @property
    def prefixes(self):
        """Of each shard's keys."""
        shards = int(self.redis.client.get(f"tenterhook:{self.namespace}:shards") or 1)
        return [f"tenterhook:{self.namespace}:2:{{{tag_of(number, shards)}}}:" for number in range(shards)]

    def key(self, name):
        """In the shard of the session that tests use unless they say otherwise."""
        prefixes = self.prefixes
        return prefixes[number_of(len(prefixes), "org", "session")] + name

    def count(self, field):
        """One of the fleet's counters, such as events, bytes or finished."""
        return sum(int(self.redis.client.hget(prefix + "state", field) or 0) for prefix in self.prefixes)

    def drained(self, timeout=60):
        until(lambda: self.count("events") == 0, timeout)

    def notes(self):
        path = self.directory / "notes.jsonl"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def backlog(self, hook):
        """Its events, in the usual session's shard."""
        return int(self.redis.client.hget(self.key("backlog-events"), hook) or 0)

    def status(self, *arguments):
        return json.loads(self.run("status", "--json", *arguments).stdout)

    def dead_letters(self, *arguments):
        return json.loads(self.run("dead", "list", "--json", *arguments).stdout)

    def close(self):
        for process in reversed(self.processes):
            process.close()
            print(f"--- {process.log_path.name}\n{process.log[-4000:]}")
