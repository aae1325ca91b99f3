"""The main job, at the default settings.

A busy machine can make any call overrun the 30 ms budget. So these tests allow a call to fail closed, and never to
give a wrong answer.
"""

import gzip
import json
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tenterhook import Client, Denied, HookFailed
from tests.support.processes import TENTERHOOK
from tests.support.v0alpha1 import Stub
from tests.support.waiting import until

HOOKS = """
@hooks.pre_llm_call
async def read_the_last_message(event):
    assert event.messages[-1]["role"] in ("user", "tool")

@hooks.pre_llm_call
async def cheap_model_for_long_conversations(event):
    return {"Model": "small"} if len(event.messages) > 20 else None

@hooks.pre_tool_call
async def no_cancellations(event):
    if event.tool_name == "cancel_reservation":
        raise Denied("cancellation")

@hooks.post_tool_call
async def audit(event):
    note(id=event.id, tool=event.tool_name, call=event.tool_call_id, result=event.result, pid=os.getpid())
"""


def total(front_ends, name, **labels):
    return sum(each.metric(name, **labels) or 0 for each in front_ends)


def verdict(client, point, payload):
    """The payload or the denial's code, or None if the call failed closed for lack of time."""
    try:
        # A session for each call, so that overruns never add up to an open breaker.
        return client.session(org_id="acme", agent_id="support").fire(point, payload)
    except Denied as denial:
        return denial.code
    except HookFailed as failure:
        if failure.cause != "timeout":
            raise
        return None


@pytest.fixture(scope="module")
def conversations(traces):
    with gzip.open(traces, "rt") as file:
        return [json.loads(line)["messages"] for line in file]


def tool_results(conversations):
    results = (each for messages in conversations for each in messages if each["role"] == "tool")
    return Counter((each["name"], each["tool_call_id"], each["content"]) for each in results)


def audited(notes):
    return Counter((each["tool"], each["call"], each["result"]) for each in notes)


def test_an_agent_gets_the_right_verdict_on_every_call_and_every_event_is_delivered(fleet, conversations):
    fleet.hooks(HOOKS)
    workers = [fleet.worker() for _ in range(2)]
    front_ends = [fleet.front_end(defaults=True) for _ in range(2)]
    answers, overruns = Counter(), 0

    def fire(point, payload):
        nonlocal overruns
        while (answer := verdict(client, point, payload)) is None:
            overruns += 1
            assert overruns < 100, "too many to blame on a busy machine"
        return answer

    with Client([each.target for each in front_ends]) as client:
        for messages in conversations:
            session = client.session(org_id="acme", agent_id="support")
            for position, message in enumerate(messages):
                if message["role"] == "assistant":
                    request = {"Model": "large", "Messages": messages[:position]}
                    model = "small" if position > 20 else "large"
                    assert fire("pre_llm_call", request) == request | {"Model": model}
                    answers[model] += 1
                elif message["role"] == "tool":
                    call = {"ToolName": message["name"], "ToolCallID": message["tool_call_id"]}
                    is_denied = message["name"] == "cancel_reservation"
                    assert fire("pre_tool_call", call) == ("cancellation" if is_denied else call)
                    answers["denied" if is_denied else "allowed"] += 1
                    session.emit("post_tool_call", call | {"Result": message["content"]})
        until(client.flush)
        assert not any(client.dropped.values())
    fleet.drained()

    assert answers.keys() == {"large", "small", "denied", "allowed"}
    assert all(each.metric("tenterhook_hook_runs_total", outcome="ok") for each in front_ends)
    # A batch that the client sent again keeps its ids.
    assert audited({each["id"]: each for each in fleet.notes()}.values()) == tool_results(conversations)
    assert {each["pid"] for each in fleet.notes()} <= {worker.pid for worker in workers}


