"""A model for tests and examples."""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping
from typing import Any

from tenterhook._chat.build import Message
from tenterhook._operations.payloads import Request, StreamResult
from tenterhook.errors import TenterhookError


class ScriptedModel:
    """Streams its replies in order, a few characters at a time, and keeps what it was sent in `requests`.

    A reply is a message, its text, or an exception to raise. It reports one token for each message that it was
    sent, and one for each chunk of its reply.
    """

    def __init__(
        self, replies: Iterable[Message | str | Exception], *, name: str = "scripted", chunk_size: int = 8
    ) -> None:
        self.name = name
        self.requests: list[Request] = []
        self._replies = iter(replies)
        self._chunk_size = chunk_size

    async def stream(self, request: Request) -> AsyncGenerator[Mapping[str, Any] | StreamResult, None]:
        self.requests.append(request)
        reply = next(self._replies, TenterhookError(f"the script has no reply for request {len(self.requests)}"))
        if isinstance(reply, Exception):
            raise reply
        message = {"content": reply} if isinstance(reply, str) else reply
        deltas = list(self._deltas(message))
        for delta in deltas:
            await asyncio.sleep(0)
            yield delta
        reason = "tool_calls" if message.get("tool_calls") else "stop"
        yield StreamResult(reason, len(request.chat_messages()), len(deltas))

    def _deltas(self, message: Message) -> Iterator[Mapping[str, Any]]:
        for key, value in message.items():
            if key == "content" and isinstance(value, str):
                yield from ({key: piece} for piece in self._pieces(value))
            elif key == "tool_calls":
                for index, call in enumerate(value or ()):
                    first, *rest = self._pieces(call["function"].get("arguments", ""))
                    yield {key: [{**call, "index": index, "function": {**call["function"], "arguments": first}}]}
                    yield from ({key: [{"index": index, "function": {"arguments": piece}}]} for piece in rest)
            elif key != "role":
                yield {key: value}

    def _pieces(self, text: str) -> list[str]:
        return [text[start : start + self._chunk_size] for start in range(0, len(text) or 1, self._chunk_size)]
