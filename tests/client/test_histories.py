"""Only new messages travel and are scanned, and the result is always what a full call would give."""

import asyncio
import copy
import json
import random
import runpy
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import pytest

from tenterhook import Client, Denied, HookFailed, Hooks, PayloadError, policies
from tenterhook.testing import fire
from tests.support.agents import calls, result, says, user
from tests.support.proxy import Proxy

HOOKS = Path(__file__).with_name("history_hooks.py")
POLICIES = """
    from tenterhook import policies
    hooks.use(policies.models, deny=["bad"])
    hooks.use(policies.tools, deny=["rm"])
    hooks.use(policies.loop_limit, steps=100_000, repeats=3)
    hooks.use(policies.redact)
"""


def some_messages(rng):
    address, filler = f"user{rng.randrange(6)}@example.com", "word " * rng.choice([1, 1, 500, 4000])
    return rng.choice(
        [
            [user(f"Write to {address}. {filler}")],
            [user("quiet")],
            [says(f"It is [EMAIL_{rng.randrange(1, 4)}]")],
            [user([{"type": "text", "text": address, "n": 1}])],
            *[[calls("find", to=address), result("find", json.dumps({"to": address, "n": rng.randrange(2)}))]] * 3,
            [calls("poll"), result("poll", "waiting")],
        ]
    )


def change(rng, branches):
    messages = rng.choice(branches)
    place = rng.randrange(len(messages))
    match rng.randrange(14):
        case 0:
            messages[place]["content"] = f"Edited for ann{rng.randrange(3)}@example.com"
        case 1:  # Python holds these equal, and JSON does not.
            messages[place]["n"] = rng.choice([1, True, 1.0])
        case 2:
            messages[place] = dict(reversed(messages[place].items()))
        case 3:
            del messages[1 : place + 1]
        case 4:
            del messages[place + 1 :]
        case 5:
            branches.append(copy.deepcopy(messages[: place + 1]))
            del branches[:-6]
        case 6 if rng.random() < 0.3:
            messages[place]["extra"] = rng.choice([date(2030, 1, 2), (1, 2), float("inf"), b"x", {1: 2}])
        case _:
            messages += some_messages(rng)


def outcome(session, payload):
    """As text, in which the order of keys and the types of numbers count."""
    try:
        got = session.fire("pre_llm_call", payload)
    except Denied as denial:
        return str(denial)
    text = json.dumps(got, default=repr)
    for message in got["Messages"]:  # What a caller does to its result must not reach the next.
        if not any(message is each for each in payload["Messages"]):
            message.clear()
    return text


def check_against_full_calls(client, seed, upset):
    rng, reference = random.Random(seed), Client(runpy.run_path(str(HOOKS))["hooks"], timeout=30)
    reference._core.parts.current.histories.split = lambda *_: None
    reference._core.parts.current.backend._engine.memory.limit_bytes = 0
    branches, style, kinds = [[{"role": "system", "content": "Be brief. " * 250}]], "", set()
    with reference, ThreadPoolExecutor(3) as threads:
        ours, full = (each.session(org_id="o", agent_id="a", session_id=seed) for each in (client, reference))
        for step in range(150):
            change(rng, branches)
            upset(rng, step)
            style = rng.choice(["", "trim", "prepend", "copy"]) if rng.random() < 0.1 else style
            chosen = rng.choices(branches, k=rng.choice([1, 1, 1, 3]))
            payloads = [{"Messages": each, "UserID": style, "LoopCount": rng.choice([0, 0, 0, 5])} for each in chosen]
            results = list(threads.map(outcome, [ours] * len(payloads), payloads))
            assert results == [outcome(full, payload) for payload in payloads], f"step {step}"
            kinds.update(each[:8] for each in results)
    assert '{"Messag' in kinds


@pytest.mark.parametrize("seed", range(4))
def test_any_edits_and_evictions_give_the_results_of_full_calls(seed):
    with Client(runpy.run_path(str(HOOKS))["hooks"], timeout=30) as client:
        memory = client._core.parts.current.backend._engine.memory

        def evict(rng, step):
            memory.limit_bytes = rng.choice([2**28] * 6 + [200_000, 20_000])

        check_against_full_calls(client, seed, evict)
        assert memory.evictions
        assert memory.hits


