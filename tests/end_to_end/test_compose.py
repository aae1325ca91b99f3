"""compose.yaml without a Docker engine: Compose parses it, and its services run as plain processes."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import grpc
import pytest
import redis

from tenterhook_service.process.private_redis import find_program
from tests.support.processes import ROOT, TENTERHOOK, Process, Service, clean_environment, free_port
from tests.support.upstream import Answer, Upstream, call
from tests.support.v0alpha1 import Stub, failure
from tests.support.waiting import until

DOCKERFILE = (ROOT / "Dockerfile").read_text()


def services_in(directory, program, *flags):
    command = [program("docker-compose"), "--file", "compose.yaml", *flags, "config", "--format", "json"]
    variables = clean_environment(HOOKS_DIR="", CONFIG_DIR="")
    done = subprocess.run(command, cwd=directory, env=variables, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """Without any tenterhook.toml or .env that a developer keeps in the real one."""
    directory = tmp_path_factory.mktemp("checkout")
    shutil.copy(ROOT / "compose.yaml", directory)
    (directory / "examples").symlink_to(ROOT / "examples")
    return directory


@pytest.fixture(scope="module")
def services(checkout, program):
    return services_in(checkout, program)


class Container:
    """One replica of a service, with its ports moved to loopback and its volumes to directories."""

    def __init__(self, service, directory, redis_port, postgres_port=0):
        self.service, self.redis_port, self.postgres_port = service, redis_port, postgres_port
        self.grpc, self.http, self.gateway = (f"127.0.0.1:{free_port()}" for _ in range(3))
        self.mounts = {each["target"]: directory / each["source"] for each in service["volumes"]}
        self.mounts["/data"].mkdir(exist_ok=True)
        self.environment = clean_environment(**{k: self.mapped(v) for k, v in service.get("environment", {}).items()})
        entrypoint = json.loads(re.search(r"(?m)^ENTRYPOINT (.+)", DOCKERFILE)[1]) if "build" in service else []
        self.command = self.local([*entrypoint, *service["command"]])

    def mapped(self, text):
        for target, source in self.mounts.items():
            if Path(text).is_relative_to(target):
                return str(source / Path(text).relative_to(target))
        addresses = {
            "redis:6379": f"127.0.0.1:{self.redis_port}",
            "0.0.0.0:50051": self.grpc,
            "postgres:5432": f"127.0.0.1:{self.postgres_port}",
            "0.0.0.0:8080": self.gateway,
            "0.0.0.0:9464": self.http,
            "127.0.0.1:9464": self.http,
        }

        def move(found):
            if found[0].startswith("127.0.0.1:"):
                return addresses.get(found[0], found[0])
            assert found[0] in addresses, f"{found[0]} has no stand-in on loopback"
            return addresses[found[0]]

        return re.sub(r"[\w.-]+:\d+", move, text)

    def local(self, command):
        server = Path(find_program())
        programs = {
            "tenterhook": TENTERHOOK,
            "python": [sys.executable],
            "redis-server": [server, "--bind", "127.0.0.1", "--port", self.redis_port],
            "redis-cli": [server.with_name(server.name.replace("server", "cli")), "-p", self.redis_port],
        }
        return [*map(str, programs[command[0]]), *map(self.mapped, command[1:])]

    def is_healthy(self):
        form, *command = self.service["healthcheck"]["test"]
        assert form == "CMD"
        return subprocess.run(self.local(command), env=self.environment, capture_output=True).returncode == 0

    def wait_until_healthy(self):
        until(lambda: not self.process.is_running or self.is_healthy())
        assert self.process.is_running, self.process.log


@pytest.fixture
def up(services, fleet):
    redis_port = free_port()

    def start(name, replicas=1, services=services, postgres_port=0):
        containers = [Container(services[name], fleet.directory, redis_port, postgres_port) for _ in range(replicas)]
        for each in containers:
            assert not each.is_healthy()
            log_path = fleet.directory / f"{name}-{len(fleet.processes)}.log"
            each.process = fleet.adopt(Process(each.command, log_path, cwd=each.mounts["/data"], env=each.environment))
        for each in containers:
            each.wait_until_healthy()
        return containers

    return start


@pytest.mark.slow
def test_a_scaled_fleet_guards_rewrites_and_audits_across_a_restart_of_redis(up):
    (connection,) = up("redis")
    front_ends = up("front-end", 2)
    for number, front_end in enumerate(front_ends):
        with Stub(front_end.grpc) as stub:
            # The budget is the real one, so a busy machine can overrun it. A new session forgives that.
            until(lambda: "loop_limit" in failure(stub.fire, {"LoopCount": 26}).details())
            until(lambda: output_of(stub, {"Model": "large", "LoopCount": 11}) == {"Model": "small"})
            stub.emit_many({"ToolName": "search", "Arguments": {"n": n}} for n in range(number * 10, number * 10 + 10))

    connection.process.kill()
    connection.process.start()
    connection.wait_until_healthy()
    with redis.Redis("127.0.0.1", connection.redis_port, decode_responses=True) as client:
        assert client.config_get("maxmemory-policy") == {"maxmemory-policy": "noeviction"}

    workers = up("worker", 2)
    trail = workers[0].mounts["/data"] / "audit.jsonl"
    until(lambda: trail.exists() and trail.read_text().count("\n") >= 20)
    assert sorted(json.loads(line)["arguments"]["n"] for line in trail.read_text().splitlines()) == list(range(20))

    for each in [*front_ends, *workers, connection]:
        assert each.process.terminate() == 0
        assert not each.is_healthy()


def test_a_config_and_an_env_file_beside_it_reach_every_container(checkout, fleet, program):
    beside = shutil.copytree(checkout, fleet.directory / "checkout", symlinks=True)
    (beside / "tenterhook.toml").write_text('[[policy]]\nuse = "audit"\npath = "a"\npoints = ["on_error"]\n')
    (beside / ".env").write_text("TENTERHOOK_NAMESPACE=mine\n")
    services = services_in(beside, program)
    for name in ("front-end", "worker"):
        container = Container(services[name], fleet.directory, free_port())
        command, data = container.local(["tenterhook", "check"]), container.mounts["/data"]
        done = subprocess.run(command, cwd=data, env=container.environment, capture_output=True, text=True)
        assert "audit.on_error" in done.stdout, done.stderr
        assert container.environment["TENTERHOOK_NAMESPACE"] == "mine"


@pytest.mark.slow
def test_a_call_through_the_gateway_is_recorded_in_postgresql(checkout, up, fleet, program, postgres, request):
    request.addfinalizer((upstream := Upstream()).close)
    upstream.expect(Answer.json({"choices": [{"message": {"role": "assistant", "content": "Hello"}}]}))
    beside = shutil.copytree(checkout, fleet.directory / "checkout", symlinks=True)
    (beside / "tenterhook.toml").write_text('[[policy]]\nuse = "record"\nurl_env = "RECORD_URL"\n')
    (beside / ".env").write_text(f"TENTERHOOK_OPENAI_UPSTREAM={upstream.url}\n")
    services = services_in(beside, program)
    user = services["postgres"]["environment"]["POSTGRES_USER"]
    postgres.execute(f"CREATE USER {user}", f"CREATE DATABASE {user} OWNER {user}")  # As its image does.
    up("redis")
    (worker,), (front_end,) = (up(name, 1, services, postgres.port) for name in ("worker", "front-end"))

    asked = {"model": "large", "messages": [{"role": "user", "content": "Hi"}]}
    assert call(front_end.gateway, "/v1/chat/completions", asked)[0] == 200
    export = worker.local(["tenterhook", "sessions", "export"])
    until(lambda: "Hello" in subprocess.run(export, env=worker.environment, capture_output=True, text=True).stdout)


def output_of(stub, payload):
    try:
        return stub.fire(payload)
    except grpc.RpcError as error:
        if error.code() != grpc.StatusCode.DEADLINE_EXCEEDED:
            raise


def test_a_worker_without_its_redis_is_unhealthy(services, fleet):
    worker = Container(services["worker"], fleet.directory, free_port())
    process = fleet.adopt(
        Service(worker.command, fleet.directory / "worker.log", cwd=fleet.directory, env=worker.environment)
    )
    process.http = worker.http
    process.logged("WARNING|ERROR")
    assert process.get("/readyz")[0] == 503
    assert not worker.is_healthy()


def test_only_front_ends_publish_ports_on_loopback_and_with_room_to_scale(services):
    assert [name for name, service in services.items() if service.get("ports")] == ["front-end"]
    assert not any("container_name" in service for service in services.values())
    front_end = services["front-end"]
    listening = {
        front_end["environment"][name] for name in ("TENTERHOOK_LISTEN", "TENTERHOOK_HTTP", "TENTERHOOK_GATEWAY")
    }
    assert {f"0.0.0.0:{port['target']}" for port in front_end["ports"]} == listening
    for port in front_end["ports"]:
        first, last = map(int, port["published"].split("-"))
        assert (port["host_ip"], last - first + 1) == ("127.0.0.1", 8)


def test_the_front_end_may_listen_beyond_loopback(services, fleet):
    """The processes above listen on loopback, where less is asked. `check` listens nowhere."""
    front_end = services["front-end"]
    moved = Container(front_end, fleet.directory, free_port()).environment
    paths = {name: moved[name] for name in ("TENTERHOOK_HOOKS", "TENTERHOOK_CONFIG")}
    assert "gRPC on 0.0.0.0:50051" in fleet.run("check", env=front_end["environment"] | paths).stdout


@pytest.mark.parametrize("name", ["front-end", "worker"])
def test_docker_waits_longer_than_a_graceful_stop_takes(services, name):
    allowed_s = int(services[name]["stop_grace_period"].removesuffix("s"))
    assert allowed_s * 1000 > int(services[name]["environment"]["TENTERHOOK_SHUTDOWN_GRACE_MS"])


def test_the_image_does_not_run_as_root(services):
    last_stage = DOCKERFILE.rpartition("\nFROM ")[2]
    assert int(re.findall(r"(?m)^USER (\w+)", last_stage)[-1]) > 0
    assert not any("user" in service for service in services.values())


def test_the_monitoring_profile_mounts_files_that_exist(program):
    services = services_in(ROOT, program, "--profile", "monitoring")
    for name in ("prometheus", "grafana"):
        assert all(Path(each["source"]).exists() for each in services[name]["volumes"])
        assert [each["host_ip"] for each in services[name]["ports"]] == ["127.0.0.1"]


@pytest.mark.slow
def test_the_cluster_example_forms_a_cluster_that_the_fleet_uses(checkout, program, fleet):
    """Each node's name stands for localhost, on a port of its own."""
    shutil.copy(ROOT / "deploy/cluster/compose.yaml", checkout / "cluster.yaml")
    services = services_in(checkout, program, "--file", "cluster.yaml")
    ports = {name: free_port() for name in services["cluster"]["depends_on"]}
    for name, port in ports.items():
        (data := fleet.directory / name).mkdir()
        assert (services[name]["command"], len(services[name]["volumes"])) == ([name], 1)
        options = [data if each == "/data" else each for each in services[name]["entrypoint"][1:]]
        command = [find_program(), *options, "localhost", "--bind", "127.0.0.1", "--port", port]
        fleet.adopt(Process([*command, "--cluster-port", free_port()], data / "log")).logged("Ready to accept")

    def local(text):
        return re.sub(r"(redis[-\d]*):6379", lambda found: f"127.0.0.1:{ports[found[1]]}", text)

    program("redis-cli")
    for _ in range(2):  # As at a second `up`.
        subprocess.run(list(map(local, services["cluster"]["command"])), check=True, capture_output=True, timeout=60)
    assert services["worker"]["depends_on"]["cluster"]["condition"] == "service_completed_successfully"
    fleet.url = local(services["worker"]["environment"]["TENTERHOOK_REDIS"])
    fleet.hooks("@hooks.post_tool_call\ndef audit(event): note()")
    worker = fleet.worker(wait=False)
    with Stub(fleet.front_end().target) as stub:
        until(lambda: not any(shard["error"] for shard in fleet.status()["shards"]))
        stub.emit_many([{}] * 100)
    until(lambda: len(fleet.notes()) == 100)
    assert " Set " not in worker.log
    assert len({shard["node"] for shard in fleet.status()["shards"]}) == 3
