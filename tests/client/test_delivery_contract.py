"""`batch=`, `rate=`, `order=`, pauses and fairness are the same in process as in a fleet with two workers."""

import json
import runpy
import shutil
import time
import uuid
from itertools import pairwise
from pathlib import Path

import pytest

from tenterhook import Client
from tests.support.processes import Fleet
from tests.support.waiting import until


class Hosted:
    def __init__(self, client, directory, fleet):
        self.client, self.directory, self.fleet = client, directory, fleet

    def emit(self, hook, numbers, session="s", org="acme", errors=None, ms=0):
        emit = self.client.session(org_id=org, agent_id=hook, session_id=session).emit
        for number in numbers:
            emit("post_tool_call", {"Result": number, "Error": (errors or {}).get(number, ""), "DurationMs": ms})

    def runs(self, hook):
        path = self.directory / f"{hook}.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return sorted(map(json.loads, lines), key=lambda run: run["began"])

    def done(self, hook):
        return [number for run in self.runs(hook) if run["ok"] for number in run["numbers"]]

    def finished(self, hook, count):
        until(lambda: len(self.done(hook)) >= count)
        return self.runs(hook)

    def release(self, hook):
        (self.directory / f"{hook}.released").touch()

    def failed_for_good(self, hook):
        if self.fleet:
            return sum(
                fields[b"hook"] == hook.encode() for _, fields in self.fleet.redis.client.xrange(self.fleet.key("dead"))
            )
        return self.client.dropped.get("hook_failed", 0)


@pytest.fixture(scope="module", params=["in process", "remote"])
def host(request, tmp_path_factory, shared_redis):
    directory = tmp_path_factory.mktemp("delivery")
    hooks_file = shutil.copy(Path(__file__).with_name("delivery_hooks.py"), directory / "hooks.py")
    if request.param == "in process":
        yield runpy.run_path(str(hooks_file))["hooks"], directory, None
        return
    fleet = Fleet(directory, shared_redis, uuid.uuid4().hex)
    try:
        processes = [fleet.worker(wait=False), fleet.worker(wait=False), fleet.front_end(wait=False)]
        yield [each.ready() for each in processes][-1].target, directory, fleet
    finally:
        fleet.close()


@pytest.fixture
def hosted(host):
    target, directory, fleet = host
    with Client(target, flush_timeout=0) as client:
        yield Hosted(client, directory, fleet)


def assert_one_at_a_time(runs):
    assert all(earlier["ended"] <= later["began"] for earlier, later in pairwise(runs))


def test_a_full_batch_does_not_linger(hosted):
    # Each of two workers may be left with a part of one.
    hosted.emit("full", range(50))
    assert {len(run["numbers"]) for run in hosted.finished("full", 40)} == {10}


def test_a_batch_that_is_not_full_runs_after_its_linger(hosted):
    began = time.monotonic()
    hosted.emit("lingering", range(3))
    assert hosted.finished("lingering", 3)[0]["began"] >= began + 0.49
    assert sorted(hosted.done("lingering")) == [0, 1, 2]


def test_a_batch_that_fails_is_retried_whole(hosted):
    hosted.emit("whole", range(8), errors={5: "once"})
    runs = hosted.finished("whole", 8)
    (failed,) = (run for run in runs if not run["ok"])
    attempts = {
        number: attempt
        for run in runs
        if run["ok"]
        for number, attempt in zip(run["numbers"], run["attempts"], strict=True)
    }
    assert attempts == {number: 1 + (number in failed["numbers"]) for number in range(8)}


def test_a_batch_that_keeps_failing_is_split_until_its_bad_events_fail_alone(hosted):
    hosted.emit("split", range(40), errors={3: "always", 21: "always"})
    until(lambda: hosted.failed_for_good("split") == 2)
    runs = hosted.finished("split", 38)
    assert sorted(hosted.done("split")) == sorted(set(range(40)) - {3, 21})
    assert [[run for run in runs if bad in run["numbers"]][-1]["numbers"] for bad in (3, 21)] == [[3], [21]]
    assert hosted.failed_for_good("split") == 2


@pytest.mark.parametrize(("hook", "rate", "events"), [("paced", 40, 40), ("paced_batches", 10, 40)])
def test_a_rate_is_never_exceeded_and_spends_no_attempt(hosted, hook, rate, events):
    began = time.monotonic()
    hosted.emit(hook, range(events))
    runs = hosted.finished(hook, events)
    assert all(run["began"] >= began + number / rate - 0.06 for number, run in enumerate(runs))
    assert {attempt for run in runs for attempt in run["attempts"]} == {1}
    assert sorted(hosted.done(hook)) == list(range(events))


@pytest.mark.parametrize("hook", ["ordered", "ordered_batches"])
def test_a_session_runs_in_order_through_retries_and_dead_letters(hosted, hook):
    errors = dict.fromkeys(range(0, 90, 7), "once") | {40: "always"}
    for number in range(90):
        hosted.emit(hook, [number], session=f"s{number % 3}", errors=errors, ms=number % 4)
    runs = hosted.finished(hook, 89)
    for session in range(3):
        expected = [number for number in range(session, 90, 3) if number != 40]
        assert [number for number in hosted.done(hook) if number % 3 == session] == expected
        assert_one_at_a_time([run for run in runs if any(number % 3 == session for number in run["numbers"])])
    last_failure = [run for run in runs if 40 in run["numbers"]][-1]
    assert (last_failure["numbers"], hosted.failed_for_good(hook)) == ([40], 1)
    assert all(run["began"] > last_failure["began"] for run in runs if run["ok"] and 43 in run["numbers"])


def test_a_failing_event_holds_back_only_its_own_session(hosted):
    hosted.emit("held", [0, 1, 2], errors={0: "until"})
    hosted.emit("held", [10, 11], session="other")
    hosted.emit("held", [20, 21], org="same session id, other org")
    # With no `max_backoff=`, the 16th attempt would be minutes away.
    until(lambda: any(run["attempts"] == [16] for run in hosted.runs("held")))
    hosted.finished("held", 4)
    assert sorted(hosted.done("held")) == [10, 11, 20, 21]
    hosted.release("held")
    hosted.finished("held", 7)
    assert hosted.done("held")[4:] == [0, 1, 2]


def test_a_hook_that_asks_for_a_pause_waits_and_spends_no_attempt(hosted):
    hosted.emit("pausing", [0], errors={0: "pause"})
    until(lambda: len(hosted.runs("pausing")) >= 3)
    hosted.release("pausing")
    runs = hosted.finished("pausing", 1)
    assert {tuple(run["attempts"]) for run in runs} == {(1,)}
    assert all(later["began"] - earlier["ended"] >= 0.29 for earlier, later in pairwise(runs))
    assert hosted.failed_for_good("pausing") == 0


def test_a_quiet_org_does_not_wait_for_anothers_backlog(hosted):
    hosted.emit("fair", range(2000), org="flood", ms=50)
    hosted.finished("fair", 10)
    hosted.emit("fair", [-1], org="quiet")
    until(lambda: -1 in hosted.done("fair"))
    assert hosted.done("fair").index(-1) < 1000