def test_so_do_they_behind_front_ends_that_restart(fleet):
    shutil.copy(HOOKS, fleet.directory / "hooks.py")
    small = ("--max-remembered-bytes", 100_000)
    first, second = (each.ready() for each in [fleet.front_end(*small, wait=False) for _ in range(2)])
    with Proxy(first.target) as proxy, Client(proxy.target, timeout=30) as client:

        def restart(rng, step):
            if step == 75:
                proxy.upstream = second.target
                first.kill()

        check_against_full_calls(client, 9, restart)
    assert second.metric("tenterhook_rpc_duration_seconds_count", code="RESEND")
    assert second.metric("tenterhook_remembered_evictions_total")
    assert 0 < second.metric("tenterhook_remembered_bytes") <= 100_000


def test_a_rewrite_that_stays_the_same_is_not_taken_from_a_message_that_has_changed():
    hooks, prompt, constant = Hooks(), user("Be brief. " * 250), []

    @hooks.pre_llm_call(timeout=30)
    async def pin(event):
        constant[:] = constant or event.messages[:2]
        return {"Messages": constant}

    with Client(hooks, timeout=30) as client:
        session = client.session(org_id="o", agent_id="a")
        for text in ("first", "second"):
            assert fired(session, [prompt, user(text), user("last")]) == [prompt, user("first")]


def test_loop_limit_notices_an_edit_to_a_step_that_it_has_counted():
    hooks, messages = Hooks(), [user("Be brief. " * 250)]
    hooks.use(policies.loop_limit, repeats=3)
    with Client(hooks, timeout=30) as client:
        session = client.session(org_id="o", agent_id="a")
        for _ in range(3):
            fired(session, messages := [*messages, calls("poll"), result("poll", "waiting")])
        with pytest.raises(Denied, match="4 times"):
            fired(session, messages := [*messages, calls("poll"), result("poll", "waiting")])
        messages[2]["content"] = "starting"
        fired(session, messages)


def steps(count, start=0):
    """About 4 KB each, with an address in every result."""
    for number in range(start, start + count):
        flights = [{"flight": f"HAT{number}-{n}", "seats": {"economy": n, "business": 2}} for n in range(60)]
        yield calls("search", page=number)
        yield result("search", json.dumps({"email": f"user{number}@example.com", "flights": flights}))


def fired(session, messages):
    return session.fire("pre_llm_call", {"Model": "m", "Messages": messages})["Messages"]


def test_a_step_sends_only_what_is_new_and_a_restart_costs_one_resend(fleet):
    fleet.hooks(POLICIES)
    first, second = (each.ready() for each in [fleet.front_end(wait=False, defaults=True) for _ in range(2)])
    messages, branch = [user("Go"), *steps(250)], [user("Another agent's task"), *steps(50, 1000)]
    with Proxy(first.target) as proxy, Client(proxy.target, timeout=30) as client:
        session = client.session(org_id="o", agent_id="a")

        def bytes_of_a_step(messages):
            messages += steps(1, len(messages))
            proxy.take()
            assert "@" not in json.dumps(fired(session, messages))
            return proxy.take()

        assert min(bytes_of_a_step(messages)) > 900_000
        bytes_of_a_step(branch)
        assert max(max(bytes_of_a_step(each)) for each in (messages, branch, messages)) < 6000
        proxy.upstream = second.target
        first.kill()
        assert 900_000 < bytes_of_a_step(messages)[0] < 1_100_000
        assert max(bytes_of_a_step(messages)) < 6000


def test_a_first_call_of_4_mb_and_a_session_of_8_mb_pass_at_the_default_settings(fleet):
    fleet.hooks(POLICIES)
    front_ends = [each.ready() for each in [fleet.front_end(wait=False, defaults=True) for _ in range(2)]]
    with Client([each.target for each in front_ends], timeout=60) as client:
        session, messages = client.session(org_id="o", agent_id="a"), [user("Go"), *steps(1100)]
        assert len(json.dumps(messages)) > 4_000_000
        for _ in range(11):
            assert "[EMAIL_" in fired(session, messages)[-1]["content"]
            messages += steps(110, len(messages))
    # The session stays with one front end, which remembers it.
    counts = [each.metric("tenterhook_rpc_duration_seconds_count", method="Fire") or 0 for each in front_ends]
    assert sorted(counts) == [0, 11]


