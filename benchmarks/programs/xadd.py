"""The least that `FireHookAsync` could do: convert the payload, and `XADD` it for the bare Streams loop."""

import sys

import msgpack
import uvloop
from redis.asyncio import Redis

from benchmarks.programs.grpc_server import serve
from tenterhook._wire import v0alpha1
from tenterhook._wire.encodings import STRUCT, payload_from


async def main(url: str, stream: str) -> None:
    client = Redis.from_url(url)

    async def add(request: bytes, context: object) -> bytes:
        payload = payload_from(STRUCT, v0alpha1.read_request(request).payload, read_only=False)
        await client.xadd(stream, {"event": msgpack.packb([payload.whole()])})
        return b""

    await serve(FireHookAsync=add)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
