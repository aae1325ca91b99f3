"""The chain of blocking hooks, and the budget that they share."""

import asyncio
import math
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Literal, NamedTuple

from tenterhook._engine.breaker import Breaker
from tenterhook._engine.invoke import Invoker, Run, is_async
from tenterhook._engine.rewrite import Encode, Rewrite
from tenterhook._model.events import Header
from tenterhook._model.failures import FailureLog, denial_in
from tenterhook._model.payload import Payload
from tenterhook._model.points import POINTS
from tenterhook._registry.hook import Hook
from tenterhook._registry.hooks import Hooks
from tenterhook.errors import Denied, HookFailed, NeedsApproval, PayloadError

BUDGET_S = 0.030
_THREADS_PER_HOOK = 64
_READY_THREADS = 4
_TASKS_PER_HOOK = 4096

Outcome = Literal["ok", "denied", "shadow_denied", "error", "timeout", "skipped"]
Record = Callable[[Hook, Outcome, float], None]
"""Told of each run of a hook, with the seconds that it took."""
OnDenial = Callable[[Header, Hook, Denied], None]
"""Told of the denial that ends a call, and of each shadow denial."""


class Verdict(NamedTuple):
    """How a call ended: with changes, perhaps none, or with a refusal and the hook that caused it.

    A refusal is a `NeedsApproval` only if every other hook let the call pass, and `rewrite` has all their changes.
    """

    rewrite: Rewrite
    refusal: Denied | HookFailed | None = None
    hook: str = ""


class _Link(NamedTuple):
    hook: Hook
    invoker: Invoker
    failures: FailureLog


