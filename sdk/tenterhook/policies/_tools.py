import re
from collections.abc import Sequence
from typing import Any

from tenterhook import ConfigError, Denied, Hooks, NeedsApproval, OnSessionStart, PreLLMCall, PreToolCall
from tenterhook._chat.tools import tool_name
from tenterhook.policies._shared import LAST, matcher, permission


def tools(
    hooks: Hooks,
    *,
    allow: Sequence[str] | None = None,
    deny: Sequence[str] | None = None,
    ask: Sequence[str] | None = None,
) -> None:
    """Hides denied tools from the model and refuses calls to them. Those that match `ask` need a person's approval."""
    if allow is None and deny is None and ask is None:
        raise ConfigError("give allow, deny or ask")
    needs_approval = matcher(ask or (), re.IGNORECASE)
    permits = permission(allow, deny)

    async def hide(event: OnSessionStart | PreLLMCall) -> Any:
        kept = [tool for tool in event.tools if permits(tool_name(tool))]
        return {"Tools": kept} if len(kept) < len(event.tools) else None

    if allow is not None or deny:
        hooks.on_session_start(hide, name="on_session_start", priority=LAST)
        hooks.pre_llm_call(hide, name="pre_llm_call", priority=LAST)

    @hooks.pre_tool_call(check=True)
    async def pre_tool_call(event: PreToolCall) -> None:
        if not permits(event.tool_name):
            raise Denied("tool_not_allowed", f"the tool {event.tool_name!r} is not allowed")
        if needs_approval(event.tool_name):
            raise NeedsApproval("tool_needs_approval", f"the tool {event.tool_name!r} needs a person's approval")
