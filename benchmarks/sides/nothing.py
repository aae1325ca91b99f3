"""A grpc.aio handler that does nothing: the limit of any gRPC server in Python."""

from benchmarks.harness.processes import Bench
from benchmarks.sides import Server

NOTHING = "grpc.aio doing nothing"


def front_end(bench: Bench, program: str = "do_nothing") -> Server:
    return Server.once_ready(bench.python(f"benchmarks.programs.{program}"))
