"""Firing a call with an event id of the test's choice, as a caller in another language may."""

from functools import partial

from tenterhook._client.backend import Ids, Outgoing
from tenterhook._client.retries import with_retries
from tenterhook._client.waiting import run
from tenterhook.host import write_fields


def fire_with_id(client, event_id, point, ids, payload):
    backend, event = client._core.parts.get().backend, Outgoing(event_id, point, Ids(*ids), write_fields(payload))
    return run(with_retries(backend, partial(backend.fire, event), 30))
