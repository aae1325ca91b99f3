"""Model gateways in front of one scripted provider: ours, a bare pass-through, LiteLLM's proxy and Portkey's."""

import json
import socket
from collections.abc import Mapping
from typing import NamedTuple

from benchmarks.harness.processes import ROOT, Bench, Process, install, until
from benchmarks.sides import Server, ours

DIRECT, BARE, NO_HOOKS, GUARDED = "no gateway", "bare aiohttp", "Tenterhook, no hooks", "Tenterhook, guarded"
LITELLM, PORTKEY = PEERS = "LiteLLM 1.108.22", "Portkey 1.15.2"

_LITELLM, _PORTKEY = "litellm[proxy]==1.108.22", "@portkey-ai/gateway@1.15.2"
# With the newest that Portkey allows, every stream fails with "TypeError: immutable".
_HONO = "@hono/node-server@1.13.5"
_INSTALLED = ROOT / ".tools" / "gateways"
_POLICIES = ROOT / "benchmarks" / "programs" / "gateway" / "policies.toml"
# The network namespace is this run's own, so every port is free.
_LITELLM_PORT, _PORTKEY_PORT = 4000, 8787


class Gateway(NamedTuple):
    process: Process
    address: str
    headers: Mapping[str, str] = {}


def install_peers() -> None:
    npm = ["npm", "install", "--ignore-scripts", "--prefix", _INSTALLED, "--legacy-peer-deps", _HONO, _PORTKEY]
    install(_INSTALLED, f"{_LITELLM} {_PORTKEY} {_HONO}", [_LITELLM], npm)


def start_all(bench: Bench) -> dict[str, Gateway]:
    """Each is one process, set up as its makers advise for production, with no log of requests."""
    provider = Server.once_ready(bench.python("benchmarks.programs.gateway.provider"))
    upstream = f"http://{provider.target}"
    bare = Server.once_ready(bench.python("benchmarks.programs.gateway.pass_through", upstream))
    return {
        DIRECT: Gateway(*provider),
        BARE: Gateway(*bare),
        NO_HOOKS: _ours(bench, upstream, "--hooks", "benchmarks.programs.gateway.no_hooks"),
        GUARDED: _ours(bench, upstream, "--config", _POLICIES),
        LITELLM: _litellm(bench, upstream),
        PORTKEY: _portkey(bench, upstream),
    }


def _ours(bench: Bench, upstream: str, *hooks: object) -> Gateway:
    process = ours.serve(bench, *hooks, "--gateway", "127.0.0.1:0", "--openai-upstream", upstream).process
    return Gateway(process, process.logged(r"gateway on (\S+),")[1])


def _litellm(bench: Bench, upstream: str) -> Gateway:
    model = {"model": "openai/gpt-4o", "api_base": f"{upstream}/v1", "api_key": "dummy"}
    config = {
        "model_list": [{"model_name": "gpt-4o", "litellm_params": model}],
        "litellm_settings": {"telemetry": False, "callbacks": [], "num_retries": 0},
        "general_settings": {"disable_spend_logs": True, "master_key": "sk-dummy-for-the-benchmark"},
    }
    (path := bench.directory / "litellm.yaml").write_text(json.dumps(config))
    # Through its Python, since the script's first line names the checkout that installed it, which may have moved.
    program = [_INSTALLED / "bin" / "python", _INSTALLED / "bin" / "litellm"]
    command = [*program, "--config", path, "--host", "127.0.0.1", "--port", _LITELLM_PORT]
    variables = {"LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    process = bench.start("litellm", list(map(str, command)), variables)
    until("LiteLLM to listen", lambda: _is_listening(_LITELLM_PORT))
    return Gateway(process, f"127.0.0.1:{_LITELLM_PORT}")


def _portkey(bench: Bench, upstream: str) -> Gateway:
    program = _INSTALLED / "node_modules/@portkey-ai/gateway/build/start-server.js"
    command = ["node", str(program), "--headless", f"--port={_PORTKEY_PORT}"]
    process = bench.start("portkey", command, {"NODE_ENV": "production"})
    process.logged("Ready for connections")
    headers = {"x-portkey-provider": "openai", "x-portkey-custom-host": f"{upstream}/v1"}
    return Gateway(process, f"127.0.0.1:{_PORTKEY_PORT}", headers)


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
