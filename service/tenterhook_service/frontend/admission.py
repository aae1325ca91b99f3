"""How much work a front end takes on at once. The rest is shed quickly, so that memory stays flat."""

from tenterhook_service.frontend.errors import Overloaded

# When others have filled it, an org that holds less than this share of the limit still gets in, up to `_RESERVE` more.
_SMALL_SHARE, _RESERVE = 1 / 16, 1 / 4


class Admission:
    def __init__(self, max_calls: int, max_bytes: int) -> None:
        self._max_calls, self._max_bytes = max_calls, max_bytes
        self._calls = self._bytes = 0
        self._orgs: dict[str, tuple[int, int]] = {}

    def admitted(self, size: int, org_id: str = "") -> "Admitted":
        is_full = self._calls and not self._fits(size, 1)  # One call always fits, or a large one could never be served.
        if is_full and not (self._is_small(org_id, size) and self._fits(size, 1 + _RESERVE)):
            raise Overloaded
        self.add(org_id, 1, size)
        return Admitted(self, org_id, size)

    def has_room(self, size: int) -> bool:
        """For a call that was admitted to grow by."""
        return self._calls == 1 or self._bytes + size <= self._max_bytes

    def add(self, org_id: str, calls: int, size: int) -> None:
        self._calls += calls
        self._bytes += size
        held = self._orgs.pop(org_id, (0, 0))
        if held[0] + calls:
            self._orgs[org_id] = held[0] + calls, held[1] + size

    def _fits(self, size: int, scale: float) -> bool:
        return self._calls + 1 <= self._max_calls * scale and self._bytes + size <= self._max_bytes * scale

    def _is_small(self, org_id: str, size: int) -> bool:
        calls, held = self._orgs.get(org_id, (0, 0))
        has_few = calls < min(self._calls, self._max_calls * _SMALL_SHARE)
        return has_few and held + size <= self._max_bytes * _SMALL_SHARE


class Admitted:
    def __init__(self, admission: Admission, org_id: str, size: int) -> None:
        self._admission, self._org_id, self._size = admission, org_id, size

    def resize(self, size: int) -> None:
        """As a body of unknown size arrives."""
        if size > self._size and not self._admission.has_room(size - self._size):
            raise Overloaded
        self._admission.add(self._org_id, 0, size - self._size)
        self._size = size

    def __enter__(self) -> "Admitted":
        return self

    def __exit__(self, *_: object) -> None:
        self._admission.add(self._org_id, -1, -self._size)
