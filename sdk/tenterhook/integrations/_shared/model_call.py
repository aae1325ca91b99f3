"""One request to a model, from `on_session_start` to `post_llm_call`."""

from time import monotonic
from typing import Any

from tenterhook._loop.messages import ai_message, name_in
from tenterhook._loop.session_rules import Rules
from tenterhook.errors import ConfigError, PayloadError
from tenterhook.integrations._shared.chat import Chat, parts_of
from tenterhook.integrations._shared.governor import Run
from tenterhook.integrations._shared.session_start import applied, setup_of


class ModelCall:
    """After `admit`, its fields are the request as the hooks left it. What they did not change is the same object."""

    def __init__(self, run: Run, model_name: str, messages: list[Chat], tools: list[Chat], step: int) -> None:
        self.model_name, self.messages, self.tools, self.step = model_name, messages, tools, step
        self.model: Any = None
        """From `models=`, if a hook chose another."""
        self.removed: list[str] = []
        """The tools that hooks took away, which must not run even if the model names them."""
        self.is_held = False
        """Whether nothing of the reply may be streamed until `screen` has passed it."""
        self.was_admitted = self.was_screened = False
        self._run = run

    async def admit(self, agent_name: object) -> None:
        """Agents that share an adapter and a session each have a start of their own, by name."""
        sent = {"Model": self.model_name, "Messages": self.messages, "Tools": self.tools}
        request = applied(await self._rules(agent_name, setup_of(sent)), sent)
        got = await self._run.fire("pre_llm_call", {**request, "LoopCount": self.step, "UserID": self._run.user_id})
        if got["Model"] != self.model_name:
            self.model = self._run.governor.models.get(got["Model"])
            if self.model is None:
                raise ConfigError(f"a hook chose the model {got['Model'][:100]!r}, which is not in models=")
        if got["Messages"] is not self.messages:
            for message in got["Messages"]:
                _check(message)
        if got["Tools"] is not self.tools:
            if not all(isinstance(spec, dict) and (name_in(spec) or "function" not in spec) for spec in got["Tools"]):
                raise PayloadError("each tool must be an object, and a function must have a name")
            offered = set(map(name_in, got["Tools"]))
            self.removed = [name for spec in self.tools if (name := name_in(spec)) and name not in offered]
        self.model_name, self.messages, self.tools = got["Model"], got["Messages"], got["Tools"]
        self.is_held = "on_llm_response" in await self._run.enforcing()
        self.was_admitted, self._started = True, monotonic()

    async def screen(self, reply: Chat, input_tokens: int | None, output_tokens: int | None) -> Chat | None:
        """The hooks' rewrite of the reply, if they made one."""
        audit: dict[str, Any] = {"Model": self.model_name, "DurationMs": (monotonic() - self._started) * 1000}
        if input_tokens is not None:
            audit |= {"InputTokens": input_tokens, "OutputTokens": output_tokens}
        self.was_screened = True
        try:
            got = (await self._run.fire("on_llm_response", {"Message": reply, "Model": self.model_name}))["Message"]
            if got is not reply:
                _check(ai_message(got))
            audit["Message"] = got
        finally:  # A refused reply is left out, but its tokens were spent.
            self._run.session.emit("post_llm_call", audit)
        return None if got is reply else got

    async def _rules(self, agent_name: object, setup: dict[str, Any]) -> Rules:
        sessions, key = self._run.governor.sessions, (self._run.session._ids, agent_name)
        rules = sessions.get(key)
        if rules is None or not rules.cover(setup):
            got = await self._run.fire("on_session_start", {**setup, "Metadata": {}, "UserID": self._run.user_id})
            sessions.put(key, rules := Rules.between(setup, got))
        return rules


def _check(message: Any) -> None:
    match message:
        case {"role": "assistant"}:
            ai_message(message)
        case {"role": "system" | "developer" | "user"} | {"role": "tool", "tool_call_id": str()}:
            pass
        case _:
            raise PayloadError("each message needs a known role, and a tool's result needs a tool_call_id")
    parts_of(message.get("content"))
