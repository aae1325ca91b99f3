"""What travels between callers and a front end."""

from importlib.resources import files
from time import monotonic

from tenterhook.errors import PayloadError

MAX_MESSAGE_BYTES = 16 * 1024 * 1024
_MAX_PAYLOAD_BYTES = MAX_MESSAGE_BYTES - 2048  # The rest is for the ids, or for a denial.


def service_descriptors() -> bytes:
    """Of both versions, as a `FileDescriptorSet`."""
    return (files(__name__) / "generated" / "services.binpb").read_bytes()


def check_size(payload_bytes: int) -> None:
    if payload_bytes > _MAX_PAYLOAD_BYTES:
        raise PayloadError("the payload is larger than the limit of 16 MiB")


def within_limit(payload: bytes) -> bytes:
    check_size(len(payload))
    return payload


def answer_by(deadline: float) -> float:
    """Hooks stop a little before the caller's deadline, so that it can tell a slow guard from a silent front end."""
    # A share, not a fixed time, since gRPC rounds a deadline up on the wire.
    now = monotonic()
    return now + (deadline - now) * 0.9
