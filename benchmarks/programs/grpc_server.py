"""The baselines' gRPC server. Like ours, it takes and gives bytes, and is thrifty with collections and page faults."""

import gc
from collections.abc import Awaitable, Callable

import grpc

from tenterhook._wire import v1
from tenterhook._wire.v0alpha1 import SERVICE
from tenterhook_service.process.main import keep_freed_memory


async def serve(**handlers: Callable[[bytes, object], Awaitable[bytes]]) -> None:
    methods = {name: grpc.unary_unary_rpc_method_handler(handler) for name, handler in handlers.items()}
    methods["FireStream"] = grpc.stream_stream_rpc_method_handler(_answer_each_frame)
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler(name, methods) for name in (SERVICE, v1.SERVICE)]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    gc.freeze()
    keep_freed_memory()
    print(f"ready on 127.0.0.1:{port}", flush=True)
    await server.wait_for_termination()


async def _answer_each_frame(_: object, context: grpc.aio.ServicerContext) -> None:
    await context.send_initial_metadata(())
    while await context.read() is not grpc.aio.EOF:
        await context.write(b"")
