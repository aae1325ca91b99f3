"""What callers did since the last summary, in bounded space. It is too various for a metric's labels."""

from collections import Counter, deque
from collections.abc import Mapping
from typing import Any

from tenterhook.host import Header

ORG_COUNTS = ("calls", "denied", "accepted", "dropped")

_MAX_ORGS, _MAX_DENIALS = 10_000, 20


class Activity:
    def __init__(self) -> None:
        self.orgs: dict[str, Counter[str]] = {kind: Counter() for kind in ORG_COUNTS}
        self.denials: deque[dict[str, Any]] = deque(maxlen=_MAX_DENIALS)

    def count(self, kind: str, org_id: str, amount: int = 1) -> None:
        counts = self.orgs[kind]
        if org_id in counts or len(counts) < _MAX_ORGS:
            counts[org_id] += amount

    def deny(self, header: Header, denial: Mapping[str, Any]) -> None:
        """`denial` is the payload of its `on_denial` event."""
        if not denial["Shadow"]:
            self.count("denied", header.org_id)
        self.denials.append(header._asdict() | {name.lower(): value for name, value in denial.items()})
