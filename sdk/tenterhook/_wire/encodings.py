"""From a payload's bytes to a `Payload`. These names are stored with queued events."""

from collections.abc import Callable

from tenterhook._model.payload import Payload, Source, UnreadablePayload
from tenterhook._wire import json_reader, msgpack_reader, structs

STRUCT = "struct"
MSGPACK = "msgpack"
JSON = "json"

_DECODERS: dict[str, Callable[[bytes, bool], Source]] = {
    STRUCT: lambda data, read_only: structs.source(structs.parse(data), read_only=read_only),
    MSGPACK: msgpack_reader.read,
    JSON: json_reader.read,
}


def payload_from(encoding: str, data: bytes, *, read_only: bool) -> Payload:
    """Nothing is decoded until a field is read."""
    return Payload(_DECODERS.get(encoding, _unknown), data, read_only, read_only=read_only)


def _unknown(data: bytes, read_only: bool) -> Source:
    raise UnreadablePayload("the payload's encoding is not one that this version knows")
