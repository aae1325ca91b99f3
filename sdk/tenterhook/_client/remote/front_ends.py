"""Which front end gets the next call.

Names are resolved here rather than by gRPC, which looks again only when a connection breaks, and so would never find
a front end that was added. It also lets a second attempt go somewhere else than the first.
"""

import itertools
import math
import os
import random
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from time import monotonic
from typing import Any

import grpc

from tenterhook._client.backend import Unreachable
from tenterhook._client.remote.dialling import Dialler, HostPort
from tenterhook._client.remote.stream import CallStream
from tenterhook._model.failures import log
from tenterhook._wire.status import RETRY
from tenterhook.errors import Unavailable

RESOLVE_EVERY_S = 5.0
_RESOLVE_IN_TROUBLE_S = 0.5
_PROBE_EVERY_S = 0.5
_CONNECT_S = 2.0
_RETIRED_FOR_S = 60.0
_UNARY_FOR_S = 60.0
# A connection reaches one process, so behind a balancer only a new one can find a process that was added.
CONNECTION_AGE_S = 300.0
_CONNECTIONS_IF_SHARED = 8
_RESOLVER = "tenterhook resolver"
_FORK_WAITS_S = 1.0
HEALTH_CHECK = "/grpc.health.v1.Health/Check"
_NO_ANSWER = (grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED)

OpenStream = Callable[[grpc.Channel], CallStream]


class FrontEnd:
    """One that is suspect gets calls only if all are, and is cleared by any answer, such as to a probe."""

    def __init__(
        self, address: HostPort, number: int, dial: Callable[[], grpc.Channel], open_stream: OpenStream
    ) -> None:
        self.address, self._dial, self._open_stream = address, dial, open_stream
        self.name, self.retires_at = f"{address} {number} ", math.inf
        self._stream: CallStream | None = None
        self._unary_until = 0.0
        self._opening = threading.RLock()
        self.is_suspect = False
        self._answers = 0
        self._probe_at = 0.0
        self._is_closed = False
        self._channel = dial()
        self.method: Any = cache(self._channel.unary_unary)

    def stream(self) -> CallStream | None:
        """None for a while after one could not be opened, as with an older release or a proxy that lacks them."""
        if (stream := self._stream) and not stream.is_over:
            return stream
        with self._opening:
            if (stream := self._stream) and stream.is_over:
                self._stream = None
                if not stream.is_greeted and stream.code is not grpc.StatusCode.UNAVAILABLE:
                    self._unary_until = monotonic() + _UNARY_FOR_S
            if not self._stream and monotonic() >= self._unary_until:
                try:
                    self._stream = self._open_stream(self._channel)
                except (AttributeError, TypeError):
                    self._unary_until = math.inf
                    log.warning("calls will be slower, since we cannot open a stream with grpcio %s", grpc.__version__)
                self.retires_at = min(self.retires_at, monotonic() + CONNECTION_AGE_S * random.uniform(0.8, 1.2))
            return self._stream

    def heard(self, code: grpc.StatusCode) -> None:
        """Of how a call ended."""
        self.is_suspect = RETRY.get(code) == "always"
        self._answers += code not in _NO_ANSWER

    def probe(self) -> None:
        if monotonic() >= self._probe_at:
            self._probe_at = math.inf
            with suppress(RuntimeError):  # Exiting.
                threading.Thread(target=self._probe, name="tenterhook probe", daemon=True).start()

    def close(self) -> None:
        self._is_closed = True
        self._channel.close()

    def _probe(self) -> None:
        """A connection is dead if it stays silent while a new one answers. If neither does, the front end is slow."""
        answers = self._answers
        self.heard(code := _health_of(self._channel, _PROBE_EVERY_S))
        if self._stream and RETRY.get(code) != "always":
            self._stream.give_up_if_silent()
        if self._answers == answers and not self._is_closed:
            spare = self._dial()
            code = _health_of(spare, _CONNECT_S)
            if RETRY.get(code) != "always" and self._answers == answers and not self._is_closed:
                spare, self._channel, self.method = self._channel, spare, cache(spare.unary_unary)
                self.heard(code)
            spare.close()  # Calls on it end as CANCELLED, and so are tried again.
        self._probe_at = monotonic() + _PROBE_EVERY_S


def _health_of(channel: grpc.Channel, timeout_s: float) -> grpc.StatusCode:
    try:
        check: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(HEALTH_CHECK)
        check(b"", timeout_s)
    except grpc.RpcError as error:
        return error.code()
    except ValueError:  # Closed.
        return grpc.StatusCode.CANCELLED
    return grpc.StatusCode.OK


