"""What a worker costs when there is nothing to do, and how soon it notices an event.

Tool results are fired through `FireHookAsync`, 15 ms apart, so that each finds the queue empty. After a short warm-up,
each is timed from when its call was due until its hook runs in the worker; every one must arrive, once. At the end
each worker is left alone, and its CPU time is read over three seconds.

arq stands behind the handler that does `enqueue_job`. Since it polls, it trades one figure for the other, so it runs
twice: as tuned for the drain, and polling every 40 ms. It is paused while another side has its turn. The limit is a
grpc.aio handler that does `XADD`, with the bare Streams loop blocked on that stream.
"""

import time
from contextlib import ExitStack

from benchmarks.harness import load, payloads
from benchmarks.harness.events import tool_result
from benchmarks.harness.processes import Bench, expect, fresh_bench, until
from benchmarks.harness.results import US, Result, Row, Target, percentiles_ms
from benchmarks.harness.rounds import Figures, Plan
from benchmarks.harness.tally import Arrivals
from benchmarks.measures.drain import ARQ, STREAMS, tuned
from benchmarks.sides import ServedQueue
from benchmarks.sides.arq_jobs import Arq
from benchmarks.sides.ours import Tenterhook
from benchmarks.sides.streams import Streams

TUNED_ARQ, PATIENT_ARQ = "tuned arq", "arq polling every 40 ms"
# A prime, so that the events do not keep step with a poll.
_PER_SECOND = 67
_WARM_UP = 10


def measure(plan: Plan) -> Result:
    events, rest_s = plan.size(300, 10), plan.size(3.0, 0.2)
    arq = tuned(plan, ARQ)
    queues = {US: Tenterhook(), TUNED_ARQ: arq, PATIENT_ARQ: Arq(poll_delay_s=0.04), STREAMS: Streams()}
    with ExitStack() as stack:
        sides = {
            name: _Side(queue, _WARM_UP + events, plan.rounds, stack.enter_context(fresh_bench()))
            for name, queue in queues.items()
        }
        for _ in range(plan.rounds):
            for side in sides.values():
                side.take_turn()
        rounds = {name: side.figures(rest_s) for name, side in sides.items()}
    rows = [
        Row("Idle worker", "idle", "% of a core", TUNED_ARQ, Target("under", 2)),
        Row("Idle worker", "idle", "% of a core", PATIENT_ARQ),
        Row("Event to hook on an idle queue, p50", "p50", "ms", STREAMS),
        Row("Event to hook on an idle queue, p99", "p99", "ms", STREAMS, Target("under", 10)),
        *(Row("Event to hook on an idle queue, p99", "p99", "ms", name) for name in (TUNED_ARQ, PATIENT_ARQ)),
    ]
    return Result(rounds, rows, [f"{events} events a round, {_PER_SECOND} a second; tuned arq has {arq}."])


class _Side:
    def __init__(self, queue: ServedQueue, each_turn: int, turns: int, bench: Bench) -> None:
        self._queue, self._each_turn, self._bench = queue, each_turn, bench
        self._worker, self._server = queue.worker(bench, each_turn * turns), queue.front_end(bench)
        self._step_aside()
        self._calls: list[load.Call] = []

    def take_turn(self) -> None:
        numbers = range(len(self._calls), len(self._calls) + self._each_turn)
        requests = [payloads.request("post_tool_call", tool_result(number)) for number in numbers]
        self._worker.thaw()
        self._calls += load.paced(self._server.target, "FireHookAsync", requests, _PER_SECOND)
        until("the queue to empty", lambda: self._queue.unfinished(self._bench) == 0)
        self._step_aside()

    def figures(self, rest_s: float) -> list[Figures]:
        self._worker.thaw()
        arrivals = Arrivals.awaited(self._worker)
        expect("runs of the hook", arrivals.runs, len(self._calls))
        delays = [arrived - call.due for call, arrived in zip(self._calls, arrivals.times, strict=True)]
        starts = range(0, len(delays), self._each_turn)
        rounds = [percentiles_ms(delays[start + _WARM_UP : start + self._each_turn]) for start in starts]

        started, cpu_before_s = time.monotonic(), self._worker.cpu_s()
        time.sleep(rest_s)
        rounds[0]["idle"] = (self._worker.cpu_s() - cpu_before_s) / (time.monotonic() - started) * 100
        self._step_aside()
        return rounds

    def _step_aside(self) -> None:
        # The others wait on a socket, which costs nobody anything, and would take a long pause for a dead connection.
        if isinstance(self._queue, Arq):
            self._worker.freeze()
