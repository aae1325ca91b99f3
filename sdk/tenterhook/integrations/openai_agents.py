"""Tenterhook for the OpenAI Agents SDK."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from agents import Agent, ItemHelpers, Model, RunConfig, Runner, RunResult, RunResultStreaming, RunState

from tenterhook._chat.build import Chat
from tenterhook._chat.responses import Conversation
from tenterhook._client.clients import AsyncClient, Client
from tenterhook.integrations._adapter import Adapter, Id, calling_session
from tenterhook.integrations._openai_agents.model import Router
from tenterhook.integrations._openai_agents.state import State, current
from tenterhook.integrations._openai_agents.tools import prepare

__all__ = ["TenterhookRunner"]


class TenterhookRunner:
    """Use it in place of `Runner`. It fires every point, for the agent and those that it hands off to or calls."""

    def __init__(
        self,
        client: Client | AsyncClient,
        *,
        org_id: Id,
        agent_id: Id,
        user_id: Id = "",
        models: Mapping[str, Model | str] | None = None,
    ) -> None:
        """An id may be a function of the run's `context=`. `models` are those that a hook may choose, by name."""
        self._adapter = Adapter(client, org_id, agent_id, user_id, models)

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        with self._governed(starting_agent, input, options):
            return await Runner.run(starting_agent, input, **options)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        with self._governed(starting_agent, input, options):
            return Runner.run_sync(starting_agent, input, **options)

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResultStreaming:
        with self._governed(starting_agent, input, options):  # Its task keeps the context that it was made in.
            return Runner.run_streamed(starting_agent, input, **options)

    @contextmanager
    def _governed(self, agent: Agent[Any], input: Any, options: dict[str, Any]) -> Iterator[None]:
        config, session, context = options.get("run_config") or {}, options.get("session"), options.get("context")
        config = RunConfig(**config) if isinstance(config, dict) else config
        prepare(agent)
        if isinstance(input, RunState):
            prepare(input._current_agent or agent)
            context = input._context.context if context is None and input._context else context
        thread = session.session_id if session is not None else options.get("conversation_id") or config.group_id
        state = State(self._adapter, self._adapter.points(context, thread or calling_session()))
        if isinstance(input, RunState):
            state.conversation = _conversation_of(input)
        router = Router(state, config, session)
        options["run_config"] = replace(config, model=router, call_model_input_filter=router.note_caller)
        token = current.set(state)
        try:
            yield
        finally:
            current.reset(token)


def _conversation_of(paused: RunState[Any, Any]) -> list[Chat]:
    made = [item.to_input_item() for item in paused._generated_items if item.type != "tool_approval_item"]
    return Conversation([*ItemHelpers.input_to_new_input_list(paused._original_input), *made]).chat
