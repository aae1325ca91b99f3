"""One step in settling a batch: what became of its pairs since the step before, as settle.lua takes it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgpack

from tenterhook_workers.queue.envelope import Entry


class Parking(NamedTuple):
    """A new batch for a hook's backlog."""

    hook: str
    delay_s: float
    entries: list[Entry]


class Letter(NamedTuple):
    hook: str
    org_id: str
    summary: bytes
    entry: bytes


@dataclass(slots=True)
class Settlement:
    """Sending one twice does no harm."""

    batch_id: int
    token: str
    step: int = 1
    cleared: list[int] = field(default_factory=list)
    """The entries that owe nothing more in this batch."""
    cleared_bytes: int = 0
    finished: dict[str, int] = field(default_factory=dict)
    """By org, those of them that have no copy elsewhere."""
    shares: list[dict[str, Any]] = field(default_factory=list)
    """Changes in the number of copies of the others."""
    parked: list[Parking] = field(default_factory=list)
    buried: list[Letter] = field(default_factory=list)
    still_owed: bytes = b""
    alone: tuple[int, str] | None = None
    leave_to: str | None = None
    """The hook whose backlog gets what is left of the batch."""
    is_last: bool = False

    def arguments(self) -> list[Any]:
        plan = {
            "step": self.step,
            "cleared": self.cleared,
            "cleared_bytes": self.cleared_bytes,
            "finished": self.finished,
            "shares": self.shares,
            "parked": [
                {
                    "hook": hook,
                    "delay_ms": round(delay_s * 1000),
                    "oldest_ms": int(min(entry.time_us for entry in entries) // 1000),
                    "count": len(entries),
                }
                for hook, delay_s, entries in self.parked
            ],
            "buried": [{"hook": letter.hook, "org": letter.org_id} for letter in self.buried],
            "alone": "{} {}".format(*self.alone) if self.alone else "",
            "leave_to": self.leave_to,
        }
        return [
            self.batch_id,
            self.token,
            msgpack.packb(plan),
            self.still_owed,
            *(entry.pack() for parking in self.parked for entry in parking.entries),
            *(data for letter in self.buried for data in (letter.summary, letter.entry)),
        ]
