"""How much work a front end takes on at once. The rest is shed quickly, so that memory stays flat."""

from grpc import StatusCode

from tenterhook._wire.status import Refused
from tenterhook_service.wires.overload import Overload


class Admission:
    """Not gRPC's own limit, which answers RESOURCE_EXHAUSTED: callers do not retry that."""

    def __init__(self, max_calls: int, max_bytes: int, overload: Overload) -> None:
        self._overload = overload
        self._max_calls, self._max_bytes = max_calls, max_bytes
        self._calls = self._bytes = 0

    def enter(self, size: int, now: float) -> None:
        # One call always fits, or a large one could never be served.
        is_full = self._calls and (self._calls >= self._max_calls or self._bytes + size > self._max_bytes)
        if is_full or self._overload.is_late(now):
            raise Refused(StatusCode.UNAVAILABLE, "this front end is overloaded: try again, or try another")
        self._calls += 1
        self._bytes += size

    def leave(self, size: int) -> None:
        self._calls -= 1
        self._bytes -= size
