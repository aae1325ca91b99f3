"""Dead letters: what is kept of a pair that failed for good, and what an operator can do with it."""

import base64
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgpack

from tenterhook.host import payload_from
from tenterhook_workers.queue.connection import Connection
from tenterhook_workers.queue.envelope import Entry
from tenterhook_workers.queue.scripts import QUEUE_SCRIPTS

LETTER_ID = r"[0-9]{1,18}-[0-9]{1,18}"
_NEWEST, _NEWEST_PAGES = 50, 20


class Failure(NamedTuple):
    """Why a pair failed. It holds no exception's text, which may quote the payload."""

    error_type: str
    raised_at: str = ""


TIMED_OUT = Failure("TimeoutError")
WORKER_DIED = Failure("WorkerDied")
HOOK_MISSING = Failure("HookMissing")
BACKLOG_FULL = Failure("BacklogFull")
UNREADABLE_ENTRY = Failure("UnreadableEntry")


def summarize(entry: Entry | None, hook: str, attempts: int, failure: Failure) -> bytes:
    """All of a letter that can be listed without reading its payload."""
    about: dict[str, Any] = dict.fromkeys(("event_id", "time", "point", "org_id", "agent_id", "session_id"))
    if entry:
        about = dict(zip(about, entry.header(), strict=True))
    return msgpack.packb({**about, "hook": hook, "attempts": attempts, **failure._asdict()})


@dataclass(frozen=True, slots=True)
class Filter:
    hook: str | None = None
    org_id: str | None = None
    older_than_s: float | None = None
    newer_than_s: float | None = None


class DeadLetters:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def pages(self, wanted: Filter) -> AsyncIterator[list[dict[str, Any]]]:
        """Oldest first. Letters that arrive meanwhile are left out, so a retry that fails again ends."""
        connection = self._connection
        async with connection.operation():
            seconds, microseconds = await connection.redis.time()
        now_ms = seconds * 1000 + microseconds // 1000
        end = max(0, now_ms - int((wanted.older_than_s or 0) * 1000))
        start = "-" if wanted.newer_than_s is None else str(max(0, now_ms - int(wanted.newer_than_s * 1000)))
        async for page in self._pages("XRANGE", start, str(end), wanted):
            yield page

    async def newest(self, wanted: Filter) -> list[dict[str, Any]]:
        """Up to 50, from among the newest 2,000, so that a page view costs Redis little."""
        found: list[dict[str, Any]] = []
        pages = self._pages("XREVRANGE", "+", "-", wanted)
        for _ in range(_NEWEST_PAGES):
            if len(found) < _NEWEST:
                found += await anext(pages, [])
        return found[:_NEWEST]

    async def _pages(self, direction: str, start: str, end: str, wanted: Filter) -> AsyncIterator[list[dict[str, Any]]]:
        while page := await QUEUE_SCRIPTS.run(self._connection, "dead_list", direction, start, end):
            letters = [_letter(letter_id, summary) for letter_id, summary in page]
            start = f"({letters[-1]['id']}"
            yield [
                letter
                for letter in letters
                if wanted.hook in (None, letter["hook"]) and wanted.org_id in (None, letter["org_id"])
            ]

    async def get(self, letter_id: str) -> tuple[dict[str, Any], bytes] | None:
        """A letter and its stored entry."""
        async with self._connection.operation():
            found = await self._connection.redis.xrange(self._connection.keys.dead, letter_id, letter_id)
        return next(((_letter(key, fields[b"summary"]), fields[b"entry"]) for key, fields in found), None)

    async def retry(self, letter_ids: Sequence[str]) -> tuple[int, int, int]:
        """How many were queued again, how many do not fit the bound, and how many cannot be read. Atomic."""
        moved, refused, unreadable = await QUEUE_SCRIPTS.run(self._connection, "dead_retry", *letter_ids)
        return moved, refused, unreadable

    async def purge(self, letter_ids: Sequence[str]) -> int:
        return int(await QUEUE_SCRIPTS.run(self._connection, "dead_purge", *letter_ids))


def content_of(entry: bytes) -> dict[str, Any]:
    """A letter's payload, or the bytes that should have been one."""
    data = entry
    try:
        envelope = Entry.unpack(entry).envelope
        data = envelope.payload
        return {"payload": payload_from(envelope.encoding, data, read_only=False).whole()}
    except (ValueError, TypeError):
        return {"payload": None, "unreadable_base64": base64.b64encode(data).decode()}


def _letter(letter_id: bytes, summary: bytes) -> dict[str, Any]:
    return {"id": letter_id.decode(), "died": int(letter_id.partition(b"-")[0]) / 1000, **msgpack.unpackb(summary)}
