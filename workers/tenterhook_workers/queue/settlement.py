"""One step in settling a batch: what became of its pairs since the step before, as settle.lua takes it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgpack

from tenterhook_workers.queue.envelope import Entry
from tenterhook_workers.queue.keys import subject_of


def org_of(entries: Iterable[Entry]) -> str:
    """Whose turn a batch of these waits for: the org that they all have, or "" if they have several."""
    orgs = {entry.envelope.org_id for entry in entries}
    return orgs.pop() if len(orgs) == 1 else ""


class Parking(NamedTuple):
    """A new batch for a hook's backlog, or entries for the end of one of its lines."""

    hook: str
    delay_s: float
    entries: list[Entry]
    line: str | None = None


class NewLetter(NamedTuple):
    hook: str
    org_id: str
    summary: bytes
    entry: bytes
    session_id: str = ""
    accepted_us: float = 0.0


@dataclass(slots=True)
class Settlement:
    """Sending one twice does no harm."""

    batch_id: int
    token: str
    step: int = 1
    cleared: list[int] = field(default_factory=list)
    """The entries that owe nothing more in this batch."""
    cleared_bytes: dict[str, int] = field(default_factory=dict)
    """Their size, by org."""
    finished: dict[str, int] = field(default_factory=dict)
    """By org, those of them that have no copy elsewhere."""
    shares: list[dict[str, Any]] = field(default_factory=list)
    """Changes in the number of copies of the others."""
    parked: list[Parking] = field(default_factory=list)
    buried: list[NewLetter] = field(default_factory=list)
    still_owed: bytes = b""
    alone: tuple[int, str] | None = None
    leave_to: str | None = None
    """The hook whose backlog gets what is left of the batch."""
    leave_for_s: float = 0.0
    leave_as: str | None = None
    """The org whose turn it waits for there, if that changes."""
    is_last: bool = False

    def arguments(self) -> list[Any]:
        freed_bytes, parked = dict(self.cleared_bytes), []
        for entry in (entry for parking in self.parked for entry in parking.entries):
            parked.append(entry.pack())
            freed_bytes[entry.envelope.org_id] = freed_bytes.get(entry.envelope.org_id, 0) - len(parked[-1])
        plan = {
            "step": self.step,
            "cleared": self.cleared,
            "cleared_bytes": sum(self.cleared_bytes.values()),
            "freed_bytes": freed_bytes,
            "finished": self.finished,
            "shares": self.shares,
            "parked": [
                {
                    "hook": hook,
                    "delay_ms": round(delay_s * 1000),
                    "oldest_ms": int(min(entry.time_us for entry in entries) // 1000),
                    "count": len(entries),
                    "org": org_of(entries),
                    "line": line,
                }
                for hook, delay_s, entries, line in self.parked
            ],
            "buried": [
                {
                    "hook": letter.hook,
                    "org": letter.org_id,
                    "subjects": [subject_of(letter.org_id), subject_of(letter.org_id, letter.session_id)],
                    "accepted_ms": int(letter.accepted_us // 1000),
                }
                for letter in self.buried
            ],
            "alone": "{} {}".format(*self.alone) if self.alone else "",
            "leave_to": self.leave_to,
            "leave_for_ms": round(self.leave_for_s * 1000),
            "leave_as": self.leave_as,
        }
        return [
            self.batch_id,
            self.token,
            msgpack.packb(plan),
            self.still_owed,
            *parked,
            *(data for letter in self.buried for data in (letter.summary, letter.entry)),
        ]
