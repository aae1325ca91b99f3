"""One request to a model, as an inference."""

from collections.abc import Callable
from contextlib import aclosing

from tenterhook._calls.model_call import ModelCall
from tenterhook._chat.build import Message
from tenterhook._chat.deltas import Reply
from tenterhook._chat.messages import text_of
from tenterhook._loop.events import TextDelta
from tenterhook._loop.model import Model
from tenterhook._loop.scope import Scope
from tenterhook._loop.setup import Setup
from tenterhook._model.frozen import freeze
from tenterhook._operations.call import Operation
from tenterhook._operations.payloads import InferenceData, Request, StreamResult


async def infer(
    scope: Scope,
    setup: Setup,
    request: Request,
    step: int,
    on_admitted: Callable[[], object] = lambda: None,
    on_text: Callable[[TextDelta], object] = lambda delta: None,
) -> tuple[Request, Message]:
    """The request as it was sent, and the reply. `on_admitted` is called once every guard has passed it."""
    call = ModelCall(scope.points, request.model, (sent := request.chat_messages()), request.tools, step)
    await call.ask()
    system, messages = request.system, request.messages
    if call.messages is not sent:
        match call.messages:
            case [{"role": "system", "content": str(system), **more}, *messages] if not more:
                pass
            case messages:
                system = ""
    request, model = Request(call.model_name, system, messages, call.tools), setup.model_named(call.model_name)
    async with scope.start(Operation.INFERENCE, InferenceData(request)) as operation:
        on_admitted()
        call.begin()
        message, result = await _reply(model, request, None if call.is_held else on_text)
        operation.record(ai_message=message, stream_result=result)
    tokens = (result.input_tokens, result.output_tokens) if result else None
    message = freeze(await call.screen(message, tokens) or message)
    if call.is_held and (text := text_of(message)):
        on_text(TextDelta(text))
    return request, message


async def _reply(
    model: Model, request: Request, on_text: Callable[[TextDelta], object] | None
) -> tuple[Message, StreamResult | None]:
    reply, result = Reply(), None
    async with aclosing(model.stream(request)) as chunks:
        async for chunk in chunks:
            if isinstance(chunk, StreamResult):
                result = chunk
                continue
            reply.add(chunk)
            if on_text and (text := text_of(chunk)):
                on_text(TextDelta(text))
    return reply.message(), result
