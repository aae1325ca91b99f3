"""One request to a provider, and its answer on the way back to the client."""

from contextlib import suppress
from typing import Any

import aiohttp
import msgspec
from aiohttp import web

from tenterhook import Denied
from tenterhook.host import Api, clip, objects
from tenterhook_service.frontend.errors import Refused
from tenterhook_service.gateway.document import SHAPE_ERRORS, encode
from tenterhook_service.gateway.errors import error_response, problem_in, rewriting_reply, unreadable_reply
from tenterhook_service.gateway.identity import keys_in
from tenterhook_service.gateway.reply import ReplyJudge
from tenterhook_service.gateway.streams.relay import MAX_REPLY_BYTES, Output, Relay
from tenterhook_service.gateway.upstream import Providers, Upstream, failed, headers_for_client
from tenterhook_service.wires.http import HttpRefused, Problem, read_within_limit

_HIDDEN_KEY = "[key]"
_SHORTEST_KEY = 8
_MAX_ERROR_TEXT = 1024


class Exchange:
    def __init__(self, request: web.BaseRequest, providers: Providers, upstream: Upstream, target: str) -> None:
        self._request, self._providers, self._upstream, self._target = request, providers, upstream, target
        self.outcome = "ok"
        """For the metric, unless it raises."""

    async def passed(self, body: bytes) -> web.StreamResponse:
        """With nothing read. Only our own key is kept from the client, should an error quote it."""
        is_read = bool(self._upstream.key)
        async with await self._send(body, is_read=is_read) as response:
            if response.status >= 400:
                return await self._provider_error(response, None, is_read=is_read)
            output = self._output(response, is_read=is_read)
            if response.content.is_eof() and response.content.exception() is None:  # It can go in one write.
                return output.whole(await self._read(response))
            await output.begin()
            try:
                async for chunk in response.content.iter_any():
                    await output.write(chunk)
            except aiohttp.ClientError:
                self.outcome = "upstream_error"
                output.break_off()
            return output.response

    async def governed(
        self, body: bytes, api: Api, judge: ReplyJudge, *, is_stream: bool, hides_usage: bool
    ) -> web.StreamResponse:
        judge.call.begin()
        try:
            async with await self._send(body, is_read=True) as response:
                del body
                if response.status >= 400:
                    return await self._provider_error(response, judge, is_read=True)
                output, kind = self._output(response, is_read=True), response.headers.get("Content-Type", "").lower()
                if "text/event-stream" in kind or (is_stream and "json" not in kind):
                    relay = Relay(api, judge, output, hides_usage=hides_usage)
                    await self._streamed(relay, response, output, judge)
                    return output.response
                return output.whole(await self._judged(await self._read(response), api, judge))
        except BaseException as error:
            judge.call.abandon(error)
            raise

    async def _streamed(
        self, relay: Relay, response: aiohttp.ClientResponse, output: Output, judge: ReplyJudge
    ) -> None:
        try:
            await relay.run(response.content)
        except Exception as error:
            if output.is_gone:
                judge.call.abandon()
                self.outcome = "cancelled"
                return
            if not output.response.prepared:
                raise
            judge.call.abandon(error)
            problem = self._noted(failed(error) if isinstance(error, aiohttp.ClientError) else error, judge)
            with suppress(ConnectionError):
                await relay.fail(problem, self._upstream.provider)
        else:
            judge.call.abandon(EOFError())  # If it ended early, and anything was spent.
            if relay.provider_error is not None:
                self.outcome = "upstream_error"
                self._report(judge, "StreamError", relay.provider_error)

    async def _judged(self, data: bytes, api: Api, judge: ReplyJudge) -> bytes:
        try:
            body = msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf"))
            judge.count(body.get("usage"))
            replies, namespaces = api.replies(body), api.namespaces(objects(body.get("output")))
        except (*SHAPE_ERRORS, ValueError, RecursionError):
            judge.call.abandon()
            if judge.holds_calls:
                raise unreadable_reply() from None
            return data
        if body.get("error"):
            self._report(judge, "ReplyError", body)
        revisions = await judge.judge(replies, namespaces)
        judge.call.abandon()  # A body with no reply in it was still paid for.
        if not (judge.holds_calls and any(revisions)):
            return data
        with rewriting_reply():
            return encode(api.revised(body, revisions))

    def refusal(self, error: Exception, judge: ReplyJudge | None) -> web.Response:
        return error_response(self._noted(error, judge), self._upstream.provider, self._request.headers)

    def _noted(self, error: Exception, judge: ReplyJudge | None) -> Problem:
        """Counts and reports an error of ours, and returns what the client is told."""
        problem = problem_in(error)
        self.outcome = outcome_of(problem.status, error)
        if judge and self.outcome != "denied":
            judge.points.report("llm_call", problem.code, problem.reason)
        return problem

    async def _provider_error(
        self, response: aiohttp.ClientResponse, judge: ReplyJudge | None, *, is_read: bool
    ) -> web.Response:
        self.outcome, data = "upstream_error", await self._read(response)
        if key := self._upstream.key:
            data = data.replace(key.encode(), _HIDDEN_KEY.encode())
        if judge:
            told = None
            with suppress(ValueError, RecursionError):  # One about a key may quote a part of it.
                told = None if response.status in (401, 403) else msgspec.json.decode(data)
            self._report(judge, f"HTTP {response.status}", told)
        return self._output(response, is_read=is_read).whole(data)

    def _report(self, judge: ReplyJudge, kind: str, told: Any) -> None:
        match told:
            case {"error": {"message": str(text)}} | {"error": str(text)} | {"message": str(text)}:
                for key in (self._upstream.key or "", *keys_in(self._request.headers)):
                    text = text.replace(key, _HIDDEN_KEY) if len(key) >= _SHORTEST_KEY else text
            case _:
                text = "the upstream answered with an error"
        judge.points.report("llm_call", kind, clip(text, _MAX_ERROR_TEXT))

    async def _send(self, body: bytes, *, is_read: bool) -> aiohttp.ClientResponse:
        request = self._request
        return await self._providers.send(
            self._upstream, request.method, self._target, request.headers, body, is_read=is_read
        )

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        try:
            data = await read_within_limit(response.content, MAX_REPLY_BYTES)
        except aiohttp.ClientError as error:
            raise failed(error) from None
        if len(data) > MAX_REPLY_BYTES:
            raise unreadable_reply()
        return data

    def _output(self, response: aiohttp.ClientResponse, *, is_read: bool) -> Output:
        return Output(self._request, response.status, headers_for_client(response, self._upstream, is_read=is_read))


def outcome_of(status: int, error: Exception) -> str:
    if isinstance(error, Denied):
        return "denied"
    if isinstance(error, HttpRefused) and status == 502:
        return "upstream_error"
    return "refused" if isinstance(error, Refused) else "failed"
