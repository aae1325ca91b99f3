import asyncio

import pytest

from tenterhook_workers.queue.connection import Connection
from tenterhook_workers.queue.consumer import Consumer, WorkerLimits
from tenterhook_workers.queue.envelope import Entry
from tenterhook_workers.queue.keys import Keys
from tenterhook_workers.queue.scripts import QUEUE_SCRIPTS
from tenterhook_workers.runtime.batch import Batch
from tests.support.queue import envelope


@pytest.mark.one_shard
async def test_the_bound_in_bytes_is_exact(queue):
    same = envelope(id="same")
    size = len(Entry(0.0, same).pack())
    queue.limit(bytes=10 * size)
    await queue.producer.put([same] * 12)
    status = await queue.status()
    assert (status.events, status.bytes, queue.dropped("queue_full"), queue.stored()) == (10, 10 * size, 2, 10)


@pytest.mark.one_shard
async def test_one_orgs_flood_is_dropped_while_others_are_accepted(queue):
    queue.limit(per_org=5)
    await queue.put(20, org="flood")
    await queue.put(5, org="calm")
    status = await queue.status()
    assert (status.events, status.dropped["org_full"], queue.dropped("org_full"), queue.stored()) == (10, 15, 15, 10)


async def test_a_batch_closes_at_128_events_or_a_mebibyte_and_has_one_job(queue, fleet):
    await queue.put(130)
    await queue.put(3, fields={"Result": "x" * 600_000})
    client = fleet.redis.client
    assert [client.llen(fleet.key(f"entries:{batch}")) for batch in (1, 2, 3)] == [128, 4, 1]
    jobs = client.zrange(fleet.key("jobs"), 0, -1)
    assert [(client.get(b"arq:job:" + job), client.ttl(b"arq:job:" + job)) for job in jobs] == [
        (batch, -1) for batch in (b"1", b"2", b"3")
    ]
    assert {client.ttl(key) for key in client.scan_iter(fleet.key("*"))} == {-1}


async def test_an_envelope_is_opaque_to_lua_and_gets_rediss_time_to_the_microsecond(queue, fleet):
    def redis_time_us():
        seconds, microseconds = fleet.redis.client.time()
        return seconds * 10**6 + microseconds

    sent = envelope(payload=bytes(range(256)), trace={"traceparent": "00-ab"})
    moments = [redis_time_us()]
    for count in (2, 1):
        await queue.producer.put([sent] * count)
        moments.append(redis_time_us())
    taken, _ = await Consumer(queue.shard, WorkerLimits()).take(None)
    first, second, third = Batch(taken, lambda point: ()).entries.values()
    assert first.envelope == third.envelope == sent
    assert moments[0] < first.time_us == second.time_us < moments[1] < third.time_us < moments[2]


@pytest.mark.one_shard
async def test_one_put_can_hold_more_items_than_luas_unpack(queue):
    await queue.put(9000)
    assert (await queue.status()).events == 9000


async def test_a_caller_who_gives_up_leaves_the_others_their_answers(queue):
    callers = [asyncio.create_task(queue.producer.put([envelope()])) for _ in range(10)]
    await asyncio.sleep(0)
    for caller in callers[::2]:
        caller.cancel()
    assert await asyncio.gather(*callers[1::2]) == [[]] * 5
    assert queue.stored() == 10


async def test_concurrent_puts_share_one_lua_call_which_survives_a_flushed_script(fleet, open_queue):
    client = fleet.own_redis().client
    queue = open_queue()
    await queue.put()
    client.script_flush()
    await queue.put()
    client.config_resetstat()
    await asyncio.gather(*(queue.put() for _ in range(50)))
    assert client.info("commandstats")["cmdstat_evalsha"]["calls"] == 1
    assert queue.stored() == 52


async def test_a_put_with_bad_arguments_writes_nothing(queue):
    with pytest.raises(Exception, match="ResponseError") as raised:
        await QUEUE_SCRIPTS.run(
            queue.shard, "put", 10, 1000, 0, 0, b"\x80", "org", b"the secret", "an org with no envelope"
        )
    assert "secret" not in str(raised.value)
    assert queue.stored() == 0


async def test_two_namespaces_never_mix(queue, fleet, open_queue):
    other = open_queue()
    other.connection = Connection(fleet.url, Keys(fleet.namespace + "-other"))
    await other.prepared()
    other.limit()
    seen = []
    queue.hooks.post_tool_call(lambda event: seen.append(event.id), name="audit")
    await other.put(3)
    ours = await queue.put(2)
    await queue.drain()
    assert (sorted(seen), other.stored()) == (sorted(ours), 3)
    assert fleet.redis.client.exists(
        *(b"arq:job:" + job for job in await other.shard.redis.zrange(other.shard.keys.jobs, 0, -1))
    )
