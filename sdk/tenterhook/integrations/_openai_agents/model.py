"""The one model of a run, which passes each request through the hooks to the model of the agent that made it."""

import inspect
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from agents import Model, ModelResponse, RunConfig
from agents.models import get_default_model
from agents.run_internal.turn_preparation import get_model, get_model_settings

from tenterhook._calls.points import inside_tool
from tenterhook._chat import responses
from tenterhook._chat.messages import role_of
from tenterhook._chat.turns import kept_after_denial
from tenterhook._chat.usage import tokens_in
from tenterhook.errors import ConfigError, Denied
from tenterhook.integrations._openai_agents.holding import Held
from tenterhook.integrations._openai_agents.request import Request
from tenterhook.integrations._openai_agents.state import State
from tenterhook.integrations._openai_agents.tools import is_prepared

_SIGNATURE = inspect.signature(Model.get_response)
_caller: ContextVar[tuple[Any, Model]] = ContextVar("tenterhook_caller")


class Router(Model):
    """As `RunConfig.model`, it comes before every agent's own, and sub-agents inherit it."""

    def __init__(self, state: State, config: RunConfig, session: Any) -> None:
        self._state, self._config, self._session = state, config, session
        self._used: dict[int, Model] = {}
        self._outside = inside_tool.get()

    async def note_caller(self, data: Any) -> Any:
        """As `call_model_input_filter`, it runs just before each request, and unlike a model is told whose it is."""
        if not is_prepared(data.agent):
            raise ConfigError(f"{data.agent.name!r} joined the run in a way that leaves its tools without hooks")
        _caller.set((data.agent, get_model(data.agent, self._config)))
        own = self._config.call_model_input_filter
        filtered = own(data) if own else data.model_data
        return await filtered if inspect.isawaitable(filtered) else filtered

    async def get_response(self, *arguments: Any, **named: Any) -> ModelResponse:
        async with self._admitted(arguments, named) as (request, model):
            response = await model.get_response(**request.arguments)
            response.output = await request.screen(response.output, response.usage)
            return response

    async def stream_response(self, *arguments: Any, **named: Any) -> AsyncIterator[Any]:
        async with self._admitted(arguments, named) as (request, model), AsyncExitStack() as stack:
            stream: Any = model.stream_response(**request.arguments)
            if hasattr(stream, "aclose"):
                stack.push_async_callback(stream.aclose)
            held = Held(request.call.release)
            done: list[Any] = []
            async for event in stream:
                if isinstance(delta := getattr(event, "delta", None), str):
                    request.call.streamed.append(delta)
                if event.type in ("response.incomplete", "response.failed"):
                    request.call.tokens = tokens_in(event.response.usage)
                if event.type == "response.output_item.done":
                    done.append(event.item)
                if event.type == "response.completed":
                    output = event.response.output or done
                    if (passed := await request.screen(output, event.response.usage)) is not output:
                        event = _with_output(event, passed)
                    for each in held.rest(event, is_rewritten=passed is not output):
                        yield each
                elif not request.call.is_held or event.type in ("error", "response.error"):
                    yield event
                elif event.type in ("response.incomplete", "response.failed"):
                    yield _with_output(event, [])
                else:
                    for each in await held.add(event):
                        yield each

    def get_retry_advice(self, request: Any) -> Any:
        return _caller.get()[1].get_retry_advice(request)

    def _supports_default_prompt_cache_key(self) -> bool:
        supports = getattr(_caller.get()[1], "_supports_default_prompt_cache_key", None)
        return bool(supports and supports())

    async def _cleanup_on_run_end(self, owner: object) -> None:
        for model in list(self._used.values()):
            await model._cleanup_on_run_end(owner)

    @asynccontextmanager
    async def _admitted(self, arguments: Any, named: Any) -> AsyncIterator[tuple[Request, Model]]:
        (agent, model), config = _caller.get(), self._config
        given = dict(_SIGNATURE.bind(self, *arguments, **named).arguments)
        del given["self"]
        request = Request(self._state, _name_of(config.model or agent.model), given)
        try:
            await request.admit(agent.name)
            if request.call.model is not None:
                config = replace(config, model=request.call.model)
                model = get_model(agent, config)
            if agent._uses_implicit_model_settings():  # They depend on the model, and the SDK saw only this one.
                has_tools, settings = bool(given["tools"] or given["handoffs"]), given["model_settings"]
                defaults = get_model_settings(agent, config, model, prompt=given["prompt"], has_tools=has_tools)
                given["model_settings"] = replace(defaults.resolve(settings), tool_choice=settings.tool_choice)
            self._used[id(model)] = model
            yield request, model
        except Denied:
            if self._session is not None and inside_tool.get() is self._outside:  # Not for a sub-agent's denial.
                await self._forget_denied()
            raise
        except BaseException as error:
            request.call.abandon(error)
            self._state.points.report("llm_call", error)
            raise
        finally:
            request.call.abandon()

    async def _forget_denied(self) -> None:
        """Takes the user's denied message out of the session, so that the next turn is not denied for it too."""
        groups = responses.Conversation(await self._session.get_items()).groups
        keep = kept_after_denial([role_of(group[0]) for group in groups])
        for _ in range(sum(map(len, groups[keep:]))):
            await self._session.pop_item()


def _with_output(event: Any, output: list[Any]) -> Any:
    return event.model_copy(update={"response": event.response.model_copy(update={"output": output})})


def _name_of(model: Model | str | None) -> str:
    if model is None or isinstance(model, str):
        return model or get_default_model()
    name = getattr(model, "model", None)
    return name if isinstance(name, str) else type(model).__name__
