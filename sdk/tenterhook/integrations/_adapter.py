"""What every adapter does alike: its settings, the session of each run, and the start of each model call."""

import hashlib
import inspect
import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from tenterhook._calls.model_call import ModelCall
from tenterhook._calls.points import Points, check_wire, inside_tool
from tenterhook._calls.session_start import start_session
from tenterhook._chat.build import Chat
from tenterhook._chat.checks import check_message, check_tool
from tenterhook._chat.messages import text_of
from tenterhook._chat.tools import function_name
from tenterhook._client.clients import AsyncClient, Client
from tenterhook._model.failures import log
from tenterhook._model.names import MAX_ID_BYTES
from tenterhook.errors import ConfigError

Id = str | uuid.UUID | Callable[[Any], str | uuid.UUID]
"""An id, or a function that reads it from the context object of a run."""

_SESSIONS_KEPT = 10_000


class Adapter:
    def __init__(
        self, client: Client | AsyncClient, org_id: Id, agent_id: Id, user_id: Id, models: Mapping[str, Any] | None
    ) -> None:
        if not isinstance(client, Client | AsyncClient):
            raise ConfigError(f"an adapter takes a Client or an AsyncClient, not a {type(client).__name__}")
        check_wire(client, "an adapter")
        if client._hook_set and (guards := [hook for hook in client._hook_set.operation_hooks if hook.is_guard]):
            raise ConfigError(
                f"{guards[0].name!r} is an operation guard, which only an AgentLoop can enforce: use a point's hook"
            )
        self.client, self.models = client, dict(models or {})
        self._kept: OrderedDict[Hashable, Any] = OrderedDict()
        """The rules and the system prompts of the sessions most recently in use. For others, hooks are asked again."""
        self._lock = threading.Lock()
        self._ids = (org_id, agent_id, user_id)
        client.session(org_id="-" if callable(org_id) else org_id, agent_id="-" if callable(agent_id) else agent_id)

    def points(self, context: object, session_id: object, *, blocks: bool = False) -> Points:
        org_id, agent_id, user_id = (each(context) if callable(each) else each for each in self._ids)
        if outer := inside_tool.get():
            outer.sub_agents += 1
        named = _fitting_id(str(uuid.uuid4() if session_id is None else session_id))
        return Points([self.client], (org_id, agent_id, named), str(user_id or ""), blocks=blocks)

    async def admit(self, call: "AdaptedCall", agent_name: object) -> None:
        """Agents that share an adapter and a session each have a start of their own, by name."""
        model_name, messages, tools = call.model_name, call.messages, call.tools
        has_system = bool(messages) and messages[0]["role"] == "system"
        system, key = text_of(messages[0]) if has_system else "", (call.points.ids, agent_name)
        rules = await start_session(call.points, self._kept.get(key), model_name, system, tools)
        self._keep(key, rules)
        if rules.system:
            prompt = [{"role": "system", "content": rules.system[1]}] if rules.system[1] else []
            call.messages = prompt + messages[has_system:]
        call.model_name, call.tools = rules.model or model_name, rules.tools(tools)
        await call.ask(rules.is_withheld)
        if call.model_name != model_name:
            if call.model_name not in self.models:
                raise ConfigError(f"a hook chose the model {call.model_name[:100]!r}, which is not in models=")
            call.model = self.models[call.model_name]
        if call.messages is not messages:
            own = set(map(id, messages))
            for message in (each for each in call.messages if id(each) not in own):
                check_message(message)
        for tool in call.tools if call.tools is not tools else ():
            check_tool(tool)
        offered = set(map(function_name, call.tools))
        call.removed = [name for tool in tools if (name := function_name(tool)) and name not in offered]
        has_system = bool(call.conversation) and call.conversation[0]["role"] == "system"
        self._keep(_thread_of(call.points, call.conversation[has_system:]), call.conversation[:has_system])
        call.begin()

    def with_system_prompt(self, points: Points, messages: list[Chat]) -> list[Chat]:
        """For a framework that shows its tools a thread without the prompt that the model had."""
        return [*self._kept.get(_thread_of(points, messages), ()), *messages]

    def _keep(self, key: Hashable, rules: Any) -> None:
        with self._lock:
            self._kept[key] = rules
            self._kept.move_to_end(key)
            if len(self._kept) > 2 * _SESSIONS_KEPT:
                self._kept.popitem(last=False)


class AdaptedCall(ModelCall):
    model: Any = None
    """From `models=`, if a hook chose another."""
    removed: Sequence[str] = ()
    """The tools that hooks took away, which must not run even if the model names them."""


def calling_session() -> str | None:
    points = inside_tool.get()
    return points.ids[2] if points else None


@cache
def warn_of_sub_agent(tool_name: str, adapter: str) -> None:
    log.warning("the tool %r seems to run a model or an agent that no hook sees: give that %s too", tool_name, adapter)


def refers_to(function: Any, test: Callable[[object], bool]) -> bool:
    """Whether it names such a value. Not every framework tells a run that a tool has started another."""
    function = inspect.unwrap(getattr(function, "__func__", function))
    if not inspect.isfunction(function):
        return False
    with suppress(ValueError):  # A name that is not bound yet.
        names = inspect.getclosurevars(function)
        return any(map(test, [*names.nonlocals.values(), *names.globals.values()]))
    return False


def _thread_of(points: Points, messages: list[Chat]) -> Hashable:
    """The agents of one session begin with different messages."""
    return "thread", points.ids, hash(repr(messages[:1]))


def _fitting_id(thread_id: str) -> str:
    """A framework's own id may be longer than a session's can be. Its digest is the same in every process."""
    data = thread_id.encode(errors="surrogatepass")
    return thread_id if len(data) <= MAX_ID_BYTES else f"sha256:{hashlib.sha256(data).hexdigest()}"
