"""Two kinds of load: calls at a fixed rate, for latency, and as many as a server takes, for throughput."""

import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import grpc
from grpc._cython import cygrpc

from benchmarks.harness.processes import PATIENCE_S, RunFailed, expect
from tenterhook._wire import v1
from tenterhook._wire.v0alpha1 import SERVICE

IN_FLIGHT = 64
# A sleep ends late, and that delay, added to both sides, would pull their ratio towards 1.
_SPIN_S = 0.0003
_GRPC_PREFIX_BYTES = 5


class Call(NamedTuple):
    due: float
    answered: float


@contextmanager
def calling(target: str, method: str) -> Iterator[Callable[..., object]]:
    with grpc.insecure_channel(target, [("grpc.enable_http_proxy", 0)]) as channel:
        grpc.channel_ready_future(channel).result(PATIENCE_S)
        if method == "FireStream":
            yield from _on_a_stream(channel, _path(method))
        else:
            yield channel.unary_unary(_path(method))


def _on_a_stream(channel: grpc.Channel, path: str) -> Iterator[Callable[..., object]]:
    """The least that grpcio can do: one batch of its core call for each frame and its answer, with no other thread."""
    batches = [
        ((cygrpc.SendInitialMetadataOperation((), 0), cygrpc.ReceiveInitialMetadataOperation(0)), None),
        ((cygrpc.ReceiveStatusOnClientOperation(0),), None),
    ]
    call = channel._channel.segregated_call(0, path.encode(), None, time.time() + PATIENCE_S, (), None, batches)
    call.next_event()

    def send(frame: bytes, timeout: float) -> None:
        call.operate((cygrpc.SendMessageOperation(frame, 0), cygrpc.ReceiveMessageOperation(0)), None)
        expect("the answer to a frame", call.next_event().batch_operations[1].message(), b"")

    try:
        yield send
    finally:  # A channel cannot close until its calls' events have been taken.
        call.cancel(cygrpc.StatusCode.cancelled, "")
        call.next_event()


def latencies(target: str, method: str, requests: Sequence[bytes], per_second: float) -> list[float]:
    """The seconds from when each call was due, so that a stall counts against all the calls that it delays."""
    return [call.answered - call.due for call in paced(target, method, requests, per_second)]


def paced(target: str, method: str, requests: Sequence[bytes], per_second: float) -> list[Call]:
    with calling(target, method) as send:
        try:
            return one_by_one([partial(send, request, timeout=PATIENCE_S) for request in requests], per_second)
        except grpc.RpcError as error:
            raise RunFailed(f"{method} failed with {error.code().name}: {error.details()}") from None


def one_by_one(calls: Sequence[Callable[[], object]], per_second: float) -> list[Call]:
    """One caller on a fixed timetable. With no rate, each call is due as soon as the last is answered."""
    start, made = time.monotonic() + 0.01, []
    for number, call in enumerate(calls):
        due = start + number / per_second if per_second else time.monotonic()
        if (ahead_s := due - _SPIN_S - time.monotonic()) > 0:
            time.sleep(ahead_s)
        while time.monotonic() < due:
            pass
        call()
        made.append(Call(due, time.monotonic()))
    return made


def flood(target: str, method: str, request: bytes, calls: int, directory: Path, per_second: float = 0) -> float:
    """Calls per second, for a method whose answer is empty. h2load sees no gRPC status: check that at the server.

    With `per_second`, the calls are evenly spaced.
    """
    if not (program := shutil.which("h2load")):
        raise RunFailed("h2load is not installed: run `sudo apt-get install nghttp2-client` or `brew install nghttp2`")
    body = directory / "request.bin"
    body.write_bytes(b"\0" + len(request).to_bytes(4) + request)
    load = [f"--requests={calls}", "--clients=1", f"--max-concurrent-streams={IN_FLIGHT}", f"--data={body}"]
    url = f"http://{target}{_path(method)}"
    if per_second:  # Not --rps, which sends all the calls of 10 ms at once.
        timetable = directory / "timetable.tsv"
        timetable.write_text("".join(f"{number / per_second * 1000:.3f}\t{url}\n" for number in range(calls)))
        load.append(f"--timing-script-file={timetable}")
    headers = ["--header=content-type: application/grpc", "--header=te: trailers"]
    command = [program, *load, *headers, url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
    found = re.search(r"(?s)([\d.]+) req/s.* (\d+) succeeded.*\((\d+)\) data", done.stdout)
    if done.returncode or not found:
        raise RunFailed(f"h2load failed:\n{done.stdout}{done.stderr}")
    expect("calls answered", int(found[2]), calls)
    # A call that reached no handler, or whose handler raised, is an HTTP 200 too, but has no message.
    expect("messages received", int(found[3]) // _GRPC_PREFIX_BYTES, calls)
    return float(found[1])


def _path(method: str) -> str:
    return f"/{SERVICE if method.startswith('FireHook') else v1.SERVICE}/{method}"
