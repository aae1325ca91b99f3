import json

import pytest

from tenterhook import Hooks
from tenterhook_workers.queue.scripts import QUEUE_SCRIPTS
from tests.support.queue import failing, recorder


async def ids(queue, **wanted):
    return [letter["id"] for letter in await queue.letters(**wanted)]


async def with_letters(queue, count, **limits):
    """Leaves this many dead letters of the hook `failing`, and no worker."""
    healthy, _ = recorder(queue.hooks), failing(queue.hooks, attempts=1)
    sent = await queue.put(count, fields={"Result": "kept"})
    stop = queue.work(**limits)
    dead = min(count, limits.get("max_dead_letters", count))
    await queue.reaches(dead_letters=dead, held_letters=count - dead, events=count - dead)
    await stop()
    assert len(healthy) == count
    return sent


async def test_a_retry_runs_only_the_hook_that_failed(queue):
    sent = await with_letters(queue, 300)
    assert await queue.dead.retry(await ids(queue)) == (300, 0, 0)
    assert queue.stored() == 300
    mended = Hooks()
    healthy, retried = recorder(mended), recorder(mended, "failing")
    await queue.drain(mended)
    assert (healthy, sorted(retried), await queue.letters()) == ([], sorted(sent), [])


@pytest.mark.parametrize("bound", [{"events": 4}, {"per_org": 4}])
@pytest.mark.one_shard
async def test_a_retry_respects_the_bound_and_keeps_the_rest(queue, bound):
    await with_letters(queue, 10)
    queue.limit(**bound)
    await queue.producer.publish_bound()
    assert await queue.dead.retry(await ids(queue)) == (4, 6, 0)
    assert (queue.stored(), len(await queue.letters())) == (4, 6)


async def test_two_retries_of_one_letter_queue_it_once(queue):
    await with_letters(queue, 3)
    letters = await ids(queue)
    assert [await queue.dead.retry(letters * 2), await queue.dead.retry(letters)] == [(3, 0, 0), (0, 0, 0)]


@pytest.mark.one_shard
async def test_when_they_are_full_failed_pairs_stay_queued_and_count_against_the_bound(queue):
    queue.limit(events=10)
    await with_letters(queue, 10, max_dead_letters=3)
    await queue.put(5)
    assert (queue.stored(), queue.dropped("queue_full")) == (10, 2)
    assert await queue.dead.purge((await ids(queue))[:2]) == 2
    status = await queue.status()
    assert (status.dead_letters, status.held_letters, queue.stored()) == (3, 5, 8)


@pytest.mark.one_shard
async def test_they_are_bounded_in_bytes_too(queue):
    failing(queue.hooks, attempts=1)
    await queue.put(10, fields={"Result": "x" * 1000})
    queue.work(max_dead_letter_bytes=3500)
    await queue.reaches(dead_letters=3, held_letters=7, events=7)


@pytest.mark.one_shard
async def test_a_full_queue_and_full_dead_letters_do_not_lock_each_other(queue):
    await with_letters(queue, 10, max_dead_letters=3)
    queue.limit(events=7)
    await queue.producer.publish_bound()
    assert await queue.dead.retry(await ids(queue)) == (3, 0, 0)
    assert (queue.stored(), (await queue.status()).held_letters) == (7, 4)


@pytest.mark.one_shard
async def test_the_commands(queue, fleet):
    failing(queue.hooks, "first", attempts=1)
    failing(queue.hooks, "second", attempts=1)
    await queue.put(120, fields={"Result": "kept"})
    await queue.put(1, org="\x1b[2J[red]evil\n")
    stop = queue.work()
    await queue.is_clean()
    await stop()

    letters = fleet.dead_letters("--hook", "first", "--org", "org", "--newer-than", "1h")
    assert len(letters) == 120
    assert "kept" not in json.dumps(letters)
    assert fleet.dead_letters("--older-than", "1H") == []
    table = fleet.run("dead", "list").stdout
    assert len(table.splitlines()) == 243
    assert "\\x1b[2J[red]evil\\n" in table

    shown = json.loads(fleet.run("dead", "show", letters[0]["id"]).stdout)
    assert shown == {**letters[0], "payload": {"Result": "kept"}}
    assert "--all" in fleet.run("dead", "purge", status=2).stderr
    assert fleet.run("dead", "purge", "--hook", "second").stdout == "Purged 121.\n"
    assert "1 of those ids" in fleet.run("dead", "retry", letters[0]["id"], "1-1", status=1).stderr

    queue.limit(events=100)
    await queue.producer.publish_bound()
    retried = fleet.run("dead", "retry", "--all", status=1)
    assert (retried.stdout, retried.stderr[:21]) == ("Queued 99 again.\n", "Error: 21 did not fit")
    assert queue.stored() == 100


async def test_an_unreadable_entry_stays_a_dead_letter_when_it_is_retried(queue, fleet):
    await QUEUE_SCRIPTS.run(queue.shard, "put", 10, 1000, 0, 0, b"\x80", "org", b"\xc1")
    stop = queue.work()
    await queue.reaches(events=0, dead_letters=1)
    await stop()
    (unreadable,) = await queue.letters()
    for choice in ("--all", unreadable["id"]):
        done = fleet.run("dead", "retry", choice, status=1)
        assert ("Queued 0" in done.stdout, "1 cannot be read" in done.stderr) == (True, True)
    status = await queue.status()
    assert (await queue.letters(), status.events, status.backlogs) == ([unreadable], 0, {})
