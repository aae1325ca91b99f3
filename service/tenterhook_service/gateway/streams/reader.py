"""What the relay needs to know of one API's events."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

from tenterhook.host import Chat, Revision
from tenterhook_service.gateway.streams.sse import event_of


class Kind(Enum):
    PING = auto()
    PLAIN = auto()
    """It holds nothing that hooks judge."""
    TEXT = auto()
    """A piece of the reply's first text, and nothing else that hooks judge."""
    WORDS = auto()
    """Any other text, or a copy of the first."""
    ASIDE = auto()
    """Words that the first text need not wait for."""
    CALL = auto()
    END = auto()
    """It tells how the reply ended, which a hook's change may alter."""
    USAGE = auto()
    """The last chunk of Chat Completions, which a client may not have asked for."""


class Reader(ABC):
    """It puts the reply together. At an event that is not in its API's shape, it raises one of `SHAPE_ERRORS`."""

    ping = b": keep-alive\n\n"

    def __init__(self) -> None:
        self.usage: dict[str, Any] = {}
        self.error: Any = None
        """The provider's, if it sent one."""
        self.is_over = False
        self.is_consistent = True
        """False if the stream's copies of something differ. Then the client gets only the one that hooks judged."""

    @property
    def is_whole(self) -> bool:
        return self.is_over

    @abstractmethod
    def add(self, data: Any) -> tuple[Kind, str]:
        """With the piece of text, if it is `Kind.TEXT`."""

    @abstractmethod
    def replies(self) -> list[Chat]: ...

    def namespaces(self) -> dict[str, str]:
        return {}

    def passed(self, event: bytes) -> bytes:
        """A provider's event, as it goes to the client ahead of any of ours."""
        return event

    @abstractmethod
    def text_event(self, text: str) -> bytes:
        """More of the first text."""

    @abstractmethod
    def rewritten(self, held: Sequence[bytes], revisions: Sequence[Revision], sent: str | None) -> list[bytes]:
        """In place of the events that the client has not had. `sent` is its text so far, if hooks screen the text."""

    def error_event(self, body: dict[str, Any]) -> bytes:
        """It is named if the body has a type, as Anthropic's has."""
        return event_of(body)
