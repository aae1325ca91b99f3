"""Answers every call with an empty message, without even parsing it."""

import uvloop

from benchmarks.programs.grpc_server import serve


async def do_nothing(request: bytes, context: object) -> bytes:
    return b""


if __name__ == "__main__":
    uvloop.run(serve(**dict.fromkeys(("Fire", "Emit", "FireHook", "FireHookAsync"), do_nothing)))
