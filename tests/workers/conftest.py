import pytest

from tests.support.queue import Queue


@pytest.fixture
async def queue(fleet, monkeypatch):
    # These tests are not about a put's deadline, which a busy machine could pass.
    monkeypatch.setattr("tenterhook_workers.queue.producer._DEADLINE_S", 30)
    queue = Queue(fleet)
    yield queue
    await queue.close()
