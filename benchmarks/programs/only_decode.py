"""Decodes a blocking call's payload with one library call, as plain values, and checks nothing."""

import msgpack
import uvloop
from google.protobuf.json_format import MessageToDict
from google.protobuf.struct_pb2 import Struct

from benchmarks.programs.grpc_server import serve
from tenterhook._wire.generated.hook_service_pb2 import FireRequest
from tenterhook._wire.generated.raw_pb2 import RawRequest


async def unpack(request: bytes, context: object) -> bytes:
    msgpack.unpackb(FireRequest.FromString(request).event.msgpack)
    return b""


async def convert(request: bytes, context: object) -> bytes:
    MessageToDict(Struct.FromString(RawRequest.FromString(request).common.payload[0]))
    return b""


if __name__ == "__main__":
    uvloop.run(serve(Fire=unpack, FireHook=convert))