class Chain:
    """Runs the blocking hooks of every point. Make it on the event loop that will call it."""

    def __init__(
        self,
        hooks: Hooks,
        *,
        budget_s: float = BUDGET_S,
        breaker: Breaker | None = None,
        record: Record = lambda hook, outcome, seconds: None,
        on_denial: OnDenial = lambda header, hook, denial: None,
        failure_log: Callable[[str], FailureLog] = FailureLog,
    ) -> None:
        self.shadows_running = 0
        self._on_denial = on_denial
        self._budget_s = budget_s
        self._breaker = breaker or Breaker()
        self._record = record
        self._loop = asyncio.get_running_loop()
        self._failure_log = failure_log
        self._open: dict[Hook, _Link] = {}
        self.adopt(hooks)

    def adopt(self, hooks: Hooks) -> None:
        """Calls from now on run these. One that is under way ends with the hooks that it began with."""
        for hook in hooks._of_kind(blocking=True):
            if hook not in self._open:
                self._open[hook] = _link(hook, self._failure_log(hook.name))
        self._links = {
            name: [self._open[hook] for hook in hooks._at(name)] for name, point in POINTS.items() if point.blocking
        }

    def retire(self, hooks: Iterable[Hook]) -> None:
        """Frees the threads of hooks that no call can still be using."""
        for hook in hooks:
            if link := self._open.pop(hook, None):
                link.invoker.close()

    def close(self) -> None:
        self.retire(list(self._open))

    async def run(
        self, header: Header, payload: Payload, encode: Encode, arrived: float, deadline: float = math.inf
    ) -> Verdict:
        """`arrived` and the caller's `deadline` are times of `time.monotonic`."""
        rewrite = Rewrite(payload, payload, {}, b"")
        # Two clocks: what optional hooks use counts against each other, but never against a required one.
        required_by = optional_by = arrived + self._budget_s
        shadows: list[tuple[_Link, Payload]] = []
        asking: tuple[Hook, Denied] | None = None
        try:
            for link in self._links[header.point]:
                hook = link.hook
                if not hook.covers(header):
                    continue
                if hook.shadow:
                    shadows.append((link, rewrite.payload))
                    continue
                began = monotonic()
                if hook.required:
                    limit_s = min(hook.timeout or required_by - began, deadline - began)
                else:  # It leaves half of the caller's time, so that the call can still be answered.
                    limit_s = min(hook.timeout or optional_by - began, (deadline - began) / 2)
                rewrite, refusal = await self._step(link, header, rewrite, encode, limit_s)
                if isinstance(refusal, NeedsApproval) and hook.point.may_ask:
                    asking = asking or (hook, refusal)
                elif isinstance(refusal, Denied):
                    return self._denied(header, rewrite, hook, refusal)
                elif refusal and hook.required:
                    return Verdict(rewrite, refusal, hook.name)
                if hook.timeout or not hook.required:
                    spent_s = monotonic() - began
                    required_by += spent_s
                    optional_by += spent_s if hook.timeout else 0
            return self._denied(header, rewrite, *asking) if asking else Verdict(rewrite)
        finally:
            self.shadows_running += len(shadows)
            for link, seen in shadows:
                # Two turns of the loop, since the reply may itself need one to leave.
                self._loop.call_soon(self._loop.call_soon, self._shadow, link, header, seen, encode)

    def _denied(self, header: Header, rewrite: Rewrite, hook: Hook, denial: Denied) -> Verdict:
        if isinstance(denial, NeedsApproval) and not hook.point.may_ask:
            denial = Denied(getattr(denial, "code", "denied"), getattr(denial, "reason", ""))
        self._on_denial(header, hook, denial)
        return Verdict(rewrite, denial, hook.name)

    async def _step(
        self, link: _Link, header: Header, rewrite: Rewrite, encode: Encode, limit_s: float
    ) -> tuple[Rewrite, Denied | HookFailed | None]:
        run = self._start(link, header, rewrite.payload, limit_s)
        if not isinstance(run, Run):
            return rewrite, run
        if not run.finished:
            finished = self._loop.create_future()
            run.on_finish = lambda _: None if finished.done() else finished.set_result(None)
            try:
                await finished
            finally:
                link.invoker.abandon(run)
        return self._judge(link, header, run, rewrite, encode)

    def _shadow(self, link: _Link, header: Header, payload: Payload, encode: Encode) -> None:
        """Runs after the reply, on the payload as it was at the hook's place in the chain."""

        def judge(run: Run) -> None:
            self.shadows_running -= 1
            _, refusal = self._judge(link, header, run, Rewrite(payload, payload, {}, b""), encode)
            if isinstance(refusal, Denied):
                self._on_denial(header, link.hook, refusal)

        run = self._start(link, header, payload, link.hook.timeout or self._budget_s)
        if not isinstance(run, Run):
            self.shadows_running -= 1
        elif run.finished:
            judge(run)
        else:
            run.on_finish = judge

    def _start(self, link: _Link, header: Header, payload: Payload, limit_s: float) -> Run | HookFailed | None:
        """A run, or why there is none; None when the hook is not for this tool."""
        hook = link.hook
        try:
            if not hook.covers_tool(payload):
                return None
        except PayloadError as error:
            link.failures.write(header, error)
            self._record(hook, "error", 0.0)
            return HookFailed(hook.name)
        disabled = self._breaker.is_open((hook.name, header.org_id, header.session_id))
        if disabled or limit_s <= 0:
            self._record(hook, "skipped", 0.0)
            return HookFailed(hook.name, "disabled" if disabled else "timeout")
        event = hook.point.event(header, payload)
        event._ends = monotonic() + limit_s
        return link.invoker.start(event, limit_s)

    def _judge(
        self, link: _Link, header: Header, run: Run, rewrite: Rewrite, encode: Encode
    ) -> tuple[Rewrite, Denied | HookFailed | None]:
        hook, error = link.hook, run.error
        key = (hook.name, header.org_id, header.session_id)
        # The clock decides, since a hook that blocks the loop ends before any timer can fire.
        if run.timed_out or run.elapsed_s > run.timeout_s:
            if _overran_by_itself(run, hook.timeout or self._budget_s):
                self._breaker.failed(key)
            link.failures.write(header, None)
            self._record(hook, "timeout", run.elapsed_s)
            return rewrite, HookFailed(hook.name, "timeout")
        if error is None and run.value is not None:
            try:
                if hook.check:
                    raise PayloadError("a check may not rewrite, since the checks before it would not see the change")
                rewrite = rewrite.merged(hook.point, run.value, encode)
            except Exception as invalid:
                error = invalid
        if error is None:
            self._breaker.succeeded(key)
            self._record(hook, "ok", run.elapsed_s)
            return rewrite, None
        if denial := denial_in(error):
            self._breaker.succeeded(key)
            self._record(hook, "shadow_denied" if hook.shadow else "denied", run.elapsed_s)
            return rewrite, denial
        self._breaker.failed(key)
        link.failures.write(header, error)
        self._record(hook, "error", run.elapsed_s)
        return rewrite, HookFailed(hook.name)


def _link(hook: Hook, failures: FailureLog) -> _Link:
    slots = _TASKS_PER_HOOK if is_async(hook.function) else _THREADS_PER_HOOK
    return _Link(hook, Invoker(hook, slots, ready_threads=_READY_THREADS), failures)


def _overran_by_itself(run: Run, allowance_s: float) -> bool:
    """False when earlier hooks, the caller's deadline or a stalled loop left it too little time."""
    if not run.timed_out:
        return run.elapsed_s > allowance_s
    return run.timeout_s >= 0.8 * allowance_s and run.elapsed_s < run.timeout_s + allowance_s
