"""The loop's public face: its settings, and one Turn at a time."""

import asyncio
import os
import threading
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from tenterhook._calls.points import Points, check_wire
from tenterhook._calls.session_start import SessionRules, start_session
from tenterhook._chat.build import Message
from tenterhook._chat.checks import user_message, whole_history
from tenterhook._client.clients import AsyncClient, Client
from tenterhook._loop.compaction import Compaction, compacted
from tenterhook._loop.events import TurnDone, TurnEnd, TurnEvent, TurnFailed, TurnInterrupted
from tenterhook._loop.history import History, Journal
from tenterhook._loop.inference import Model, Setup
from tenterhook._loop.scope import Scope
from tenterhook._loop.tools import Gate, Tool, call_function
from tenterhook._loop.turn import Turn
from tenterhook._model.failures import describe, log
from tenterhook._model.frozen import freeze
from tenterhook._model.names import normal_id
from tenterhook._operations.call import Coordinates, Operation
from tenterhook._operations.payloads import TurnData
from tenterhook._operations.runner import Runner
from tenterhook._registry.hook_set import HookSet
from tenterhook._registry.hooks import Hooks, hook_set_of
from tenterhook.errors import ConfigError, Denied, PayloadError

_clients: WeakKeyDictionary[Hooks, AsyncClient] = WeakKeyDictionary()
_making_a_client = threading.Lock()


class AgentLoop:
    """An agent loop for one conversation, in which every operation can be observed or refused.

    `model`, `system` and `tools` may be set at any time, and apply from the next Turn.

    Args:
        model: The model to call.
        hooks: Hooks to run in this process.
        client: A client to fire the points through. It must speak v1.
        system: The system prompt.
        tools: Typed functions, plain or async.
        context: Called once in each Turn, for text that ends each request and is never stored.
        models: By name, the models that a hook may choose. Any other name fails the Turn.
        gate: Called when a hook asks for the caller's approval. The tool runs only if it returns `True`.
        compaction: When to replace old messages with a summary.
        journal: A file that keeps the history, and from which a new loop resumes.
        history: Messages to start from, instead of a journal.
        max_steps: A Turn that needs more Steps fails.
        org_id: By default, `default`. Required with a service, or when a hook has `orgs=` or `agents=`.
        agent_id: By default, `agent`. Required whenever `org_id` is.
        session_id: By default, a new one.
        user_id: The `UserID` that hooks see.
    """

    def __init__(
        self,
        model: Model,
        *,
        hooks: Hooks | None = None,
        client: Client | AsyncClient | None = None,
        system: str = "",
        tools: Iterable[Callable[..., Any]] | None = (),
        context: Callable[[], str | Awaitable[str | None] | None] | None = None,
        models: Mapping[str, Model] | None = None,
        gate: Gate | None = None,
        compaction: Compaction | None = None,
        journal: str | os.PathLike[str] | None = None,
        history: Sequence[Message] = (),
        max_steps: int = 50,
        org_id: str | uuid.UUID | None = None,
        agent_id: str | uuid.UUID | None = None,
        session_id: str | uuid.UUID | None = None,
        user_id: str = "",
    ) -> None:
        _check_kinds(hooks=(hooks, Hooks), client=(client, Client | AsyncClient), compaction=(compaction, Compaction))
        _check_kinds(context=(context, Callable), gate=(gate, Callable), system=(system, str))
        _check_kinds(models=(models or None, Mapping), journal=(journal, str | os.PathLike))
        if not all(hasattr(each, "name") and hasattr(each, "stream") for each in [model, *(models or {}).values()]):
            raise ConfigError("a model has .name and .stream(request), as tenterhook.openai.OpenAIModel does")
        if type(max_steps) is not int or max_steps < 1:
            raise ConfigError(f"max_steps= must be a whole number, 1 or more, not {max_steps!r}")
        if journal is not None and history:
            raise ConfigError("give history= or journal=, not both: a journal has a history of its own")
        self.model, self.system, self.tools = model, system, tools
        self._models, self._context, self._gate = dict(models or {}), context, gate
        self._compaction, self._max_steps = compaction, max_steps

        # A client's own hooks may have operation guards, which only a loop can enforce.
        own = hook_set_of(hooks) if hooks else None
        sets = [each for each in dict.fromkeys([own, client._hook_set if client else None]) if each]
        runner = Runner([hook for each in sets for hook in each.operation_hooks], None)
        org_id, agent_id = _ids(sets, client, org_id, agent_id)

        file = None if journal is None else Journal(journal)
        self._history = History(file.read() if file else whole_history(history), file)
        resumed = file.session_id if file else None
        if resumed and session_id and normal_id(str(session_id)) != normal_id(resumed):
            raise ConfigError(f"{journal} is the journal of session {resumed!r}, not of {str(session_id)!r}")
        coordinates = Coordinates(resumed or str(session_id or uuid.uuid4()), str(uuid.uuid4()))
        points = Points(_clients_for(hooks, client), (org_id, agent_id, coordinates.session_id), user_id)
        self._scope = Scope(runner, points, coordinates, agent_id)
        self._rules: SessionRules | None = None
        self._one_at_a_time = asyncio.Lock()
        self._active: asyncio.Task[Any] | None = None

    @property
    def history(self) -> Sequence[Message]:
        """The committed messages, read-only."""
        return self._history.messages

    @property
    def session_id(self) -> str:
        return self._scope.coordinates.session_id

    @property
    def tools(self) -> Sequence[Callable[..., Any]]:
        return tuple(tool.function for tool in self._tools.values())

    @tools.setter
    def tools(self, functions: Iterable[Callable[..., Any]] | None) -> None:
        if functions and (isinstance(functions, str) or not isinstance(functions, Iterable)):
            kind = type(functions).__name__
            raise ConfigError(f"tools= takes a list of functions, as in tools=[search], not a {kind}")
        tools: dict[str, Tool] = {}
        for tool in map(Tool, functions or ()):
            if tools.setdefault(tool.name, tool) is not tool:
                raise ConfigError(f"two tools are named {tool.name!r}")
        self._tools = tools

    async def turn(self, message: str | Message, *, cause: str = "user") -> TurnEnd:
        """Runs a Turn to its end. Cancelling this interrupts the Turn."""
        async with aclosing(self._events(message, cause, shows_text=False)) as events:
            async for event in events:
                if isinstance(event, TurnEnd):
                    break
        return event  # type: ignore[return-value]

    async def stream(self, message: str | Message, *, cause: str = "user") -> AsyncGenerator[TurnEvent, None]:
        """A Turn's events as they happen. Closing it early interrupts the Turn."""
        async with aclosing(self._events(message, cause, shows_text=True)) as events:
            async for event in events:
                yield event

    async def _events(self, message: str | Message, cause: str, *, shows_text: bool) -> AsyncGenerator[TurnEvent, None]:
        events: asyncio.Queue[TurnEvent | None] = asyncio.Queue()
        asked = user_message(message)

        async def run() -> None:
            events.put_nowait(await self._run(asked, cause, events.put_nowait, shows_text))

        # In a task, so that a caller who is slow to read holds up neither this Turn nor the next.
        task = asyncio.create_task(run())
        task.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
                if isinstance(event, TurnEnd):
                    return
            task.result()  # It ended with no last event, so this raises why.
        finally:
            if task.cancel():
                await asyncio.wait([task])

    def interrupt(self) -> None:
        """Ends the running Turn, if there is one, with `TurnInterrupted`. Call it on the Turn's event loop."""
        if self._active:
            self._active.cancel()

    async def flush(self, timeout: float | None = None) -> bool:
        """Waits for the async points that have been fired. False if the time ran out first."""
        return await self._scope.points.flush(timeout)

    async def _run(
        self, message: Message, cause: str, on_event: Callable[[TurnEvent], object], shows_text: bool
    ) -> TurnEnd:
        scope = replace(self._scope.within(turn_id=str(uuid.uuid4())), cause=cause)
        turn = Turn(scope, self._history, message, self._gate, on_event, shows_text=shows_text)
        async with self._one_at_a_time:
            self._active = asyncio.current_task()
            try:
                specs = freeze([tool.spec for tool in self._tools.values()])
                setup = Setup(self.model, self._models, self.system, self._tools, specs)
                async with scope.start(Operation.TURN, TurnData(message)):
                    rules = await start_session(scope.points, self._rules, setup.model.name, setup.system, specs)
                    setup, self._rules = setup.under(rules), rules
                    earlier = await self._compacted(scope, setup)
                    await turn.run(setup, earlier, await self._tail(), self._max_steps)
            except asyncio.CancelledError:
                return TurnInterrupted(turn.committed)
            except Exception as error:
                scope.points.report(turn.stage, error)
                return TurnFailed(turn.committed, error)
            finally:
                self._active = None
        return TurnDone(turn.committed, turn.finish_reason)

    async def _tail(self) -> list[Message]:
        tail = self._context and await call_function(self._context)
        if not tail:
            return []
        if not (isinstance(tail, str) or (isinstance(tail, Mapping) and tail.get("role") == "user")):
            raise PayloadError(f"the context= function must return text or None, not a {type(tail).__name__}")
        return [user_message(tail)]

    async def _compacted(self, scope: Scope, setup: Setup) -> Sequence[Message]:
        if self._compaction and len(self.history) > self._compaction.over:
            try:
                return await compacted(scope, setup, self._compaction, self.history)
            except Exception as error:  # The Turn can go on with the history as it is.
                scope.points.report("compaction", error)
                if not isinstance(error, Denied):
                    log.warning("compaction failed in session %r: %s", self.session_id, describe(error))
        return self.history


