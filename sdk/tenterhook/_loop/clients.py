"""The clients that a loop fires through: one for its own hooks, and then the one that it was given."""

import threading
from weakref import WeakKeyDictionary

from tenterhook._calls.points import check_wire
from tenterhook._client.clients import AsyncClient, Client
from tenterhook._registry.hooks import Hooks, hook_set_of

_clients: WeakKeyDictionary[Hooks, AsyncClient] = WeakKeyDictionary()
_making_a_client = threading.Lock()


def clients_for(hooks: Hooks | None, client: Client | AsyncClient | None) -> list[Client | AsyncClient]:
    if client:
        check_wire(client, "AgentLoop")
    given, own = [client] if client else [], hooks and hook_set_of(hooks)
    if not (hooks and own and (own.hooks or own.lifespans)) or (client and client._hook_set is own):
        return given
    # One for all the loops on these hooks, so that lifespans open once and `concurrency=` means what it says.
    with _making_a_client:
        if hooks not in _clients:
            _clients[hooks] = AsyncClient(hooks)
        return [_clients[hooks], *given]
