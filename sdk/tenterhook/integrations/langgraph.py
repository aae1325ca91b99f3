"""Tenterhook for a LangGraph graph of one's own."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.runtime import Runtime

from tenterhook._calls.tool_call import ToolCall
from tenterhook._client.clients import AsyncClient, Client
from tenterhook.errors import ConfigError
from tenterhook.integrations._adapter import Adapter, Id
from tenterhook.integrations._langchain import tools as tool_calls
from tenterhook.integrations._langchain.model import call_model, check_models
from tenterhook.integrations._langchain.sync import awaited, finish

__all__ = ["TenterhookGraph"]


class TenterhookGraph:
    """Makes the model and the `ToolNode` of a graph, which between them fire every point."""

    def __init__(
        self,
        client: Client | AsyncClient,
        *,
        org_id: Id,
        agent_id: Id,
        user_id: Id = "",
        models: Mapping[str, BaseChatModel] | None = None,
        messages_key: str = "messages",
    ) -> None:
        """An id may be a function of the run's `context=`. `models` are those that a hook may choose, by name."""
        self._adapter, self._key = Adapter(client, org_id, agent_id, user_id, models), messages_key
        check_models(self._adapter)

    def model(
        self, model: BaseChatModel, tools: Sequence[Any] = (), **options: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Use it in a node, in place of `model.bind_tools(tools, **options)`."""
        if not isinstance(model, BaseChatModel):
            raise ConfigError(
                f"give model() the chat model and its tools apart, not a {type(model).__name__}: "
                "hooks could not see what is bound already"
            )

        async def call(given: LanguageModelInput, *, blocks: bool) -> AIMessage:
            async def send(chosen: Any, messages: list[Any], offered: list[Any]) -> Any:
                if offered:
                    bound = chosen.bind_tools(offered, **options)
                else:
                    bound = chosen.bind(**{name: options[name] for name in options.keys() - _ABOUT_TOOLS})
                return bound.invoke(messages) if blocks else await bound.ainvoke(messages)

            messages = model._convert_input(given).to_messages()
            return (await call_model(self._adapter, model, messages, tools, send, key=self._key, blocks=blocks))[0]

        async def call_async(given: LanguageModelInput) -> AIMessage:
            return await call(given, blocks=False)

        return RunnableLambda(lambda given: finish(call(given, blocks=True)), call_async, name="tenterhook")

    def tool_node(self, tools: Sequence[Any], **options: Any) -> ToolNode:
        """Use it in place of `ToolNode(tools, **options)`."""
        if options.keys() & {"wrap_tool_call", "awrap_tool_call", "messages_key"}:
            raise ConfigError("tool_node() takes no wrapper of its own, and messages_key= belongs on TenterhookGraph")
        return _ToolNode(self._adapter, tools, messages_key=self._key, **options)


_ABOUT_TOOLS = {"tool_choice", "parallel_tool_calls", "strict"}
_admitted: ContextVar[dict[int, ToolCall]] = ContextVar("tenterhook_admitted")


class _ToolNode(ToolNode):
    """It admits all of its calls before it runs any.

    Were each to pause by itself, a sibling that had finished would run again on resuming, and since interrupts are
    matched by order, one call could take the approval that was meant for another.
    """

    def __init__(self, adapter: Adapter, tools: Sequence[Any], **options: Any) -> None:
        super().__init__(tools, wrap_tool_call=self._wrap, awrap_tool_call=self._awrap, **options)
        self._adapter = adapter

    def _func(self, input: Any, config: RunnableConfig, runtime: Runtime) -> Any:
        token = _admitted.set(finish(self._admit(input, config, blocks=True)))
        try:
            return super()._func(input, config, runtime)
        finally:
            _admitted.reset(token)

    async def _afunc(self, input: Any, config: RunnableConfig, runtime: Runtime) -> Any:
        token = _admitted.set(await self._admit(input, config, blocks=False))
        try:
            return await super()._afunc(input, config, runtime)
        finally:
            _admitted.reset(token)

    async def _admit(self, input: Any, config: RunnableConfig, *, blocks: bool) -> dict[int, ToolCall]:
        asked, state = self._parse_input(input)[0], self._extract_state(input, config)
        calls = await tool_calls.admit(self._adapter, asked, state, key=self._messages_key, blocks=blocks)
        return dict(zip(map(id, asked), calls, strict=True))  # By identity, since models reuse the ids of calls.

    def _wrap(self, request: ToolCallRequest, handler: Callable[[Any], Any]) -> Any:
        return finish(self._awrap(request, awaited(handler)))

    async def _awrap(self, request: ToolCallRequest, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        return await tool_calls.execute(_admitted.get()[id(request.tool_call)], request, handler, self._messages_key)