def test_a_history_past_the_limit_of_size_is_refused_by_the_client():
    with Client(Hooks()) as client, pytest.raises(PayloadError, match="16 MiB"):
        fired(client.session(org_id="o", agent_id="a"), [user("x" * 2**20)] * 17)


@pytest.mark.parametrize("wire", ["v1", "v0alpha1"])
def test_a_message_is_mapped_once_for_each_org_whatever_the_wire(fleet, wire):
    fleet.hooks("""
        async def classify(message):
            note(text=message["content"])
            return len(message["content"])

        @hooks.pre_llm_call(timeout=30)
        async def guard(event):
            return {"Model": str(await event.map_messages(classify))}
    """)
    one, other = (f"00000000-0000-4000-8000-00000000000{n}" for n in (1, 2))
    with Client(fleet.front_end().target, wire=wire, timeout=30) as client:

        def lengths(org_id, *texts):
            session = client.session(org_id=org_id, agent_id=one)
            return session.fire("pre_llm_call", {"Messages": list(map(user, texts))})["Model"]

        assert [lengths(one, "a", "bb", "a"), lengths(one, "bb", "ccc"), lengths(other, "a")] == [
            "[1, 2, 1]",
            "[2, 3]",
            "[1]",
        ]
    assert [each["text"] for each in fleet.notes()] == ["a", "bb", "ccc", "a"]


def test_a_failure_is_not_remembered_but_the_results_before_it_are():
    hooks, seen = Hooks(), []

    def classify(message):
        seen.append(message["content"])
        return 1 / (len(seen) != 2)

    hooks.pre_tool_call(
        lambda event: asyncio.run(event.map_messages(classify)) and None, name="on_a_thread", timeout=30
    )
    with Client(hooks, timeout=30) as client:
        session, payload = client.session(org_id="o", agent_id="a"), {"Messages": [user("a"), user("b")]}
        with pytest.raises(HookFailed):
            session.fire("pre_tool_call", payload)
        session.fire("pre_tool_call", payload)
    assert seen == ["a", "b", "b"]


def test_functions_that_differ_only_in_what_they_capture_share_nothing():
    hooks, results = Hooks(), []

    def times(factor):
        return lambda message: message["n"] * factor

    @hooks.on_llm_response
    async def guard(event):
        for factor in (2, 3):
            results.append(await event.map_messages(times(factor)))
        results.append(await event.map_messages(len))

    fire(hooks, "on_llm_response", {"Messages": [{"n": 1}, {"n": 5}]})
    assert results == [[2, 10], [3, 15], [1, 1]]


def test_a_users_hook_keeps_its_budget_but_is_not_charged_for_a_long_history():
    hooks = Hooks()

    @hooks.pre_llm_call
    async def slow_on_one(event):
        await event.map_messages(lambda message: asyncio.sleep(30) if message["content"] == "slow" else None)

    with Client(hooks, timeout=60, budget_ms=100) as client:
        session = client.session(org_id="o", agent_id="a")
        session.fire("pre_llm_call", {"Messages": [user("same")] * 100_000})
        with pytest.raises(HookFailed, match="ran out of time"):
            fired(session, [user("slow")])


def test_a_thread_that_outlives_the_main_one_can_still_redact_a_large_message():
    program = """if True:
        import threading
        from tenterhook import Client, Hooks, policies
        (hooks := Hooks()).use(policies.redact)
        session = Client(hooks, timeout=30).session(org_id="o", agent_id="a")
        def late():
            threading.main_thread().join()
            print(session.fire("pre_llm_call", {"Messages": [{"content": "a@example.com" + " " * 9000}]}))
        threading.Thread(target=late).start()
    """
    assert "[EMAIL_1]" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
