"""Notices calls piling up inside gRPC, which `Admission` cannot see.

gRPC hands over one call at a time, so when the CPU is the limit few are ever in flight: the rest wait in its own
line, for as long as it takes. We measure that wait by joining the line with a call to ourselves.
"""

import asyncio
import math
from contextlib import suppress
from tempfile import TemporaryDirectory
from time import monotonic

import grpc

_SERVICE = "tenterhook.internal.v1.Probe"
_CALLS_BETWEEN_PROBES = 10
_BETWEEN_PROBES_S = 0.2
# A burst may wait for the whole limit. Once that has been passed, the line is kept this much shorter for a while.
_STRICTER = 10
_STRICT_FOR_S = 2.0


class Overload:
    def __init__(self, max_wait_s: float) -> None:
        self._max_wait_s = max_wait_s
        self._channel: grpc.aio.Channel | None = None
        self._probe: asyncio.Task[None] | None = None
        self._waiting_since = math.inf
        self._probed_at = self._strict_until = 0.0
        self._calls = 0

    def is_late(self, now: float) -> bool:
        """Whether a call that is handed over now has waited too long: it is ahead of the probe, so it is older."""
        strict = now < self._strict_until
        if now - self._waiting_since > self._max_wait_s / (_STRICTER if strict else 1):
            self._strict_until = now + _STRICT_FOR_S
            return True
        self._calls += 1
        is_due = self._calls >= _CALLS_BETWEEN_PROBES and (strict or now > self._probed_at + _BETWEEN_PROBES_S)
        if is_due and not self._probe:
            self._calls, self._probed_at = 0, now
            self._probe = asyncio.create_task(self._join_the_line())
        return False

    async def start(self, server: grpc.aio.Server) -> None:
        """Starts the server too. The probe's socket is gone from the disk before any caller could use it."""
        methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]]
        methods = {"Arrive": grpc.unary_unary_rpc_method_handler(self._arrive)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(_SERVICE, methods)])
        # Not TMPDIR, which can be too long for a socket's path.
        with TemporaryDirectory(prefix="tenterhook-", dir="/tmp") as directory:
            server.add_insecure_port(address := f"unix:{directory}/probe")
            await server.start()
            self._channel = grpc.aio.insecure_channel(address, [("grpc.client_idle_timeout_ms", 2**31 - 1)])
            await self._channel.channel_ready()

    async def close(self) -> None:
        if channel := self._channel:
            self._channel = None
            await channel.close()

    async def _join_the_line(self) -> None:
        try:
            if self._channel:
                self._waiting_since = monotonic()
                arrive: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]
                arrive = self._channel.unary_unary(f"/{_SERVICE}/Arrive")
                with suppress(grpc.RpcError):
                    await arrive(b"")
        finally:
            self._waiting_since, self._probe = math.inf, None

    async def _arrive(self, request: bytes, context: object) -> bytes:
        self._waiting_since = math.inf
        return b""
