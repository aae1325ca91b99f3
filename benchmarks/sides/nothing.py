"""A grpc.aio handler that does nothing: the limit of any gRPC server in Python."""

from benchmarks.harness.processes import Bench
from benchmarks.sides import Server

NOTHING = "grpc.aio doing nothing"


def front_end(bench: Bench, program: str = "do_nothing") -> Server:
    process = bench.python(f"benchmarks.programs.{program}")
    return Server(process, process.logged(r"ready on (\S+)\n")[1])
