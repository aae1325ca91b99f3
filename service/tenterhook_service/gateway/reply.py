"""A whole reply through its points: `on_llm_response`, and `pre_tool_call` for each of its calls."""

import asyncio
from collections.abc import Sequence
from typing import Any

from tenterhook.host import Chat, ModelCall, Revision, ToolCall, chat, continued, freeze, tokens_in
from tenterhook_service.gateway.points import GatewayPoints


class ReplyJudge:
    def __init__(self, points: GatewayPoints, call: ModelCall, hidden_tools: frozenset[str]) -> None:
        self.points, self.call, self._hidden_tools = points, call, hidden_tools
        self.holds_text = call.is_held
        self._enforces_calls = "pre_tool_call" in points.coverage.enforced or bool(hidden_tools)
        self.holds_calls = call.is_held or self._enforces_calls
        watched = ("on_llm_response", "pre_tool_call", "post_llm_call", "on_error")
        self.reads = self.holds_calls or any(map(points.watches, watched))
        """Whether anything needs the reply."""

    def count(self, usage: Any) -> None:
        """The one place where the provider's usage is taken."""
        if self.points.watches("post_llm_call"):
            self.call.tokens = tokens_in(usage)

    async def judge(self, replies: Sequence[Chat], namespaces: dict[str, str]) -> list[Revision | None]:
        """None leaves a reply as it is. `namespaces` are those of calls, by id. Raises if a reply is refused."""
        revisions: list[Revision | None] = []
        for number, reply in enumerate(replies):
            # Of several replies to one request, only the first is audited, with the tokens of all.
            self.points.event_id = None if number else ""
            try:
                rewritten = await (self._screen_another(reply) if number else self.call.screen(reply))
            finally:
                self.points.event_id = ""
            message = rewritten if rewritten is not None and self.holds_text else reply
            calls, notes = await self._screen_calls(message, namespaces)
            if message is reply and calls == (reply.get("tool_calls") or []) and not notes:
                revisions.append(None)
            else:
                revisions.append(Revision({**message, "tool_calls": calls}, "\n".join(notes)))
        return revisions

    async def _screen_another(self, reply: Chat) -> Chat | None:
        call = ModelCall(self.points, self.call.model_name, self.call.conversation, self.call.tools, self.call.step)
        call.begin()
        return await call.screen(reply)

    async def _screen_calls(self, message: Chat, namespaces: dict[str, str]) -> tuple[list[Chat], list[str]]:
        """Those that may run, as the hooks left them, and why the others may not."""
        made = message.get("tool_calls") or []
        if not (made and (self._hidden_tools or self.points.watches("pre_tool_call"))):
            return made, []
        earlier, hidden = self.call.conversation, self._hidden_tools
        conversation = continued(earlier, len(earlier), [freeze(message)])

        async def admitted(each: Chat) -> ToolCall:
            name = each["function"]["name"]
            names = (name, f"{namespaces.get(each['id'])}.{name}")
            call = ToolCall(self.points, name, each["id"], conversation)
            await call.admit(each["function"]["arguments"], self.call.step, is_offered=hidden.isdisjoint(names))
            if call.asks:  # A model API has no way to ask the caller.
                call.refuse(call.asks)
            return call

        # Operators get all the requests at once, and share one wait. The stream is kept alive meanwhile.
        calls, ends = [await admitted(each) for each in made], self.points.approval_deadline()
        waits = {
            place: self.points.is_decided(call.approval_id, ends)
            for place, call in enumerate(calls)
            if call.approval_id
        }
        # Only now is an approval spent, so a client that gives up during the wait can still use it.
        for place, is_decided in zip(waits, await asyncio.gather(*waits.values()) if waits else (), strict=True):
            if is_decided:
                calls[place] = await admitted(made[place])
        if not self._enforces_calls:
            return made, []
        kept, notes = [], []
        for each, call in zip(made, calls, strict=True):
            if call.refusal is not None:
                notes.append(f"The call to {call.name} was not run. {call.refusal}")
            elif call.is_rewritten:
                kept.append({**each, **chat.tool_call(call.id, call.name, call.arguments)})
            else:
                kept.append(each)
        return kept, notes
