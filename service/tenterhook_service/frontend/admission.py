"""How much work a front end takes on at once. The rest is shed quickly, so that memory stays flat."""

from tenterhook_service.frontend.errors import Overloaded


class Admission:
    def __init__(self, max_calls: int, max_bytes: int) -> None:
        self._max_calls, self._max_bytes = max_calls, max_bytes
        self._calls = self._bytes = 0

    def enter(self, size: int) -> None:
        # One call always fits, or a large one could never be served.
        if self._calls and (self._calls >= self._max_calls or self._bytes + size > self._max_bytes):
            raise Overloaded
        self._calls += 1
        self._bytes += size

    def leave(self, size: int) -> None:
        self._calls -= 1
        self._bytes -= size
