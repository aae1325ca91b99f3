import asyncio
from types import SimpleNamespace

import pytest

from tenterhook_service.frontend import slices


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(slices, "monotonic", lambda: clock.now)
    return clock


async def work(cutter, clock, done, name):
    async for _ in cutter.each(range(100)):
        clock.now += 0.001
        done.append(name)


@pytest.mark.parametrize(("guard_s", "guards"), [(0, 100), (0.03, 4)])
async def test_a_batch_gives_way_to_guards_until_they_have_delayed_it_too_long(clock, guard_s, guards):
    done = []
    batch = asyncio.create_task(work(slices.TimeSlicer(), clock, done, "event"))
    await asyncio.sleep(0)
    while not batch.done():
        clock.now += guard_s
        done.append("guard")
        await asyncio.sleep(0)
    assert done.count("event") == 100
    assert done.count("guard") == pytest.approx(guards, abs=1)


async def test_a_burst_of_batches_ends_one_by_one_and_not_all_at_the_end(clock):
    cutter, done, batches, most_under_way = slices.TimeSlicer(), [], [], 0
    for name in range(20):
        batches.append(asyncio.create_task(work(cutter, clock, done, name)))
        await asyncio.sleep(0)
        most_under_way = max(most_under_way, sum(not each.done() for each in batches))
    await asyncio.gather(*batches)
    assert most_under_way <= 2
    assert len(done) == 2000
