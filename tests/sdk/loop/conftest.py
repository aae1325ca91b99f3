import pytest

from tenterhook import AsyncClient, Operation


@pytest.fixture
def results(hooks):
    """The Result of every operation, in the order in which they end."""
    ended = []

    def observer(call):
        ended.append((yield))

    for operation in Operation:
        hooks.around(operation)(observer)
    return ended


@pytest.fixture
async def client_of():
    """Makes clients with a budget that a busy machine does not use up."""
    made = []
    yield lambda hooks: made.append(AsyncClient(hooks, budget_ms=10_000)) or made[-1]
    for client in made:
        await client.close()
