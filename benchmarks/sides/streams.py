"""A bare Redis Streams loop: no retries, timeouts, bound or metrics, so a limit rather than a rival."""

import msgpack

from benchmarks.harness import tally
from benchmarks.harness.events import IDS, tool_result
from benchmarks.harness.processes import Bench, Process
from benchmarks.sides import Server

_STREAM, _GROUP = "events", "workers"


class Streams:
    def fill(self, bench: Bench, events: int) -> None:
        with bench.redis.pipeline(transaction=False) as pipeline:
            for number in range(events):
                pipeline.xadd(_STREAM, {"event": msgpack.packb([tool_result(number), *IDS.values()])})
            pipeline.execute()

    def front_end(self, bench: Bench) -> Server:
        return Server.once_ready(bench.python("benchmarks.programs.xadd", bench.redis_url, _STREAM))

    def worker(self, bench: Bench, events: int) -> Process:
        bench.redis.xgroup_create(_STREAM, _GROUP, mkstream=True)
        arguments = (bench.redis_url, _STREAM, _GROUP)
        process = bench.python("benchmarks.programs.streams_loop", *arguments, variables=tally.expecting(events))
        process.logged("worker ready")
        return process

    def unfinished(self, bench: Bench) -> int:
        return bench.redis.xlen(_STREAM)
