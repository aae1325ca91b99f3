import asyncio
import re
from contextlib import suppress

import pytest
import trustme
from grpc import StatusCode

from tenterhook import ConfigError
from tenterhook.host import Addition
from tenterhook_service.process.private_redis import find_program
from tenterhook_service.process.redis_check import RedisCheck
from tenterhook_workers.fleet.counters import SharedCounterStore
from tenterhook_workers.fleet.findings import findings
from tenterhook_workers.fleet.overview import overview
from tenterhook_workers.fleet.scripts import FLEET_SCRIPTS
from tenterhook_workers.queue import preflight
from tenterhook_workers.queue.connection import Connection, RedisRefused, RedisUnavailable
from tenterhook_workers.queue.keys import Keys
from tenterhook_workers.queue.scripts import QUEUE_SCRIPTS
from tenterhook_workers.queue.urls import display, pool_for
from tests.support.processes import FREE_PORTS, ROOT, Process, free_port
from tests.support.queue import Queue, failing, recorder
from tests.support.sentinel import Replicated
from tests.support.v0alpha1 import Stub, failure
from tests.support.waiting import eventually, until

PASSWORD, ENCODED = "p@ss/w0rd", "p%40ss%2Fw0rd"


async def exercise(fleet):
    """Every script: put, take, retry, bury, and the dead letters' own."""
    queue = Queue(fleet)
    try:
        await preflight.prepare(queue.connection)
        seen, failed = recorder(queue.hooks), failing(queue.hooks, attempts=2, backoff=0)
        await queue.put(3)  # First, since it has under a second, and a worker's TLS handshakes would share this loop.
        queue.work()
        await queue.reaches(events=0, dead_letters=3)
        first, *others = (letter["id"] for letter in await queue.letters())
        assert await queue.dead.get(first)
        assert (await queue.dead.purge([first]), await queue.dead.retry(others)) == (1, (2, 0, 0))
        await queue.reaches(events=0, dead_letters=2)
        assert (len(seen), len(failed)) == (3, 10)
        assert len(await FLEET_SCRIPTS.run(queue.shard, "breakers", 1000, 10, "0-0", b"key")) == 1
        assert await QUEUE_SCRIPTS.run(queue.shard, "renew", 1000, 1, "token") == [0]
    finally:
        await queue.close()


def add_documented_user(redis):
    documented = re.search(r"ACL SETUSER (.*?)```", (ROOT / "docs/redis.md").read_text(), re.DOTALL)
    redis.client.execute_command("ACL SETUSER", *documented[1].replace("PASSWORD", PASSWORD).split())


def certified(fleet, name):
    """A CA's file, a file with this name's certificate and key, and the flags with which a Redis uses them."""
    authority, ca, pem = trustme.CA(), fleet.directory / "ca.pem", fleet.directory / "both.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(pem)
    return ca, pem, ("--tls-cert-file", pem, "--tls-key-file", pem, "--tls-ca-cert-file", ca)


async def refusal(fleet, kind):
    queue = Queue(fleet)
    with pytest.raises(kind) as raised:
        await preflight.prepare(queue.connection)
    await queue.close()
    assert raised.type is kind
    return str(raised.value)


@pytest.mark.parametrize("server", ["TEST_REDIS_7_2", "TEST_REDIS_8", "TEST_VALKEY"])
async def test_other_servers(fleet, program, server):
    fleet.own_redis("--maxmemory", "1gb", program=program(server))
    await exercise(fleet)


@pytest.mark.parametrize("server", ["TEST_REDIS_7_2", "TEST_REDIS_8", "TEST_VALKEY"])
async def test_round_numbers_reach_redis_as_integers(fleet, open_queue, program, server):
    """Redis 7.2.0 to 7.2.4 would write them as 1e+8."""
    client, queue = fleet.own_redis(program=program(server)).client, open_queue()
    store, slot = SharedCounterStore(queue.connection), (4 * 10**9, b"key")
    store.add(Addition(slot, 10**8, b"mark"))
    await store.flush()
    assert client.hvals(fleet.key("counters:totals")) == [b"100000000"]
    assert client.expiretime(fleet.key("counters:totals")) == slot[0]

    client.hset(fleet.key("state"), mapping={"bytes": 10**8, "last_batch": 10**8 - 1})
    seen = recorder(queue.hooks)
    await queue.producer.publish_bound()
    assert (await queue.status()).bytes == 10**8
    sent = await queue.put()
    queue.work()
    await queue.reaches(events=0, bytes=10**8)
    assert seen == sent


async def test_a_unix_socket_with_a_password(fleet, tmp_path_factory):
    socket = tmp_path_factory.mktemp("s") / "r"
    fleet.own_redis("--unixsocket", socket, "--requirepass", PASSWORD)
    fleet.url = f"unix://:{ENCODED}@{socket}"
    await exercise(fleet)


