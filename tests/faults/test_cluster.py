"""What is particular to a Redis Cluster. The tests in tests/workers run on one too."""

import asyncio
import json
import time
from collections import Counter
from uuid import UUID

import grpc
import pytest

from tenterhook import Client, ConfigError, RetryAfter
from tenterhook_workers.queue import pauses
from tenterhook_workers.queue.connection import RedisRefused, RedisUnavailable
from tenterhook_workers.queue.shards import ON_A_CLUSTER, number_of, slot_of, tag_of
from tests.faults.test_redis_set_ups import ENCODED, PASSWORD, add_documented_user, certified, exercise, refusal
from tests.support.cluster import own_cluster
from tests.support.processes import free_port
from tests.support.queue import envelope, event, failing, recorder, two_counters
from tests.support.v0alpha1 import ORG, Stub, failure, request
from tests.support.waiting import eventually, until

slow = pytest.mark.slow


def session_in(shard):
    names = (str(UUID(int=number)) for number in range(999))
    return next(name for name in names if number_of(ON_A_CLUSTER, ORG, name) == shard)


def spread(count, sessions, hooks=("audit",), **options):
    return [envelope(hooks, session_id=f"session-{number % sessions}", **options) for number in range(count)]


@pytest.fixture
async def queue(fleet, shared_cluster, open_queue, monkeypatch):
    monkeypatch.setattr("tenterhook_workers.queue.producer._DEADLINE_S", 30)
    fleet.use(shared_cluster)
    return await open_queue().prepared()


def test_where_things_are_stored_never_changes():
    assert [tag_of(0, 1), *(tag_of(number, 12) for number in (0, 5, 11))] == ["0", "0.13", "5.2", "11.42"]
    assert [number_of(12, "acme", session) for session in ("a", "b", "é")] == [10, 0, 7]


