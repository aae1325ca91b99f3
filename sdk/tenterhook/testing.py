"""Aids for testing hooks and agents. They need no Redis and no server."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from tenterhook._client.backend import Outgoing
from tenterhook._client.core import Core
from tenterhook._client.local import Local
from tenterhook._client.options import Options
from tenterhook._client.values import as_json
from tenterhook._client.waiting import run
from tenterhook._loop.scripted import ScriptedModel
from tenterhook._model.events import Header
from tenterhook._model.failures import FailureLog
from tenterhook._model.points import POINTS
from tenterhook._registry.hooks import Hooks
from tenterhook._wire import documents, fitting
from tenterhook.errors import HookFailed

__all__ = ["ScriptedModel", "fire"]

# Long enough for a slow machine or a breakpoint.
_PATIENCE_S = 600


def fire(
    hooks: Hooks,
    point: str,
    payload: Mapping[str, Any],
    *,
    org_id: str = "org",
    agent_id: str = "agent",
    session_id: str = "session",
) -> dict[str, Any]:
    """Runs the hooks of any point once, inside their lifespans, and returns the payload with their changes.

    It raises `Denied` as a client does. Unlike a client, it has no budget, and raises the exception of any hook that
    fails, even an optional, shadow or async one.
    """
    failures: list[BaseException] = []

    class Collected(FailureLog):
        def write(self, header: Header, error: BaseException | None) -> None:
            failures.append(HookFailed(self._hook, "timeout") if error is None else error)

    options = Options(timeout=_PATIENCE_S, flush_timeout=_PATIENCE_S, budget_ms=_PATIENCE_S * 1000)
    core = Core(partial(Local, hooks, failure_log=Collected, retries=False), options)
    try:
        ids = core.ids(org_id, agent_id, session_id)
        if point not in POINTS or POINTS[point].blocking:
            return run(core.fire(ids, point, payload, None))
        # Not `emit`, which would only count a bad payload, and which refuses on_denial.
        parts, data = core.parts.get(), fitting(documents.write_msgpack(as_json(payload)))
        parts.backend.emit_now(Outgoing(parts.new_id(), point, ids, data), _PATIENCE_S)
        return dict(payload)
    finally:
        core.close()
        if failures:
            raise failures[0]
