import base64
import json
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import get_args

import pytest
from standardwebhooks import Webhook

from tenterhook import Client, ConfigError, Hooks, NeedsApproval, PayloadError, policies
from tenterhook._client.backend import Ids, Outgoing
from tenterhook._engine.backoff import delay_after
from tenterhook._model.points import POINTS
from tenterhook._registry import counters as _counters
from tenterhook._wire.documents import write_msgpack
from tenterhook.host import hook_set_of
from tenterhook.policies import _shared
from tenterhook.policies._redact.redactor import _REWRITTEN
from tenterhook.testing import fire
from tests.policies.helpers import code_of
from tests.support.policies import YEAR, using

SECRET = "whsec_" + base64.b64encode(b"k" * 32).decode()


def test_models_checks_after_every_rewrite():
    hooks = using(policies.models, allow=["gpt-*"], deny=["GPT-3*"])
    hooks.pre_llm_call(lambda event: {"Model": "other"} if event.loop_count else None, name="swap", priority=10**9)
    assert code_of(hooks, "pre_llm_call", {"model": "gpt-4o"}) is None
    for payload in ({"Model": "gpt-3.5"}, {}, {"Model": "gpt-4o", "LoopCount": 1}):
        assert code_of(hooks, "pre_llm_call", payload) == "model_not_allowed"
    assert code_of(hooks, "on_session_start", {}) is None
    assert code_of(hooks, "on_session_start", {"Model": "other"}) == "model_not_allowed"


def test_a_check_may_not_rewrite():
    hooks = Hooks()
    hooks.pre_llm_call(lambda event: {"Model": "x"}, name="sly", check=True)
    with pytest.raises(PayloadError, match="may not rewrite"):
        fire(hooks, "pre_llm_call", {})


def test_tools_hides_refuses_and_asks():
    hooks = using(policies.tools, deny=["cancel_*", "web_search"], ask=["refund", "cancel_all"], orgs=["org"])
    kept = ["search", {"function": {"name": "refund"}}]
    offered = ["cancel_a", {"function": {"name": "Cancel_b"}}, {"Name": "cancel_c"}, {"type": "web_search"}, *kept]
    for point in ("on_session_start", "pre_llm_call"):
        assert fire(hooks, point, {"Tools": offered})["Tools"] == kept
    assert code_of(hooks, "pre_tool_call", {"ToolName": "cancel_all"}) == "tool_not_allowed"
    assert code_of(hooks, "pre_tool_call", {"ToolName": "cancel_all"}, org_id="other") is None
    with pytest.raises(NeedsApproval):
        fire(hooks, "pre_tool_call", {"ToolName": "refund"})
    assert fire(using(policies.tools, allow=[]), "pre_llm_call", {"Tools": offered})["Tools"] == []


def test_shadow_changes_nothing_and_reports_with_the_revision():
    hooks, denials = using(policies.tools, deny=["cancel"], mode="shadow"), []
    hooks.on_denial(lambda event: denials.append((event.hook, event.shadow, event.revision)), name="note")
    assert fire(hooks, "pre_llm_call", {"Tools": ["cancel"]}) == {"Tools": ["cancel"]}
    assert code_of(hooks, "pre_tool_call", {"ToolName": "cancel"}) is None
    assert denials == [("tools.pre_tool_call", True, "r1")]


def test_a_shadow_hook_that_holds_the_loop_starts_after_the_reply():
    hooks, replied, waits = Hooks(), threading.Event(), []

    @hooks.pre_llm_call(mode="shadow")
    async def hold(event):
        waits.append(replied.wait(5))

    with Client(hooks, timeout=30) as client:
        client.session(org_id="o", agent_id="a").fire("pre_llm_call", {})
        replied.set()
    assert waits == [True]


