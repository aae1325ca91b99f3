"""The handlers of `upsquad.runtime.hook.v0alpha1.HookService`."""

from time import time

import grpc
from google.protobuf.struct_pb2 import Struct

from tenterhook._model.events import Header
from tenterhook._model.payload import Payload, UnreadablePayload
from tenterhook._wire import structs, v0alpha1
from tenterhook._wire.encodings import STRUCT
from tenterhook._wire.status import Refused, Status, status_of
from tenterhook_service.frontend.access import authorize
from tenterhook_service.frontend.front_end import FrontEnd
from tenterhook_service.wires.rpc import Methods, Rpc


def handlers(front_end: FrontEnd, methods: Methods) -> "dict[str, grpc.RpcMethodHandler[bytes, bytes]]":
    def admit(data: bytes, rpc: Rpc, *, blocking: bool) -> tuple[Header, bytes, Struct]:
        point, org_id, agent_id, session_id, payload = v0alpha1.read_request(data, blocking=blocking)
        rpc.point = point
        authorize(rpc.orgs, org_id)
        try:
            # Parsing is cheap, and refuses now what no worker could read later. Converting is what costs.
            struct = structs.parse(payload)
        except UnreadablePayload as error:
            raise Refused(grpc.StatusCode.INVALID_ARGUMENT, str(error)) from None
        return Header(front_end.new_id(), time(), point, org_id, agent_id, session_id), payload, struct

    async def fire_hook(data: bytes, rpc: Rpc) -> bytes | Status:
        header, _, struct = admit(data, rpc, blocking=True)
        payload = Payload(lambda: structs.source(struct, read_only=True), read_only=True)
        with rpc.span("fire", header):
            verdict = await front_end.fire(header, payload, v0alpha1.write_response, rpc.arrived, rpc.deadline)
        return verdict.rewrite.encoded if verdict.refusal is None else status_of(verdict.refusal, verdict.hook)

    async def fire_hook_async(data: bytes, rpc: Rpc) -> bytes:
        header, payload = admit(data, rpc, blocking=False)[:2]
        with rpc.span("queue", header):
            await front_end.producer.put([await front_end.envelope(header, STRUCT, payload)])
        return b""

    return {
        "FireHook": methods.unary("FireHook", fire_hook, blocking=True),
        "FireHookAsync": methods.unary("FireHookAsync", fire_hook_async, blocking=False),
    }
