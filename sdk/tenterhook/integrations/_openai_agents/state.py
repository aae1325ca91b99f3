"""What the model and the tools of one run share."""

import json
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from tenterhook._calls.points import Points
from tenterhook._calls.tool_call import ToolCall
from tenterhook._chat.build import Chat
from tenterhook.integrations._adapter import Adapter


@dataclass
class State:
    adapter: Adapter
    points: Points
    calls: dict[tuple[str, str, str], ToolCall] = field(default_factory=dict)
    """The calls that the hooks were asked about when the model made them, by `key_of`."""
    handoffs: dict[str, ToolCall] = field(default_factory=dict)
    step: int = 0
    conversation: list[Chat] | None = None
    """Up to the latest reply."""

    async def admitted(self, name: str, call_id: str, arguments: str, *, is_offered: bool = True) -> ToolCall:
        call = ToolCall(self.points, name, call_id, self.conversation)
        await call.admit(arguments, self.step, is_offered=is_offered)
        return call


current: ContextVar[State | None] = ContextVar("tenterhook_run", default=None)
"""None outside a `TenterhookRunner`, where an agent behaves as if it had never met one."""


def key_of(name: str, call_id: str, arguments: Any) -> tuple[str, str, str]:
    """Models reuse the ids of calls, so an id alone could find another call's verdict."""
    return name, call_id, json.dumps(arguments, sort_keys=True)
