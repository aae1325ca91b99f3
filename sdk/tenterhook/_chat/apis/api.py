"""What a gateway needs to know of a model API."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, ClassVar, NamedTuple

from tenterhook._chat import build
from tenterhook._chat.build import Chat
from tenterhook._chat.tools import function_name

Native = dict[str, Any]
"""Something in the API's own shape."""


class Entry(NamedTuple):
    """One message of the chat format, and the items of the request that it stands for."""

    start: int
    end: int
    """Entries that were cut from one item have the same start and end."""
    native: Any
    view: Chat | None
    """None if hooks do not see it among the messages."""
    tools: Sequence[Native] = ()
    """Definitions that it holds."""
    has_failed: bool = False
    """Of a tool's result."""


class Revision(NamedTuple):
    """What hooks made of a reply."""

    message: Chat
    note: str = ""
    """Text to add, which says why calls were taken out."""


class Api(ABC):
    conversation_field: ClassVar[str]
    system_field: ClassVar[str | None] = None
    tool_fields: ClassVar[tuple[str, ...]] = ("tools",)
    held_elsewhere_fields: ClassVar[tuple[str, ...]] = ()
    """With one of these, the provider holds a part of the conversation."""
    schema_key: ClassVar[str] = "parameters"

    @abstractmethod
    def entries(self, items: Sequence[Native], start: int) -> list[Entry]:
        """`start` is the place of the first item in its request."""

    @abstractmethod
    def written(self, view: Chat, old: Any) -> Any:
        """The native for a message that a hook changed, or added if `old` is None."""

    def items(self, natives: Sequence[Any]) -> list[Native]:
        """From the natives of entries that were cut from one item, or from a single one."""
        return list(natives)

    def with_tools(self, native: Any, tools: list[Native]) -> Any:
        """For an entry that holds definitions. None takes it out."""
        raise NotImplementedError

    def without_references(self, native: Any, names: Collection[str]) -> Any:
        """A provider refuses a reference to a tool that is not defined. None takes the entry out."""
        return native

    def takes_as_system(self) -> bool:
        """Whether a system message that a hook added goes in `system_field`."""
        return False

    def system(self, views: Sequence[Chat], old: Any) -> Any:
        """The value of `system_field` for these messages."""
        raise NotImplementedError

    def tool_view(self, field: str, tool: Native) -> Chat:
        if tool.get("type") not in (None, "function") or not isinstance(tool.get("name"), str):
            return tool
        return build.tool_spec(tool["name"], tool.get("description"), tool.get(self.schema_key) or {})

    def tool(self, field: str, view: Chat, old: Native | None) -> Native:
        if not (name := function_name(view)):
            return view
        spec = view["function"]
        description = spec.get("description") or ""
        described = {"description": description} if description or "description" in (old or ()) else {}
        return {**(old or {}), "name": name, **described, self.schema_key: spec.get("parameters") or {"type": "object"}}

    @abstractmethod
    def replies(self, body: Native) -> list[Chat]:
        """The assistant's messages in the body of a response: one, unless the request asked for several."""

    def namespaces(self, parts: Sequence[Native]) -> dict[str, str]:
        """Of a reply's calls, by their ids."""
        return {each["call_id"]: each["namespace"] for each in parts if each.get("namespace") and "call_id" in each}

    @abstractmethod
    def revised(self, body: Native, revisions: Sequence[Revision | None]) -> Native:
        """None leaves that reply as it is."""


def objects(value: Any) -> list[Native]:
    """A list that may be missing. Any other shape raises, since it could hide text or a call."""
    if value is None:
        return []
    if isinstance(value, list) and all(isinstance(each, dict) for each in value):
        return value
    raise TypeError


def role_in(message: Native) -> str:
    """Of an API whose tool results are not messages."""
    if (role := message.get("role")) in ("system", "developer", "user", "assistant"):
        return str(role)
    raise TypeError


def string(value: Any) -> str:
    """Likewise for text."""
    if value is None or isinstance(value, str):
        return value or ""
    raise TypeError