def test_loop_limit_counts_steps_and_repeats_in_one_turn():
    def turn(*arguments):
        calls = [{"id": "same", "function": {"name": "find", "arguments": each}} for each in arguments]
        return [{"role": "user"}, *({"role": "assistant", "tool_calls": [call]} for call in calls)]

    def code(**payload):
        return code_of(using(policies.loop_limit, steps=4, repeats=2), "pre_llm_call", payload)

    assert (code(LoopCount=3), code(LoopCount=4)) == (None, "too_many_steps")
    assert code(Messages=turn("1", "2", "3", "4")) == "too_many_steps"
    assert code(Messages=turn('{"a":1,"b":2}', '{"b": 2, "a": 1}', '{"a": 1, "b": 2}')) == "repeated_call"
    assert code(Messages=turn("1", "1", "2")) is None
    assert code(Messages=turn("1", "1", "1") + turn("1")) is None
    tail = [{"role": "user", "content": "Today is Friday."}]
    assert code(Messages=turn("1", "1", "1") + tail, LoopCount=3) == "repeated_call"
    assert code(Messages=turn("1", "1", "1") + turn("1") + tail, LoopCount=1) is None


def test_a_rule_reads_the_event_and_fails_closed():
    hooks = using(policies.rule, point="pre_tool_call", when="org_id == 'org' && arguments.amount > 100", code="big")
    codes = [code_of(hooks, "pre_tool_call", {"arguments": {"amount": each}}) for each in (100, 100.5, 101)]
    assert codes == [None, "big", "big"]
    with pytest.raises(PayloadError, match="has"):
        fire(hooks, "pre_tool_call", {})
    when = "messages.exists(m, m.content.lowerAscii().contains('drop'))"
    hooks = using(policies.rule, point="pre_llm_call", when=when, code="sql")
    assert code_of(hooks, "pre_llm_call", {"Messages": [{"content": "a\0 DROP"}]}) == "sql"


def test_a_quota_counts_each_event_once_for_each_key_and_window(monkeypatch):
    hooks = using(policies.quota, tokens=100, per="agent", window=YEAR)
    usage = write_msgpack({"InputTokens": 40, "OutputTokens": 20})

    def deliver(*ids):
        with Client(hooks) as client:
            for each in ids:
                event = Outgoing(each, "post_llm_call", Ids("org", "agent", "s"), usage, None)
                client._core.parts.get().backend.emit_now(event, 5)
        return code_of(hooks, "pre_llm_call", {})

    assert (deliver("1", "1"), deliver("2")) == (None, "quota_exceeded")
    assert code_of(hooks, "pre_llm_call", {}, org_id="other") is None
    monkeypatch.setattr(_counters, "time", lambda: time.time() + YEAR)
    assert code_of(hooks, "pre_llm_call", {}) is None


def test_a_call_that_is_denied_uses_no_quota():
    hooks = using(policies.quota, calls=1, window=YEAR)
    hooks.use(policies.models, deny=["bad"])
    codes = [code_of(hooks, "pre_llm_call", {"Model": model}) for model in ("bad", "good", "good")]
    assert codes == ["model_not_allowed", None, "quota_exceeded"]


def test_counters_are_bounded(monkeypatch):
    monkeypatch.setattr(_counters, "MAX_TOTALS", 3)
    tallies, soon = _counters.CounterStore(), int(time.time()) + 1000
    slots = [(soon + 1, b"long"), *((soon, bytes([number])) for number in range(4))]
    for slot in slots:
        tallies.add(_counters.Addition(slot, 1, slot[1]))
    assert [tallies.total(slot) for slot in slots] == [1, 0, 1, 1, 1]


def test_made_up_sessions_do_not_push_another_quotas_total_out(monkeypatch):
    monkeypatch.setattr(_counters, "MAX_TOTALS", 3)
    hooks = using(policies.quota, name="orgs", calls=1, window=YEAR, orgs=["spent"])
    hooks.use(policies.quota, name="sessions", calls=9, window=YEAR, per="session")
    _counters.CounterStore().serve(hook_set_of(hooks).counters)  # One for all, as in a front end.
    assert code_of(hooks, "pre_llm_call", {}, org_id="spent") is None
    for session_id in "abc":
        fire(hooks, "pre_llm_call", {}, session_id=session_id)
    assert code_of(hooks, "pre_llm_call", {}, org_id="spent") == "quota_exceeded"


def test_an_event_whose_rewrite_fails_is_not_stored():
    hooks, seen = Hooks(), []
    hooks.on_error(lambda event: {"Message": 1 / len(event.message)}, name="scrub", before_storage=True)
    hooks.on_error(lambda event: seen.append(event.payload), name="note")
    with Client(hooks) as client:
        for message in ("", "ab"):
            client.session(org_id="o", agent_id="a").emit("on_error", {"Message": message})
    assert (seen, client.dropped) == ([{"Message": 0.5}], {"rejected": 1})


