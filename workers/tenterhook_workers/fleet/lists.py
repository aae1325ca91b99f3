"""The dashboard's lists that name orgs and sessions: finding denials, and erasing a name from them all."""

import json
from collections.abc import AsyncIterator, Mapping
from operator import methodcaller
from typing import Any

import msgpack

from tenterhook_workers.fleet.scripts import FLEET_SCRIPTS
from tenterhook_workers.queue.connection import Connection, Shard

PAGE = 50
_BREAKERS_AT_ONCE = 500


async def denials(connection: Connection, wanted: Mapping[str, str], before: str | None = None) -> dict[str, Any]:
    """A page of those whose fields have these values, newest first. It looks through all that are kept.

    Every shard is asked, since summaries go to the next while the first is away.
    """
    texts = [json.dumps({name: value})[1:-1] for name, value in wanted.items()]

    async def search(shard: Shard) -> tuple[list[tuple[int, bytes]], bool]:
        found: list[tuple[int, bytes]] = []
        start = f"({before}" if before else "+inf"
        while True:
            page, start, has_gaps = await FLEET_SCRIPTS.run(shard, "denials", start, PAGE + 1 - len(found), *texts)
            found += [(int(number), text) for number, text in page]
            if not start or len(found) > PAGE:
                return found, bool(has_gaps)

    answers, errors = await connection.from_any(search)
    newest = sorted((each for found, _ in answers.values() for each in found), reverse=True)
    return {
        "denials": [json.loads(text) for _, text in newest[:PAGE]],
        "next": str(newest[PAGE - 1][0]) if newest[PAGE:] else None,
        "has_gaps": any(has_gaps for _, has_gaps in answers.values()),
        "away": list(map(str, errors.values())),
    }


async def erase(connection: Connection, org_id: str, session_id: str | None) -> int:
    """Also keeps out what processes have yet to send of them. Returns how many denials it removed."""

    async def erase_in(shard: Shard) -> int:
        erased, start = 0, "+inf"
        while start:
            start, count = await FLEET_SCRIPTS.run(shard, "erase_lists", start, org_id, session_id or "")
            erased += count
        async for opening, (_, org, session) in _breakers(shard):
            if org == org_id and session_id in (None, session):
                await shard.call(methodcaller("xdel", shard.keys.breakers, opening))
        return erased

    return sum(await connection.from_all(erase_in))


async def _breakers(shard: Shard) -> AsyncIterator[tuple[bytes, list[str]]]:
    start = b"-"
    while page := await shard.call(methodcaller("xrange", shard.keys.breakers, start, count=_BREAKERS_AT_ONCE)):
        start = b"(" + page[-1][0]
        for opening, fields in page:
            yield opening, msgpack.unpackb(fields[b"key"])
