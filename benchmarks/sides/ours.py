"""Tenterhook, run by its own commands, with its bound, retries and metrics on."""

import asyncio
import urllib.request
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import msgpack
from prometheus_client import CollectorRegistry
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.harness import tally
from benchmarks.harness.events import IDS, tool_result
from benchmarks.harness.processes import PATIENCE_S, Bench, Process, expect
from benchmarks.sides import Server
from tenterhook._model.names import event_ids
from tenterhook._wire import structs
from tenterhook._wire.encodings import MSGPACK
from tenterhook_workers.fleet.metrics import QueueMetrics
from tenterhook_workers.queue.connection import Connection
from tenterhook_workers.queue.envelope import Envelope
from tenterhook_workers.queue.keys import Keys
from tenterhook_workers.queue.producer import Bound, Producer

_READY = r"front end ready: gRPC on (\S+), HTTP on (\S+),"
_EVENTS_A_PUT = 128


@dataclass(frozen=True)
class Tenterhook:
    encoding: str = MSGPACK
    """Of the events that `fill` stores: v1's, or v0alpha1's."""
    hooks: str = "hooks"
    """A module of `programs`."""
    variables: tuple[tuple[str, str], ...] = ()

    def front_end(self, bench: Bench) -> Server:
        # A long budget costs the same, and lets a stall show as a slow call rather than end the run.
        return serve(bench, *self._hooks_flags, "--budget-ms", 10_000, variables=dict(self.variables))

    def worker(self, bench: Bench, events: int) -> Process:
        return work(bench, *self._hooks_flags, variables=tally.expecting(events) | dict(self.variables))

    def producer(self, bench: Bench, events: int) -> Process:
        return bench.python("benchmarks.programs.emitter", self.front_end(bench).target, events)

    def fill(self, bench: Bench, events: int) -> None:
        asyncio.run(put(bench.redis_url, envelopes(events, self.encoding)))

    def unfinished(self, bench: Bench) -> int:
        return int(bench.redis.hget(Keys().state, "events") or 0)

    def finished(self, bench: Bench) -> int:
        return int(bench.redis.hget(Keys().state, "finished") or 0)

    @property
    def _hooks_flags(self) -> list[str]:
        return ["--hooks", f"benchmarks.programs.{self.hooks}"]


def serve(bench: Bench, *flags: object, variables: Mapping[str, str] | None = None) -> Server:
    addresses = ["--redis", bench.redis_url, "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    process = bench.python("tenterhook_service", "serve", *addresses, *flags, variables=variables)
    return Server(process, process.logged(_READY)[1])


def work(bench: Bench, *flags: object, variables: Mapping[str, str] | None = None) -> Process:
    process = bench.python("tenterhook_service", "worker", "--redis", bench.redis_url, *flags, variables=variables)
    process.logged("worker ready")
    return process


def metrics_page(front_end: Server) -> str:
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxy.open(f"http://{front_end.process.logged(_READY)[2]}/metrics", timeout=PATIENCE_S) as response:
        return response.read().decode()


def metric(front_end: Server, name: str, **labels: str) -> float:
    """The sum of the series that have these labels."""
    families = text_string_to_metric_families(metrics_page(front_end))
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def expect_hook_runs(front_end: Server, runs: int) -> None:
    expect("runs of the hook", metric(front_end, "tenterhook_hook_runs_total", outcome="ok"), runs)


@cache
def envelopes(events: int, encoding: str) -> list[Envelope]:
    """What a front end would store for these events."""
    encode = msgpack.packb if encoding == MSGPACK else structs.encode
    common = {"point": "post_tool_call", **IDS, "hooks": ["read_payload"], "trace": None, "encoding": encoding}
    ids = event_ids()
    return [Envelope(id=next(ids), payload=encode(tool_result(number)), **common) for number in range(events)]


async def put(url: str, events: list[Envelope], ordered: Sequence[str] = ()) -> None:
    connection = Connection(url, Keys())
    try:
        producer = Producer(connection, Bound(events=10**7, bytes=10**10), QueueMetrics(CollectorRegistry()).count_put)
        producer.ordered = frozenset(ordered)
        for start in range(0, len(events), _EVENTS_A_PUT):
            await producer.put(events[start : start + _EVENTS_A_PUT])
    finally:
        await connection.close()
