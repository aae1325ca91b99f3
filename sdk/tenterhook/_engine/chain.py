"""The chain of blocking hooks, and the budget that they share."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic
from typing import Any, NamedTuple

from tenterhook._engine.breaker import Breaker, Key
from tenterhook._engine.invoke import Invoker, Run
from tenterhook._engine.monitor import Monitor, Refusal
from tenterhook._engine.partial import held_back, is_partial, settled
from tenterhook._engine.rewrite import Encode, Rewrite
from tenterhook._model.aliases import Unreadable
from tenterhook._model.denials import denial_in, for_caller, is_for_caller
from tenterhook._model.events import Event, Header
from tenterhook._model.payload import Payload
from tenterhook._registry.hook import Hook
from tenterhook._work.stalls import Stalls
from tenterhook._work.work import Work
from tenterhook.errors import Denied, HookFailed, NeedsApproval, PayloadError

_BUILT_IN_SHADOW_S = 5.0

_Ended = tuple[Any, BaseException | None, float]
"""What a hook returned or raised, and the seconds that it took."""
_LATE = TimeoutError()
"""Stands for the error of a hook that ran out of time, whatever it made of the call."""

AskOperator = Callable[[Header, Payload, NeedsApproval, float], Awaitable[Denied | None]]
"""Gets a call as it would run, and the time by which to answer. None lets the call pass."""


class Verdict(NamedTuple):
    """How a call ended: with changes, perhaps none, or with a refusal and the hook that caused it.

    A refusal is a `NeedsApproval` only if every other hook let the call pass, and `rewrite` has all their changes.
    """

    rewrite: Rewrite
    refusal: Refusal | None = None
    hook: str = ""

    @classmethod
    def out_of_time(cls, payload: Payload) -> "Verdict":
        """Before any hook ran. A caller must not take it for an outage, which `fail_open` would let pass."""
        return cls(Rewrite.of(payload), HookFailed("", "timeout"))

    @property
    def has_changes(self) -> bool:
        """Whether the caller is given them."""
        return self.refusal is None or isinstance(self.refusal, NeedsApproval)


class Step(NamedTuple):
    """A hook that changed a call, or did not let it pass."""

    hook: Hook
    before: Rewrite
    after: Rewrite
    refusal: Refusal | None

    @property
    def changed(self) -> list[str]:
        old, new = self.before.changes, self.after.changes
        return [name for name in {**old, **new} if old.get(name) is not new.get(name) and name != "Restored"]

    def values(self, name: str) -> tuple[Any, Any]:
        return self.before.payload.field(name), self.after.payload.field(name)


class Chain:
    def __init__(
        self,
        budget_s: float,
        breaker: Breaker,
        monitor: Monitor,
        on_denial: Callable[[Header, Hook, Denied], None],
        ask_operator: AskOperator | None,
        on_shadow: Callable[[Header, Step, float], None],
    ) -> None:
        self._ask_operator, self._on_shadow = ask_operator, on_shadow
        self.shadows: set[asyncio.Task[None]] = set()
        self.stalls = Stalls()
        self._budget_s, self._breaker, self._monitor, self._on_denial = budget_s, breaker, monitor, on_denial

    async def run(
        self,
        invokers: Sequence[Invoker],
        header: Header,
        payload: Payload,
        encode: Encode,
        work: Work,
        steps: list[Step] | None,
    ) -> Verdict:
        """It adds to `steps`, if they are wanted."""
        rewrite, deadline = Rewrite.of(payload), work.ends
        # Two budgets: what optional hooks use counts against each other, but never against a required one.
        required_s = optional_s = self._budget_s
        shadows: list[tuple[Invoker, Hook, Payload]] = []
        asking: list[tuple[Hook, NeedsApproval]] = []
        partial = is_partial(header, payload)
        try:
            for invoker in invokers:
                hook = invoker.hook.applied_to(header) if invoker.hook.is_scoped else invoker.hook
                if hook is None:
                    continue
                if hook.shadow:
                    shadows += [] if partial else [(invoker, hook, rewrite.payload)]
                    continue
                if partial and hook.holdback is None:  # It came into force during the reply.
                    return Verdict(settled(held_back(rewrite, None), encode))
                before, room_s = rewrite, deadline - monotonic()
                if hook.is_built_in:
                    allowed_s = hook.timeout or math.inf
                elif hook.required:
                    allowed_s = hook.timeout or required_s
                else:  # It leaves half of the caller's time, so that the call can still be answered.
                    allowed_s, room_s = hook.timeout or optional_s, room_s / 2
                rewrite, refusal, spent_s = await self._step(
                    invoker, hook, header, rewrite, encode, work, allowed_s, room_s
                )
                if steps is not None and (refusal or rewrite is not before):
                    steps.append(Step(hook, before, rewrite, refusal))
                if refusal is not None:
                    if isinstance(refusal, NeedsApproval) and hook.point.may_ask:
                        asking.append((hook, refusal))
                    elif isinstance(refusal, Denied):
                        return self._denied(header, rewrite, hook, refusal)
                    elif hook.required:
                        return Verdict(rewrite, refusal, hook.name)
                if partial:  # An optional hook that failed now may rewrite later.
                    rewrite = held_back(rewrite, None if refusal else hook.holdback)
                if not (hook.is_built_in or hook.timeout):
                    optional_s -= spent_s
                    required_s -= spent_s if hook.required else 0
            if partial:
                return Verdict(settled(rewrite, encode))
            return await self._asked(header, rewrite, asking, deadline) if asking else Verdict(rewrite)
        finally:
            for invoker, hook, seen in shadows:
                self.shadows.add(task := asyncio.create_task(self._shadow(invoker, hook, header, seen, encode, work)))
                task.add_done_callback(self.shadows.discard)

    async def _asked(
        self, header: Header, rewrite: Rewrite, asking: list[tuple[Hook, NeedsApproval]], deadline: float
    ) -> Verdict:
        """If any hook wants an operator, they get every hook's reason, and their decision answers them all."""
        hook, first = min(asking, key=lambda each: is_for_caller(each[1]))
        if is_for_caller(first):
            return self._denied(header, rewrite, hook, first)
        reasons = dict.fromkeys(filter(None, [first.reason, *(each.reason for _, each in asking)]))
        request = NeedsApproval(first.code, "; ".join(reasons), approver="operator")
        request.hook = hook.name
        if self._ask_operator:
            answer = await self._ask_operator(header, rewrite.payload, request, deadline)
        elif self._monitor.runs_no_tool or header.dry_run:
            answer = request
        else:
            answer = Denied(
                "approval_unavailable", "an operator must approve this call, which needs `tenterhook serve`"
            )
        if answer is None:
            return Verdict(rewrite)
        if isinstance(answer, NeedsApproval):  # It is reported at on_approval.
            return Verdict(rewrite, answer, hook.name)
        return self._denied(header, rewrite, hook, for_caller(answer, hook.name))

    def _denied(self, header: Header, rewrite: Rewrite, hook: Hook, denial: Denied) -> Verdict:
        if isinstance(denial, NeedsApproval) and not hook.point.may_ask:
            denial = Denied(denial.code, denial.reason)
        self._on_denial(header, hook, denial)
        return Verdict(rewrite, denial, hook.name)

    async def _shadow(
        self, invoker: Invoker, hook: Hook, header: Header, payload: Payload, encode: Encode, work: Work
    ) -> None:
        """Runs after the reply, on the payload as it was at the hook's place in the chain."""
        work.ends = math.inf
        allowed_s = hook.timeout or (_BUILT_IN_SHADOW_S if hook.is_built_in else self._budget_s)
        before = Rewrite.of(payload)
        after, refusal, spent_s = await self._step(invoker, hook, header, before, encode, work, allowed_s, math.inf)
        if refusal or after.changes:
            self._on_shadow(header, Step(hook, before, after, refusal), spent_s)
        if isinstance(refusal, Denied):
            self._on_denial(header, hook, refusal)

    async def _step(
        self,
        invoker: Invoker,
        hook: Hook,
        header: Header,
        rewrite: Rewrite,
        encode: Encode,
        work: Work,
        allowed_s: float,
        room_s: float,
    ) -> tuple[Rewrite, Refusal | None, float]:
        """Only the hook's own time is spent: not its wait for the event loop, which other calls are using.

        Nor is decoding, but that too must fit `room_s`, which is what the caller's deadline leaves.
        """
        monitor, limit_s = self._monitor, min(allowed_s, room_s)
        try:
            if hook.is_scoped and not hook.covers_tool(header, rewrite.payload):
                return rewrite, None, 0.0
        except PayloadError as unreadable:
            monitor.failed(hook, header, unreadable)
            monitor.ran(hook, "error", 0.0)
            return rewrite, HookFailed(hook.name), 0.0
        disabled = self._breaker.is_open(key := (hook.name, header.org_id, header.session_id))
        if disabled or limit_s <= 0:
            monitor.ran(hook, "skipped", 0.0)
            return rewrite, HookFailed(hook.name, "disabled" if disabled else "timeout"), 0.0
        event = hook.point.event(header, rewrite.payload)
        event._work = work
        error: BaseException | None
        if hook.is_built_in:  # With no task or timer, which would cost more than it does. It watches its own time.
            event._ends = (began := monotonic()) + limit_s
            try:
                value, error = await invoker.function(event), None
            except Exception as raised:
                value, error = None, _LATE if isinstance(raised, TimeoutError) else raised
            if (spent_s := monotonic() - began) > limit_s:
                error = _LATE
        else:
            value, error, spent_s = await self._call(invoker, hook, event, key, limit_s, room_s)
        after = rewrite
        if error is None and value is not None:
            try:
                if hook.check:
                    raise PayloadError("a check may not rewrite, since the checks before it would not see the change")
                after = rewrite.merged(hook.point, value, encode)
            except BaseException as invalid:  # What it returned may have code of its own.
                error = invalid
        if error is None:
            self._breaker.succeeded(key)
            monitor.ran(hook, "ok", spent_s)
        refusal = None if error is None else self._refusal(hook, header, key, error, spent_s)
        monitor.judged(invoker.hook, header, spent_s, rewrite, after, refusal)
        return after, refusal, spent_s

    async def _call(
        self, invoker: Invoker, hook: Hook, event: Event, key: Key, limit_s: float, room_s: float
    ) -> _Ended:
        self.stalls.watch(limit_s)
        given = (turns := event._work.turns).given
        run = await invoker.call(event, limit_s, room_s - limit_s)
        # The clock decides, since a hook that blocks the loop ends before any timer can fire.
        if not run.timed_out and run.elapsed_s <= limit_s:
            return run.value, run.error, run.elapsed_s
        if self._overran_by_itself(run, hook, has_shared=turns.given != given):
            self._breaker.failed(key, event.id)
        return None, _LATE, run.elapsed_s

    def _refusal(self, hook: Hook, header: Header, key: Key, error: BaseException, spent_s: float) -> Refusal:
        monitor = self._monitor
        if error is _LATE:
            monitor.failed(hook, header, None)
            monitor.ran(hook, "timeout", spent_s)
            return HookFailed(hook.name, "timeout")
        # An optional hook never fails a call, not even one that it cannot read.
        if (denial := denial_in(error)) is not None and (hook.required or not isinstance(denial, Unreadable)):
            self._breaker.succeeded(key)
            monitor.ran(hook, "shadow_denied" if hook.shadow else "denied", spent_s)
            return for_caller(denial, hook.name)  # From here on, none of a subclass's code can run.
        self._breaker.failed(key, header.id)
        monitor.failed(hook, header, error)
        monitor.ran(hook, "error", spent_s)
        return HookFailed(hook.name)

    def _overran_by_itself(self, run: Run, hook: Hook, *, has_shared: bool) -> bool:
        """False if its time went to earlier hooks, the caller's deadline, a pause of the process or other calls."""
        allowance_s, (paused_s, computed_s) = hook.timeout or self._budget_s, self.stalls.since(run.started)
        lost_s = paused_s + (computed_s if has_shared else 0)
        if not run.timed_out:
            return run.elapsed_s - lost_s > allowance_s
        had_its_time = run.timeout_s >= 0.8 * allowance_s and lost_s < allowance_s / 2
        return had_its_time and run.elapsed_s < run.timeout_s + allowance_s
