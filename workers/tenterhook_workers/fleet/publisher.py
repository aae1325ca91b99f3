"""Tells Redis what this process did, once a second, so that any front end can show the whole fleet."""

import asyncio
import json
import os
import secrets
import socket
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from time import monotonic
from typing import Any

import msgpack

from tenterhook.host import Header, Hook
from tenterhook_workers.fleet.activity import Activity
from tenterhook_workers.fleet.metrics import HookMetrics
from tenterhook_workers.fleet.samples import Sample
from tenterhook_workers.fleet.scripts import FLEET_SCRIPTS
from tenterhook_workers.fleet.timings import Timings
from tenterhook_workers.queue.connection import Connection, RedisUnavailable
from tenterhook_workers.queue.preflight import keep_watching
from tenterhook_workers.queue.snapshot import snapshot

_EVERY_S = 1.0
_ORGS_SENT = 200

Requests = Iterable[tuple[str, str, str, Timings]]
"""Since the process started, each with its wire, its call or route, and its outcome."""


def describe_hooks(hooks: Iterable[Hook], budget_s: float = 0) -> list[dict[str, Any]]:
    return [
        {
            "name": hook.name,
            "point": hook.point.name,
            "blocking": hook.point.blocking,
            "shadow": hook.shadow,
            "limit_ms": _limit_ms(hook, budget_s),
        }
        for hook in hooks
    ]


def _limit_ms(hook: Hook, budget_s: float) -> int | None:
    if hook.before_storage or (hook.is_built_in and not hook.timeout):  # The budget does not apply to these.
        return None
    return round((hook.timeout or budget_s) * 1000)


class Publisher:
    def __init__(
        self,
        connection: Connection,
        hooks: HookMetrics,
        describe: Callable[[], dict[str, Any]],
        activity: Activity | None = None,
    ) -> None:
        self._connection = connection
        self._hooks = hooks
        self._describe = describe
        self._activity = activity or Activity()
        self._id = secrets.token_hex(8)
        self._where = {"host": socket.gethostname(), "pid": os.getpid()}
        self._sent: dict[str, Counter[str]] = {}
        self._taken_at = monotonic()
        self._has_gap = False
        self.wires: list[Callable[[], Requests]] = []

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(each) for each in (self._keep_publishing(), keep_watching(self._connection))]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await self._publish(leaving=True)

    async def _keep_publishing(self) -> None:
        while True:
            await self._publish(leaving=False)
            await asyncio.sleep(_EVERY_S)

    async def _publish(self, *, leaving: bool) -> None:
        """A summary that fails is not sent again: it may have arrived, and it belongs to its own minute."""
        summary, shard = self._take_summary(leaving=leaving), self._connection.nearest_up()
        self._has_gap = bool(summary["denials"] or summary["has_gap"])
        with suppress(RedisUnavailable):
            timeout_s = 0.5 if leaving else _EVERY_S
            must_sample = await FLEET_SCRIPTS.run(shard, "publish", msgpack.packb(summary), timeout_s=timeout_s)
            self._has_gap = False
            if must_sample and not leaving:
                sample = Sample.of(await snapshot(self._connection, _EVERY_S))
                await FLEET_SCRIPTS.run(shard, "sample", msgpack.packb(sample[1:]), timeout_s=_EVERY_S)

    def _take_summary(self, *, leaving: bool) -> dict[str, Any]:
        orgs, (denials, has_gap) = self._activity.orgs, self._activity.take_denials()
        totals = {"hooks": self._hook_totals(), "requests": self._request_totals()}
        summary = {
            "process": self._id,
            "about": None if leaving else json.dumps(self._where | self._describe()),
            "age_ms": (monotonic() - self._taken_at) * 1000,
            "counts": {kind: added for kind, now in totals.items() if (added := now - self._sent.get(kind, Counter()))},
            "orgs": {kind: dict(counts.most_common(_ORGS_SENT)) for kind, counts in orgs.items() if counts},
            "failures": [
                (json.dumps(kind), count, event.time * 1000, _ids_of(event))
                for kind, count, event in self._hooks.failures.take()
            ],
            "denials": [
                (each["org_id"], each["session_id"], each["hook"], each["time"] * 1000, json.dumps(each))
                for each in denials
            ],
            "has_gap": has_gap or self._has_gap,
        }
        self._sent, self._taken_at = totals, monotonic()
        for counts in orgs.values():
            counts.clear()
        return summary

    def _hook_totals(self) -> Counter[str]:
        totals: Counter[str] = Counter()
        for (_, hook), (runs, timings) in self._hooks.series.items():
            totals.update({f"{hook} {name}": count for name, count in (runs | timings.by_bucket()).items()})
        return totals

    def _request_totals(self) -> Counter[str]:
        totals: Counter[str] = Counter()
        for wire, call, outcome, timings in (each for requests in self.wires for each in requests()):
            buckets = timings.by_bucket()
            totals.update({f"{wire} {call} {name}": count for name, count in buckets.items()})
            totals.update(dict.fromkeys((f"{wire} {call} {outcome}", wire), sum(buckets.values())))
        return totals


def _ids_of(event: Header) -> dict[str, str]:
    return {"org_id": event.org_id, "session_id": event.session_id, "event_id": event.id}
