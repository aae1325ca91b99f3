"""The queue of a client that runs its hooks in process: what Redis and the workers do, in memory."""

import asyncio
import math
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from itertools import count, islice
from time import time

from tenterhook._client.backend import Outgoing
from tenterhook._client.ledger import Ledger
from tenterhook._engine.engine import Engine
from tenterhook._engine.lane import Lane
from tenterhook._engine.monitor import Monitor
from tenterhook._engine.rate import Rates
from tenterhook._model.events import Event, Header
from tenterhook._registry.hook import Hook
from tenterhook._wire.encodings import MSGPACK, payload_from, write_fields
from tenterhook.errors import HookFailed, PayloadError

# Pairs in a lane are first come, first served, so it is given only a few runs' worth at a time.
_RUNS_AHEAD = 64


class LocalQueue:
    """Make and use it on the engine's event loop."""

    def __init__(self, engine: Engine, hooks: Sequence[Hook], monitor: Monitor, ledger: Ledger) -> None:
        self._engine, self._ledger = engine, ledger
        rates = Rates()
        self._lanes = {hook.name: _FairLane(hook, monitor, rates) for hook in hooks}
        self._arrivals: asyncio.Queue[tuple[Header, Outgoing]] = asyncio.Queue()
        self._unstored = 0
        self._storing = asyncio.create_task(self._store_arrivals())

    def add(self, header: Header, event: Outgoing) -> None:
        self._unstored += 1
        self._arrivals.put_nowait((header, event))

    def stop_lingering(self) -> None:
        """For a flush: batches start with what they have."""
        if not self._unstored:
            for lane in self._lanes.values():
                lane.stop_lingering()

    def close(self) -> None:
        self._storing.cancel()
        for lane in self._lanes.values():
            lane.close()

    async def _store_arrivals(self) -> None:
        while True:
            await self._store(*await self._arrivals.get())
            self._unstored -= 1

    async def _store(self, header: Header, event: Outgoing) -> None:
        hooks = [hook for hook in self._engine.hook_set.at(event.point) if hook.covers(header)]
        try:
            payload = payload_from(MSGPACK, event.payload, read_only=True)
            stored = await self._engine.before_storage(header, payload, write_fields) or event.payload
        except (HookFailed, PayloadError) as error:
            self._ledger.drop("rejected", str(error))
            hooks = []
        if not hooks:
            self._ledger.release(1, len(event.payload))
            return
        queued = _Queued(header, event._replace(payload=stored), len(event.payload), len(hooks), self._ledger)
        for hook in hooks:
            self._lanes[hook.name].enqueue(queued)


class _Queued:
    """An event, until each of its hooks is done with it."""

    def __init__(self, header: Header, event: Outgoing, size: int, hooks: int, ledger: Ledger) -> None:
        """`size` is as the ledger admitted it, before any rewrite."""
        self.header, self._event, self._size, self._hooks, self._ledger = header, event, size, hooks, ledger

    def event_for(self, hook: Hook, attempt: int) -> Event:
        payload = payload_from(MSGPACK, self._event.payload, read_only=False)
        return hook.point.event(self.header, payload, attempt, self._event.trace)

    def give_up(self, hook: str, attempt: int) -> None:
        self._ledger.drop("hook_failed", f"hook {hook} has failed for good, on attempt {attempt}")
        self.finish()

    def finish(self) -> None:
        self._hooks -= 1
        if not self._hooks:
            self._ledger.release(1, self._size)


class _Pair:
    """Of a hook with no `order=`."""

    __slots__ = ("_attempt", "_make_due", "_queued", "org_id")

    def __init__(self, queued: _Queued, make_due: "Callable[[_Pair, float], None]") -> None:
        self.org_id, self._queued, self._make_due, self._attempt = queued.header.org_id, queued, make_due, 1

    def event_for(self, index: int, hook: Hook) -> Event:
        return self._queued.event_for(hook, self._attempt)

    def succeed(self, index: int, hook: str) -> None:
        self._queued.finish()

    def give_up(self, index: int, hook: str, error: BaseException | None) -> None:
        self._queued.give_up(hook, self._attempt)

    def retry(self, index: int, hook: str, delay_s: float, asked_s: int) -> None:
        self._attempt += 1
        self._make_due(self, max(delay_s, asked_s))

    def defer(self, index: int, hook: str) -> None:
        self._make_due(self, 0)


