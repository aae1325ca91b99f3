"""Keeping a reply out of every stream until the hooks have passed it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers._streaming import _StreamingCallbackHandler, _V2StreamingCallbackHandler


class Replay(BaseChatModel):
    """Says a reply that another model gave."""

    reply: AIMessage

    @property
    def _llm_type(self) -> str:
        return "tenterhook"

    def bind_tools(self, *_: Any, **__: Any) -> "Replay":
        return self

    def _generate(self, *_: Any, **__: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self.reply.model_copy())])

    def _stream(self, *_: Any, **__: Any) -> Iterator[ChatGenerationChunk]:
        yield last_chunk(self.reply)


def last_chunk(reply: AIMessage) -> ChatGenerationChunk:
    fields = reply.model_dump(exclude={"type", "tool_calls", "invalid_tool_calls"})
    calls: list[Any] = [
        {"id": call["id"], "name": call["name"], "args": json.dumps(call["args"]), "index": index}
        for index, call in enumerate(reply.tool_calls)
    ]
    return ChatGenerationChunk(message=AIMessageChunk(**fields, tool_call_chunks=calls, chunk_position="last"))


def unstreamed(model: Any) -> Any:
    """For callbacks of the user's own, which get tokens if the model was made with `streaming=True`."""
    return model.model_copy(update={"disable_streaming": True}) if isinstance(model, BaseChatModel) else model


@contextmanager
def listeners(*, streams: bool | None) -> Iterator[bool]:
    """Inside, only the streams hear of a model's run, only the other callbacks, or none. Yields whether any do.

    The `nostream` tag would not do: `astream_events` ignores it.
    """
    config: RunnableConfig = ensure_config()

    def chosen(handlers: list[Any]) -> list[Any]:
        kinds = (_StreamingCallbackHandler, _V2StreamingCallbackHandler)
        return [handler for handler in handlers if isinstance(handler, kinds) is streams]

    callbacks = config.get("callbacks") or []
    if isinstance(callbacks, BaseCallbackManager):
        config["callbacks"] = manager = callbacks.copy()
        manager.handlers = handlers = chosen(callbacks.handlers)
        manager.inheritable_handlers = chosen(callbacks.inheritable_handlers)
    else:
        config["callbacks"] = handlers = chosen(callbacks)
    token = var_child_runnable_config.set(config)
    try:
        yield bool(handlers)
    finally:
        var_child_runnable_config.reset(token)
