import pytest


@pytest.fixture(params=["shared_redis", pytest.param("shared_cluster", marks=pytest.mark.slow)])
def either_redis(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
async def queue(request, either_redis, fleet, open_queue, monkeypatch):
    """On one Redis, and on a Cluster. There it has the default shards, unless the test counts one shard's batches."""
    # These tests are not about deadlines, which a busy machine could pass.
    monkeypatch.setattr("tenterhook_workers.queue.preflight._TIMEOUT_S", 30)
    monkeypatch.setattr("tenterhook_workers.queue.producer._DEADLINE_S", 30)
    fleet.use(either_redis)
    return await open_queue(shards=1 if request.node.get_closest_marker("one_shard") else None).prepared()
