import shutil
from pathlib import Path

import pytest

from tests.support.model_apis import APIS
from tests.support.upstream import Upstream


@pytest.fixture(params=APIS, ids=repr)
def api(request):
    """A test that takes this runs for each API, unless it names its own."""
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "stream"])
def stream(request):
    return request.param


@pytest.fixture(scope="module")
def upstream():
    server = Upstream()
    yield server
    server.close()


@pytest.fixture(scope="module")
def start(upstream):
    """Starts a front end with a gateway. Unless the fleet has hooks, it gets those that are beside this file."""

    def start(fleet, *arguments, url=upstream.url, **options):
        if not (fleet.directory / "hooks.py").exists():
            shutil.copy(Path(__file__).with_name("gateway_hooks.py"), fleet.directory / "hooks.py")
        upstreams = ["--openai-upstream", url, "--anthropic-upstream", url]
        front_end = fleet.front_end("--gateway", "127.0.0.1:0", *upstreams, *arguments, **options)
        front_end.gateway = front_end.logged(r"gateway on (\S+),")[1]
        return front_end

    return start


@pytest.fixture(scope="module")
def front_end(module_fleet, start):
    return start(module_fleet, "--gateway-pass", "/v1/embeddings, GET /v1/files*")


@pytest.fixture(scope="module")
def gateway(front_end):
    return front_end.gateway
