"""The obvious `FireHookAsync`: `MessageToDict`, then `enqueue_job`. It validates nothing and has no bound."""

import sys

import msgpack
import uvloop
from arq.connections import RedisSettings, create_pool
from google.protobuf.json_format import MessageToDict
from google.protobuf.struct_pb2 import Struct

from benchmarks.programs.grpc_server import serve
from tenterhook._wire.generated.raw_pb2 import RawRequest


async def main(url: str) -> None:
    pool = await create_pool(RedisSettings.from_dsn(url), job_serializer=msgpack.packb)

    async def enqueue(request: bytes, context: object) -> bytes:
        common = RawRequest.FromString(request).common
        payload = MessageToDict(Struct.FromString(common.payload[0]))
        await pool.enqueue_job(common.hook_name, payload, common.org_id, common.agent_id, common.session_id)
        return b""

    await serve(FireHookAsync=enqueue)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
