"""The least that a proxy on aiohttp can do. It reads nothing, and answers in one write when it can."""

import sys

import aiohttp
import uvloop
from aiohttp import web

from benchmarks.programs.gateway.http_server import serve

_FORWARDED = ("Authorization", "Content-Type")


async def main(upstream):
    session = aiohttp.ClientSession(upstream, connector=aiohttp.TCPConnector(limit=0))

    async def forward(request):
        headers = {name: request.headers[name] for name in _FORWARDED}
        async with session.post(request.path, data=await request.content.read(), headers=headers) as answer:
            if answer.content_type != "text/event-stream":
                return web.Response(body=await answer.read(), status=answer.status, content_type=answer.content_type)
            response = web.StreamResponse(status=answer.status, headers={"Content-Type": answer.content_type})
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
            return response

    await serve(forward)


uvloop.run(main(sys.argv[1]))
