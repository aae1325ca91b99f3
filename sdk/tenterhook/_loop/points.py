"""Firing a loop's points, through a client for its own hooks and then through the one that it was given."""

import threading
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from tenterhook._client.clients import AsyncClient, AsyncSession, Client
from tenterhook._client.waiting import run_async
from tenterhook._model.points import POINTS
from tenterhook._registry.hooks import Hooks, hook_set_of
from tenterhook.errors import ConfigError, Denied, NeedsApproval

_clients: WeakKeyDictionary[Hooks, AsyncClient] = WeakKeyDictionary()
_making_a_client = threading.Lock()


class Points:
    def __init__(
        self, hooks: Hooks | None, client: Client | AsyncClient | None, org_id: Any, agent_id: Any, session_id: Any
    ) -> None:
        clients = [] if client is None else [client]
        if client is not None and client._core.options.wire != "v1":
            raise ConfigError('AgentLoop needs a client with wire="v1": on v0alpha1 no hook could guard a tool call')
        own = hooks and hook_set_of(hooks)
        if hooks and own and (own.hooks or own.lifespans) and (client is None or client._hook_set is not own):
            clients.insert(0, _client_of(hooks))
        self._clients = clients
        self._sessions: dict[str, list[AsyncSession]] = {point: [] for point in POINTS}
        for each in clients:
            session = each.session(org_id=org_id, agent_id=agent_id, session_id=session_id)._as_async()
            for point, sessions in self._sessions.items():
                if each._hook_set is None or each._hook_set.at(point):
                    sessions.append(session)

    def has(self, point: str) -> bool:
        return bool(self._sessions[point])

    async def enforces(self, point: str) -> bool:
        return any([point in await session._enforcing() for session in self._sessions[point]])

    async def fire(self, point: str, payload: dict[str, Any]) -> dict[str, Any]:
        """A field that no hook changed is still the same object."""
        asks = None
        for session in self._sessions[point]:
            try:
                payload = await session.fire(point, payload)
            except NeedsApproval as request:  # The next client's hooks may still deny outright.
                asks, payload = asks or request, request.payload
        if asks:
            asks.payload = payload
            raise asks
        return payload

    def emit(self, point: str, payload: Mapping[str, Any]) -> None:
        for session in self._sessions[point]:
            session.emit(point, payload)

    def report(self, stage: str, error: Exception, message: str | None = None) -> None:
        """A denial is not an error."""
        if not isinstance(error, Denied) and self.has("on_error"):
            text = str(error) if message is None else message
            self.emit("on_error", {"Stage": stage, "ErrorType": type(error).__name__, "Message": text})

    async def flush(self, timeout: float | None) -> bool:
        return all([await run_async(each._core.flush(timeout)) for each in self._clients])


def _client_of(hooks: Hooks) -> AsyncClient:
    """One for all the loops on these hooks, so that lifespans open once and `concurrency=` means what it says."""
    with _making_a_client:
        if hooks not in _clients:
            _clients[hooks] = AsyncClient(hooks)
        return _clients[hooks]
