"""Dead letters: what is kept of a pair that failed for good, and what an operator can do with it."""

import base64
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import methodcaller
from typing import Any, NamedTuple

import msgpack

from tenterhook.host import payload_from, raised_at
from tenterhook_workers.queue.connection import Connection, Shard, raise_any
from tenterhook_workers.queue.envelope import Entry
from tenterhook_workers.queue.scripts import QUEUE_SCRIPTS

LETTER_ID = r"[0-9]{1,18}-[0-9]{1,18}(?:-[0-9]{1,3})?"
PAGE = 50
_IDS_AT_ONCE = 100

Letter = dict[str, Any]


class Failure(NamedTuple):
    """Why a pair failed. It holds no exception's text, which may quote the payload."""

    error_type: str
    raised_at: str = ""


TIMED_OUT = Failure("TimeoutError")
WORKER_DIED = Failure("WorkerDied")
HOOK_MISSING = Failure("HookMissing")
BACKLOG_FULL = Failure("BacklogFull")
UNREADABLE_ENTRY = Failure("UnreadableEntry")


def failure_of(error: BaseException | None) -> Failure:
    """With no error, the hook ran out of time."""
    if error is None:
        return TIMED_OUT
    return Failure(type(error).__name__, raised_at(error).encode(errors="replace").decode())


def summarize(entry: Entry | None, hook: str, attempts: int, failure: Failure) -> bytes:
    """All of a letter that can be listed without reading its payload."""
    about: dict[str, Any] = dict.fromkeys(("event_id", "time", "point", "org_id", "agent_id", "session_id"))
    if entry:
        about = dict(zip(about, entry.header(), strict=False))
    return msgpack.packb({**about, "hook": hook, "attempts": attempts, **failure._asdict()})


@dataclass(frozen=True, slots=True)
class Filter:
    hook: str | None = None
    org_id: str | None = None
    older_than_s: float | None = None
    newer_than_s: float | None = None
    session_id: str | None = None
    event_id: str | None = None
    error_type: str | None = None
    until_ms: int | None = None
    """Only those that had died by then."""

    @property
    def fields(self) -> dict[str, str]:
        """The values that a letter must have."""
        names = "hook", "org_id", "session_id", "event_id", "error_type"
        return {name: value for name in names if (value := getattr(self, name)) is not None}


class DeadLetters:
    """A letter's id is that in its shard's stream, and then the shard's number unless that is 0."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def pages(self, wanted: Filter) -> AsyncIterator[list[Letter]]:
        """Each shard's, oldest first. Letters that arrive meanwhile are left out, so a retry that fails again ends.

        It gives all that it can reach before it raises for a shard that is away.
        """
        clocks, errors = await self._connection.ask_all(lambda shard: shard.call(lambda client: client.time()))
        for shard, (seconds, microseconds) in clocks.items():
            now_ms = seconds * 1000 + microseconds // 1000
            end = min(max(0, now_ms - int((wanted.older_than_s or 0) * 1000)), wanted.until_ms or now_ms)
            start = "-" if wanted.newer_than_s is None else str(max(0, now_ms - int(wanted.newer_than_s * 1000)))
            async for page in self._pages(shard, "XRANGE", start, str(end), wanted):
                yield page
        raise_any(errors)

    async def newest(self, wanted: Filter, before: str | None = None) -> tuple[list[Letter], bool, list[str]]:
        """A page of those older than the letter `before`, whether there are more, and why any shard's are left out."""
        last = _parts(before) if before else None

        async def newest_of(shard: Shard) -> list[Letter]:
            found: list[Letter] = []
            async for page in self._pages(shard, "XREVRANGE", f"{last[0]}-{last[1]}" if last else "+", "-", wanted):
                found += [letter for letter in page if not last or age_of(letter) < last]
                if len(found) > PAGE:
                    break
            return found

        found, errors = await self._connection.from_any(newest_of)
        letters = sorted(chain(*found.values()), key=age_of, reverse=True)
        return letters[:PAGE], len(letters) > PAGE, list(map(str, errors.values()))

    async def _pages(
        self, shard: Shard, direction: str, start: str, end: str, wanted: Filter
    ) -> AsyncIterator[list[Letter]]:
        suffix = f"-{shard.number}" if shard.number else ""
        fields = wanted.fields
        # Redis leaves out those that cannot match, so a long search costs this process little.
        texts = [value.encode(errors="replace") for value in fields.values()]
        while page := await QUEUE_SCRIPTS.run(shard, "dead_list", direction, start, end, *texts):
            start, letters = f"({page[0].decode()}", [_letter(item.decode() + suffix, about) for item, about in page[1]]
            yield [letter for letter in letters if fields.items() <= letter.items()]

    async def get(self, letter_id: str) -> tuple[Letter, bytes] | None:
        """A letter and its stored entry."""
        if fields := await self.get_stored(letter_id):
            return _letter(letter_id, fields[b"summary"]), fields[b"entry"]
        return None

    async def get_stored(self, letter_id: str) -> dict[bytes, bytes] | None:
        for shard, (item,) in self._by_shard([letter_id]).items():
            for _, fields in await shard.call(methodcaller("xrange", shard.keys.dead, item, item)):
                return dict(fields)
        return None

    async def retry(self, chosen: Sequence[str] | Filter) -> tuple[int, int, int]:
        """By ids, or a filter. Returns how many were queued again, did not fit the bound, and cannot be read."""
        moved, refused, unreadable = map(sum, zip((0, 0, 0), *await self._run("dead_retry", chosen), strict=True))
        return moved, refused, unreadable

    async def purge(self, chosen: Sequence[str] | Filter) -> int:
        return sum(await self._run("dead_purge", chosen))

    async def _run(self, script: str, chosen: Sequence[str] | Filter) -> list[Any]:
        return [
            await QUEUE_SCRIPTS.run(shard, script, *items)
            async for letter_ids in self._ids_in_pages(chosen)
            for shard, items in self._by_shard(letter_ids).items()
        ]

    async def _ids_in_pages(self, chosen: Sequence[str] | Filter) -> AsyncIterator[Sequence[str]]:
        if isinstance(chosen, Filter):
            async for page in self.pages(chosen):
                yield [letter["id"] for letter in page]
        else:
            for start in range(0, len(chosen), _IDS_AT_ONCE):
                yield chosen[start : start + _IDS_AT_ONCE]

    def _by_shard(self, letter_ids: Sequence[str]) -> dict[Shard, list[str]]:
        shards, found = self._connection.shards, defaultdict(list)
        for ms, sequence, number in map(_parts, letter_ids):
            if number < len(shards):
                found[shards[number]].append(f"{ms}-{sequence}")
        return found


def age_of(letter: Letter) -> tuple[int, int, int]:
    """Sorts the letters of all shards, oldest first."""
    return _parts(letter["id"])


def _parts(letter_id: str) -> tuple[int, int, int]:
    ms, sequence, shard = map(int, f"{letter_id}-0".split("-")[:3])
    return ms, sequence, shard


def content_of(entry: bytes) -> dict[str, Any]:
    """A letter's payload, or the bytes that should have been one."""
    data = entry
    try:
        envelope = Entry.unpack(entry).envelope
        data = envelope.payload
        return {"payload": payload_from(envelope.encoding, data, read_only=False).whole()}
    except (ValueError, TypeError):
        return {"payload": None, "unreadable_base64": base64.b64encode(data).decode()}


def _letter(letter_id: str, summary: bytes) -> Letter:
    return {"id": letter_id, "died": _parts(letter_id)[0] / 1000, **msgpack.unpackb(summary)}
