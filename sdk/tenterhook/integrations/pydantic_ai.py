"""Tenterhook for Pydantic AI."""

import json
from collections.abc import Mapping
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any, Self

from pydantic_ai import Agent, RunContext, exceptions
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import ModelResponse, ToolCallPart, ToolReturnPart
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters, infer_model

from tenterhook._calls.points import Points
from tenterhook._calls.tool_call import ToolCall
from tenterhook._chat.build import Chat
from tenterhook._chat.turns import steps_in
from tenterhook._chat.usage import tokens_in
from tenterhook._client.clients import AsyncClient, Client
from tenterhook.errors import ConfigError
from tenterhook.integrations._adapter import AdaptedCall, Adapter, Id, calling_session, refers_to, warn_of_sub_agent
from tenterhook.integrations._pydantic_ai import messages
from tenterhook.integrations._pydantic_ai.holding import HeldModel

__all__ = ["TenterhookCapability"]

_SHOWN = "tenterhook_shown"
"""In a reply's `metadata`, so that it lasts in a stored history: by position, the calls put to a person."""


class TenterhookCapability(AbstractCapability[Any]):
    """Fires every point for an agent: `Agent(…, capabilities=[TenterhookCapability(client, …)])`."""

    # These belong to the copy that `for_run` makes.
    _points: Points
    _request: AdaptedCall | None = None
    _calls: dict[int, tuple[ToolCallPart, ToolCall]]
    _stage = "turn"
    _reported: BaseException | None = None

    def __init__(
        self,
        client: Client | AsyncClient,
        *,
        org_id: Id,
        agent_id: Id,
        user_id: Id = "",
        models: Mapping[str, Model | str] | None = None,
    ) -> None:
        """An id may be a function of the run's `deps`. `models` are those that a hook may choose, by name."""
        self._adapter = Adapter(client, org_id, agent_id, user_id, models)

    @classmethod
    def get_serialization_name(cls) -> None:
        """A client cannot be written in an agent's spec."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        own = copy(self)
        own._points, own._calls = self._adapter.points(ctx.deps, calling_session() or ctx.conversation_id), {}
        return own

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Unlike `before_model_request`, this runs for each attempt, and before compaction and token counting."""
        self._stage, parameters = "llm_call", request_context.model_request_parameters
        conversation, specs = messages.Conversation(request_context.messages, parameters), messages.specs_of(parameters)
        # A tool can add a message in the user's role, which must not start the count again.
        step = max(steps_in(conversation.chat), ctx.run_step - 1)
        model_name = request_context.model.model_name
        self._request = call = AdaptedCall(self._points, model_name, conversation.chat, specs, step)
        await self._adapter.admit(call, ctx.agent and ctx.agent.name)
        changed = copy(request_context)
        if call.messages is not conversation.chat:
            changed.messages, instructions = conversation.rewritten(call.messages)
            parameters = replace(parameters, instruction_parts=instructions)
        if call.tools is not specs:
            parameters = messages.with_tools(parameters, specs, call.tools)
        if call.model is not None:
            changed.model, changed.model_id = infer_model(call.model), None
        changed.model_request_parameters = parameters
        return changed

    def get_wrapper_model(self, model: Model) -> Model | None:
        return HeldModel(model, self._request, self._screen) if self._request and self._request.is_held else None

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        if self._request and not self._request.was_screened:
            response = await self._screen(response)
        self._stage = "turn"
        return response

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> Any:
        try:
            return await handler()
        except BaseException as error:
            if self._request:
                self._request.abandon(error)
            raise
        finally:
            if self._request:
                self._request.abandon()

    async def on_model_request_error(self, ctx: RunContext[Any], *, request_context: Any, error: Exception) -> Any:
        if self._request:
            self._request.abandon(error)
        raise error

    async def on_run_error(self, ctx: RunContext[Any], *, error: BaseException) -> Any:
        if error is not self._reported and hasattr(self, "_points"):
            self._points.report(self._stage, error)
        raise error

    async def wrap_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        """Here, so that rewritten arguments are validated too."""
        request, conversation = self._request, self._replied(ctx)
        tool_call = ToolCall(self._points, call.tool_name, call.tool_call_id, conversation)
        step = request.step if request else max(0, steps_in(conversation) - 1)
        await tool_call.admit(args, step, is_offered=not (request and call.tool_name in request.removed))
        place = _place_of(call, reply := _last_reply(ctx))
        shown = (reply.metadata or {}).get(_SHOWN, {})
        if ctx.tool_call_approved:
            if place is None:  # The person gave arguments of their own.
                tool_call.hold_to(call.args_as_dict())
            elif place in shown:
                tool_call.hold_to(shown[place])
        elif tool_call.asks and tool_def.kind == "external":
            tool_call.refuse(tool_call.asks)
        if tool_call.refusal is not None:  # With `ModelRetry`, a second denial would end the run.
            raise exceptions.ToolFailed(tool_call.refusal)
        if place and not ctx.tool_call_approved and (tool_call.asks or tool_def.kind == "unapproved"):
            reply.metadata = {**(reply.metadata or {}), _SHOWN: {**shown, place: deepcopy(tool_call.arguments)}}
        # As text, which is validated by JSON's rules, as the model's own arguments are.
        validated = await handler(json.dumps(tool_call.arguments) if tool_call.is_rewritten else args)
        if (asks := tool_call.asks) and not ctx.tool_call_approved:
            raise exceptions.ApprovalRequired({"code": asks.code, "reason": asks.reason, "args": tool_call.arguments})
        self._calls[id(call)] = call, tool_call  # By identity, since models reuse the ids of calls.
        return validated

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        if id(call) not in self._calls:
            raise ConfigError(f"another capability skipped the validation of {call.tool_name!r}, and so its hooks")
        _, tool_call = self._calls[id(call)]
        sub_agents, requests = self._points.sub_agents, ctx.usage.requests
        try:
            with tool_call.running():
                returned = await handler(args)
            if self._points.sub_agents == sub_agents and (ctx.usage.requests > requests or _has_agent(call, ctx)):
                warn_of_sub_agent(call.tool_name, "a TenterhookCapability")
        except (exceptions.ApprovalRequired, exceptions.CallDeferred):
            raise
        except exceptions.SkipToolExecution as skipped:
            returned = skipped.result
        except (exceptions.ToolRetryError, exceptions.ToolFailedError) as error:
            if replacement := await tool_call.screen(str(error), error.__cause__ or error):
                if isinstance(error, exceptions.ToolRetryError) and isinstance(error.tool_retry, ToolReturnPart):
                    raise exceptions.ToolRetryError(replace(error.tool_retry, content=replacement.content)) from None
                raise exceptions.ToolFailed(replacement.content) from None
            raise
        except Exception as error:
            if replacement := await tool_call.screen_error(error):
                raise exceptions.ToolFailed(replacement.content) from None
            self._reported = error
            raise
        replacement = await tool_call.screen(messages.result_of(returned))
        if replacement and replacement.withheld_by:
            raise exceptions.ToolFailed(replacement.content)
        return messages.with_result(returned, replacement.content) if replacement else returned

    def _replied(self, ctx: RunContext[Any]) -> list[Chat]:
        """The conversation, up to the latest reply."""
        if self._request:
            return [*self._request.conversation, messages.as_chat(_last_reply(ctx)) or {}]
        return messages.Conversation(ctx.messages, ModelRequestParameters()).chat

    async def _screen(self, reply: ModelResponse) -> ModelResponse:
        assert self._request
        view = messages.as_chat(reply) or {}
        self._request.tokens = tokens_in(reply.usage)
        if rewrite := await self._request.screen(view):
            details = {name: value for name, value in (reply.provider_details or {}).items() if name != "logprobs"}
            return replace(messages.written(rewrite, reply), provider_details=details or None)  # type: ignore[no-any-return]
        return reply


def _has_agent(call: ToolCallPart, ctx: RunContext[Any]) -> bool:
    tool = (ctx.tool_manager.tools or {}).get(call.tool_name) if ctx.tool_manager else None
    while source := getattr(tool, "source_tool", None):
        tool = source
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    return refers_to(getattr(schema, "function", None), lambda value: isinstance(value, Agent))


def _last_reply(ctx: RunContext[Any]) -> ModelResponse:
    return next((each for each in reversed(ctx.messages) if isinstance(each, ModelResponse)), ModelResponse([]))


def _place_of(call: ToolCallPart, reply: ModelResponse) -> str | None:
    for place, each in enumerate(reply.tool_calls):
        if (each.tool_call_id, each.tool_name, each.args) == (call.tool_call_id, call.tool_name, call.args):
            return str(place)
    return None