async def test_the_documented_acl_is_enough(fleet):
    redis = fleet.own_redis()
    add_documented_user(redis)
    fleet.url = f"redis://tenterhook:{ENCODED}@127.0.0.1:{redis.port}/2"
    await exercise(fleet)
    assert redis.client.acl_log() == []


@pytest.mark.parametrize("setting", ["--user default on nopass ~* &* +@all -info", "--rename-command INFO hidden"])
async def test_without_info_it_works_and_says_what_goes_unchecked(setting, fleet, caplog):
    fleet.own_redis(*setting.split())
    await exercise(fleet)
    assert "does not allow INFO" in caplog.text


async def test_tls_checks_the_host_name(fleet):
    ca, pem, flags = certified(fleet, "localhost")
    fleet.own_redis("--tls-port", port := free_port(), *flags)
    options = f"ssl_ca_certs={ca}&ssl_certfile={pem}&ssl_keyfile={pem}"
    fleet.url = f"rediss://localhost:{port}?{options}"
    await exercise(fleet)
    fleet.url = f"rediss://127.0.0.1:{port}?{options}"
    assert "mismatch" in await refusal(fleet, RedisRefused)


@pytest.mark.parametrize(
    "options",
    [
        "ssl_cert_reqs=none&ssl_keyfile={pem}",
        "ssl_cert_reqs=CERT_NONE&ssl_keyfile={pem}",
        "ssl_check_hostname=false&ssl_ca_certs={ca}",  # The key is in the certificate's file.
    ],
)
async def test_tls_that_is_told_to_check_less_connects_with_a_warning(fleet, caplog, options):
    ca, pem, flags = certified(fleet, "another.example")
    fleet.own_redis("--tls-port", port := free_port(), *flags)
    fleet.url = f"rediss://127.0.0.1:{port}?ssl_certfile={pem}&{options.format(pem=pem, ca=ca)}"
    await exercise(fleet)
    assert "could pose as it" in caplog.text


@pytest.mark.slow
def test_no_password_appears_in_a_log_an_error_or_status(fleet):
    redis = fleet.own_redis("--requirepass", PASSWORD)
    fleet.hooks("")
    fleet.url = f"redis://:{ENCODED}@127.0.0.1:{redis.port}"
    processes = [fleet.worker(wait=False), fleet.front_end()]
    runs = [fleet.run("status"), fleet.run("check", "--hooks", "hooks.py"), fleet.run("serve", "--help")]
    runs.append(fleet.run("worker", "--hooks", "hooks.py", "--redis", fleet.url.replace("%40", ""), status=1))
    assert "refused the user name or password" in runs[-1].stderr
    redis.kill()
    for process in processes:
        process.logged("trying again")
    assert "w0rd" not in "".join([each.log for each in processes] + [each.stdout + each.stderr for each in runs])


@pytest.mark.parametrize(
    "url",
    [
        "redis://:w0rd/x@localhost",
        "redis://:12#w0rd@localhost",
        "redis://user:w0rd",
        "http://:w0rd@localhost",
        "redis://localhost?pasword=w0rd",
        "redis://:w0rd@localhost/one",
        "redis+sentinel://:w0rd@localhost",
        "redis://[w0rd",
        "rediss://localhost?ssl_cert_reqs=w0rd",
    ],
)
def test_a_bad_url_is_refused_without_quoting_it(url):
    with pytest.raises(ConfigError) as raised:
        pool_for(url)
    assert "w0rd" not in str(raised.value)


def test_a_url_is_shown_without_its_secrets():
    assert display("redis+sentinel://u:a@h:1,i:2/main?sentinel_password=b") == "redis+sentinel://h:1,i:2/main"


async def test_settings_that_can_lose_events_are_warned_of(fleet, open_queue, caplog):
    await open_queue().prepared()
    assert not caplog.text
    fleet.own_redis("--appendonly", "no", "--maxmemory-policy", "allkeys-lru")
    await open_queue().prepared()
    assert "allkeys-lru" in caplog.text
    assert "appendonly" in caplog.text


@pytest.mark.parametrize(("policy", "at_risk"), [("volatile-lru", "quota"), ("allkeys-lfu", "accepted events")])
async def test_a_policy_that_evicts_is_warned_of_even_if_it_is_set_later(fleet, open_queue, caplog, policy, at_risk):
    redis, queue = fleet.own_redis("--maxmemory", "1gb"), open_queue()
    assert findings(await overview(queue.connection, 5)) == []
    redis.client.config_set("maxmemory-policy", policy)
    await queue.prepared()
    assert re.search(f"may evict .*{at_risk}.*{policy}", caplog.text)
    (finding,) = findings(await overview(queue.connection, 5))
    assert policy in finding["text"]


