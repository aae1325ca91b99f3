"""`tenterhook-sdk`: the client alone. The install needs a package index."""

import sys
import tomllib
import venv

import pytest
from hatchling.builders.wheel import WheelBuilder

from tests.support.processes import ROOT, output_of

AGENT = """
import importlib.metadata, sys
from tenterhook import Client, Denied, testing
from hooks import hooks

print(*sorted(each.name for each in importlib.metadata.distributions()))
print(importlib.metadata.version("protobuf"))
ids = dict.fromkeys(("org_id", "agent_id"), "0a0a0a0a-0000-4000-8000-00000000000a")
for target, wire in ((sys.argv[1], "v1"), (sys.argv[1], "v0alpha1"), (hooks, "v1")):
    session = Client(target, wire=wire, budget_ms=10_000).session(**ids)
    try:
        session.fire("pre_llm_call", {"Model": "large"})
    except Denied as denial:
        session.emit("on_error", {"Message": denial.reason})
"""


@pytest.mark.timeout(400)
@pytest.mark.slow
def test_the_sdk_alone_works_on_the_oldest_protobuf_and_grpc(fleet):
    fleet.hooks("""
    @hooks.pre_llm_call
    def guard(event):
        raise Denied("no", event.model)

    @hooks.on_error
    def audit(event):
        note(message=event.message)
    """)
    venv.create(fleet.directory / "venv", symlinks=True)
    python = fleet.directory / "venv/bin/python"
    wanted = [ROOT / "sdk", "protobuf==5.29.*", "grpcio==1.71.*"]
    output_of(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", *wanted, cwd=fleet.directory)
    fleet.worker(wait=False)

    installed, version = output_of(python, "-c", AGENT, fleet.front_end().target, cwd=fleet.directory).splitlines()
    assert installed.split() == [
        "googleapis-common-protos",
        "grpcio",
        "msgpack",
        "msgspec",
        "protobuf",
        "tenterhook-sdk",
    ]
    assert version.startswith("5.29.")
    fleet.drained()
    assert fleet.notes() == [{"message": "large"}] * 3


def test_importing_it_loads_nothing_heavy(tmp_path):
    loaded = output_of(sys.executable, "-c", "import sys, tenterhook; print(*sys.modules)", cwd=tmp_path).split()
    assert not {"redis", "arq", "grpc", "google.protobuf"} & set(loaded)


def test_the_two_distributions_agree():
    whole, sdk = (tomllib.loads((ROOT / each / "pyproject.toml").read_text())["project"] for each in (".", "sdk"))
    assert (sdk["version"], sdk["requires-python"]) == (whole["version"], whole["requires-python"])
    assert set(sdk["dependencies"]) < set(WheelBuilder(str(ROOT)).metadata.core.dependencies)
