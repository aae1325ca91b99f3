"""The handlers of `tenterhook.v1.HookService`."""

from functools import partial
from time import time

import grpc

from tenterhook._model.events import Header
from tenterhook._model.payload import UnreadablePayload
from tenterhook._wire import answer_by, v1
from tenterhook._wire.encodings import payload_from
from tenterhook._wire.generated import hook_service_pb2 as messages
from tenterhook._wire.status import Refused, Status
from tenterhook_service.frontend.access import authorize
from tenterhook_service.frontend.front_end import FrontEnd
from tenterhook_service.frontend.slices import Slices
from tenterhook_service.wires.rpc import Methods, Rpc


def handlers(front_end: FrontEnd, methods: Methods) -> "dict[str, grpc.RpcMethodHandler[bytes, bytes]]":
    slices = Slices()

    def admit(event: messages.Event, rpc: Rpc, *, blocking: bool) -> Header:
        point = v1.read_point(event.point, blocking=blocking)
        org_id = v1.read_id("org_id", event.org_id)
        agent_id, session_id = v1.read_id("agent_id", event.agent_id), v1.read_id("session_id", event.session_id)
        authorize(rpc.orgs, org_id)
        return Header(v1.check_id("id", event.id or front_end.new_id()), time(), point, org_id, agent_id, session_id)

    async def fire(data: bytes, rpc: Rpc) -> bytes | Status:
        request = v1.parse(messages.FireRequest, data)
        header = admit(request.event, rpc, blocking=True)
        rpc.point = header.point
        encoding, encoded = v1.read_payload(request.event)
        payload = payload_from(encoding, encoded, read_only=True)
        try:
            payload.check()  # Now, or a caller's mistake would count against the first hook to read it.
        except UnreadablePayload as error:
            raise v1.invalid(str(error)) from None
        encode = partial(v1.write_changes, encoding)
        with rpc.span("fire", header, request.event.traceparent, request.event.tracestate):
            verdict = await front_end.fire(header, payload, encode, rpc.arrived, answer_by(rpc.deadline))
        return v1.write_verdict(verdict, encoding, can_ask=request.can_ask)

    async def emit(data: bytes, rpc: Rpc) -> bytes:
        events = v1.parse(messages.EmitRequest, data).events
        if len(events) > v1.MAX_EVENTS:
            raise v1.invalid(f"events holds more than {v1.MAX_EVENTS:,}")
        envelopes, response = [], messages.EmitResponse()
        async for index, event in slices.each(enumerate(events)):
            try:
                header = admit(event, rpc, blocking=False)
                with rpc.span("queue", header, event.traceparent, event.tracestate):
                    envelopes.append(await front_end.envelope(header, *v1.read_payload(event)))
            except Refused as refused:
                response.rejections.add(index=index, code=refused.status.code.value[0], message=refused.status.message)
        if envelopes:
            await front_end.producer.put(envelopes)
        return response.SerializeToString()

    async def list_enforcing_points(data: bytes, rpc: Rpc) -> bytes:
        request = v1.parse(messages.ListEnforcingPointsRequest, data)
        org_id, agent_id = v1.read_id("org_id", request.org_id), v1.read_id("agent_id", request.agent_id)
        authorize(rpc.orgs, org_id)
        return messages.ListEnforcingPointsResponse(points=front_end.enforcing(org_id, agent_id)).SerializeToString()

    return {
        "Fire": methods.unary("Fire", fire, blocking=True),
        "Emit": methods.unary("Emit", emit, blocking=False),
        "ListEnforcingPoints": methods.unary("ListEnforcingPoints", list_enforcing_points, blocking=True),
    }
