"""The aiohttp server of the provider and of the pass-through."""

import asyncio

from aiohttp import web


async def serve(handler):
    runner = web.ServerRunner(web.Server(handler, handler_cancellation=True, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
    print(f"ready on 127.0.0.1:{runner.addresses[0][1]}", flush=True)
    await asyncio.Event().wait()
