"""A model that answers at once. A stream for the user `holding` stays open after its first chunk."""

import asyncio
import json

import uvloop
from aiohttp import web

from benchmarks.programs.gateway.http_server import serve

_FRAME = {"id": "chatcmpl-1", "created": 1, "model": "gpt-4o"}
_CALL = {"id": "call_1", "type": "function", "function": {"name": "tool_1", "arguments": '{"reservation": "ZFA04Y"}'}}
_MESSAGE = {"role": "assistant", "content": "Certainly. I will look that up for you.", "tool_calls": [_CALL]}
_REPLY = json.dumps(
    {
        **_FRAME,
        "object": "chat.completion",
        "choices": [{"index": 0, "message": _MESSAGE, "finish_reason": "tool_calls"}],
        "usage": {"prompt_tokens": 3000, "completion_tokens": 30, "total_tokens": 3030},
    }
).encode()
_SECOND_CHUNK_S = 0.02


def _chunk(delta, finish=None):
    choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
    return f"data: {json.dumps({**_FRAME, 'object': 'chat.completion.chunk', 'choices': choices})}\n\n".encode()


_FIRST = _chunk({"role": "assistant", "content": "Certainly"})
_REST = _chunk({"content": " so"}) * 20 + _chunk({}, "stop") + b"data: [DONE]\n\n"


async def answer(request):
    body = await request.content.read()
    if b'"stream":true' not in body and b'"stream": true' not in body:
        return web.Response(body=_REPLY, content_type="application/json")
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(_FIRST)
    await asyncio.sleep(600 if b'"holding"' in body else _SECOND_CHUNK_S)
    await response.write(_REST)
    return response


uvloop.run(serve(answer))
