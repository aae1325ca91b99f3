"""The gRPC listener, with health checking and reflection."""

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool
from google.rpc import error_details_pb2  # type: ignore[import-untyped]
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from tenterhook.host import MAX_MESSAGE_BYTES, service_descriptors
from tenterhook_service.config.settings import Settings
from tenterhook_service.frontend.front_end import FrontEnd
from tenterhook_service.wires import v0alpha1, v1
from tenterhook_service.wires.overload import Overload
from tenterhook_service.wires.rpc import unary
from tenterhook_service.wires.stream import Streams

_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    # Past this many waiting calls gRPC answers CANCELLED. Its own 1,000 comes before `Overload` can shed.
    ("grpc.server.max_pending_requests", 10_000),
    ("grpc.server.max_pending_requests_hard_limit", 12_000),
    # By default gRPC hangs up on a client that keeps an idle connection alive.
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
)


class GrpcServer:
    def __init__(
        self, front_end: FrontEnd, settings: Settings, credentials: grpc.ServerCredentials | None, *, shares_port: bool
    ) -> None:
        address, self._overload = settings.listen, Overload(settings.max_wait_ms / 1000)
        self._names = [v0alpha1.SERVICE, v1.SERVICE]
        # By default, any second server would share the port without a word.
        self._server = server = grpc.aio.server(options=(*_OPTIONS, ("grpc.so_reuseport", int(shares_port))))
        self._streams = Streams(front_end, shares_address=shares_port)
        self._health = health.aio.HealthServicer()
        for service, methods in zip(self._names, (v0alpha1.methods(front_end), v1.methods(front_end)), strict=True):
            handlers = {name: unary(name, *each, front_end, self._overload) for name, each in methods.items()}
            handlers |= {"FireStream": self._streams.handler()} if service == v1.SERVICE else {}
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        names = [*self._names, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, server, _descriptors())
        try:
            if credentials:
                port = server.add_secure_port(str(address), credentials)
            else:
                port = server.add_insecure_port(str(address))
        except RuntimeError:
            raise address.unusable("--listen") from None
        self.address = address._replace(port=port)

    async def start(self) -> None:
        for name in ("", *self._names):
            await self._health.set(name, health_pb2.HealthCheckResponse.SERVING)
        await self._overload.start(self._server)

    async def turn_not_ready(self) -> None:
        await self._health.enter_graceful_shutdown()

    async def stop(self, grace_s: float) -> None:
        self._streams.close()
        await self._overload.close()
        await self._server.stop(grace_s)


def _descriptors() -> descriptor_pool.DescriptorPool:
    """A pool of our own, since a hooks file may import its own stubs of the same .proto."""
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(service_descriptors()).file:
        pool.AddSerializedFile(file.SerializeToString())
    for module in (health_pb2, reflection_pb2, error_details_pb2):
        for each in (*module.DESCRIPTOR.dependencies, module.DESCRIPTOR):
            pool.AddSerializedFile(each.serialized_pb)
    return pool
