"""The back end that runs hooks in this process, on an event loop of its own, with the queue in memory."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial
from time import monotonic, time
from typing import Any, TypeVar

from tenterhook._client.backend import STREAMS_REPLIES, Answer, Ids, Outgoing
from tenterhook._client.ledger import Ledger
from tenterhook._client.local_queue import LocalQueue
from tenterhook._client.options import Options
from tenterhook._client.waiting import Pending
from tenterhook._engine.engine import Engine
from tenterhook._engine.event_loop import run_loop
from tenterhook._engine.monitor import Monitor
from tenterhook._engine.verdicts import AnsweredCall
from tenterhook._history.changes import Forgotten, size_on_wire
from tenterhook._history.receiving import fire
from tenterhook._model import tracing
from tenterhook._model.denials import for_caller
from tenterhook._model.events import Header
from tenterhook._registry.counters import local_queue
from tenterhook._registry.hook_set import HookSet
from tenterhook._wire import answer_by, documents
from tenterhook._wire.encodings import MSGPACK, payload_from, write_fields
from tenterhook.errors import Denied, HookFailed, NeedsApproval, PayloadError, Unavailable

T = TypeVar("T")


class _Firing(Pending[Answer]):
    """A call, as a task on the hooks' loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop, fire: Callable[[], Coroutine[Any, Any, Answer]]) -> None:
        super().__init__()
        self._loop = loop
        loop.call_soon_threadsafe(self._start, fire)

    def cancel(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(lambda: self._task and self._task.cancel())

    def _start(self, fire: Callable[[], Coroutine[Any, Any, Answer]]) -> None:
        self._task: asyncio.Task[Answer] | None = self._loop.create_task(fire())
        self._task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[Answer]) -> None:
        self._task = None
        self.end(Unavailable("the client is closed") if task.cancelled() else task.exception() or task.result())


class Local:
    """Payloads cross as the bytes that v1 would send, so hooks see what they would see behind a front end."""

    has_others = False

    def __init__(self, hook_set: HookSet, monitor: Monitor, options: Options, ledger: Ledger) -> None:
        self._ledger, self._is_dry_run = ledger, monitor.is_dry_run
        self._engine = Engine(
            monitor,
            budget_s=options.budget_ms / 1000,
            on_denial=lambda _, *event: self._queue_own(*event),
            on_verdict=self._queue_verdict,
        )
        self._stop = asyncio.Event()
        opened: Future[None] = Future()

        async def serve() -> None:
            self._loop = asyncio.get_running_loop()
            local_queue.add = self._queue_own
            await self._engine.adopt(hook_set)
            self._queue = LocalQueue(self._engine, hook_set.queued, monitor, ledger)
            opened.set_result(None)
            await self._stop.wait()
            self._queue.close()
            await self._engine.close()

        def run() -> None:
            try:
                with closing(asyncio.new_event_loop()) as loop:
                    run_loop(loop, serve())
                    loop.run_until_complete(loop.shutdown_asyncgens())
            except BaseException as error:
                if opened.done():
                    raise
                opened.set_exception(error)

        self._thread = threading.Thread(target=run, name="tenterhook hooks", daemon=True)
        self._thread.start()
        opened.result()

    def encode(self, fields: Mapping[str, Any]) -> bytes:
        return documents.write_msgpack(fields)

    def fire(self, event: Outgoing, timeout_s: float) -> Pending[Answer]:
        if self._stop.is_set():
            raise Unavailable("the client is closed")
        return _Firing(self._loop, partial(self._fire, event, monotonic() + timeout_s))

    def enforcing(self, ids: Ids, timeout_s: float) -> Pending[frozenset[str]]:
        hook_set, caller = self._engine.hook_set, (ids.org_id, ids.agent_id)
        return _done(frozenset([*hook_set.enforcing(*caller), *[STREAMS_REPLIES] * hook_set.streams_replies(*caller)]))

    def is_pending(self, ids: Ids, approval_id: str, timeout_s: float) -> Pending[bool]:
        return _done(False)

    def reach(self, timeout_s: float) -> Pending[None]:
        return _done(None)

    def probe(self) -> None:
        pass

    def emit_now(self, event: Outgoing, timeout_s: float) -> Pending[None]:
        if self._ledger.admit(len(event.payload)):
            self.emit(event)
        return _done(None)

    def emit(self, event: Outgoing) -> None:
        with suppress(RuntimeError):  # Closed since the ledger admitted it, so it is counted there.
            self._loop.call_soon_threadsafe(self._queue.add, _header(event), event)

    def is_idle(self) -> bool:
        with suppress(RuntimeError):  # Only a flush asks, and it should not wait for batches to fill.
            self._loop.call_soon_threadsafe(self._queue.stop_lingering)
        return self._engine.is_idle and not self._ledger.events

    def close(self, timeout_s: float) -> None:
        with suppress(RuntimeError):  # Closed already.
            self._loop.call_soon_threadsafe(self._stop.set)
            self._thread.join(timeout_s)

    async def _fire(self, event: Outgoing, deadline: float) -> Answer:
        payload = payload_from(MSGPACK, event.payload, read_only=True)
        header, history = _header(event, self._is_dry_run), event.sent.history() if event.sent else None
        size = len(event.payload) + size_on_wire(history)
        work = self._engine.work(header.org_id, size, answer_by(deadline))
        try:
            (rewrite, refusal, hook), edit = await fire(self._engine, header, payload, write_fields, history, work)
        except Forgotten:
            history = event.sent.history(whole=True) if event.sent else None
            (rewrite, refusal, hook), edit = await fire(self._engine, header, payload, write_fields, history, work)
        if isinstance(refusal, HookFailed):
            raise refusal
        denial: Denied | None = for_caller(refusal, hook) if refusal else None
        if denial and not isinstance(denial, NeedsApproval):
            raise denial
        return Answer(payload_from(MSGPACK, rewrite.encoded, read_only=False).whole(), denial, edit)

    def _queue_verdict(self, header: Header, call: AnsweredCall, size: int) -> None:
        try:
            self._queue_own(header, call.fields())
        except PayloadError as error:
            self._ledger.drop("rejected", error)

    def _queue_own(self, header: Header, fields: dict[str, Any]) -> None:
        if self._engine.hook_set.at(header.point):
            self.emit_now(
                Outgoing(header.id, header.point, Ids(*header[3:6]), self.encode(fields), tracing.current()), 0
            )


def _done(value: T) -> Pending[T]:
    return Pending[T]().end(value)


def _header(event: Outgoing, dry_run: bool = False) -> Header:
    return Header(event.id, time(), event.point, *event.ids, dry_run)
