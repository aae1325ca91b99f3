"""What a front end does with an event, whichever wire it came by: run its hooks, or queue it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from grpc import StatusCode
from prometheus_client import CollectorRegistry, Gauge

from tenterhook import Hooks
from tenterhook._engine.before_storage import INLINE_BYTES, BeforeStorage
from tenterhook._engine.chain import Chain, Verdict
from tenterhook._engine.rewrite import Encode
from tenterhook._model import tracing
from tenterhook._model.events import Header
from tenterhook._model.failures import log
from tenterhook._model.names import event_ids
from tenterhook._model.payload import Payload
from tenterhook._model.points import POINTS
from tenterhook._registry.hook import Hook
from tenterhook._wire.documents import write_msgpack
from tenterhook._wire.encodings import MSGPACK
from tenterhook._wire.status import Refused, denial_payload
from tenterhook.errors import Denied, HookFailed, PayloadError
from tenterhook_service.config.settings import Settings
from tenterhook_service.frontend.denials import Denials
from tenterhook_workers.fleet.breakers import SharedBreaker
from tenterhook_workers.fleet.metrics import HookMetrics, QueueMetrics
from tenterhook_workers.fleet.publisher import Publisher, describe_hooks
from tenterhook_workers.queue.envelope import Envelope
from tenterhook_workers.queue.producer import Producer
from tenterhook_workers.queue.store import Store

_CLOSE_S = 1.0


class FrontEnd:
    def __init__(self, hooks: Hooks, store: Store, settings: Settings, registry: CollectorRegistry) -> None:
        self.breaker = SharedBreaker(store)
        queue_metrics = QueueMetrics(registry)
        self.producer = Producer(store, settings.bound, queue_metrics, settings.min_replicas)
        self._denials = Denials(self.producer, queue_metrics)
        self.new_id = event_ids().__next__
        self._activity = queue_metrics.activity
        self._budget_s = settings.budget_ms / 1000
        self._hook_metrics = hook_metrics = HookMetrics(registry, ())
        self.publisher = Publisher(store, hook_metrics, self._describe, self._activity)
        self._chain = Chain(
            Hooks(), budget_s=self._budget_s, breaker=self.breaker, record=hook_metrics.record, on_denial=self._report
        )
        breakers = Gauge("tenterhook_open_breakers", "Hooks disabled for a session.", registry=registry)
        breakers.set_function(self.breaker.count_open)
        self._rewriters = ThreadPoolExecutor(2, "before storage")
        self.adopt(hooks)

    def adopt(self, hooks: Hooks) -> None:
        """All at once: it never yields to a call."""
        run_here = [*hooks._of_kind(blocking=True), *hooks._before_storage()]
        self._hook_metrics.track(run_here)
        self._chain.adopt(hooks)
        self._before_storage = BeforeStorage(hooks, self._hook_metrics.record)
        self.enforcing = hooks._enforcing
        self._hooks_at = {point: hooks._at(point) for point in POINTS}
        self._described = describe_hooks(run_here, self._budget_s)
        self._revision = hooks._policy_revision or ""

    def retire(self, hooks: list[Hook]) -> None:
        self._chain.retire(hooks)

    async def fire(self, header: Header, payload: Payload, encode: Encode, arrived: float, deadline: float) -> Verdict:
        self._activity.count("calls", header.org_id)
        return await self._chain.run(header, payload, encode, arrived, deadline)

    async def envelope(self, header: Header, encoding: str, payload: bytes) -> Envelope:
        """Raises `Refused` if it should be rewritten before storage and cannot be."""
        if self._before_storage:
            encoding, payload = await self._rewritten(header, encoding, payload)
        return self._addressed(header, encoding, payload)

    async def _rewritten(self, header: Header, encoding: str, payload: bytes) -> tuple[str, bytes]:
        rewrite = partial(self._before_storage.apply, header, encoding, payload)
        try:
            if len(payload) > INLINE_BYTES:
                return await asyncio.get_running_loop().run_in_executor(self._rewriters, rewrite)
            return rewrite()
        except HookFailed as failure:
            raise Refused(StatusCode.FAILED_PRECONDITION, f"{failure}, so the event was not stored") from None
        except PayloadError as error:
            raise Refused(StatusCode.INVALID_ARGUMENT, str(error)) from None

    def _addressed(self, header: Header, encoding: str, payload: bytes) -> Envelope:
        hooks = self._hooks_at[header.point]
        owed = [hook.name for hook in hooks if hook.covers(header)] if hooks else None
        return Envelope(header.id, *header[2:], owed, tracing.current(), encoding, payload)

    async def close(self) -> None:
        self._chain.close()
        self._rewriters.shutdown(wait=False, cancel_futures=True)
        if lost := await self._denials.close(_CLOSE_S):
            log.warning("%d on_denial event(s) are lost: Redis did not take them before this front end stopped", lost)

    def _describe(self) -> dict[str, Any]:
        return {
            "kind": "front end",
            "revision": self._revision,
            "hooks": self._described,
            "open_breakers": self.breaker.count_open(),
        }

    def _report(self, denied: Header, hook: Hook, denial: Denied) -> None:
        header = denied._replace(id=self.new_id(), point="on_denial")
        fields = denial_payload(denied.point, hook, denial, self._revision)
        payload = self._before_storage.apply_to_denial(header, fields)
        self._activity.deny(denied, fields | {"Code": payload.get("Code", ""), "Reason": payload.get("Reason", "")})
        if any(each.covers(denied) for each in self._hooks_at["on_denial"]):
            self._denials.add(self._addressed(header, MSGPACK, write_msgpack(payload)))
