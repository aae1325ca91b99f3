"""From a payload's bytes to a `Payload`. These names are stored with queued events."""

from collections.abc import Callable, Mapping
from typing import Any

from tenterhook._model.payload import Payload, Source, UnreadablePayload
from tenterhook._wire import documents, json_reader, msgpack_reader, structs, within_limit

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


def write_fields(fields: Mapping[str, Any], encoding: str = MSGPACK) -> bytes:
    """As msgpack or JSON, and within the limit of size."""
    return within_limit(documents.write_json(fields) if encoding == JSON else documents.write_msgpack(fields))


def _unknown(data: bytes, read_only: bool) -> Source:
    raise UnreadablePayload("the payload's encoding is not one that this version knows")