def _check_kinds(**given: tuple[object, Any]) -> None:
    for name, (value, kind) in given.items():
        if value is not None and not isinstance(value, kind):
            raise ConfigError(f"{name}= cannot be a {type(value).__name__}")


def _ids(sets: list[HookSet], client: Client | AsyncClient | None, org_id: object, agent_id: object) -> tuple[str, str]:
    """With a made-up id, a hook that is narrowed to the real one would be passed by."""
    is_remote = client is not None and client._hook_set is None
    for name, given, option in (("org_id", org_id, "orgs"), ("agent_id", agent_id, "agents")):
        if given is None and (is_remote or any(getattr(hook, option) for each in sets for hook in each.hooks)):
            raise ConfigError(f"give the loop {name}=, since hooks may be narrowed with {option}=")
    return str("default" if org_id is None else org_id), str("agent" if agent_id is None else agent_id)


def _clients_for(hooks: Hooks | None, client: Client | AsyncClient | None) -> list[Client | AsyncClient]:
    """Those that a loop fires through: one for its own hooks, and then the one that it was given."""
    if client:
        check_wire(client, "AgentLoop")
    given, own = [client] if client else [], hooks and hook_set_of(hooks)
    if not (hooks and own and (own.hooks or own.lifespans)) or (client and client._hook_set is own):
        return given
    # One for all the loops on these hooks, so that lifespans open once and `concurrency=` means what it says.
    with _making_a_client:
        if hooks not in _clients:
            _clients[hooks] = AsyncClient(hooks)
        return [_clients[hooks], *given]
