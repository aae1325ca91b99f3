"""The usual hooks, in a process that sends the dashboard nothing. The product has no such switch."""

from benchmarks.programs.hooks import hooks  # noqa: F401
from tenterhook_workers.fleet.publisher import Publisher


async def _nothing(self: Publisher, *, leaving: bool) -> None:
    pass


assert Publisher._publish
Publisher._publish = _nothing
