"""The back end that runs hooks in this process, on an event loop of its own."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from time import monotonic, time
from typing import Any, TypeVar

from tenterhook._client.backend import Answer, Ids, Outgoing
from tenterhook._client.ledger import Ledger
from tenterhook._client.local_queue import LocalQueue
from tenterhook._client.options import Options
from tenterhook._engine.chain import Chain
from tenterhook._model import tracing
from tenterhook._model.events import Header
from tenterhook._model.failures import FailureLog, describe, log
from tenterhook._model.names import event_ids
from tenterhook._registry.hook import Hook
from tenterhook._registry.hooks import Hooks
from tenterhook._wire import answer_by, documents, fitting
from tenterhook._wire.encodings import MSGPACK, payload_from
from tenterhook._wire.status import as_told, denial_payload
from tenterhook.errors import Denied, HookFailed, NeedsApproval, Unavailable

T = TypeVar("T")


class Local:
    """Payloads cross as the bytes that v1 would send, so hooks see what they would see behind a front end."""

    has_others = False

    def __init__(
        self,
        hooks: Hooks,
        options: Options,
        ledger: Ledger,
        *,
        failure_log: Callable[[str], FailureLog] = FailureLog,
        retries: bool = True,
        chain: Callable[..., Chain] = Chain,
    ) -> None:
        self._hooks, self._ledger = hooks, ledger
        self._new_id = event_ids().__next__
        self._reports_denials = bool(hooks._at("on_denial"))
        self._stop = asyncio.Event()
        opened: Future[None] = Future()

        async def serve() -> None:
            self._loop = asyncio.get_running_loop()
            async with AsyncExitStack() as stack:
                await stack.enter_async_context(hooks._opened())
                budget_s = options.budget_ms / 1000
                self._chain = chain(hooks, budget_s=budget_s, on_denial=self._report, failure_log=failure_log)
                stack.callback(self._chain.close)
                self._queue = LocalQueue(hooks, ledger, failure_log, retries=retries)
                stack.callback(self._queue.close)
                opened.set_result(None)
                await self._stop.wait()

        def run() -> None:
            try:
                asyncio.run(serve())
            except BaseException as error:
                if opened.done():
                    log.error("a lifespan failed to close: %s", describe(error))
                else:
                    opened.set_exception(error)

        self._thread = threading.Thread(target=run, name="tenterhook hooks", daemon=True)
        self._thread.start()
        opened.result()

    def encode(self, fields: Mapping[str, Any]) -> bytes:
        return documents.write_msgpack(fields)

    def fire(self, event: Outgoing, timeout_s: float) -> Future[Answer]:
        if self._stop.is_set():
            raise Unavailable("the client is closed")
        return asyncio.run_coroutine_threadsafe(self._fire(event, monotonic() + timeout_s), self._loop)

    def enforcing(self, ids: Ids, timeout_s: float) -> Future[frozenset[str]]:
        return _done(frozenset(self._hooks._enforcing(ids.org_id, ids.agent_id)))

    def reach(self, timeout_s: float) -> Future[None]:
        return _done(None)

    def emit_now(self, event: Outgoing, timeout_s: float) -> Future[None]:
        if self._ledger.admit(len(event.payload)):
            self.emit(event)
        return _done(None)

    def emit(self, event: Outgoing) -> None:
        with suppress(RuntimeError):  # Closed since the ledger admitted it, so it is counted there.
            # An empty context, since a hook that waits for its turn would otherwise get another caller's.
            self._loop.call_soon_threadsafe(
                self._queue.put, _header(event), event.payload, event.trace, context=contextvars.Context()
            )

    def is_idle(self) -> bool:
        return not (self._chain.shadows_running or self._ledger.events)

    def close(self, timeout_s: float) -> None:
        with suppress(RuntimeError):  # Closed already.
            self._loop.call_soon_threadsafe(self._stop.set)
            self._thread.join(timeout_s)

    async def _fire(self, event: Outgoing, deadline: float) -> Answer:
        payload = payload_from(MSGPACK, event.payload, read_only=True)
        payload.check()
        deadline = answer_by(deadline)
        rewrite, refusal, hook = await self._chain.run(_header(event), payload, _write_changes, monotonic(), deadline)
        if isinstance(refusal, HookFailed):
            raise refusal
        denial = as_told(refusal, hook) if refusal else None
        if denial and not isinstance(denial, NeedsApproval):
            raise denial
        changes = payload_from(MSGPACK, rewrite.encoded, read_only=False).whole()
        return Answer(changes, denial)

    def _report(self, header: Header, hook: Hook, denial: Denied) -> None:
        if self._reports_denials:
            fields = denial_payload(header.point, hook, denial, self._hooks._policy_revision or "")
            data = self.encode(fields)
            self.emit_now(Outgoing(self._new_id(), "on_denial", Ids(*header[3:]), data, tracing.current()), 0)


def _done(value: T) -> Future[T]:
    future: Future[T] = Future()
    future.set_result(value)
    return future


def _header(event: Outgoing) -> Header:
    return Header(event.id, time(), event.point, *event.ids)


def _write_changes(changes: Mapping[str, Any]) -> bytes:
    return fitting(documents.write_msgpack(changes))
