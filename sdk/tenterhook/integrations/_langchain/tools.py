"""The calls of a `ToolNode`, with the hooks around them, and the pause at which a person approves them."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages
from langgraph._internal._constants import CONFIG_KEY_SCRATCHPAD
from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.func import task
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, interrupt

from tenterhook._calls.tool_call import Replacement, ToolCall, not_approved
from tenterhook._chat.turns import steps_in
from tenterhook.errors import Denied
from tenterhook.integrations._adapter import Adapter
from tenterhook.integrations._langchain import threads
from tenterhook.integrations._langchain.messages import as_chat, content_of, with_content
from tenterhook.integrations._langchain.model import REMOVED_TOOLS
from tenterhook.integrations._langchain.sub_agents import watched


async def admit(adapter: Adapter, asked: Sequence[Any], state: Any, *, key: str, blocks: bool) -> list[ToolCall]:
    messages = state if isinstance(state, list) else state.get(key) if isinstance(state, dict) else getattr(state, key)
    messages = messages or threads.stored_messages(key)
    points = threads.points_of(adapter, messages, blocks=blocks)
    reply = next((each for each in reversed(messages) if isinstance(each, AIMessage)), AIMessage(""))
    removed = reply.response_metadata.get(REMOVED_TOOLS, ())
    thread = list(map(as_chat, _as_messages(messages)))
    conversation, step = adapter.with_system_prompt(points, thread), max(0, steps_in(thread) - 1)
    calls = [ToolCall(points, each["name"], each["id"] or "", conversation) for each in asked]
    for call, each in zip(calls, asked, strict=True):
        await call.admit(each["args"], step, is_offered=call.name not in removed)
    await _wait_for_a_person(calls, blocks=blocks)
    return calls


def _as_messages(items: Sequence[Any]) -> Iterator[BaseMessage]:
    """Without `add_messages`, a state keeps dicts, pairs and text as they were given. The model reads those too."""
    for item in items:
        if isinstance(item, BaseMessage):
            yield item
        else:
            with suppress(ValueError, NotImplementedError, KeyError, TypeError):
                yield from convert_to_messages([item])


async def execute(
    call: ToolCall, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]], key: str
) -> Any:
    if call.refusal is not None:
        return _error(call, call.refusal)
    if request.tool is None:  # The node says which tools there are, and runs nothing.
        return await handler(request)
    try:
        with call.running(), watched(call.name):
            output = await handler(request.override(tool_call={**request.tool_call, "args": call.arguments}))
    except ParentCommand as jump:
        raise ParentCommand(await _screened(call, jump.args[0], key)) from None
    except GraphBubbleUp:
        raise
    except Exception as error:
        if replacement := await call.screen_error(error):
            return _error(call, replacement.content)
        raise
    return await _screened(call, output, key)


async def _screened(call: ToolCall, output: Any, key: str) -> Any:
    """The result is the message that answers the call, which may be inside a `Command` or a list of them."""
    found: list[ToolMessage] = []

    def with_answer(value: Any, change: Callable[[ToolMessage], Any]) -> Any:
        match value:
            case ToolMessage() if value.tool_call_id == call.id:
                return change(value)
            case {"role": "tool"} | {"type": "tool"}:
                return with_answer(convert_to_messages([value])[0], change)
            case list() | tuple():
                return type(value)(with_answer(each, change) for each in value)
            case Command(update=dict() as update) if key in update:
                return replace(value, update={**update, key: with_answer(update[key], change)})
            case Command(update=list() as update):
                return replace(value, update=with_answer(update, change))
        return value

    with_answer(output, found.append)
    answer = found[-1] if found else ToolMessage("", tool_call_id=call.id)
    replacement = await call.screen(content_of(answer), "ToolError" if answer.status == "error" else None)
    return with_answer(output, lambda old: _replaced(old, replacement)) if replacement else output


def _replaced(message: ToolMessage, replacement: Replacement) -> Any:
    if replacement.withheld_by:
        return message.model_copy(update={"content": replacement.content, "status": "error", "artifact": None})
    return with_content(message, replacement.content)


def _error(call: ToolCall, text: str) -> ToolMessage:
    return ToolMessage(text, tool_call_id=call.id, name=call.name, status="error")


@task
def tenterhook_approval(requests: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A node starts again when it resumes, but a task gives what it gave the first time, from the checkpoint."""
    return requests


async def _wait_for_a_person(calls: Sequence[ToolCall], *, blocks: bool) -> None:
    """Pauses once for all the calls of a node, before any of them runs. It refuses those that are not approved.

    The pause is an interrupt in the format of LangChain's `HumanInTheLoopMiddleware`.
    """
    requests = [
        {"name": call.name, "args": call.arguments, "description": str(call.asks), "index": index}
        for index, call in enumerate(calls)
        if call.asks
    ]
    pad = threads.settings().get(CONFIG_KEY_SCRATCHPAD)
    answers: dict[int, tuple[Any, Any]] = {}
    # A person's refusal holds even if no hook asks any more.
    if pad and (requests or pad.resume or pad.get_null_resume(False) is not None):
        remembered = tenterhook_approval(requests)
        if shown := remembered.result() if blocks else await remembered:
            decisions = _decisions(shown)
            answers = {each["index"]: (each["args"], answer) for each, answer in zip(shown, decisions, strict=True)}
    elif pad:
        pad.call_counter()  # Tasks are known by their number, so a tool's own must not shift when it resumes.
    for index, call in enumerate(calls):
        match answers.get(index):
            case approved, {"type": "approve"}:
                call.hold_to(approved)
            case _, {"type": "reject", "message": str(message)} if message:
                call.refuse(Denied(not_approved().code, message))
            case answer if answer or call.asks:
                call.refuse(not_approved())


def _decisions(shown: list[dict[str, Any]]) -> list[Any]:
    actions = [{key: each[key] for key in ("name", "args", "description")} for each in shown]
    allowed = [{"action_name": each["name"], "allowed_decisions": ["approve", "reject"]} for each in shown]
    match interrupt({"action_requests": actions, "review_configs": allowed}):
        case {"decisions": list(decisions)} if len(decisions) == len(shown):
            return decisions
    return [None] * len(shown)
