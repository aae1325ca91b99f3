"""The one way to run a hook set: in a front end, in a worker, and inside a client."""

import json
import math
import uuid
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any

from tenterhook._engine import before_storage
from tenterhook._engine.breaker import Breaker
from tenterhook._engine.chain import AskOperator, Chain, Step, Verdict
from tenterhook._engine.invoke import Invoker
from tenterhook._engine.monitor import Monitor
from tenterhook._engine.partial import is_partial
from tenterhook._engine.rewrite import Encode
from tenterhook._engine.verdicts import AnsweredCall
from tenterhook._model.events import Header
from tenterhook._model.functions import is_async
from tenterhook._model.names import event_ids
from tenterhook._model.payload import Payload
from tenterhook._model.points import POINTS
from tenterhook._registry.counters import CounterStore
from tenterhook._registry.hook import Hook
from tenterhook._registry.hook_set import HookSet
from tenterhook._registry.lifespans import Close, Lifespan
from tenterhook._work.mapping import MappingWork
from tenterhook._work.memory import MEMORY_BYTES, Memory
from tenterhook._work.turns import Turns
from tenterhook._work.work import Work
from tenterhook.errors import Denied, HookFailed

BUDGET_S = 0.030
_THREADS_PER_HOOK = 64
_READY_THREADS = 4
_TASKS_PER_HOOK = 4096
_DENIAL_IDS = uuid.UUID("8f0c6a52-3d1e-4b7a-9c44-6e2b15d7a903")