class _Line:
    """One session's pairs for a hook with `order=`. One that must wait holds back all behind it."""

    def __init__(self, header: Header, on_idle: "Callable[[_Line, float], None]") -> None:
        """`on_idle` hears that the lane has none of its pairs any more, and how long those that are left must wait."""
        self.org_id, self.session_id = header.org_id, header.session_id
        self.events: OrderedDict[int, _Queued] = OrderedDict()
        self._attempts: dict[int, int] = {}
        self._on_idle = on_idle
        self._in_lane, self._first_left, self._delay_s = 0, math.inf, 0.0

    def take(self, most: int) -> list[int]:
        indexes = list(islice(self.events, most))
        self._in_lane, self._first_left, self._delay_s = len(indexes), math.inf, 0.0
        return indexes

    def event_for(self, index: int, hook: Hook) -> Event | None:
        if index > self._first_left:
            self.defer(index, hook.name)
            return None
        return self.events[index].event_for(hook, self._attempts.get(index, 1))

    def succeed(self, index: int, hook: str) -> None:
        self._attempts.pop(index, None)
        self.events.pop(index).finish()
        self._count_outcome()

    def give_up(self, index: int, hook: str, error: BaseException | None) -> None:
        self.events.pop(index).give_up(hook, self._attempts.pop(index, 1))
        self._count_outcome()

    def retry(self, index: int, hook: str, delay_s: float, asked_s: int) -> None:
        self._attempts[index] = self._attempts.get(index, 1) + 1
        self._delay_s = max(self._delay_s, delay_s, asked_s)
        self.defer(index, hook)

    def defer(self, index: int, hook: str) -> None:
        self._first_left = min(self._first_left, index)
        self._count_outcome()

    def _count_outcome(self) -> None:
        self._in_lane -= 1
        if not self._in_lane:
            self._on_idle(self, self._delay_s)


class _FairLane(Lane[_Pair | _Line]):
    """A lane with its hook's backlog, from which orgs take turns."""

    def __init__(self, hook: Hook, monitor: Monitor, rates: Rates) -> None:
        super().__init__(hook, monitor, rates)
        self._due: OrderedDict[str, deque[_Pair | _Line]] = OrderedDict()
        self._sessions: dict[tuple[str, str], _Line] = {}
        self._indexes = count()

    def enqueue(self, queued: _Queued) -> None:
        if not self.hook.order:
            self._make_due(_Pair(queued, self._make_due))
            return
        session = queued.header.org_id, queued.header.session_id
        if not (line := self._sessions.get(session)):
            line = self._sessions[session] = _Line(queued.header, self._line_is_idle)
            self._make_due(line)
        line.events[next(self._indexes)] = queued

    def close(self) -> None:
        self._due.clear()
        super().close()

    def on_progress(self) -> None:
        due, size = self._due, self.run_size
        runs = min(_RUNS_AHEAD, self.slots - self.invoker.busy, (self.hook.rate or math.inf) / 10)
        most = size * max(1, runs)
        while due and len(self.waiting) < most:
            org_id, of_org = next(iter(due.items()))
            pairs = of_org.popleft()
            if of_org:
                due.move_to_end(org_id)
            else:
                del due[org_id]
            if isinstance(pairs, _Pair):
                self.add(pairs, (0,))
            else:
                indexes = pairs.take(size)
                self.add(pairs, indexes, time() - pairs.events[indexes[0]].header.time)

    def _make_due(self, pairs: _Pair | _Line, delay_s: float = 0) -> None:
        if delay_s:
            self._loop.call_later(delay_s, self._make_due, pairs)
            return
        if pairs.org_id not in self._due:
            self._due[pairs.org_id] = deque()
        self._due[pairs.org_id].append(pairs)
        self.wake()

    def _line_is_idle(self, line: _Line, delay_s: float) -> None:
        if line.events:
            self._make_due(line, delay_s)
        else:
            del self._sessions[line.org_id, line.session_id]