class FrontEnds:
    def __init__(self, names: Sequence[HostPort], dialler: Dialler) -> None:
        self._names, self._dialler = names, dialler
        self._lock = threading.RLock()
        self._addresses: dict[HostPort, list[HostPort]] = {}
        self._open: dict[tuple[HostPort, HostPort, int], FrontEnd] = {}
        self._shared: set[HostPort] = set()
        self._retired: list[tuple[float, FrontEnd]] = []
        self._turns = itertools.count()
        self._is_closed = False
        self._resolved_at = dict.fromkeys(names, -math.inf)
        self._is_changed = False
        self._resolve_those_due(RESOLVE_EVERY_S)  # That touches no gRPC, so a fork may still follow.

    @property
    def are_several(self) -> bool:
        return len(self._open) > 1

    def pick(self, avoid: FrontEnd | None = None, session: str = "") -> FrontEnd:
        """Each in turn, but the same one for a `session`, since that one remembers its messages."""
        with self._lock:
            if self._is_closed:
                raise Unavailable("the client is closed")
            if self._is_changed:
                self._reconcile()
            known = list(self._open.values())
            trusted = [each for each in known if not each.is_suspect]
            self._resolve_those_due(RESOLVE_EVERY_S if trusted else _RESOLVE_IN_TROUBLE_S)
            if not known:
                raise Unreachable(f"no address was found for {', '.join(name.host for name in self._names)}")
            if len(known) == 1:
                return known[0]
            if trusted:
                for each in known:
                    if each.is_suspect:
                        each.probe()
            choices = [each for each in trusted if each is not avoid] or [each for each in known if each is not avoid]
            if session and len(choices) > 1:
                return max(choices, key=lambda each: hash(each.name + session))
            return choices[next(self._turns) % len(choices)] if choices else known[0]

    def probe(self) -> None:
        """All of them, since whatever cut one connection has often cut the others."""
        with self._lock:
            for each in self._open.values():
                each.probe()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for each in [*self._open.values(), *(each for _, each in self._retired)]:
            each.close()

    def _resolve_those_due(self, every_s: float) -> None:
        for name, resolved_at in self._resolved_at.items():
            if monotonic() - resolved_at >= every_s:
                self._resolved_at[name] = math.inf
                # In a thread, since a resolver that hangs takes no timeout.
                with suppress(RuntimeError):  # Exiting.
                    threading.Thread(target=self._resolve, args=[name], name=_RESOLVER, daemon=True).start()

    def _resolve(self, name: HostPort) -> None:
        try:
            found = [
                HostPort(str(each[4][0]), int(each[4][1]))
                for each in socket.getaddrinfo(*name, type=socket.SOCK_STREAM)
            ]
        except (OSError, UnicodeError):
            found = []  # The last addresses that it had are better than none.
        with self._lock:
            self._addresses[name] = found or self._addresses.get(name, [])
            self._resolved_at[name], self._is_changed = monotonic(), True

    def _reconcile(self) -> None:
        self._is_changed, now = False, monotonic()
        wanted = {
            (name, address, number): None
            for name in self._names
            for address in self._addresses.get(name, ())
            for number in range(_CONNECTIONS_IF_SHARED if address in self._shared else 1)
        }
        leaving = [key for key, each in self._open.items() if key not in wanted or now > each.retires_at]
        # A front end that has left the name may still be answering calls.
        self._retired += [(now, self._open.pop(key)) for key in leaving]
        while self._retired and now - self._retired[0][0] > _RETIRED_FOR_S:
            self._retired.pop(0)[1].close()
        for key in wanted:
            if key not in self._open:
                dial, on_shared = partial(self._dialler.dial, *key[:2]), partial(self._note_shared, key[1])
                open_stream = partial(CallStream, metadata=self._dialler.metadata, on_shared_address=on_shared)
                self._open[key] = FrontEnd(key[1], key[2], dial, open_stream)

    def _note_shared(self, address: HostPort) -> None:
        self._shared.add(address)
        self._is_changed = True


def _let_resolvers_finish() -> None:
    """A lock that one held at a fork would stay held in the child, which could then never resolve a name."""
    ends = monotonic() + _FORK_WAITS_S
    for thread in threading.enumerate():
        if thread.name == _RESOLVER and thread.is_alive():
            thread.join(max(0, ends - monotonic()))


os.register_at_fork(before=_let_resolvers_finish)
