"""Other products' names for our fields. A call that uses one would look empty to a guard, and pass."""

from tenterhook._model.payload import Payload
from tenterhook.errors import Denied, PayloadError

_ALIASES = {
    "Arguments": ("args", "tool_input", "tool_args", "tool_arguments", "input", "parameters", "params"),
    "Message": ("content", "text", "response", "output", "choices"),
    "Messages": ("input", "system", "contents", "prompt", "history", "conversation"),
    "Model": ("model_name", "model_id"),
    "Result": ("output", "tool_result", "tool_response", "tool_output", "content", "response"),
    "SystemPrompt": ("system", "instructions", "system_instruction"),
    "ToolName": ("name", "tool", "function", "function_name"),
    "Tools": ("functions", "tool_config"),
}


class Unreadable(Denied, PayloadError):
    """A call that a guard cannot judge. As a denial, it tells the caller what to send, and opens no breaker."""

    def __init__(self, reason: str) -> None:
        super().__init__("unreadable", reason)


def refuse_aliases(payload: Payload, name: str) -> None:
    """For a field that has no value."""
    if payload.documented is not None:
        return
    for alias in _ALIASES.get(name, ()):
        # A tool may really have returned null.
        if (sent := payload.spellings(alias)) and not (name == "Result" and payload.spellings(name)):
            raise Unreadable(f"the call has {sent[0]} and no {name}: send it as {name}")