def test_audit_starts_a_new_line_after_a_torn_one_and_follows_rotation(tmp_path):
    path = tmp_path / "audit.jsonl"
    path.write_text('{"torn')
    hooks = using(policies.audit, path=path)
    fire(hooks, "on_error", {"Message": "a\nb\u2028"})
    record = json.loads(path.read_text().splitlines()[1])
    assert record.keys() == {"id", "time", "point", "org_id", "agent_id", "session_id", "payload"}
    path.rename(tmp_path / "old")
    fire(hooks, "on_error", {})
    assert (len(path.read_text().splitlines()), path.stat().st_mode & 0o777) == (1, 0o600)


@pytest.fixture
def receiver(monkeypatch):
    """Answers with `replies` in turn, and then with 204."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            server.requests.append((self.path, dict(self.headers), body, time.monotonic(), self.client_address))
            status, headers = server.replies.pop(0) if server.replies else (204, {})
            self.send_response(status)
            for header in (headers | {"content-length": "0"}).items():
                self.send_header(*header)
            self.end_headers()

    monkeypatch.setenv("HOOK_SECRET", SECRET)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.replies, server.url = [], [], f"http://127.0.0.1:{server.server_port}/in?a=1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_webhook_is_signed_waits_when_asked_and_follows_no_redirect(receiver):
    receiver.replies += (307, {"location": "/elsewhere"}), (429, {"retry-after": "1"}), (503, {"retry-after": "soon"})
    hooks = using(policies.webhook, url=receiver.url, secret_env="HOOK_SECRET", backoff=0)
    with Client(hooks, flush_timeout=30) as client:
        client.session(org_id="acme", agent_id="a").emit("on_error", {"Message": "é", "url": "/mine"})
    paths, headers, bodies, times, connections = zip(*receiver.requests, strict=True)
    assert paths == ("/in?a=1",) * 4
    assert times[2] - times[1] >= 1
    assert len(set(connections)) == 1
    for each, body in zip(headers, bodies, strict=True):
        message = Webhook(SECRET).verify(body, each)
        assert (message["type"], message["data"]["payload"]["Message"]) == ("on_error", "é")
        assert each["webhook-id"] == json.loads(bodies[0])["data"]["id"]


def test_a_busy_receiver_pauses_a_webhook_which_signs_with_each_secret(receiver, monkeypatch):
    secrets = SECRET, "whsec_" + base64.b64encode(b"n" * 32).decode()
    monkeypatch.setenv("HOOK_SECRET", " ".join(secrets))
    receiver.replies += (429, {}), (503, {})
    hooks = using(policies.webhook, url=receiver.url, secret_env="HOOK_SECRET", attempts=1, backoff=0)
    with Client(hooks, flush_timeout=30) as client:
        client.session(org_id="acme", agent_id="a").emit("on_error", {})
    assert len(receiver.requests) == 3
    for secret in secrets:
        Webhook(secret).verify(receiver.requests[-1][2], receiver.requests[-1][1])


def test_a_webhook_is_tried_for_about_a_day_and_its_points_share_one_rate(receiver):
    hooks = hook_set_of(using(policies.webhook, url=receiver.url, secret_env="HOOK_SECRET", rate=5)).hooks
    hook = hooks[0]
    hours = sum(delay_after(attempt, hook.backoff, hook.max_backoff) for attempt in range(1, hook.attempts)) / 3600
    assert 21 < hours < 27
    assert (len(hooks), len({(each.rate_name, each.rate) for each in hooks})) == (6, 1)


def test_settings_are_checked_in_python_too():
    with pytest.raises(ConfigError, match="deny takes a list"):
        using(policies.tools, deny="cancel_*")


def test_the_policies_import_no_library_until_one_is_used():
    code = "import sys, tenterhook.policies; assert not {'re2', 'cel_expr_python', 'urllib3'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("point", POINTS.values(), ids=POINTS)
def test_no_point_is_unknown_to_the_policies(point):
    assert point.name in get_args(_shared.BlockingPoint if point.blocking else _shared.AsyncPoint)
    assert set(point.rewritable) <= {"Model", "Restored", *_REWRITTEN}
