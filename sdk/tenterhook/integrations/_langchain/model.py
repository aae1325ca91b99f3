"""A call to a LangChain chat model, with the hooks around it."""

from collections.abc import Awaitable, Callable, Sequence
from copy import deepcopy
from typing import Any

from langchain_core.exceptions import ModelError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import ensure_config
from langgraph.errors import GraphBubbleUp

from tenterhook._chat.patching import patched
from tenterhook._chat.turns import steps_in
from tenterhook._chat.usage import tokens_in
from tenterhook.errors import ConfigError, Denied
from tenterhook.integrations._adapter import AdaptedCall, Adapter
from tenterhook.integrations._langchain import threads
from tenterhook.integrations._langchain.holding import Relay, Replay, listeners, unstreamed
from tenterhook.integrations._langchain.messages import as_chat, spec_of, written
from tenterhook.integrations._langchain.sub_agents import watched

REMOVED_TOOLS = "tenterhook_removed_tools"
"""In a reply's `response_metadata`, so that it lasts through a checkpoint."""

Send = Callable[[Any, list[BaseMessage], list[Any]], Awaitable[AIMessage]]


class ModelCallDenied(Denied, ModelError, RuntimeError):
    """`ModelRetryMiddleware` does not retry a `ModelError`, nor does a `RetryPolicy` a `RuntimeError`."""


def check_models(adapter: Adapter) -> None:
    for name, model in adapter.models.items():
        if not isinstance(model, BaseChatModel):
            raise ConfigError(
                f"models[{name!r}] must be a chat model with no tools bound, not a {type(model).__name__}"
            )


async def call_model(
    adapter: Adapter,
    model: Any,
    messages: list[BaseMessage],
    tools: Sequence[Any],
    send: Send,
    *,
    key: str,
    blocks: bool,
) -> tuple[AIMessage, bool]:
    """The reply, and whether a hook rewrote it."""
    points = threads.points_of(adapter, threads.stored_messages(key) or messages, blocks=blocks)
    chat = list(map(as_chat, messages))
    call = AdaptedCall(points, _name_of(model), chat, list(map(spec_of, tools)), steps_in(chat))
    try:
        return await _call(adapter, call, model, messages, list(tools), send)
    except Denied as denial:
        await threads.forget_denied(key, blocks=blocks)
        final = ModelCallDenied(denial.code, denial.reason)
        final.hook = denial.hook
        raise final from None
    except GraphBubbleUp:
        raise
    except Exception as error:
        points.report("llm_call", error)
        raise


async def _call(
    adapter: Adapter, call: AdaptedCall, model: Any, messages: list[BaseMessage], tools: list[Any], send: Send
) -> tuple[AIMessage, bool]:
    views, specs, about = call.messages, call.tools, ensure_config()["metadata"]
    await adapter.admit(call, (about.get("lc_agent_name"), _path_of_node(about)))
    if call.messages is not views:
        messages = patched(messages, views, call.messages, written)
    if call.tools is not specs:
        tools = patched(tools, specs, call.tools, lambda spec, _: deepcopy(spec))
    model = model if call.model is None else call.model
    if not call.is_held:
        return await _screened(call, send(model, messages, tools))
    with listeners(streams=True) as is_streaming:
        relay = Relay(call, messages)
    is_relayed = is_streaming and call.release.is_on and isinstance(model, BaseChatModel)
    try:
        with listeners(streams=False):
            sending = send(relay.tapped(model) if is_relayed else unstreamed(model), messages, tools)
            reply, is_rewritten = await _screened(call, sending)
    except BaseException as error:
        await relay.end(error)
        raise
    if relay.has_begun:
        await relay.end(reply)
    elif is_streaming:
        with listeners(streams=True):
            replay = Replay(reply=reply, cache=False)
            _ = replay.invoke(messages) if call.points.blocks else await replay.ainvoke(messages)
    return reply, is_rewritten


async def _screened(call: AdaptedCall, sending: Awaitable[AIMessage]) -> tuple[AIMessage, bool]:
    with watched(None):
        try:
            reply = await sending
        except BaseException as error:
            call.abandon(error)
            raise
    call.tokens = tokens_in(reply.usage_metadata)
    if rewrite := await call.screen(as_chat(reply)):
        reply = written(rewrite, reply)  # type: ignore[assignment]
        reply.additional_kwargs = {key: value for key, value in reply.additional_kwargs.items() if key != "parsed"}
        reply.response_metadata = {key: value for key, value in reply.response_metadata.items() if key != "logprobs"}
    if call.removed:
        reply.response_metadata = {**reply.response_metadata, REMOVED_TOOLS: call.removed}
    return reply, rewrite is not None


def _path_of_node(about: dict[str, Any]) -> tuple[str, ...]:
    """This node and those that its graph is nested in, without their task ids."""
    return tuple(part.partition(":")[0] for part in about.get("langgraph_checkpoint_ns", "").split("|"))


def _name_of(model: object) -> str:
    names = (getattr(model, field, None) for field in ("model_name", "model", "model_id", "deployment_name"))
    return next((name for name in names if name and isinstance(name, str)), type(model).__name__)
