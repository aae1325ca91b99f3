"""Tenterhook for LangChain's `create_agent`."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import SystemMessage

from tenterhook._client.clients import AsyncClient, Client
from tenterhook.errors import ConfigError
from tenterhook.integrations._adapter import Adapter, Id
from tenterhook.integrations._langchain import tools
from tenterhook.integrations._langchain.holding import Replay, listeners
from tenterhook.integrations._langchain.model import call_model, check_models
from tenterhook.integrations._langchain.sync import awaited, finish

__all__ = ["TenterhookMiddleware"]

_KEY = "messages"
_OTHER_MIDDLEWARE = ("inner_handler", "call_inner")
"""What `create_agent` calls a handler that leads to more middleware, rather than to the model or the tool."""


class TenterhookMiddleware(AgentMiddleware[Any, Any, Any]):
    """Fires every point for an agent. Put it last in `middleware=`, so that hooks see what is really sent and run."""

    def __init__(
        self,
        client: Client | AsyncClient,
        *,
        org_id: Id,
        agent_id: Id,
        user_id: Id = "",
        models: Mapping[str, BaseChatModel] | None = None,
    ) -> None:
        """An id may be a function of the run's `context=`. `models` are those that a hook may choose, by name."""
        self._adapter = Adapter(client, org_id, agent_id, user_id, models)
        check_models(self._adapter)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> Any:
        return finish(self._call_model(request, awaited(_innermost(handler)), blocks=True))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Awaitable[Any]]) -> Any:
        return await self._call_model(request, _innermost(handler), blocks=False)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[Any], Any]) -> Any:
        return finish(self._call_tool(request, awaited(_innermost(handler)), blocks=True))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        return await self._call_tool(request, _innermost(handler), blocks=False)

    async def _call_model(
        self, request: ModelRequest[Any], handler: Callable[[Any], Awaitable[Any]], *, blocks: bool
    ) -> ModelResponse[Any]:
        response: ModelResponse[Any] = ModelResponse([])

        async def send(model: Any, messages: list[Any], offered: list[Any]) -> Any:
            nonlocal response
            system = messages[0] if messages and isinstance(messages[0], SystemMessage) else None
            rest = messages[1:] if system else messages
            response = await handler(request.override(model=model, system_message=system, messages=rest, tools=offered))
            return response.result[0]

        whole: list[Any] = [request.system_message, *request.messages] if request.system_message else request.messages
        reply, is_rewritten = await call_model(
            self._adapter, request.model, whole, request.tools, send, key=_KEY, blocks=blocks
        )
        if is_rewritten and request.response_format is not None:
            # The structured response was parsed from the original, so the agent parses the rewrite in the same way.
            is_native = response.structured_response is not None and len(response.result) == 1
            replay = Replay(reply=reply, cache=False, profile={"structured_output": is_native})
            with listeners(streams=None):
                return await handler(request.override(model=replay))  # type: ignore[no-any-return]
        return ModelResponse([reply, *response.result[1:]], response.structured_response)

    async def _call_tool(
        self, request: ToolCallRequest, handler: Callable[[Any], Awaitable[Any]], *, blocks: bool
    ) -> Any:
        [call] = await tools.admit(self._adapter, [request.tool_call], request.state, key=_KEY, blocks=blocks)
        return await tools.execute(call, request, handler, _KEY)


def _innermost(handler: Callable[[Any], Any]) -> Callable[[Any], Any]:
    if getattr(handler, "__name__", "") in _OTHER_MIDDLEWARE:
        raise ConfigError(
            "put TenterhookMiddleware last in middleware=: one after it could change a call that the hooks have passed"
        )
    return handler
