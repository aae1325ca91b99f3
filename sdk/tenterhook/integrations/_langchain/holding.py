"""Keeping a reply out of every stream until the hooks have passed it, and relaying what they release early."""

import asyncio
import json
import queue
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import copy_context
from threading import Thread
from typing import Any

from langchain_core.callbacks import (
    AsyncCallbackManagerForLLMRun,
    BaseCallbackHandler,
    BaseCallbackManager,
    CallbackManagerForLLMRun,
)
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import agenerate_from_stream, generate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers._streaming import _StreamingCallbackHandler, _V2StreamingCallbackHandler

from tenterhook._calls.model_call import ModelCall
from tenterhook.integrations._langchain.sync import finish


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
        yield _last_chunk(self.reply)


def _last_chunk(reply: AIMessage) -> ChatGenerationChunk:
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


class Relay:
    """Make it where only the streams are listening. To them, what is released is the run of a second model."""

    def __init__(self, call: ModelCall, messages: list[BaseMessage]) -> None:
        self._call, self._messages, self._context = call, messages, copy_context()
        self._chunks: Any = queue.SimpleQueue() if call.points.blocks else asyncio.Queue()
        self._run: Any = None
        self._block: list[object] = []
        """The index of the reply's first text, once there is one."""

    @property
    def has_begun(self) -> bool:
        return self._run is not None

    def tapped(self, model: BaseChatModel) -> Any:
        """A copy whose tokens come here and reach no callback, though callbacks still hear its start and its end."""
        hear = self._hear

        class Tap(CallbackManagerForLLMRun):
            def on_llm_new_token(self, *_: Any, chunk: Any = None, **__: Any) -> None:
                finish(hear(chunk))

        class AsyncTap(AsyncCallbackManagerForLLMRun):
            async def on_llm_new_token(self, *_: Any, chunk: Any = None, **__: Any) -> None:
                await hear(chunk)

        def through(kind: Any, generate: Any) -> Any:
            def tapped(messages: Any, stop: Any = None, run_manager: Any = None, **options: Any) -> Any:
                tap = kind(run_id=run_manager.run_id, handlers=[_WantsTokens()], inheritable_handlers=[])
                return generate(messages, stop=stop, run_manager=tap, **options)

            return tapped

        copy = unstreamed(model)
        vars(copy)["_generate_with_cache"] = through(Tap, model._generate_with_cache)
        vars(copy)["_agenerate_with_cache"] = through(AsyncTap, model._agenerate_with_cache)
        return copy

    async def end(self, outcome: AIMessage | BaseException) -> None:
        """Gives the streams the rest of the reply as the hooks passed it, or tells them that there is none."""
        if not self.has_begun:
            return
        if isinstance(outcome, AIMessage):
            content = _without_start(outcome.content, len(self._call.release.shown))
            self._chunks.put_nowait(_last_chunk(outcome.model_copy(update={"content": content})))
            self._chunks.put_nowait(None)
        else:
            self._chunks.put_nowait(_Withdrawn("the rest of this reply was not released"))
        with suppress(_Withdrawn):
            _ = self._run.result() if self._call.points.blocks else await self._run

    async def _hear(self, chunk: Any) -> None:
        if not isinstance(chunk, ChatGenerationChunk):
            return
        content = chunk.message.content
        for block in map(_as_block, [content] if isinstance(content, str) else content):
            if block.get("type") != "text" or not (text := block.get("text")):
                continue
            self._call.streamed.append(text)
            self._block = self._block or [block.get("index")]
            if self._block != [block.get("index")]:
                self._call.release.is_on = False
            elif released := await self._call.release.add(text):
                self._run = self._run or self._start()
                message = AIMessageChunk(content=released, id=chunk.message.id)
                self._chunks.put_nowait(ChatGenerationChunk(message=message))

    def _start(self) -> Any:
        speaker = _Speaker(chunks=self._chunks, cache=False)
        if not self._call.points.blocks:
            return asyncio.create_task(speaker.ainvoke(self._messages), context=self._context)
        done: Future[object] = Future()

        def speak() -> None:
            try:
                done.set_result(speaker.invoke(self._messages))
            except BaseException as error:
                done.set_exception(error)

        Thread(target=self._context.run, args=[speak], name="tenterhook stream", daemon=True).start()
        return done


class _Withdrawn(Exception):
    pass


class _WantsTokens(BaseCallbackHandler):
    """A model streams if it has a handler with these methods."""

    def tap_output_aiter(self, run_id: object, output: Any) -> Any:
        return output

    tap_output_iter = tap_output_aiter


class _Speaker(BaseChatModel):
    """Says the chunks that it is given, until it gets None or an exception."""

    chunks: Any

    @property
    def _llm_type(self) -> str:
        return "tenterhook"

    def _generate(self, *_: Any, **__: Any) -> ChatResult:
        return generate_from_stream(self._stream())

    async def _agenerate(self, *_: Any, **__: Any) -> ChatResult:
        return await agenerate_from_stream(self._astream())

    def _stream(self, *_: Any, **__: Any) -> Iterator[ChatGenerationChunk]:
        while (chunk := self.chunks.get()) is not None:
            if isinstance(chunk, Exception):
                raise chunk
            yield chunk

    async def _astream(self, *_: Any, **__: Any) -> AsyncIterator[ChatGenerationChunk]:
        while (chunk := await self.chunks.get()) is not None:
            if isinstance(chunk, Exception):
                raise chunk
            yield chunk


def _as_block(block: Any) -> Any:
    return {"type": "text", "text": block} if isinstance(block, str) else block


def _without_start(content: Any, length: int) -> Any:
    if isinstance(content, str):
        return content[length:]
    blocks = []
    for block in map(_as_block, content):
        if block.get("type") == "text":
            block, length = {**block, "text": block["text"][length:]}, max(length - len(block["text"]), 0)
        blocks.append(block)
    return blocks
