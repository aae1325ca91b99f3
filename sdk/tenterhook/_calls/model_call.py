"""One request to a model, from `pre_llm_call` to `post_llm_call`."""

from time import monotonic
from typing import Any

from tenterhook._calls.points import Points
from tenterhook._chat.build import Chat, Message
from tenterhook._chat.checks import ai_message, check_message


class ModelCall:
    """Call `ask`, then `begin` as the request goes, then `screen`."""

    def __init__(self, points: Points, model_name: str, messages: Any, tools: Any, step: int) -> None:
        self.points, self.model_name, self.messages, self.tools, self.step = points, model_name, messages, tools, step
        self.is_held = False
        """Whether nothing of the reply may be streamed until `screen` has passed it."""
        self.was_admitted = self.was_screened = False

    async def ask(self) -> None:
        """Afterwards the fields are the request as the hooks left it. What they did not change is the same object."""
        sent = {"Model": self.model_name, "Messages": self.messages, "Tools": self.tools}
        got = await self.points.fire("pre_llm_call", {**sent, "LoopCount": self.step, "UserID": self.points.user_id})
        self.model_name, self.messages, self.tools = got["Model"], got["Messages"], got["Tools"]
        self.is_held = await self.points.enforces("on_llm_response")

    def begin(self) -> None:
        self.was_admitted, self._started = True, monotonic()

    async def screen(self, reply: Message, tokens: tuple[int, int] | None) -> Chat | None:
        """The hooks' rewrite of the reply, if they made one."""
        audit: dict[str, Any] = {"Model": self.model_name, "DurationMs": (monotonic() - self._started) * 1000}
        if tokens:
            audit["InputTokens"], audit["OutputTokens"] = tokens
        self.was_screened = True
        try:
            got = (await self.points.fire("on_llm_response", {"Message": reply, "Model": self.model_name}))["Message"]
            if got is not reply:
                check_message(ai_message(got))
            audit["Message"] = got
        finally:  # A refused reply is left out, but its tokens were spent.
            self.points.emit("post_llm_call", audit)
        return None if got is reply else got
