"""All that `Client` and `AsyncClient` do, whichever back end they have."""

import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from tenterhook._client.backend import Ids, Outgoing, Unreachable
from tenterhook._client.lifetime import MakeBackend, PerProcess
from tenterhook._client.options import Options, check_number
from tenterhook._client.retries import with_retries
from tenterhook._client.waiting import Waits
from tenterhook._model import tracing
from tenterhook._model.failures import log
from tenterhook._model.names import MAX_ID_BYTES, UUID, normal_id, suggest
from tenterhook._model.payload import fold
from tenterhook._model.points import POINTS
from tenterhook._wire import check_size, within_limit
from tenterhook._wire.values import as_json
from tenterhook.errors import ConfigError, NeedsApproval, PayloadError, TenterhookError, Unavailable

T = TypeVar("T")

_BLOCKING = frozenset(name for name, point in POINTS.items() if point.blocking)
_ENFORCING_KEPT_S = 2.0
_ENFORCING_TIMEOUT_S = 0.5
_MAX_ENFORCING_KEPT = 1024
_QUIET_S = 10.0
_APPROVAL_POLL_S = 0.25


class Core:
    def __init__(self, make_backend: MakeBackend, options: Options) -> None:
        self.options = options
        self._kinds = {name: point.blocking for name, point in POINTS.items() if options.wire in point.wires}
        self._enforcing: dict[tuple[str, str], tuple[float, frozenset[str]]] = {}
        self._is_closed = False
        self._quiet_until = 0.0
        self.parts = PerProcess(make_backend, options)

    @property
    def dropped(self) -> dict[str, int]:
        return self.parts.current.ledger.dropped if self.parts.current else {}

    def ids(self, org_id: object, agent_id: object, session_id: object) -> Ids:
        given = (org_id, agent_id, uuid.uuid4() if session_id is None else session_id)
        return Ids(*map(self._id, Ids._fields, given))

    def fire(
        self, ids: Ids, point: str, payload: Mapping[str, Any], timeout: float | None, wait: float | None = None
    ) -> Waits[dict[str, Any]]:
        wait_s = self.options.approval_wait if wait is None else check_number("wait", wait, may_be_zero=True)
        if not wait_s:
            return self._fire(ids, point, payload, timeout, self.options.fail_open)
        return self._fire_and_wait(partial(self._fire, ids, point, payload, timeout), ids, monotonic() + wait_s)

    def _fire_and_wait(self, fire: Callable[[bool], Waits[T]], ids: Ids, ends: float) -> Waits[T]:
        """While an operator decides, no hook runs again."""
        fail_open = self.options.fail_open
        while True:
            try:
                return (yield from fire(fail_open))
            except NeedsApproval as request:
                if not (request.approval_id and (yield from self._is_decided(ids, request.approval_id, ends))):
                    raise
            fail_open = False  # This call is known to need an operator.

    def _is_decided(self, ids: Ids, approval_id: str, ends: float) -> Waits[bool]:
        while (left_s := ends - monotonic()) > 0 and not self._is_closed:
            yield [], min(left_s, _APPROVAL_POLL_S)
            with suppress(TenterhookError):  # A front end, or Redis, may be back in time.
                backend = self.parts.get().backend
                timeout_s = min(self.options.timeout, max(left_s, _APPROVAL_POLL_S))
                if not (yield from with_retries(backend, partial(backend.is_pending, ids, approval_id), timeout_s)):
                    return True
        return False

    def _fire(
        self, ids: Ids, point: str, payload: Mapping[str, Any], timeout: float | None, fail_open: bool
    ) -> Waits[dict[str, Any]]:
        self.check_point(point, blocking=True)
        timeout_s = self.options.timeout if timeout is None else check_number("timeout", timeout)
        if self._is_closed:
            raise Unavailable("the client is closed")
        parts = self.parts.current or self.parts.get()
        whole = dict(payload) if isinstance(payload, Mapping) else as_json(payload)
        sent = parts.histories.split(ids, whole) if self.options.wire == "v1" else None
        data = parts.backend.encode(as_json({**whole, sent.field: None} if sent else whole))
        check_size(len(data) + (len(sent.branch.data) if sent else 0))
        event = Outgoing(parts.new_id(), point, ids, data, tracing.current(), sent)
        try:
            changes, asks, edit = yield from with_retries(parts.backend, partial(parts.backend.fire, event), timeout_s)
            if sent and edit:
                changes = {**changes, "Messages": sent.edited(edit)}
        except Unreachable as error:
            if self._is_closed or not fail_open:
                raise Unavailable(str(error)) from None
            if monotonic() >= self._quiet_until:
                self._quiet_until = monotonic() + _QUIET_S
                log.warning("calls are going ahead with no hooks, since fail_open is set: %s", error)
            return whole
        finally:
            if sent:
                parts.histories.confirm(ids, sent)
        for name, value in changes.items():
            spellings = [key for key in whole if isinstance(key, str) and fold(key) == fold(name)]
            whole.update(dict.fromkeys(spellings or [name], value))
        if isinstance(asks, NeedsApproval):
            asks.payload = whole
            raise asks
        return whole

    def emit(self, ids: Ids, point: str, payload: Mapping[str, Any]) -> None:
        self.check_point(point, blocking=False)
        parts = self.parts.current or self.parts.get()
        try:
            data = within_limit(parts.backend.encode(as_json(payload)))
        except PayloadError as error:
            parts.ledger.drop("bad_payload", error)
            return
        if parts.ledger.admit(len(data)):
            parts.backend.emit(Outgoing(parts.new_id(), point, ids, data, tracing.current()))

    def emit_now(self, ids: Ids, point: str, payload: Mapping[str, Any]) -> Waits[str]:
        parts = self.parts.get()
        event = Outgoing(parts.new_id(), point, ids, within_limit(parts.backend.encode(as_json(payload))))
        yield from with_retries(parts.backend, partial(parts.backend.emit_now, event), self.options.timeout)
        return event.id

    def reach(self, timeout_s: float) -> Waits[None]:
        backend = self.parts.get().backend
        try:
            yield from with_retries(backend, backend.reach, timeout_s)
        except Unreachable:
            raise
        except Unavailable:
            return  # Even a refusal is an answer.

    def enforcing(self, ids: Ids) -> Waits[frozenset[str]]:
        """The points at which a hook may deny or rewrite for this org and agent. When in doubt, all of them."""
        kept_until, points = self._enforcing.get(ids[:2], (0.0, _BLOCKING))
        if self._is_closed or self.options.wire != "v1":
            return _BLOCKING
        if monotonic() < kept_until:
            return points
        try:
            backend = self.parts.get().backend
            timeout_s = min(self.options.timeout, _ENFORCING_TIMEOUT_S)
            points = yield from with_retries(backend, partial(backend.enforcing, ids), timeout_s)
        except TenterhookError:
            points = _BLOCKING
        if len(self._enforcing) >= _MAX_ENFORCING_KEPT:
            self._enforcing.clear()
        self._enforcing[ids[:2]] = (monotonic() + _ENFORCING_KEPT_S, points)
        return points

    def flush(self, timeout: float | None) -> Waits[bool]:
        timeout_s = self.options.flush_timeout if timeout is None else timeout
        ends = monotonic() + check_number("timeout", timeout_s, may_be_zero=True)
        return (yield from self.parts.current.flush(ends)) if self.parts.current else True

    def close(self) -> None:
        self._is_closed = True
        if self.parts.current:
            self.parts.current.close(monotonic())

    def check_point(self, point: str, *, blocking: bool) -> None:
        if self._kinds.get(point) is blocking:
            return
        if point in self._kinds:
            raise ConfigError(f"{point} is {'async: use emit' if blocking else 'blocking: use fire'}")
        if point not in POINTS:
            raise ConfigError(f"there is no point {point!r}; {suggest(str(point), self._kinds)}")
        if POINTS[point].wires:
            raise ConfigError(f"{self.options.wire} has no point {point}: it needs wire={POINTS[point].wires[-1]!r}")
        raise ConfigError(f"{point} is not for callers to fire: Tenterhook queues it")

    def _id(self, name: str, given: object) -> str:
        text = str(given) if isinstance(given, str | uuid.UUID) or type(given) is int else ""
        data = text.encode(errors="replace")
        if not 0 < len(data) <= MAX_ID_BYTES or data.decode() != text:
            raise ConfigError(f"{name} must be a UUID, or text of 1 to {MAX_ID_BYTES} bytes in UTF-8")
        if self.options.wire == "v0alpha1" and not UUID.fullmatch(text):
            raise ConfigError(f"{name} must be a UUID on v0alpha1")
        return normal_id(text)
