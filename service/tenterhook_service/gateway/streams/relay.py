"""Passing a stream on: each event as soon as no hook could still object to it, and in the order that it came."""

import asyncio
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

import aiohttp
from aiohttp import web

from tenterhook.host import Api, Completions, Messages, Responses, Revision, Tokens, estimated_tokens, text_of
from tenterhook_service.gateway.document import SHAPE_ERRORS
from tenterhook_service.gateway.errors import error_body, rewriting_reply, unreadable_reply
from tenterhook_service.gateway.reply import ReplyJudge
from tenterhook_service.gateway.streams.anthropic import MessagesReader
from tenterhook_service.gateway.streams.completions import CompletionsReader
from tenterhook_service.gateway.streams.reader import Kind, Reader
from tenterhook_service.gateway.streams.responses import ResponsesReader
from tenterhook_service.gateway.streams.sse import DONE, Splitter, data_of
from tenterhook_service.wires.http import HttpRefused, Problem

MAX_REPLY_BYTES = 128 * 2**20

_READERS: dict[type[Api], Any] = {Completions: CompletionsReader, Messages: MessagesReader, Responses: ResponsesReader}
_UNREADABLE = (*SHAPE_ERRORS, ValueError, RecursionError)
_PATIENCE_S = 1.0
"""How long a ping, or a part of a long piece of text, waits for the events ahead of it."""
_OWN_PING_S = 10.0


class Output:
    """The answer to the client. Its status is sent with the first bytes, so until then it can still be an error."""

    def __init__(self, request: web.BaseRequest, status: int, headers: Mapping[str, str]) -> None:
        self._request, self._status, self._headers = request, status, headers
        self._response: web.StreamResponse | None = None
        self.written_at = monotonic()

    @property
    def response(self) -> web.StreamResponse:
        if self._response is None:
            self._response = web.StreamResponse(status=self._status, headers=self._headers)
        return self._response

    @property
    def is_gone(self) -> bool:
        return self._request.transport is None or self._request.transport.is_closing()

    def whole(self, body: bytes) -> web.Response:
        return web.Response(body=body, status=self._status, headers=self._headers)

    async def begin(self) -> None:
        await self.response.prepare(self._request)

    async def write(self, data: bytes) -> None:
        if data:
            if not self.response.prepared:
                await self.begin()
            self.written_at = monotonic()
            await self.response.write(data)

    def break_off(self) -> None:
        """So that the client does not take what it has for all."""
        if transport := self._request.transport:
            transport.close()


class _Held(NamedTuple):
    event: bytes
    kind: Kind
    text: str = ""