class Engine:
    """Use it on one event loop. It has no hooks until `adopt`. Its host queues async events, and runs them in lanes."""

    def __init__(
        self,
        monitor: Monitor,
        *,
        budget_s: float = BUDGET_S,
        memory_bytes: int = MEMORY_BYTES,
        breaker: Breaker | None = None,
        counter_store: CounterStore | None = None,
        on_denial: Callable[[Header, Header, dict[str, Any]], None] = lambda call, header, fields: None,
        ask_operator: AskOperator | None = None,
        on_verdict: Callable[[Header, AnsweredCall, int], None] = lambda header, call, size: None,
    ) -> None:
        """`on_denial` gets the call that was denied, and the header and fields of its `on_denial` event.

        `on_verdict` gets the header of that event, the call that can give its fields, and the size of that call.
        """
        self._on_verdict = on_verdict
        self._verdict_hooks: tuple[Hook, ...] = ()
        self._hiding: frozenset[str] = frozenset()
        self.hook_set, self.memory, self.turns = HookSet(), Memory(memory_bytes), Turns()
        self.new_id = event_ids().__next__
        self._monitor, self._counter_store, self._on_denial = monitor, counter_store, on_denial
        self._chain = Chain(
            budget_s, breaker or Breaker(), monitor, self._report_denial, ask_operator, self._report_shadow
        )
        self._lifespans: dict[Lifespan, Close] = {}
        self._invokers: dict[Hook, Invoker] = {}
        self._at: dict[str, list[Invoker]] = {}

    @property
    def is_idle(self) -> bool:
        """Shadow hooks run after their call has been answered."""
        return not self._chain.shadows

    async def adopt(self, hook_set: HookSet) -> None:
        """Opens its lifespans, all or none, and then puts it in force. A call under way keeps the hooks that it has."""
        opened = []
        try:
            for lifespan in hook_set.lifespans:
                if lifespan not in self._lifespans:
                    self._lifespans[lifespan] = await lifespan.open()
                    opened.append(lifespan)
        except BaseException:
            await self._release((), opened)
            raise
        if self._counter_store:
            self._counter_store.serve(hook_set.counters)
        self.hook_set, self._at = hook_set, {point: [] for point in POINTS}
        for hook in (*hook_set.blocking, *(each for each in hook_set.before_storage if not each.shadow)):
            if hook not in self._invokers:
                self._invokers[hook] = _invoker_for(hook)
            self._at[hook.point.name].append(self._invokers[hook])
        self._verdict_hooks = hook_set.at("on_verdict")
        hiding = (each.policy for each in hook_set.before_storage if each.point.name == "on_verdict")
        self._hiding = frozenset(filter(None, hiding))

    async def retire(self, old: HookSet) -> None:
        """Frees what only an earlier set was using. Call it once no call can still have that set."""
        kept = set(self.hook_set.lifespans)
        lifespans = [each for each in old.lifespans if each not in kept]
        await self._release(set(old.hooks).difference(self.hook_set.hooks), lifespans)

    async def close(self) -> None:
        self.turns.close()
        self._chain.stalls.close()
        await self._release(list(self._invokers), list(self._lifespans))

    def work(self, org_id: str, size: int = 0, deadline: float = math.inf) -> Work:
        """For a call of this many bytes. The caller's `deadline` is a time of `time.monotonic`."""
        return MappingWork(self.memory, self.turns, org_id, size, deadline)

    async def fire(self, header: Header, payload: Payload, encode: Encode, work: Work) -> Verdict:
        """Runs a blocking point."""
        invokers = self._at[header.point]
        if not (self._verdict_hooks and self._reports_verdicts(header)):
            return await self._chain.run(invokers, header, payload, encode, work, None)
        steps: list[Step] = []
        began, revision = monotonic(), self.hook_set.revision
        verdict = await self._chain.run(invokers, header, payload, encode, work, steps)
        if verdict.refusal or not is_partial(header, payload):
            call = AnsweredCall(header, verdict, steps, monotonic() - began, revision or "", self._hiding, self.memory)
            self._on_verdict(header._replace(id=self.new_id(), point="on_verdict"), call, work.size)
        return verdict

    def rewrites_before_storage(self, point: str) -> bool:
        return bool(self._at[point])

    async def before_storage(self, header: Header, payload: Payload, encode: Encode) -> bytes | None:
        """The bytes to store, or None if nothing changed. After `HookFailed` or `PayloadError`, store nothing."""
        try:
            return await before_storage.rewritten(self._at[header.point], header, payload, encode, self._monitor)
        except HookFailed:
            if header.point != "on_denial":
                raise
            return encode(payload.whole() | {"Reason": ""})  # A denial has no caller to refuse.

    def _reports_verdicts(self, header: Header) -> bool:
        return any(hook.covers(header) for hook in self._verdict_hooks)

    def _report_shadow(self, header: Header, step: Step, seconds: float) -> None:
        if self._reports_verdicts(header):
            verdict, revision = Verdict(step.after, step.refusal, step.hook.name), self.hook_set.revision or ""
            call = AnsweredCall(header, verdict, [step], seconds, revision, self._hiding, self.memory, is_shadow=True)
            self._on_verdict(header._replace(id=self.new_id(), point="on_verdict"), call, 0)

    def _report_denial(self, call: Header, hook: Hook, denial: Denied) -> None:
        fields = {"Point": call.point, "Hook": hook.name, "Code": denial.code, "Reason": denial.reason}
        # One for each hook that denies a call, and the same when that call is tried again.
        name = json.dumps([call.id, call.point, call.org_id, call.agent_id, call.session_id, hook.name])
        header = call._replace(id=str(uuid.uuid5(_DENIAL_IDS, name)), point="on_denial")
        self._on_denial(call, header, fields | {"Shadow": hook.shadow, "Revision": self.hook_set.revision or ""})

    async def _release(self, hooks: Iterable[Hook], lifespans: list[Lifespan]) -> None:
        for hook in hooks:
            if invoker := self._invokers.pop(hook, None):
                invoker.close()
        for lifespan in reversed(lifespans):
            await self._lifespans.pop(lifespan)()


def _invoker_for(hook: Hook) -> Invoker:
    if hook.before_storage:
        return before_storage.invoker_for(hook)
    slots = _TASKS_PER_HOOK if is_async(hook.function) else _THREADS_PER_HOOK
    return Invoker(hook, slots, ready_threads=_READY_THREADS)
