"""The gateway as a part of a front end that is watched, reloaded and stopped."""

import json
import signal
import threading

import pytest

from tests.support.model_apis import MESSAGES, Call
from tests.support.upstream import Answer, call, read_until, send
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def paused(go_on):
    events = MESSAGES.events("Hello there", [])
    return Answer.stream([*events[:4], go_on, *events[4:]])


def audits(fleet):
    return [each["payload"] for each in fleet.notes() if each["point"] == "post_llm_call"]


def test_streams_drain_at_a_stop_and_one_that_outlasts_the_grace_is_counted(fleet, start, upstream):
    front_end, go_on = start(fleet, "--shutdown-grace-ms", "3000"), threading.Event()
    quick, endless = paused(go_on), paused(threading.Event())
    upstream.expect(quick, endless)
    path, request = "/as/acme/audited/v1/messages", MESSAGES.request(stream=True)
    with send(front_end.gateway, path, request) as first, send(front_end.gateway, path, request) as second:
        begun = read_until(first, b"Hello")
        front_end.popen.terminate()

        def refuses():
            try:
                call(front_end.gateway, "/openapi.json", method="GET")
            except OSError:
                return True

        until(refuses)
        go_on.set()
        assert begun + first.read() == quick.body
        with pytest.raises(Exception, match="IncompleteRead"):
            second.read()
    assert front_end.popen.wait(30) == 0
    assert "Traceback" not in front_end.log
    fleet.worker()
    until(lambda: len(audits(fleet)) == 2)
    assert sorted("Message" in each for each in audits(fleet)) == [False, True]


def test_requests_go_on_while_redis_is_away_and_their_events_follow(fleet, start, upstream):
    redis = fleet.own_redis()
    front_end = start(fleet)
    redis.kill()
    upstream.expect(MESSAGES.answer("Ok"))
    assert call(front_end.gateway, "/as/acme/strict-audited/v1/messages", MESSAGES.request())[0] == 200
    redis.start()
    fleet.worker()
    until(lambda: audits(fleet))


def test_processes_share_the_port_and_report_as_one(fleet, start, upstream):
    front_end = start(fleet, "--processes", "2")
    upstream.expect(*[MESSAGES.answer("Ok")] * 10)
    for text in ["Hello"] * 10 + ["It is forbidden"]:
        call(front_end.gateway, "/as/acme/strict/v1/messages", MESSAGES.request(text))
    requests = "tenterhook_gateway_request_duration_seconds_count"
    assert [front_end.metric(requests, route="messages", outcome=each) for each in ("ok", "denied")] == [10, 1]
    assert front_end.metric("tenterhook_rpc_duration_seconds_count", method="Gateway", point="pre_llm_call") == 11

    def is_on_the_dashboard():
        overview = json.loads(front_end.get("/api/overview")[1])
        gateways = [each["gateway"] for each in overview["processes"] if "gateway" in each]
        counts = [each["requests"].get("messages", {}).get("ok", 0) for each in gateways]
        return sum(counts) == 10 and overview["denials"] and overview["busiest_orgs"][0]["org_id"] == "acme"

    until(is_on_the_dashboard)


def test_after_a_reload_remembered_results_are_screened_by_the_new_hooks(fleet, start, upstream):
    (config := fleet.directory / "tenterhook.toml").write_text('[[policy]]\nuse = "models"\ndeny = ["tiny"]\n')
    front_end = start(fleet)
    request = MESSAGES.request(steps=[(Call("1", "read", {}), "mia@example.com")])

    def sent():
        upstream.expect(MESSAGES.answer("Ok"))
        call(front_end.gateway, "/v1/messages", request)
        return upstream.received[0].body

    assert b"mia@" in sent()
    config.write_text('[[policy]]\nuse = "redact"\nname = "results"\npoints = ["on_tool_result"]\n')
    front_end.popen.send_signal(signal.SIGHUP)
    until(lambda: b"mia@" not in sent())


def test_an_unknown_org_is_refused_with_no_other_hook(fleet, start, upstream):
    gateway = start(fleet, "--known-orgs", "acme").gateway
    upstream.expect(MESSAGES.answer("Ok"))
    assert b"unknown_org" in call(gateway, "/as/globex/none/v1/messages", MESSAGES.request())[1]
    assert call(gateway, "/as/acme/none/v1/messages", MESSAGES.request())[0] == 200
