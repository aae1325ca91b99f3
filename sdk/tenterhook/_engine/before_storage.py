"""The hooks that rewrite an async event before it is queued."""

import inspect
from collections.abc import Callable, Mapping
from time import monotonic
from typing import Any

from tenterhook._engine.chain import Record
from tenterhook._model.events import Header
from tenterhook._model.failures import FailureLog
from tenterhook._model.frozen import freeze
from tenterhook._model.payload import Payload
from tenterhook._registry.hook import Hook
from tenterhook._registry.hooks import Hooks
from tenterhook._wire import documents, fitting
from tenterhook._wire.encodings import MSGPACK, payload_from
from tenterhook.errors import HookFailed, PayloadError

INLINE_BYTES = 8192
"""A larger event is rewritten off the event loop, which blocking calls share."""


class BeforeStorage:
    def __init__(
        self,
        hooks: Hooks,
        record: Record = lambda hook, outcome, seconds: None,
        failure_log: Callable[[str], FailureLog] = FailureLog,
    ) -> None:
        self._record = record
        self._at: dict[str, list[tuple[Hook, FailureLog]]] = {}
        for hook in hooks._before_storage():
            if not hook.shadow:
                self._at.setdefault(hook.point.name, []).append((hook, failure_log(hook.name)))

    def __bool__(self) -> bool:
        return bool(self._at)

    def apply(self, header: Header, encoding: str, data: bytes) -> tuple[str, bytes]:
        """The encoding and the bytes to store. After `HookFailed` or `PayloadError`, nothing may be stored."""
        payload = None
        for hook, failures in self._at.get(header.point, ()):
            if not hook.covers(header):
                continue
            if payload is None:
                payload = payload_from(encoding, data, read_only=True)
                payload.check()
            began = monotonic()
            try:
                if not hook.covers_tool(payload):
                    continue
                if (fields := _call(hook, header, payload)) is not None:
                    encoding, data = MSGPACK, fitting(documents.write_msgpack(fields))
                    payload = Payload.of(fields, read_only=True)
            except Exception as error:
                failures.write(header, error)
                self._record(hook, "error", monotonic() - began)
                raise HookFailed(hook.name) from None
            self._record(hook, "ok", monotonic() - began)
        return encoding, data

    def apply_to_denial(self, header: Header, fields: dict[str, Any]) -> dict[str, Any]:
        """A denial has no caller to refuse, so if a hook fails it is kept without its reason."""
        if header.point not in self._at:
            return fields
        try:
            stored = self.apply(header, MSGPACK, documents.write_msgpack(fields))
        except HookFailed:
            return fields | {"Reason": ""}
        return payload_from(*stored, read_only=False).whole()


def _call(hook: Hook, header: Header, payload: Payload) -> Mapping[str, Any] | None:
    returned = hook.function(hook.point.event(header, payload))
    if inspect.iscoroutine(returned):
        returned.close()
    if returned is not None and not isinstance(returned, Mapping):
        raise PayloadError(f"before storage, a hook returns None or the whole payload, not {type(returned).__name__}")
    frozen: Mapping[str, Any] | None = freeze(returned)
    return frozen