class Relay:
    def __init__(self, api: Api, judge: ReplyJudge, output: Output, *, hides_usage: bool) -> None:
        self._judge, self._output, self._hides_usage = judge, output, hides_usage
        self._reader: Reader = _READERS[type(api)](api)
        self._release = judge.call.release
        self._held: deque[_Held] = deque()
        self._aside: list[bytes] = []
        self._ready: list[bytes] = []
        self._is_stopped = judge.holds_text and not self._release.is_on
        """Whether an event has come that must wait for the verdict, and so all that follow it."""
        self._must_wait = {Kind.CALL, Kind.END} if judge.holds_calls else set()
        if judge.holds_text:
            self._must_wait.add(Kind.WORDS)
        self._passes_nothing = self._is_stopped
        self._sent = 0
        """How much of the text that hooks have settled the client has had."""
        self._is_text_ours = self._is_judged = False

    @property
    def provider_error(self) -> Any:
        return self._reader.error

    async def run(self, content: aiohttp.StreamReader) -> None:
        keeper = asyncio.create_task(self._keep_alive()) if self._judge.holds_calls else None
        try:
            if not self._passes_nothing:
                await self._output.begin()
            await self._relay(content)
        finally:
            if keeper:
                keeper.cancel()
            if not self._is_judged:
                self._count_so_far()

    async def fail(self, problem: Problem, provider: str) -> None:
        await self._flush()
        # A broken connection is what the client would have seen with no gateway, and it knows to try again.
        if problem.code == "upstream_failed":
            self._output.break_off()
        else:
            await self._output.write(self._reader.error_event(error_body(problem, provider)))

    async def _relay(self, content: aiohttp.StreamReader) -> None:
        splitter, size = Splitter(), 0
        while chunk := await content.readany():
            if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                raise unreadable_reply()
            await self._take_all(splitter.add(chunk))
            await self._flush(chunk)
        await self._take_all(splitter.end())
        if not self._is_judged:
            await self._conclude()
        await self._flush()
        await self._output.begin()

    async def _flush(self, chunk: bytes = b"") -> None:
        """If nothing is held or hidden, the provider's `chunk` goes as it is, without waiting for an event's end."""
        ready, self._ready = self._ready, []
        await self._output.write(b"".join(ready) if self._judge.holds_calls or self._hides_usage else chunk)

    async def _take_all(self, events: list[bytes]) -> None:
        for event in events:
            if text := self._take(event):
                await self._release.add(text)
                self._release_held(is_overdue=False)
            # Now, since a client may hang up as soon as it has the last event.
            if self._reader.is_over and not self._is_judged:
                await self._flush()
                await self._conclude()

    def _take(self, event: bytes) -> str:
        """Returns the text that hooks should now be shown."""
        holds = self._judge.holds_calls
        try:
            data = data_of(event)
            if self._is_judged and holds and data is not None and data is not DONE:
                return ""  # It came after the end, so no hook has seen it.
            kind, text = (Kind.PING, "") if data is None or self._is_judged else self._reader.add(data)
        except _UNREADABLE:
            if holds and not self._is_judged:
                raise unreadable_reply() from None
            self._ready += [] if holds else [event]
            return ""
        if kind is Kind.USAGE and self._hides_usage:
            return ""
        self._is_stopped = self._is_stopped or kind in self._must_wait
        is_screened = self._judge.holds_text and kind in (Kind.TEXT, Kind.ASIDE)
        if self._is_judged or not (self._held or self._is_stopped or is_screened):
            self._ready.append(self._reader.passed(event))
            return ""
        self._held.append(_Held(event, kind, text))
        return "" if self._is_stopped else text

    def _release_held(self, *, is_overdue: bool) -> None:
        """The provider's own events for as long as hooks have changed nothing, and then events of ours."""
        held, shown = self._held, self._release.shown
        while held and not self._passes_nothing and held[0].kind not in self._must_wait:
            event, kind, text = held[0]
            if kind is Kind.ASIDE:
                if self._sent == len(shown) or not (is_overdue or self._aside):
                    break
                self._aside.append(event)
            elif kind is not Kind.TEXT:
                self._ready.append(self._reader.passed(event))
            elif not self._is_text_ours and shown.startswith(text, self._sent):
                self._ready.append(self._reader.passed(event))
                self._sent += len(text)
            elif not self._is_text_ours:
                rest = shown[self._sent :]
                if text.startswith(rest) and not (is_overdue and rest):
                    break
                self._is_text_ours = True
            held.popleft()
        if self._is_text_ours and self._sent < len(shown):
            self._ready.append(self._reader.text_event(shown[self._sent :]))
            self._sent = len(shown)

    async def _conclude(self) -> None:
        reader, judge = self._reader, self._judge
        try:
            replies = reader.replies()
        except _UNREADABLE:
            if judge.holds_calls:
                raise unreadable_reply() from None
            reader.is_over = False
            return
        if not reader.is_whole:  # Half a call could pass for a whole one, and half a secret for none.
            if reader.error is None and (self._held or self._aside or self._is_text_ours):
                raise HttpRefused(502, "upstream_failed", "the upstream ended its stream early")
            self._ready += [each.event for each in self._held if data_of(each.event) == reader.error]
            self._held.clear()
            return
        self._is_judged = True
        judge.count(reader.usage)
        revisions = await judge.judge(replies, reader.namespaces())
        judge.call.abandon()  # A stream with no reply in it was still paid for.
        held = [*self._aside, *(each.event for each in self._held)]
        self._held.clear()
        if judge.holds_calls and (any(revisions) or self._is_text_ours or not reader.is_consistent):
            whole = [revision or Revision(reply) for revision, reply in zip(revisions, replies, strict=True)]
            with rewriting_reply():
                held = reader.rewritten(held, whole, self._release.shown[: self._sent] if judge.holds_text else None)
        self._ready += held

    async def _keep_alive(self) -> None:
        """While events are held, a client or a load balancer could take the silence for a dead connection."""
        with suppress(ConnectionError):
            while True:
                await asyncio.sleep(_PATIENCE_S)
                silent_s = monotonic() - self._output.written_at
                if not (self._held or self._is_text_ours) or silent_s < _PATIENCE_S * 0.9:
                    continue
                if not self._is_judged:
                    self._release_held(is_overdue=True)
                self._ready += [each.event for each in self._held if each.kind is Kind.PING]
                self._held = deque(each for each in self._held if each.kind is not Kind.PING)
                self._ready += [self._reader.ping] if silent_s >= _OWN_PING_S else []
                await self._flush()

    def _count_so_far(self) -> None:
        """For a reply that was cut short. Anthropic reports one output token at the start, and the rest at the end."""
        call = self._judge.call
        with suppress(*_UNREADABLE):
            self._judge.count(self._reader.usage)
            replies = self._reader.replies()
            call.streamed = [text for reply in replies for text in _texts(reply) if text]
        asked, replied = call.tokens
        if replied:
            call.tokens = Tokens(asked, max(replied, estimated_tokens(call.streamed)), call.tokens.details)


def _texts(reply: dict[str, Any]) -> list[str]:
    return [text_of(reply), *(call["function"]["arguments"] for call in reply.get("tool_calls") or ())]
