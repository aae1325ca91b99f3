"""What is in deploy/, against promtool, a real Prometheus and Kubernetes's schemas."""

import json
import re
import subprocess
import urllib.parse
import urllib.request

import kubernetes_validate
import pytest
import yaml

from tenterhook.host import POINTS
from tenterhook_service.config.settings import SETTINGS, variable_of
from tests.support.processes import ROOT, Process, free_port, open_url
from tests.support.upstream import call
from tests.support.v0alpha1 import Stub
from tests.support.waiting import until

PROMETHEUS = ROOT / "deploy/prometheus"
MANIFESTS = list(yaml.safe_load_all((ROOT / "deploy/kubernetes/tenterhook.yaml").read_text()))
HOOKS = """
@hooks.pre_llm_call
async def guard(event):
    pass

@hooks.post_tool_call
async def audit(event):
    await asyncio.sleep(0.01 if event.result is None else 3600)
"""


def test_each_alert_passes_its_promtool_test_and_has_a_section(program):
    for arguments in (["check", "config", "prometheus.yaml"], ["test", "rules", "alerts.test.yaml"]):
        subprocess.run([program("promtool"), *arguments], cwd=PROMETHEUS, check=True)
    alerts = set(re.findall(r"alert: (\w+)", (PROMETHEUS / "alerts.yaml").read_text()))
    assert alerts == set(re.findall(r"- alertname: (\w+)", (PROMETHEUS / "alerts.test.yaml").read_text()))
    assert alerts == set(re.findall(r"### (\w+)", (ROOT / "docs/alerts.md").read_text()))


def test_the_alert_on_budgets_leaves_out_exactly_the_async_points():
    left_out = re.search(r'point!~"(.*?)"', (PROMETHEUS / "alerts.yaml").read_text())[1]
    assert all(bool(re.fullmatch(left_out, name)) is not point.blocking for name, point in POINTS.items())


@pytest.mark.slow
def test_a_real_prometheus_answers_every_query_and_fires_on_a_flood(fleet, program):
    fleet.hooks(HOOKS)
    workers = [fleet.worker("--http", "127.0.0.1:0", wait=False) for _ in range(2)]
    front_ends = [fleet.front_end("--max-queued", "50", "--gateway", "127.0.0.1:0", wait=False) for _ in range(2)]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(PROMETHEUS / "alerts.yaml")],
        "scrape_configs": [
            {"job_name": "tenterhook", "static_configs": [{"targets": [p.ready().http for p in workers + front_ends]}]}
        ],
    }
    (config_file := fleet.directory / "prometheus.yaml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    flags = [
        f"--config.file={config_file}",
        f"--web.listen-address={address}",
        f"--storage.tsdb.path={fleet.directory}/db",
    ]
    fleet.adopt(Process([program("prometheus"), *flags], fleet.directory / "prometheus.log")).logged("ready to receive")

    def query(expression):
        expression = expression.replace("$namespace", ".*").replace("$__rate_interval", "1m")
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        with open_url(url) as response:
            return [each["value"][1] for each in json.load(response)["data"]["result"] if each["value"][1] != "NaN"]

    panels = json.loads((ROOT / "deploy/grafana/tenterhook.json").read_text())["panels"]
    (depth,) = (trigger["metadata"]["query"] for trigger in MANIFESTS[-1]["spec"]["triggers"])
    unanswered = [depth, *(target["expr"] for panel in panels for target in panel["targets"])]
    dropping = 'ALERTS{alertname="TenterhookDropping", alertstate="firing", reason="queue_full"}'

    with Stub(front_ends[0].target) as stub:

        def all_have_data():
            stub.fire()
            call(front_ends[0].logged(r"gateway on (\S+),")[1], "/v1/chat/completions", {})
            fleet.drained()
            stub.emit()
            unanswered[:] = [each for each in unanswered if not query(each)]
            return not unanswered

        until(lambda: query("sum(up)") == ["4"])
        until(all_have_data)
        for metric in set(re.findall(r"tenterhook_\w+", (PROMETHEUS / "alerts.yaml").read_text())):
            assert query(metric), metric
        assert not query(dropping)
        fleet.drained()
        stub.emit_many([{"Result": "stays"}] * 200)
    until(lambda: query(dropping))
    until(lambda: query(depth) == ["50"] and query("sum(tenterhook_events_dropped_total)") == ["150"])


def test_the_manifests_fit_kubernetess_schemas():
    built_in = [each for each in MANIFESTS if each["kind"] != "ScaledObject"]
    for manifest in built_in:
        assert kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)


def test_the_manifests_settings_are_ours_and_leave_time_to_stop(fleet):
    fleet.hooks("")
    (fleet.directory / "tokens").write_text("a-token-of-enough-length")
    secret = {"redis": fleet.url, "dashboard-token": "another-long-enough-token"}
    keys = {"openai-key": "dummy", "anthropic-key": "dummy"}
    shared = MANIFESTS[0]["data"]
    (fleet.directory / "config").mkdir()
    for pod in (each["spec"]["template"]["spec"] for each in MANIFESTS if each["kind"] == "Deployment"):
        (container,) = pod["containers"]
        own = {
            each["name"]: each.get("value") or (secret | keys)[each["valueFrom"]["secretKeyRef"]["key"]]
            for each in container["env"]
        }
        variables = {name: re.sub("^/(hooks/|secrets/)?", "", value) for name, value in (shared | own).items()}
        assert variables.keys() <= set(map(variable_of, [*SETTINGS, "config", "openai_key", "anthropic_key"]))
        if container["args"] == ["serve"]:
            assert "gRPC on 0.0.0.0:50051" in fleet.run("check", env=variables).stdout
        stopping_ms = int(shared["TENTERHOOK_SHUTDOWN_DELAY_MS"]) + int(shared["TENTERHOOK_SHUTDOWN_GRACE_MS"])
        assert pod["terminationGracePeriodSeconds"] * 1000 >= stopping_ms + 10_000


def test_every_pod_mounts_the_config_that_the_docs_create(fleet):
    fleet.hooks("")
    documented = re.search(r"create configmap (\S+) --from-file=(\S+)", (ROOT / "docs/deploying.md").read_text())
    assert documented
    (fleet.directory / "mounted").mkdir()
    (fleet.directory / "mounted" / documented[2]).write_text('[[policy]]\nuse = "models"\ndeny = ["large"]\n')
    assert "models.pre_llm_call" in fleet.run("check", env={"TENTERHOOK_CONFIG": "mounted"}).stdout
    for pod in (each["spec"]["template"]["spec"] for each in MANIFESTS if each["kind"] == "Deployment"):
        (volume,) = (each for each in pod["volumes"] if "configMap" in each)
        assert volume["configMap"] == {"name": documented[1], "optional": True}
        # Whole, since a subPath is never updated.
        mount = {"name": volume["name"], "mountPath": MANIFESTS[0]["data"]["TENTERHOOK_CONFIG"], "readOnly": True}
        assert mount in pod["containers"][0]["volumeMounts"]
