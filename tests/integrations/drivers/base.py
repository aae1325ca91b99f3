"""What the drivers share."""

import asyncio
from dataclasses import dataclass

SYSTEM = "Be brief."
INPUT_TOKENS, OUTPUT_TOKENS = 11, 7


@dataclass
class Seen:
    """A request, read from what the model really got, with no help from the adapter."""

    model: str
    messages: list[tuple[str, str]]
    tools: list[str]
    native: object = None

    @property
    def results(self):
        return [text for role, text in self.messages if role == "tool"]


class Script:
    """Replies in the chat format, or exceptions, shared by an agent's models."""

    def __init__(self, replies):
        self.replies, self.requests = list(replies), []

    def answer(self, seen):
        self.requests.append(seen)
        reply = self.replies.pop(0)
        if isinstance(reply, Exception):
            raise reply
        return {"role": "assistant", "content": reply} if isinstance(reply, str) else reply


def pieces(text):
    return [text[start : start + 4] for start in range(0, len(text or ""), 4)]


class Driver:
    def __init__(self, client, replies, tools=(), *, session=None, org="acme", gate=None, **options):
        """`gate` plays the person at a pause: it gets a tool's name and arguments."""
        self.client, self.tools, self.session, self.org, self.gate = client, list(tools), session, org, gate
        self.script = Script(replies)
        self.requests = self.script.requests
        self.events, self.deltas = [], []
        """Everything that was streamed, and the pieces of text among it."""
        self.build(**options)

    def settings(self, small):
        return {"org_id": lambda org: org, "agent_id": "support", "user_id": "ann", "models": {"small": small}}

    async def turn(self, text, mode="async"):
        if mode == "sync":
            return await asyncio.to_thread(self.run_sync, text)
        return await self.run(text, streams=mode == "stream")
