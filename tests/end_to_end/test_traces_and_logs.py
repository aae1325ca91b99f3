import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tenterhook import Client
from tests.support.v0alpha1 import Stub
from tests.support.waiting import until

HOOKS = """
@hooks.pre_llm_call
def guard(event):
    if event.model:
        raise Denied("no", event.model)

@hooks.post_tool_call(backoff=0.01)
async def audit(event):
    if event.attempt == 1:
        raise ConnectionError(event.result)

@hooks.on_denial
async def page(event):
    pass
"""
AGENT = """
import sys
from opentelemetry import trace
from tenterhook import Client, Denied
from tenterhook_service.process.tracing import start_exporting
from hooks import hooks

start_exporting()
with Client(sys.argv[1] or hooks, timeout=60, flush_timeout=60) as client:
    with trace.get_tracer("agent").start_as_current_span("turn"):
        session = client.session(org_id="acme", agent_id="agent", session_id="s1")
        session.emit("post_tool_call", {"Result": "the secret"})
        try:
            session.fire("pre_llm_call", {"Model": "the secret"}, timeout=60)
        except Denied:
            pass
"""


@pytest.fixture
def collector():
    """The variables that send spans to it, and the spans."""
    spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            spans.extend(span for each in request.resource_spans for scope in each.scope_spans for span in scope.spans)
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        yield {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_BSP_SCHEDULE_DELAY": "50", "no_proxy": "*"}, spans
        server.shutdown()


def lineages(spans):
    by_id = {span.span_id: span for span in spans}

    def lineage(span):
        return f"{lineage(by_id[span.parent_span_id])} > {span.name}" if span.parent_span_id else span.name

    return sorted(map(lineage, spans))


def run_agent(fleet, target, variables):
    code = AGENT if target else AGENT.replace("timeout=60, flush", "budget_ms=10_000, flush")
    subprocess.run(
        [sys.executable, "-c", code, target], cwd=fleet.directory, env=fleet.environment(**variables), check=True
    )


def test_one_trace_runs_from_the_agent_to_each_hook_and_retry(fleet, collector):
    variables, spans = collector
    fleet.hooks(HOOKS)
    fleet.worker(wait=False, env=variables)
    front_end = fleet.front_end(env=variables)
    run_agent(fleet, front_end.target, variables)
    until(lambda: len(spans) == 7)
    assert len({span.trace_id for span in spans}) == 1
    assert lineages(spans) == [
        "turn",
        "turn > fire pre_llm_call",
        "turn > fire pre_llm_call > hook guard",
        "turn > fire pre_llm_call > hook page",
        "turn > queue post_tool_call",
        *["turn > queue post_tool_call > hook audit"] * 2,
    ]
    audits = [{each.key: each.value for each in span.attributes} for span in spans if span.name == "hook audit"]
    assert [each["tenterhook.attempt"].int_value for each in audits] == [1, 2]
    assert (audits[0]["error.type"].string_value, audits[1]["tenterhook.org_id"].string_value) == (
        "ConnectionError",
        "acme",
    )
    assert "secret" not in str(spans)

    with Stub(front_end.target, metadata=[("traceparent", f"00-{'ab' * 16}-{'cd' * 8}-01")]) as stub:
        stub.emit()
    until(lambda: sum(span.trace_id == b"\xab" * 16 for span in spans) == 3)


def test_in_process_too(fleet, collector):
    variables, spans = collector
    fleet.hooks(HOOKS)
    run_agent(fleet, "", variables)
    assert lineages(spans) == ["turn", *(f"turn > hook {name}" for name in ("audit", "audit", "guard", "page"))]


def test_json_logs_have_the_ids_and_without_an_endpoint_opentelemetry_is_not_loaded(fleet):
    fleet.hooks("""
        import logging, sys
        logging.basicConfig()

        @hooks.pre_llm_call(required=False)
        async def guard(event):
            note(loaded=[name for name in sys.modules if name.startswith("opentelemetry")])
            raise KeyError(event.model)
    """)
    front_end = fleet.front_end("--log-format", "JSON", wait=False)
    with Client(front_end.logged(r"gRPC on (\S+),")[1], timeout=60) as client:
        client.session(org_id='a"\nb', agent_id="agent", session_id="s1").fire("pre_llm_call", {"Model": "the secret"})
    assert front_end.terminate() == 0
    (line,) = (each for each in map(json.loads, front_end.log.splitlines()) if each["level"] == "WARNING")
    assert {"hook": "guard", "error_type": "KeyError", "org_id": 'a"\nb', "session_id": "s1"}.items() <= line.items()
    assert repr(line["event_id"]) in line["message"]
    assert "secret" not in front_end.log
    assert fleet.notes() == [{"loaded": []}]
