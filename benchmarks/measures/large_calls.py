"""What a long conversation adds to a blocking call whose hook reads the last message.

The recorded messages are repeated up to 1 MB on v1, and to 150 KB on v0alpha1. Calls come 20 a second, and the figure
is the median. One baseline gets the same bytes, and does not parse them. The other only decodes them, with
`msgpack.unpackb` or `MessageToDict`, which shows how much of our time is the library's.
"""

from functools import partial
from itertools import cycle

import msgpack

from benchmarks.harness import load, payloads
from benchmarks.harness.events import IDS
from benchmarks.harness.processes import Bench
from benchmarks.harness.results import US, Result, Row, Target, percentiles_ms
from benchmarks.harness.rounds import Figures, Plan, alternate
from benchmarks.sides import Server, nothing, ours
from benchmarks.sides.nothing import NOTHING
from tenterhook._wire.generated.hook_service_pb2 import FireRequest

DECODING = "grpc.aio that only decodes"
_PER_SECOND, _WARM_UP = 20, 3


def measure(plan: Plan) -> Result:
    calls = plan.size(20, 3)
    event = {"point": "pre_llm_call", **IDS, "msgpack": msgpack.packb(_conversation(1_000_000))}
    requests = {
        "Fire": FireRequest(event=event).SerializeToString(),
        "FireHook": payloads.request("pre_llm_call", _conversation(150_000)),
    }

    def on_ours(bench: Bench) -> Figures:
        figures = _time(server := ours.Tenterhook().front_end(bench), requests, calls)
        ours.expect_hook_runs(server, 2 * (calls + _WARM_UP))
        return figures

    def on_baseline(program: str, bench: Bench) -> Figures:
        return _time(nothing.front_end(bench, program), requests, calls)

    sides = {US: on_ours, NOTHING: partial(on_baseline, "do_nothing"), DECODING: partial(on_baseline, "only_decode")}
    rows = [
        Row(label, method, "ms", *beside)
        for label, method in (("A call with 1 MB on v1", "Fire"), ("A call with 150 KB on v0alpha1", "FireHook"))
        for beside in ((NOTHING, Target("above it by under", 5)), (DECODING, None))
    ]
    return Result(alternate(plan, sides), rows)


def _conversation(size: int) -> dict[str, object]:
    messages = []
    for message in cycle(max((call["Messages"] for call in payloads.recorded_llm_calls()[0]), key=len)):
        if (size := size - len(msgpack.packb(message))) < 0:
            break
        messages.append(message)
    return {"Model": "large", "Messages": messages}


def _time(server: Server, requests: dict[str, bytes], calls: int) -> Figures:
    def median_ms(method: str) -> float:
        seconds = load.latencies(server.target, method, [requests[method]] * (_WARM_UP + calls), _PER_SECOND)
        return percentiles_ms(seconds[_WARM_UP:])["p50"]

    return {method: median_ms(method) for method in requests}
