"""Keeping a reply out of the stream until the hooks have passed it."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import ModelMessage, ModelResponse, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel

from tenterhook._calls.model_call import ModelCall

Screen = Callable[[ModelResponse], Awaitable[ModelResponse]]


class HeldModel(WrapperModel):
    def __init__(self, wrapped: Model, call: ModelCall, screen: Screen) -> None:
        super().__init__(wrapped)
        self._call, self._screen = call, screen

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: Any,
        model_request_parameters: ModelRequestParameters,
        run_context: Any = None,
    ) -> AsyncGenerator[StreamedResponse]:
        async with super().request_stream(messages, model_settings, model_request_parameters, run_context) as stream:
            if self._call.release.is_on:
                yield _Released(stream, self._call, self._screen)
                # If its reader left early, the reply is only what was released, and that is not judged again.
                self._call.abandon()
                self._call.was_screened = True
                return
            async for _ in stream:
                pass
        reply = await self._screen(stream.get())
        yield CompletedStreamedResponse(
            reply, model_request_parameters=stream.model_request_parameters, replay_events=True
        )


class _Released(CompletedStreamedResponse):
    """Only the reply's first text is released early. Whatever came before it, such as reasoning, follows it."""

    def __init__(self, stream: StreamedResponse, call: ModelCall, screen: Screen) -> None:
        begun = replace(stream._response_without_parts(), state="incomplete")
        super().__init__(begun, model_request_parameters=stream.model_request_parameters, replay_events=True)
        self._stream, self._call, self._screen, self._is_whole = stream, call, screen, False

    async def _get_event_iterator(self) -> AsyncIterator[Any]:
        release, first = self._call.release, None
        async for event in self._stream:
            match event:
                case PartStartEvent(part=TextPart(content=text)):
                    release.is_on &= first is None
                    first = event.index if first is None else first
                case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                    release.is_on &= event.index == first
                case _:
                    continue
            self._call.streamed.append(text)
            for each in self._more(await release.add(text)):
                yield each
        self.response, self._is_whole = await self._screen(self._stream.get()), True
        self.state, shown, others = self.response.state, len(release.shown), []
        for part in self.response.parts:
            if isinstance(part, TextPart) and shown:
                text, shown = part.content[shown:], max(shown - len(part.content), 0)
                for each in self._more(text):
                    yield each
            else:
                others.append(part)
        for part in others:
            yield self._parts_manager.handle_part(vendor_part_id=None, part=part)

    def _more(self, text: str) -> list[Any]:
        return list(self._parts_manager.handle_text_delta(vendor_part_id="text", content=text)) if text else []

    def get(self) -> ModelResponse:
        if self._is_whole:
            return super().get()
        state: Any = "interrupted" if self.cancelled else "incomplete"
        return replace(super().get(), parts=self._parts_manager.get_parts(), usage=self._stream.usage, state=state)

    async def close_stream(self) -> None:
        await self._stream.cancel()
