"""The Steps of one Turn, and what of them is committed."""

import asyncio
import uuid
from collections.abc import Callable, Sequence

from tenterhook._chat.build import Message
from tenterhook._chat.messages import calls_in
from tenterhook._chat.tools import function_name
from tenterhook._loop.events import StepDone, TurnEvent
from tenterhook._loop.history import History
from tenterhook._loop.inference import Setup, infer
from tenterhook._loop.scope import Scope
from tenterhook._loop.tools import Gate, result_of
from tenterhook._model.frozen import FrozenList
from tenterhook._operations.call import Operation
from tenterhook._operations.payloads import Request, StepData
from tenterhook.errors import TenterhookError


class Turn:
    def __init__(
        self,
        scope: Scope,
        history: History,
        message: Message,
        gate: Gate | None,
        on_event: Callable[[TurnEvent], object],
        *,
        shows_text: bool,
    ) -> None:
        self._on_text = on_event if shows_text else None
        self._scope, self._history, self._gate, self._on_event = scope, history, gate, on_event
        self._staged = [message]
        self._sound: int | None = None
        """How many staged messages may be committed; None until a request has passed the guards."""
        self.committed: Sequence[Message] = FrozenList()
        self.finish_reason = ""
        self.stage = "turn"
        """For `on_error`."""

    async def run(self, setup: Setup, earlier: Sequence[Message], tail: Sequence[Message], max_steps: int) -> None:
        """`earlier` is the history, or a compaction of it, which is staged like any message that no guard has seen."""
        try:
            for index in range(max_steps):
                step = await self._step(setup, index, FrozenList([*earlier, *self._staged, *tail]))
                self._staged += step
                self._sound = len(self._staged)  # Its tools have run, whatever the hooks make of the next request.
                self._on_event(StepDone(index, step))
                if len(step) == 1:
                    return
            raise TenterhookError(f"the model was still calling tools after max_steps={max_steps}")
        finally:
            await self._commit(earlier)

    async def _step(self, setup: Setup, index: int, messages: Sequence[Message]) -> Sequence[Message]:
        scope = self._scope.within(step_id=str(uuid.uuid4()))
        async with scope.start(Operation.STEP, StepData(index)):
            self.stage = "llm_call"
            request = Request(setup.model.name, setup.system, messages, setup.specs)
            sent, reply, self.finish_reason = await infer(scope, setup, request, index, self._admitted, self._on_text)
            self.stage = "turn"
            offered = {name: setup.tools.get(name) for name in map(function_name, sent.tools) if name}
            conversation = [*request.chat_messages(), reply]
            async with asyncio.TaskGroup() as group:
                results = [
                    group.create_task(result_of(scope, asked, conversation, offered.get(asked.name), self._gate, index))
                    for asked in calls_in(reply)
                ]
            return FrozenList([reply, *(each.result() for each in results)])

    def _admitted(self) -> None:
        self._sound = self._sound or 0

    async def _commit(self, earlier: Sequence[Message]) -> None:
        if self._sound is None:
            return
        before, sound = self._history.messages, FrozenList(self._staged[: self._sound])
        try:
            if earlier is not before:
                await self._history.commit(self._scope, "replace", [*earlier, *sound])
            elif sound:
                await self._history.commit(self._scope, "append", sound)
        except Exception:
            self.stage = "journal"
            raise
        finally:
            if self._history.messages is not before:
                self.committed = sound
