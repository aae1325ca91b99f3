"""One request to a model, as an inference, and the set-up that a Turn makes it with."""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

from tenterhook._calls.model_call import ModelCall
from tenterhook._calls.session_start import SessionRules
from tenterhook._chat.build import Message
from tenterhook._chat.deltas import Reply
from tenterhook._chat.messages import text_of
from tenterhook._chat.usage import Tokens
from tenterhook._loop.events import TextDelta
from tenterhook._loop.scope import Scope
from tenterhook._loop.tools import Tool
from tenterhook._model.frozen import freeze
from tenterhook._operations.call import Operation
from tenterhook._operations.payloads import InferenceData, Request, StreamResult
from tenterhook._operations.runner import Running
from tenterhook.errors import ConfigError

OnText = Callable[[TextDelta], object]


class Model(Protocol):
    """What `AgentLoop` needs of a model."""

    @property
    def name(self) -> str: ...

    def stream(self, request: Request) -> AsyncGenerator[Mapping[str, Any] | StreamResult, None]:
        """Yields deltas in the chat format, such as `{"content": "Hel"}`, and perhaps a `StreamResult`."""


@dataclass(frozen=True, slots=True)
class Setup:
    """The model, system prompt and tools that a Turn captures when it begins."""

    model: Model
    models: Mapping[str, Model]
    system: str
    tools: Mapping[str, Tool]
    specs: Sequence[Mapping[str, Any]]
    is_withheld: dict[int, bool] = field(default_factory=dict)

    def model_named(self, name: str) -> Model:
        if name == self.model.name:
            return self.model
        if name not in self.models:
            raise ConfigError(f"a hook chose the model {name[:100]!r}, which is not in this loop's models=")
        return self.models[name]

    def under(self, rules: SessionRules) -> Self:
        return replace(
            self,
            model=self.model if rules.model is None else self.model_named(rules.model),
            models={self.model.name: self.model, **self.models},
            system=rules.system[1] if rules.system else self.system,
            specs=freeze(rules.tools(self.specs)),
            is_withheld=rules.is_withheld,
        )


async def infer(
    scope: Scope,
    setup: Setup,
    request: Request,
    step: int,
    on_admitted: Callable[[], object] = lambda: None,
    on_text: OnText | None = None,
) -> tuple[Request, Message, str]:
    """The request as sent, the reply and why it ended. `on_admitted` is called once every guard has passed it."""
    call = ModelCall(scope.points, request.model, (sent := request.chat_messages()), request.tools, step)
    given, stack = request, AsyncExitStack()
    operation: Running

    async def guards() -> None:
        nonlocal request, operation
        system, messages = (given.system, given.messages) if call.messages is sent else _system_apart(call.messages)
        request = Request(call.model_name, system, messages, call.tools)
        setup.model_named(request.model)
        operation = await stack.enter_async_context(scope.start(Operation.INFERENCE, InferenceData(request)))

    try:
        async with stack:
            await call.ask(setup.is_withheld, guards)
            on_admitted()
            call.begin()
            message, result = await _reply(call, setup.model_named(request.model).stream(request), on_text)
            operation.record(ai_message=message, stream_result=result)
    except BaseException as error:
        call.abandon(error)
        raise
    message = freeze(await call.screen(message) or message)
    if on_text and call.is_held and (text := call.release.rest(text_of(message))):
        on_text(TextDelta(text))
    return request, message, "refusal" if message.get("refusal") else result.finish_reason if result else ""


def _system_apart(messages: Sequence[Message]) -> tuple[str, Sequence[Message]]:
    match messages:
        case [{"role": "system", "content": str(system), **more}, *rest] if not more:
            return system, rest
    return "", messages


async def _reply(
    call: ModelCall, stream: AsyncGenerator[Message | StreamResult, None], on_text: OnText | None
) -> tuple[Message, StreamResult | None]:
    reply, result = Reply(), None
    async with aclosing(stream) as chunks:
        async for chunk in chunks:
            if isinstance(chunk, StreamResult):
                result, call.tokens = chunk, Tokens(chunk.input_tokens, chunk.output_tokens, chunk.usage_details)
                continue
            reply.add(chunk)
            call.streamed.append(text := text_of(chunk))
            if on_text and call.is_held:  # Content in parts is held, since hooks judge each part apart.
                text = await call.release.add(text) if isinstance(chunk.get("content"), str) else ""
            if on_text and text:
                on_text(TextDelta(text))
    return reply.message(), result
