"""The events that an agent would have fired in a conversation that is over."""

import json
from collections.abc import Iterator
from typing import Any

from tenterhook._chat.build import Chat
from tenterhook._chat.messages import ToolUse, calls_in, results_in, role_of, text_of


def events_of(model: str, messages: list[Chat], tools: list[Any] | None) -> Iterator[tuple[str, dict[str, Any]]]:
    offered = {} if tools is None else {"Tools": tools}
    system = next((text_of(each) for each in messages if role_of(each) in ("system", "developer")), "")
    yield "on_session_start", {"Model": model, "SystemPrompt": system, **offered}
    calls: dict[str, ToolUse] = {}
    step, replied = 0, messages[:0]
    for position, message in enumerate(messages):
        for result in results_in(message):
            about = _about(calls.get(result.call_id) or ToolUse(result.call_id, result.name, {}))
            yield "on_tool_result", about | {"Result": result.content, "Messages": replied}
            yield "post_tool_call", about | {"Result": result.content}
        if (role := role_of(message)) == "user":
            step = 0
        elif role == "assistant":
            before, replied = messages[:position], messages[: position + 1]
            yield "pre_llm_call", {"Model": model, "Messages": before, "LoopCount": step, **offered}
            yield "on_llm_response", {"Model": model, "Message": message, "Messages": before}
            yield "post_llm_call", {"Model": model, "Message": message}
            for call in (asked := calls_in(message)):
                yield "pre_tool_call", _about(call) | {"LoopCount": step, "Messages": replied}
            # Ids repeat within a conversation, so a result belongs to the latest message that has its id.
            calls, step = {call.id: call for call in asked}, step + 1
    if messages and role_of(messages[-1]) in ("user", "tool"):  # A request whose reply was not recorded.
        yield "pre_llm_call", {"Model": model, "Messages": messages, "LoopCount": step, **offered}


def _about(call: ToolUse) -> dict[str, Any]:
    try:
        arguments = json.loads(call.arguments) if isinstance(call.arguments, str) else call.arguments
    except (ValueError, RecursionError):  # Arguments that a model wrote badly stay the string that they were.
        arguments = call.arguments
    return {"ToolName": call.name, "ToolCallID": call.id, "Arguments": arguments}