def test_a_guard_within_30_ms_is_heard_and_one_past_it_fails_the_call(fleet):
    fleet.hooks("""
        @hooks.pre_llm_call
        async def slow(event):
            await asyncio.sleep(event.payload["Seconds"])
            return {"Model": "small"}
    """)
    with Client(fleet.front_end(defaults=True).target) as client:
        # A busy machine only makes a hook slower: the first can take several tries, and the second can never pass.
        assert until(lambda: verdict(client, "pre_llm_call", {"Seconds": 0.02})) == {"Seconds": 0.02, "Model": "small"}
        assert [verdict(client, "pre_llm_call", {"Seconds": 0.035}) for _ in range(10)] == [None] * 10


@pytest.mark.slow
def test_recorded_conversations_through_two_front_ends_and_two_workers(fleet, traces, conversations):
    fleet.hooks(HOOKS)
    workers = [fleet.worker() for _ in range(2)]
    front_ends = [fleet.front_end(defaults=True) for _ in range(2)]
    targets = ",".join(each.target for each in front_ends)
    command = [*TENTERHOOK, "replay", traces, "--json", "--wire", "v0alpha1", "--target", targets]
    done = subprocess.run(command, cwd=fleet.directory, env=fleet.environment(), capture_output=True, text=True)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    fleet.drained()

    guarded, queued = report["points"]["pre_llm_call"], report["points"]["post_tool_call"]
    # Each conversation ends with a request that has no reply.
    assert (guarded["calls"], guarded["denied"]) == (1163 + 100, 0)
    assert (queued["calls"], queued["denied"], queued["errors"]) == (577, 0, 0)
    # A conversation is one session here, so three overruns in a row disable the hook for the rest of it.
    assert {each["cause"] for each in report["refusals"]} <= {"timeout", "disabled"}
    assert total(front_ends, "tenterhook_hook_runs_total", outcome="error") == 0
    assert guarded["errors"] < 100, "too many to blame on a busy machine"
    assert done.returncode == (1 if guarded["errors"] else 0)
    long = sum(each["role"] == "assistant" for messages in conversations for each in messages[21:])
    long += sum(len(messages) > 20 for messages in conversations)
    assert long - guarded["errors"] <= guarded["rewritten"] <= long
    assert all(each.metric("tenterhook_hook_runs_total", outcome="ok") for each in front_ends)

    seen, sent = fleet.notes(), tool_results(conversations)
    assert audited(seen) >= sent
    assert audited(seen).keys() == sent.keys()
    # On this wire a call that is tried again is a new event. With no such call, this is exactly 577.
    calls = total(front_ends, "tenterhook_rpc_duration_seconds_count", method="FireHookAsync")
    assert len({each["id"] for each in seen}) == len(seen) <= calls
    assert {each["pid"] for each in seen} <= {worker.pid for worker in workers}


@pytest.mark.slow
def test_the_bound_holds_exactly_across_two_front_ends(fleet):
    fleet.hooks(HOOKS)
    front_ends = [fleet.front_end("--max-queued", "1000", defaults=True) for _ in range(2)]
    logs = [each.log for each in front_ends]

    def flood(front_end):
        with Stub(front_end.target) as stub:
            stub.emit_many({"Result": number} for number in range(2500))

    with ThreadPoolExecutor() as pool:
        list(pool.map(flood, front_ends))

    assert total(front_ends, "tenterhook_events_enqueued_total", point="post_tool_call") == 1000
    assert total(front_ends, "tenterhook_events_dropped_total", point="post_tool_call", reason="queue_full") == 4000
    assert [each.metric("tenterhook_queue_events") for each in front_ends] == [1000, 1000]
    assert [each.log for each in front_ends] == logs
    status = fleet.status()
    assert (status["events"], status["max_queued"], status["dropped"]["queue_full"]) == (1000, 1000, 4000)
    assert "4,000 queue_full" in fleet.run("status").stdout

    fleet.worker()
    fleet.drained()
    assert len({record["id"] for record in fleet.notes()}) == len(fleet.notes()) == 1000
    with Stub(front_ends[0].target) as stub:
        stub.emit({"Result": "one more"})
    fleet.drained()
    assert fleet.notes()[-1]["result"] == "one more"
