"""arq with one job for each event."""

from dataclasses import dataclass

import msgpack
from arq.constants import default_queue_name, expires_extra_ms, job_key_prefix
from arq.jobs import serialize_job
from arq.utils import timestamp_ms

from benchmarks.harness import tally
from benchmarks.harness.events import IDS, tool_result
from benchmarks.harness.processes import Bench, Process
from benchmarks.sides import Server


@dataclass(frozen=True)
class Arq:
    max_jobs: int = 100
    poll_delay_s: float = 0.01

    def __str__(self) -> str:
        return f"`max_jobs={self.max_jobs}, poll_delay={self.poll_delay_s:g}`"

    def front_end(self, bench: Bench) -> Server:
        return Server.once_ready(bench.python("benchmarks.programs.enqueue_job", bench.redis_url))

    def worker(self, bench: Bench, events: int) -> Process:
        arguments = (bench.redis_url, self.max_jobs, self.poll_delay_s)
        process = bench.python("benchmarks.programs.arq_worker", *arguments, variables=tally.expecting(events))
        process.logged("worker ready")
        return process

    def producer(self, bench: Bench, events: int) -> Process:
        return bench.python("benchmarks.programs.peers.with_arq", "send", bench.redis_url, 0, events)

    def fill(self, bench: Bench, events: int) -> None:
        """The keys that `enqueue_job` writes, but in one pipeline, since the fill is not measured."""
        now_ms = timestamp_ms()
        with bench.redis.pipeline(transaction=False) as pipeline:
            for number in range(events):
                job_id, arguments = f"{number:032}", (tool_result(number), *IDS.values())
                job = serialize_job("post_tool_call", arguments, {}, None, now_ms, serializer=msgpack.packb)
                pipeline.psetex(job_key_prefix + job_id, expires_extra_ms, job)
                pipeline.zadd(default_queue_name, {job_id: now_ms})
            pipeline.execute()

    def unfinished(self, bench: Bench) -> int:
        return bench.redis.zcard(default_queue_name)


CANDIDATES = [Arq(10, 0), Arq(30, 0), Arq(100, 0), Arq(1000, 0.01), Arq(100, 0.01)]
"""The settings among which the drain finds the fastest."""
