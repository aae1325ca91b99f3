"""Firing the points of one request, at this front end's own hooks."""

import asyncio
from collections.abc import Mapping
from time import monotonic
from typing import Any, NamedTuple

from tenterhook import Denied, NeedsApproval
from tenterhook.host import MSGPACK, POINTS, Header, HookSet, Points, Work, freeze, masked, text_of, tracing
from tenterhook_service.frontend.front_end import FrontEnd
from tenterhook_service.frontend.incoming import Incoming

_MAX_COVERAGES = 4096
_APPROVAL_POLL_S = 0.25
_MAY_HOLD_RESTORED = ("Arguments", "Result", "Error", "Message")
_BLOCKING = frozenset(name for name, point in POINTS.items() if point.blocking)


class Coverage(NamedTuple):
    """The hooks that are in force for one org and agent."""

    generation: object
    """Changes at a reload, so that nothing which earlier hooks decided is used again."""
    watched: frozenset[str]
    """The points that have a hook of any kind."""
    enforced: frozenset[str]
    streams_replies: bool
    needs_conversation: str
    """The name of a hook that cannot judge a part of a conversation, if there is one."""


class Coverages:
    def __init__(self) -> None:
        self._hook_set, self._generation = HookSet(), object()
        self._known: dict[tuple[str, str], Coverage] = {}

    def of(self, hook_set: HookSet, org_id: str, agent_id: str) -> Coverage:
        if hook_set is not self._hook_set:
            self._hook_set, self._generation, self._known = hook_set, object(), {}
        if (coverage := self._known.get((org_id, agent_id))) is None:
            if len(self._known) >= _MAX_COVERAGES:
                self._known.clear()
            caller = Header("", 0.0, "", org_id, agent_id, "")
            hooks = [each for hook in (*hook_set.blocking, *hook_set.queued) if (each := hook.applied_to(caller))]
            watched = frozenset(hook.point.name for hook in hooks)
            coverage = self._known[org_id, agent_id] = Coverage(
                self._generation,
                watched | _BLOCKING if "on_verdict" in watched else watched,
                frozenset(hook_set.enforcing(org_id, agent_id)),
                hook_set.streams_replies(org_id, agent_id),
                next((hook.name for hook in hooks if hook.needs_whole_conversation and not hook.shadow), ""),
            )
        return coverage


class GatewayPoints(Points):
    """A point that has no hook is not fired."""

    def __init__(self, front_end: FrontEnd, coverage: Coverage, ids: tuple[str, str, str], work: Work) -> None:
        super().__init__((), ids, "")
        self.coverage, self.work = coverage, work
        self.omits_messages = False
        """Whether the provider holds a part of the conversation."""
        self.event_id: str | None = ""
        """For the events that are emitted now. Empty gives each a new one, and None emits nothing."""
        self._front_end = front_end
        self._restored: dict[str, str] = {}
        """What an earlier request put back in the calls whose results this one brings.

        A `ToolCall` masks only what it restored itself, and those calls were made by another.
        """

    async def enforces(self, point: str) -> bool:
        return point in self.coverage.enforced

    async def streams_replies(self) -> bool:
        return self.coverage.streams_replies

    async def settled(self, text: str, fields: dict[str, Any]) -> str | None:
        so_far = {"role": "assistant", "content": text}
        got = await self.fire("on_llm_response", {**fields, "Message": so_far, "Partial": True})
        return text_of(got["Message"]) if got.get("Settled") is True else None

    async def fire(self, point: str, payload: dict[str, Any]) -> dict[str, Any]:
        if point not in self.coverage.watched:
            return payload
        fields = dict(payload)
        if self.omits_messages and point != "pre_llm_call":  # A policy must not take a part for the whole.
            fields.pop("Messages", None)
        began, code = monotonic(), "CANCELLED"
        try:
            rewrite, refusal, _ = await self._front_end.fire_decoded(self._event(point), freeze(fields), self.work)
            code = "OK" if refusal is None else "DENIED" if isinstance(refusal, Denied) else "HOOK_FAILED"
        finally:
            self._front_end.call_metrics.observe("Gateway", point, code, monotonic() - began)
        changed = {**payload, **rewrite.changes}
        if point == "on_tool_result":  # Also if it is withheld, since its call is still audited.
            self._restored |= changed.get("Restored") or {}
        if isinstance(refusal, NeedsApproval):
            refusal.payload = changed
        if refusal:
            raise refusal
        return changed

    def approval_deadline(self) -> float:
        return monotonic() + self._front_end.approval_wait_s

    async def is_decided(self, approval_id: str, ends: float) -> bool:
        """Waits until it is, or until `ends`."""
        while (left_s := ends - monotonic()) > 0:
            await asyncio.sleep(min(left_s, _APPROVAL_POLL_S))
            if not await self._front_end.awaits_operator(self.ids[0], approval_id):
                return True
        return False

    def emit(self, point: str, payload: Mapping[str, Any]) -> None:
        if point in self.coverage.watched and self.event_id is not None:
            event_id = f"{self.event_id}-{point}" if self.event_id else self._front_end.new_id()
            hidden = {name: masked(payload[name], self._restored) for name in _MAY_HOLD_RESTORED if name in payload}
            self._front_end.emit_later(self._event(point)._replace(id=event_id), {**payload, **hidden})

    def watches(self, point: str) -> bool:
        return point in self.coverage.watched

    def _event(self, point: str) -> Incoming:
        return Incoming("", point, *self.ids, MSGPACK, b"", **(tracing.current() or {}))
