"""An adapter's settings, and the session that each run of its agent belongs to."""

import hashlib
import uuid
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from tenterhook._client.clients import AsyncClient, AsyncSession, Client
from tenterhook._model.names import MAX_ID_BYTES
from tenterhook.errors import ConfigError, Denied
from tenterhook.integrations._shared.session_start import Sessions

Id = str | uuid.UUID | Callable[[Any], str | uuid.UUID]
"""An id, or a function that reads it from the context object of a run."""

calling_run: ContextVar["Run | None"] = ContextVar("tenterhook_calling_run", default=None)
"""Set while a tool runs, so that an agent which it starts joins the same session."""


class Governor:
    def __init__(
        self, client: Client | AsyncClient, org_id: Id, agent_id: Id, user_id: Id, models: Mapping[str, Any] | None
    ) -> None:
        if not isinstance(client, Client | AsyncClient):
            raise ConfigError(f"an adapter takes a Client or an AsyncClient, not a {type(client).__name__}")
        if client._core.options.wire != "v1":
            raise ConfigError('an adapter needs a client with wire="v1": on v0alpha1 no hook could guard a tool call')
        if client._hook_set and (guards := [hook for hook in client._hook_set.operation_hooks if hook.is_guard]):
            raise ConfigError(
                f"{guards[0].name!r} is an operation guard, which only an AgentLoop can enforce: use a point's hook"
            )
        self.client, self.models, self.sessions = client, dict(models or {}), Sessions()
        self._ids = (org_id, agent_id, user_id)
        client.session(org_id="-" if callable(org_id) else org_id, agent_id="-" if callable(agent_id) else agent_id)

    def run(self, context: object, session_id: object, *, blocks: bool = False) -> "Run":
        org_id, agent_id, user_id = (each(context) if callable(each) else each for each in self._ids)
        named = None if session_id is None else _fitting_id(str(session_id))
        session = self.client.session(org_id=org_id, agent_id=agent_id, session_id=named)
        return Run(self, session._as_async(), str(user_id or ""), blocks)


@dataclass(frozen=True, slots=True)
class Run:
    governor: Governor
    session: AsyncSession
    user_id: str
    blocks: bool
    """For a framework's sync path: nothing awaited here suspends, so it needs no event loop."""

    async def fire(self, point: str, payload: Mapping[str, Any]) -> dict[str, Any]:
        return self.session._as_sync().fire(point, payload) if self.blocks else await self.session.fire(point, payload)

    async def enforcing(self) -> frozenset[str]:
        return self.session._as_sync()._enforcing() if self.blocks else await self.session._enforcing()

    def report(self, stage: str, error: BaseException) -> None:
        """A denial is not an error, and nor is a cancellation."""
        if isinstance(error, Exception) and not isinstance(error, Denied):
            self.session.emit("on_error", {"Stage": stage, "ErrorType": type(error).__name__, "Message": str(error)})


def calling_session() -> str | None:
    run = calling_run.get()
    return run.session.session_id if run else None


def _fitting_id(thread_id: str) -> str:
    """A framework's own id may be longer than a session's can be. Its digest is the same in every process."""
    data = thread_id.encode(errors="surrogatepass")
    return thread_id if len(data) <= MAX_ID_BYTES else f"sha256:{hashlib.sha256(data).hexdigest()}"
