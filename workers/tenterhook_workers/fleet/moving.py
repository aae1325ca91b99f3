"""Carries what outlasts events to another queue: dead letters, pauses, approvals, notices and counters' totals."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from operator import methodcaller
from time import time
from typing import Any

from tenterhook import ConfigError
from tenterhook.host import Addition
from tenterhook_workers.fleet import notices
from tenterhook_workers.fleet.approvals import Approvals
from tenterhook_workers.fleet.counters import script_arguments
from tenterhook_workers.fleet.scripts import FLEET_SCRIPTS
from tenterhook_workers.queue import pauses
from tenterhook_workers.queue.connection import Connection, Shard
from tenterhook_workers.queue.dead import DeadLetters, Filter
from tenterhook_workers.queue.scripts import QUEUE_SCRIPTS
from tenterhook_workers.queue.snapshot import snapshot

_PAGE = 250


class Move:
    """Each step can be repeated, or cut short, while both fleets run."""

    def __init__(self, source: Connection, target: Connection) -> None:
        self._source, self._target = source, target
        self._source_id = b""

    async def begin(self) -> None:
        self._source_id, target_id = await _id_of(self._source), await _id_of(self._target)
        if self._source_id == target_id:
            raise ConfigError("those are one queue, or copies of one: give another Redis or --to-namespace")

    async def pauses(self) -> list[str]:
        """Those of `tenterhook pause`. A hook that paused itself will do so again."""
        hooks = [hook for hook, left_s in (await snapshot(self._source)).paused.items() if left_s is None]
        for hook in hooks:
            await pauses.pause(self._target, hook)
        return hooks

    async def approvals(self) -> None:
        await Approvals(self._source).move_to(Approvals(self._target))

    async def notices(self) -> None:
        """Those that no front end is left to queue. Each is stored there before it is removed here."""
        for shard in self._source.shards:
            key = notices.key_of(shard)
            while page := await shard.call(methodcaller("zrange", key, 0, 0)):
                header, _, stored = notices.read(page[0])
                await FLEET_SCRIPTS.run(self._target.shard_of(header.org_id), "notices", "post", stored)
                await shard.call(methodcaller("zrem", key, stored))

    async def dead_letters(self) -> int:
        """Each is stored there before it is removed here."""
        letters, moved = DeadLetters(self._source), 0
        async for page in letters.pages(Filter()):
            for each in page:
                if not (found := await letters.get_stored(each["id"])):
                    continue
                shard = self._target.shard_of(each["org_id"] or "", each["session_id"] or "")
                fields = (found[name] for name in (b"hook", b"org", b"summary", b"entry"))
                if not await QUEUE_SCRIPTS.run(shard, "dead_add", *fields):
                    raise ConfigError(f"{shard!r} has no room for more dead letters: raise --max-dead-letters there")
                moved += await letters.purge([each["id"]])
        return moved

    async def totals(self) -> int:
        """Adds what each has grown by since it was last carried over. Returns how many there are."""
        totals = Counter[bytes]()
        about: dict[tuple[str, bytes], bytes] = {}
        for shard in self._source.shards:
            parts = {slot: int(part) async for slot, part in shard.scan_hash("counters:totals")}
            parts = {slot: part for slot, part in parts.items() if _end_of(slot) > time()}
            totals.update(parts)
            for ends in set(map(_end_of, parts)):
                for kind in ("owners", "labels"):
                    about |= {(kind, slot): it async for slot, it in shard.scan_hash(f"counters:{kind}:{ends}")}
        # Where a key's takes go, so that they stay exact.
        places: defaultdict[tuple[Shard, int], list[bytes]] = defaultdict(list)
        for slot in totals:
            places[self._target.shard_of(slot.partition(b" ")[2].hex()), _end_of(slot)].append(slot)
        for (shard, ends), slots in places.items():
            for start in range(0, len(slots), _PAGE):
                await shard.call(partial(self._carry, shard, ends, slots[start : start + _PAGE], totals, about))
        return len(totals)

    async def _carry(
        self,
        shard: Shard,
        ends: int,
        slots: Sequence[bytes],
        totals: Counter[bytes],
        about: dict[tuple[str, bytes], bytes],
        client: Any,
    ) -> None:
        ledger = f"{shard.keys.prefix}counters:moved:{ends}:{self._source_id.decode()}"
        before = dict(zip(slots, (int(each or 0) for each in await client.hmget(ledger, slots)), strict=True))
        if grown := [slot for slot in slots if totals[slot] > before[slot]]:
            both = client.pipeline(transaction=True)
            both.hset(ledger, mapping={slot: totals[slot] for slot in grown}).expireat(ledger, ends)
            counts = [
                Addition(
                    (ends, slot.partition(b" ")[2]),
                    totals[slot] - before[slot],
                    mark=b"%b %b %d" % (self._source_id, slot, before[slot]),  # Of two moves at once, one counts.
                    owner=about.get(("owners", slot), b""),
                    label=about.get(("labels", slot), b""),
                )
                for slot in grown
            ]
            await FLEET_SCRIPTS.run_on(both, shard, "counters", *script_arguments([(each, None) for each in counts]))
            await both.execute()


async def _id_of(connection: Connection) -> bytes:
    shard = connection.shards[0]
    await shard.call(methodcaller("hsetnx", shard.keys.state, "id", secrets.token_hex(8)))
    return bytes(await shard.call(methodcaller("hget", shard.keys.state, "id")))


def _end_of(slot: bytes) -> int:
    return int(slot.partition(b" ")[0])
