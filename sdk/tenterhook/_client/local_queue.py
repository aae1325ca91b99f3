"""Async hooks in this process: a worker's timeouts, concurrency and retries, with the queue in memory."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from queue import SimpleQueue

from tenterhook._client.ledger import Ledger
from tenterhook._engine.backoff import Fate, delay_after, delay_asked, fate_after
from tenterhook._engine.before_storage import INLINE_BYTES, BeforeStorage
from tenterhook._engine.invoke import Invoker, Run
from tenterhook._model.events import Header
from tenterhook._model.failures import FailureLog
from tenterhook._model.tracing import Carrier
from tenterhook._registry.hook import ASYNC_TIMEOUT_S, Hook
from tenterhook._registry.hooks import Hooks
from tenterhook._wire.encodings import MSGPACK, payload_from
from tenterhook.errors import HookFailed, PayloadError


@dataclass(slots=True)
class _Queued:
    header: Header
    payload: bytes
    trace: Carrier | None
    hooks_owed: int
    size: int
    """As the ledger admitted it, before any rewrite."""


class _Lane:
    def __init__(self, hook: Hook, ledger: Ledger, failures: FailureLog) -> None:
        self.hook = hook
        self._invoker = Invoker(hook, hook.concurrency, on_free=self._start_next)
        self._ledger, self._failures = ledger, failures
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[tuple[_Queued, int]] = deque()
        self._is_closed = False

    def add(self, event: _Queued, attempt: int = 1) -> None:
        self._waiting.append((event, attempt))
        self._start_next()

    def close(self) -> None:
        self._is_closed = True
        self._invoker.close()

    def _start_next(self) -> None:
        while self._waiting and self._invoker.busy < self._invoker.slots and not self._is_closed:
            self._start(*self._waiting.popleft())

    def _start(self, event: _Queued, attempt: int) -> None:
        hook, payload = self.hook, payload_from(MSGPACK, event.payload, read_only=False)
        try:
            if not hook.covers_tool(payload):
                return self._finish(event)
        except PayloadError as error:
            return self._fail(event, attempt, error)
        given = hook.point.event(event.header, payload, attempt)
        given._trace = event.trace or {}
        run = self._invoker.start(given, hook.timeout or ASYNC_TIMEOUT_S)
        if run.finished:
            return self._conclude(event, attempt, run)
        run.on_finish = partial(self._conclude, event, attempt)
        return None

    def _conclude(self, event: _Queued, attempt: int, run: Run) -> None:
        if self._is_closed:
            return
        if run.timed_out or run.error is not None:
            self._fail(event, attempt, None if run.timed_out else run.error)
        else:
            self._finish(event)

    def _fail(self, event: _Queued, attempt: int, error: BaseException | None) -> None:
        self._failures.write(event.header, error)
        match fate_after(attempt, self.hook, error):
            case Fate.FINISHED:
                self._finish(event)
            case Fate.RETRIED:
                delay_s = max(delay_after(attempt, self.hook.backoff), delay_asked(error))
                self._loop.call_later(delay_s, self.add, event, attempt + 1)
            case Fate.GIVEN_UP:
                self._ledger.drop("hook_failed", f"hook {self.hook.name} has failed for good, on attempt {attempt}")
                self._finish(event)

    def _finish(self, event: _Queued) -> None:
        event.hooks_owed -= 1
        if not event.hooks_owed:
            self._ledger.release(1, event.size)


class LocalQueue:
    """Make it on the event loop that will call it."""

    def __init__(
        self, hooks: Hooks, ledger: Ledger, failure_log: Callable[[str], FailureLog], *, retries: bool
    ) -> None:
        self._ledger = ledger
        self._before_storage = BeforeStorage(hooks, failure_log=failure_log)
        self._lanes = [
            _Lane(hook if retries else replace(hook, attempts=1), ledger, failure_log(hook.name))
            for hook in hooks._of_kind(blocking=False)
        ]
        self._loop = asyncio.get_running_loop()
        self._large: SimpleQueue[tuple[Header, bytes, Carrier | None] | None] = SimpleQueue()
        self._is_closed = False
        if self._before_storage:  # Not an executor, which takes no work while the process flushes at exit.
            threading.Thread(target=self._rewrite_large, name="tenterhook before storage", daemon=True).start()

    def put(self, header: Header, payload: bytes, trace: Carrier | None) -> None:
        """Blocking calls share the loop, so a large event is rewritten off it."""
        if self._before_storage and len(payload) > INLINE_BYTES:
            self._large.put((header, payload, trace))
        else:
            self._store(header, self._rewritten(header, payload), trace, len(payload))

    def close(self) -> None:
        self._is_closed = True
        self._large.put(None)
        for lane in self._lanes:
            lane.close()

    def _rewrite_large(self) -> None:
        while (event := self._large.get()) and not self._is_closed:
            header, payload, trace = event
            stored = self._rewritten(header, payload)
            with suppress(RuntimeError):  # Closed meanwhile, so the ledger has counted it.
                self._loop.call_soon_threadsafe(self._store, header, stored, trace, len(payload))

    def _rewritten(self, header: Header, payload: bytes) -> bytes | None:
        try:
            return self._before_storage.apply(header, MSGPACK, payload)[1]
        except (HookFailed, PayloadError) as error:
            self._ledger.drop("rejected", str(error))
            return None

    def _store(self, header: Header, stored: bytes | None, trace: Carrier | None, size: int) -> None:
        lanes = [lane for lane in self._lanes if lane.hook.point.name == header.point and lane.hook.covers(header)]
        if stored is None or not lanes:
            return self._ledger.release(1, size)
        event = _Queued(header, stored, trace, len(lanes), size)
        for lane in lanes:
            lane.add(event)
        return None