@pytest.mark.parametrize("primaries", [1, 2, 3, 4, 5, 6, 12])
def test_the_default_spreads_over_equal_ranges_of_slots(primaries):
    slots = [slot_of(tag_of(number, ON_A_CLUSTER)) for number in range(ON_A_CLUSTER)]
    held = Counter(slot * primaries // 16384 for slot in slots)
    assert (len(held), max(held.values())) == (primaries, -(-ON_A_CLUSTER // primaries))


async def test_the_number_of_shards_is_stored_at_first_use(fleet, open_queue):
    for wanted in (4, None, 4):
        assert len((await open_queue(wanted).prepared()).connection.shards) == 4
    fleet.hooks("")
    for command in (["worker", "--hooks", "hooks.py"], ["status"]):
        assert "holds a queue of 4 shard(s), but --shards is 6" in fleet.run(*command, "--shards", 6, status=1).stderr


async def test_of_two_first_users_one_wins(open_queue):
    outcomes = await asyncio.gather(open_queue(2).prepared(), open_queue(3).prepared(), return_exceptions=True)
    assert sorted(type(each).__name__ for each in outcomes) == ["ConfigError", "Queue"]


async def test_a_bound_that_cannot_be_shared_out_is_refused(open_queue):
    queue = await open_queue(4).prepared()
    queue.limit(per_org=3)
    with pytest.raises(ConfigError, match="--max-queued-per-org is 3, too few to share between 4 shards"):
        await queue.producer.publish_bound()


@slow
async def test_many_sessions_spread_evenly_use_most_of_the_bound_and_never_pass_it(queue, shared_cluster):
    events = spread(110_000, sessions=20_000)
    first_drop = None
    for start in range(0, len(events), 500):
        await queue.producer.put(events[start : start + 500])
        if first_drop is None and queue.dropped("queue_full"):
            first_drop, by_node = start, Counter()
            for shard in (await queue.status()).shards:
                by_node[shard["node"]] += shard["events"]
    print(f"first drop after {first_drop:,}; by primary: {sorted(by_node.values())}")
    assert first_drop >= 90_000
    assert len(by_node) == 3
    assert max(by_node.values()) <= 1.3 * by_node.total() / 3
    assert ((await queue.status()).events, queue.dropped("queue_full")) == (100_000, 10_000)


@slow
async def test_an_orgs_bound_holds_for_all_shards_together(queue):
    queue.limit(per_org=100)
    await queue.producer.put(spread(1000, sessions=1000, org="flood") + spread(24, sessions=24, org="calm"))
    assert (queue.stored(), queue.dropped("org_full")) == (124, 900)


@slow
async def test_order_retries_and_dead_letters_across_shards(queue, fleet):
    seen, failed = [], failing(queue.hooks, attempts=2, backoff=0)
    queue.hooks.post_tool_call(lambda event: seen.append((event.session_id, event.id)), name="ordered", order="session")
    queue.producer.ordered = frozenset({"ordered"})
    sent = spread(300, sessions=60, hooks=("ordered", "failing"))
    await queue.producer.put(sent)
    for _ in range(2):
        stop = queue.work()
    await queue.reaches(events=0, dead_letters=300)
    by_session = lambda pairs: sorted(pairs, key=lambda pair: pair[0])  # noqa: E731
    assert by_session(seen) == by_session([(each.session_id, each.id) for each in sent])
    assert len(failed) == 600
    await stop()

    letters = await asyncio.to_thread(fleet.dead_letters)
    assert len({letter["id"] for letter in letters}) == 300
    assert [letter["died"] for letter in letters] == sorted(letter["died"] for letter in letters)
    one = next(letter for letter in letters if letter["id"].endswith("-11"))
    assert (
        json.loads((await asyncio.to_thread(fleet.run, "dead", "show", one["id"])).stdout)["event_id"]
        == one["event_id"]
    )
    assert await queue.dead.retry([one["id"], "1-0-99"]) == (1, 0, 0)
    await eventually(lambda: len(failed) == 602)
    await queue.reaches(events=0, dead_letters=300)
    assert (await asyncio.to_thread(fleet.run, "dead", "purge", "--all")).stdout == "Purged 300.\n"
    await queue.is_clean()


@slow
async def test_a_rate_and_a_pause_hold_for_all_shards(queue):
    paced, runs = recorder(queue.hooks, "paced", rate=0.01), []

    @queue.hooks.post_tool_call(concurrency=1)
    async def busy(event):
        runs.append(event.id)
        if len(runs) == 1:
            raise RetryAfter(3000, pause=True)

    async def waits_for(hook, events):
        backlog = (await queue.status()).backlogs.get(hook)
        return backlog and backlog.events >= events

    queue.work()
    await queue.producer.put(spread(60, sessions=60, hooks=("paced", "busy")))
    await eventually(lambda: waits_for("busy", 60))
    queue.work()
    await eventually(lambda: waits_for("paced", 50))
    assert (len(paced), len(runs)) == (1, 1)
    await pauses.resume(queue.connection, "busy")
    await eventually(lambda: len(runs) == 61)


@slow
async def test_a_busy_counter_is_spread_over_shards_and_added_up_again(queue, shared_cluster):
    (here, _, store), (there, _, other) = two_counters(queue), two_counters(queue)
    async with store.running(), other.running():
        for number in range(240):
            each = event()
            each.session_id = f"session-{number}"
            for counter in (here, there):  # As when it is delivered twice.
                counter.add(each, "org", 2)
        await store.flush()
        await other.flush()
        here.add(event(), "org", 20)
        await eventually(lambda: here.total("org") == there.total("org") == 500)
    assert len(shared_cluster.client.keys(f"tenterhook:{queue.fleet.namespace}:*counters:totals")) == ON_A_CLUSTER


@slow
async def test_an_idle_worker_asks_as_little_of_48_shards_as_of_one_and_any_of_them_wakes_it(fleet, open_queue):
    cluster = own_cluster(fleet)
    queue = await open_queue(48).prepared()
    seen = recorder(queue.hooks)

    def calls(command):
        stats = [node.client.info("commandstats") for node in cluster.nodes]
        return sum(each.get(f"cmdstat_{command}", {"calls": 0})["calls"] for each in stats)

    stop = queue.work(lease_ms=800)
    await eventually(lambda: calls("ssubscribe") == 48)

    async def sweeps_once_a_beat():
        before, began = calls("evalsha"), time.monotonic()
        await eventually(lambda: calls("evalsha") >= before + 10)
        return calls("evalsha") - before <= (time.monotonic() - began) / 0.1 + 2

    await eventually(sweeps_once_a_beat, timeout=10)
    assert sum(len(node.client.client_list("pubsub")) for node in cluster.nodes) == 3
    await stop()

    queue.work(lease_ms=3_600_000)  # No sweep will find them.
    await eventually(lambda: calls("ssubscribe") == 2 * 48)
    for count, each in enumerate(spread(30, sessions=30), 1):
        await queue.producer.put([each])
        await eventually(lambda count=count: len(seen) == count, timeout=4)


@slow
async def test_nothing_runs_half_way_while_a_slot_moves_and_the_worker_follows_it(fleet, open_queue):
    cluster, loop = own_cluster(fleet), asyncio.get_running_loop()
    queue = await open_queue().prepared()
    seen, sent = recorder(queue.hooks), await queue.put(300)
    to = next(node for node in cluster.nodes if node is not cluster.owner(queue.shard.slot))

    def midway():
        with pytest.raises(RedisUnavailable):
            asyncio.run_coroutine_threadsafe(queue.put(), loop).result()

    await asyncio.to_thread(cluster.move, queue.shard.slot, to, midway)
    assert queue.stored() == 300
    await queue.drain(lease_ms=3_600_000)

    await asyncio.to_thread(cluster.move, queue.shard.slot, cluster.nodes[cluster.nodes.index(to) - 1])
    await eventually(lambda: cluster.client.pubsub_shardnumsub(queue.shard.keys.wake)[0][1])
    sent += await queue.put(3)
    await queue.is_clean()
    assert seen == sent


HOOKS = """
calls = hooks.counter("calls", window=86400)

@hooks.pre_tool_call
def guard(event):
    calls.add(event, "all")

@hooks.post_tool_call(order="session", rate=5000)
async def audit(event):
    calls.add(event, "all")
    await calls.flush()
    note(session=event.session_id, n=event.result)
"""


def doubts_another(node):
    others = node.client.execute_command("CLUSTER NODES").values()
    return any("fail" in each["flags"] or not each["connected"] for each in others)


@slow
@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_shard_that_is_away_affects_only_its_own_sessions(fleet, fault):
    cluster = own_cluster(fleet)
    fleet.hooks(HOOKS)
    worker, front_end = fleet.worker("--lease-ms", 2000, wait=False), fleet.front_end()
    worker.ready()  # It needs the node in its URL to start.
    # Each primary in turn, since one has the summaries, one the rate, and one the number of shards.
    for round_number, node in enumerate(cluster.nodes if fault == "kill" else cluster.nodes[:1]):
        away = [number for number in range(ON_A_CLUSTER) if cluster.owner_of_shard(number) is node]
        names = {number: session_in(number) for number in range(ON_A_CLUSTER)}
        numbers = range(round_number * 20, round_number * 20 + 20)
        fleet.url = next(other for other in cluster.nodes if other is not node).url

        def delivered(shard, names=names, numbers=numbers):
            found = [each["n"] for each in fleet.notes() if each["session"] == names[shard] and each["n"] in numbers]
            return list(dict.fromkeys(found)) == list(numbers)

        getattr(node, fault)()
        with Client(front_end.target) as client:
            sessions = [client.session(org_id=ORG, agent_id="a", session_id=name) for name in names.values()]
            for number in numbers:
                for session in sessions:
                    session.fire("pre_tool_call", {"ToolName": "t"})
                    session.emit("post_tool_call", {"Result": number})
            until(lambda away=away: all(delivered(shard) for shard in range(ON_A_CLUSTER) if shard not in away))
            assert not client.flush(0.1)

            with Stub(front_end.target) as stub:
                refused = failure(stub.send, stub.queued, request("on_error", session_id=names[away[0]]), 1)
            assert refused.code() is grpc.StatusCode.UNAVAILABLE
            listed = ", ".join(map(str, away))
            assert f"Shards {listed} are away, on 127.0.0.1:{node.port}" in fleet.run("status").stdout
            assert front_end.metric("tenterhook_shard_up", node=f"127.0.0.1:{node.port}") == 0
            assert (front_end.metric("tenterhook_shard_up"), front_end.metric("tenterhook_redis_up")) == (8, 1)
            assert f"shard {away[0]} (on 127.0.0.1:{node.port})" in fleet.run("dead", "list", status=1).stderr
            assert fleet.worker().terminate() == 0

            node.start() if fault == "kill" else node.thaw()
            assert client.flush(60)
            assert not client.dropped
        until(lambda: all(map(delivered, range(ON_A_CLUSTER))))
        fleet.drained()
        # A node that still doubted this one would find itself in a minority when the next is killed.
        until(lambda: not any(map(doubts_another, cluster.nodes)))


@slow
async def test_one_node_that_loses_its_data_is_noticed(fleet):
    cluster = own_cluster(fleet)
    fleet.hooks("")
    front_end = await asyncio.to_thread(fleet.front_end)
    cluster.owner(slot_of(f"tenterhook:{fleet.namespace}:shards")).client.flushall()
    assert front_end.logged(r"shard \d+ \(on .*\) has lost data")
    until(lambda: front_end.metric("tenterhook_redis_data_lost_timestamp_seconds"))
    until(lambda: len(fleet.prefixes) == ON_A_CLUSTER)


@slow
@pytest.mark.parametrize("server", ["TEST_REDIS_8", "TEST_VALKEY"])
async def test_the_documented_acl_is_enough_on_other_servers_too(fleet, program, server, caplog):
    cluster = own_cluster(fleet, program=program(server))
    for node in cluster.nodes:
        add_documented_user(node)
    fleet.url = f"redis://tenterhook:{ENCODED}@127.0.0.1:{cluster.nodes[1].port}"
    await exercise(fleet)
    assert [node.client.acl_log() for node in cluster.nodes] == [[]] * 3


@slow
async def test_tls_and_a_password_from_a_replica_whose_nodes_give_only_their_addresses(fleet, caplog):
    (ca, pem, flags), tls_ports = certified(fleet, "localhost"), {}

    def with_tls(port):
        tls_ports[port] = free_port()
        return *flags, "--tls-port", tls_ports[port], "--tls-cluster", "yes", "--tls-replication", "yes"

    cluster = own_cluster(fleet, 2, 1, arguments=with_tls, password=PASSWORD)
    cluster.nodes[0].client.config_set("cluster-require-full-coverage", "yes")
    options = f"{tls_ports[cluster.nodes[-1].port]}?ssl_ca_certs={ca}&ssl_certfile={pem}"
    fleet.url = f"rediss://:{ENCODED}@localhost:{options}"
    await exercise(fleet)
    assert caplog.text.count("Set cluster-require-full-coverage no") == 1
    fleet.url = f"rediss://:{ENCODED}@127.0.0.1:{options}"
    assert "mismatch" in await refusal(fleet, RedisRefused)
