"""What the core asks of the place where the hooks run."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from tenterhook._client.waiting import Pending
from tenterhook._history.changes import Edit
from tenterhook._history.sending import Sent
from tenterhook.errors import Denied, Unavailable

STREAMS_REPLIES = "streams_replies"
"""Among the enforcing points, if a reply may be fired in parts."""


class Ids(NamedTuple):
    org_id: str
    agent_id: str
    session_id: str


class Outgoing(NamedTuple):
    """An event, with its payload captured as bytes."""

    id: str
    point: str
    ids: Ids
    payload: bytes
    trace: Mapping[str, str] | None = None
    sent: Sent | None = None
    """Its messages, if they are not in the payload."""


class Answer(NamedTuple):
    changes: Mapping[str, Any]
    asks: Denied | None = None
    """A `NeedsApproval`, which holds for the payload with these changes."""
    edit: Edit | None = None


class Unreachable(Unavailable):
    """Worth another attempt, and the only failure that `fail_open` lets pass."""


class Backend(Protocol):
    """No method blocks, but for `close`. Each `Pending` is one attempt, which cancelling ends."""

    @property
    def has_others(self) -> bool:
        """Whether a second attempt could go to another front end."""

    def encode(self, fields: Mapping[str, Any]) -> bytes: ...
    def fire(self, event: Outgoing, timeout_s: float) -> Pending[Answer]: ...
    def enforcing(self, ids: Ids, timeout_s: float) -> Pending[frozenset[str]]: ...
    def is_pending(self, ids: Ids, approval_id: str, timeout_s: float) -> Pending[bool]: ...
    def reach(self, timeout_s: float) -> Pending[None]: ...
    def probe(self) -> None:
        """A call is slow: checks the connections. An attempt on one that is dead ends as `Unreachable`."""

    def emit_now(self, event: Outgoing, timeout_s: float) -> Pending[None]:
        """Done once the event is accepted. The ledger has not seen it."""

    def emit(self, event: Outgoing) -> None:
        """The ledger has admitted it, and must be told when it is finished."""

    def is_idle(self) -> bool: ...
    def close(self, timeout_s: float) -> None: ...