@pytest.mark.parametrize(
    ("command", "url", "kind", "expected"),
    [
        ("PING", "redis://{}/99", RedisRefused, "answered: DB index is out of range"),
        ("LPUSH {} x", "redis://{}", RedisRefused, "answered: WRONGTYPE"),
        ("CONFIG SET min-replicas-to-write 1", "redis://{}", RedisUnavailable, "answered: NOREPLICAS"),
        ("CONFIG SET maxclients 1", "redis://{}", RedisUnavailable, "maxclients"),
        ("PING", "redis://:w0rd@{}", RedisRefused, "answered: unknown command 'AUTH'"),
        ("PING", "redis+sentinel://{}/main", RedisRefused, "answered: unknown command 'SENTINEL'"),
        ("PING", "rediss://{}?ssl_ca_certs=absent.pem", RedisRefused, "does not exist"),
    ],
)
async def test_what_redis_answers_is_told_and_only_a_lasting_answer_is_a_refusal(fleet, command, url, kind, expected):
    redis = fleet.own_redis("--rename-command", "AUTH", "")
    redis.client.execute_command(*command.format(f"tenterhook:{fleet.namespace}:format").split())
    fleet.url = url.format(f"127.0.0.1:{redis.port}")
    said = await refusal(fleet, kind)
    assert expected in said
    assert "w0rd" not in said


async def test_a_sentinel_that_wants_a_password_says_so(fleet):
    port = free_port()
    (config := fleet.directory / "sentinel.conf").write_text(f"bind 127.0.0.1\nport {port}\nrequirepass w0rd\n")
    fleet.adopt(Process([find_program(), config, "--sentinel"], fleet.directory / "log")).logged("Sentinel ID")
    fleet.url = f"redis+sentinel://127.0.0.1:{port}/main"
    assert "sentinel_password" in await refusal(fleet, RedisRefused)


async def test_a_refusal_stops_start_up_but_is_waited_out_from_a_redis_that_came_later(fleet, caplog):
    port = free_port()
    connection = Connection(f"redis://127.0.0.1:{port}/2", Keys())
    await (early := RedisCheck(connection)).begin()
    finished = asyncio.create_task(early.finish())
    redis = fleet.another_redis("--databases", "1", port=port)
    with pytest.raises(RedisRefused):
        await RedisCheck(connection).begin()
    await eventually(lambda: "out of range" in caplog.text)
    redis.kill()
    fleet.another_redis(port=port)
    await finished
    assert await connection.redis.get(connection.keys.format) == b"2"
    await connection.close()


async def test_a_cluster_that_is_not_yet_formed_is_waited_for(fleet):
    fleet.own_redis("--cluster-enabled", "yes", "--cluster-port", free_port())
    assert "has no slots yet" in await refusal(fleet, RedisUnavailable)


def test_a_newer_format_is_refused_by_name(fleet):
    fleet.hooks("")
    fleet.redis.client.set(f"tenterhook:{fleet.namespace}:format", 3)
    serve = ["serve", "--hooks", "hooks.py", *FREE_PORTS]
    for command in (serve, ["worker", "--hooks", "hooks.py"], ["dead", "purge", "--all"]):
        assert "format '3'" in fleet.run(*command, status=1).stderr


def test_min_replicas_waits_on_the_connection_that_wrote(fleet):
    replicated = Replicated(fleet)
    fleet.hooks("")
    with Stub(fleet.front_end("--min-replicas", "1").target) as stub:
        stub.emit()
        assert replicated.replica.client.hget(fleet.key("state"), "events") == b"1"
        replicated.replica.freeze()
        assert failure(stub.emit).code() is StatusCode.UNAVAILABLE
        replicated.replica.thaw()
        stub.emit()


async def test_writes_resume_unaided_after_a_planned_failover(fleet, open_queue):
    replicated = Replicated(fleet)
    queue = open_queue()
    seen = recorder(queue.hooks)
    queue.work(lease_ms=2000)

    async def put():
        with suppress(RedisUnavailable):
            return await queue.put()

    await eventually(put)
    await eventually(lambda: replicated.replica.client.hget(fleet.key("state"), "finished"))
    replicated.sentinel.execute_command("SENTINEL FAILOVER main")
    until(lambda: replicated.sentinel.sentinel_get_master_addr_by_name("main")[1] == replicated.replica.port)
    # As the Sentinel would in a few seconds, but leaving its clients connected.
    replicated.primary.client.replicaof("127.0.0.1", replicated.replica.port)

    (sent,) = await eventually(put)
    await eventually(lambda: sent in seen)
    assert int(replicated.replica.client.hget(fleet.key("state"), "accepted")) >= 2
