"""An agent's tools and handoffs, with the hooks around them."""

import inspect
import json
from copy import copy
from typing import Any

from agents import Agent, FunctionTool, Handoff, ItemHelpers, RunConfig, Runner, handoff
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
from agents.sandbox import SandboxAgent
from agents.tool import _get_function_tool_invoke_context
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval

from tenterhook._calls.tool_call import ToolCall, explain
from tenterhook._chat import responses
from tenterhook.errors import ConfigError, Denied
from tenterhook.integrations._adapter import refers_to, warn_of_sub_agent
from tenterhook.integrations._openai_agents.state import State, current, key_of

_ORIGINAL = "_tenterhook_original"


class _Refused(Exception):
    """Carries what to tell the model from a handoff to its `failure_error_function`."""


def prepare(agent: Any, seen: set[int] | None = None) -> None:
    """Readies an agent and all that it can reach, in place: `as_tool` and a stored `RunState` hold on to the object."""
    seen = set() if seen is None else seen
    if id(agent) in seen:
        return
    seen.add(id(agent))
    if isinstance(agent, SandboxAgent):
        raise ConfigError(f"{agent.name!r} is a SandboxAgent, whose tools run on a copy of it that no hook can reach")
    if not is_prepared(agent):
        agent.get_all_tools = _Tools(agent)
    if not all(hasattr(each, _ORIGINAL) for each in agent.handoffs):
        agent.handoffs = [each if hasattr(each, _ORIGINAL) else _governed_handoff(each) for each in agent.handoffs]
    for each in agent.handoffs:
        if each._agent_ref and (target := each._agent_ref()):
            prepare(target, seen)
    for tool in agent.tools:
        _prepare_sub_agent(tool, seen)


def is_prepared(agent: Any) -> bool:
    return isinstance(tools := agent.get_all_tools, _Tools) and tools.agent is agent


def needs_approval_of_its_own(tool: FunctionTool) -> bool:
    return bool(getattr(tool, _ORIGINAL).needs_approval)


class _Tools:
    """Stands in for `get_all_tools`, which also lists the tools of MCP servers."""

    def __init__(self, agent: Any) -> None:
        self.agent = agent

    async def __call__(self, run_context: Any) -> list[Any]:
        tools: list[Any] = await type(self.agent).get_all_tools(self.agent, run_context)
        if current.get() is None:
            return tools
        return [_governed_tool(tool) if isinstance(tool, FunctionTool) else tool for tool in tools]


def _prepare_sub_agent(tool: Any, seen: set[int] | None = None) -> None:
    if sub_agent := getattr(tool, "_agent_instance", None):
        if isinstance(tool._resolve_agent_tool_run_config(None), RunConfig | dict):
            raise ConfigError(f"as_tool(run_config=…) would take the model of {sub_agent.name!r} past the hooks")
        prepare(sub_agent, seen)


def _governed_tool(tool: FunctionTool) -> FunctionTool:
    _prepare_sub_agent(tool)
    if refers_to(getattr(tool, "__wrapped__", None), lambda value: value is Runner):
        warn_of_sub_agent(tool.name, "a TenterhookRunner")

    async def needs_approval(context: Any, arguments: dict[str, Any], call_id: str) -> bool:
        state, key, written = _state(), key_of(tool.name, call_id, arguments), json.dumps(arguments)
        if (call := state.calls.get(key)) is None:  # From before a pause: its own, or that of the sub-agent in it.
            call = await state.admitted(tool.name, call_id, written)
            if call.is_rewritten and call.refusal is None and not tool._is_agent_tool:
                return True  # The rewrite may be in these arguments already, and must not be made twice.
        if call.refusal is None:
            own = await evaluate_function_tool_approval(tool, context, written, call_id)
            if call.asks or own.outcome == "require_approval":
                return True
        state.calls[key] = call
        return False

    async def invoke(context: ToolContext[Any], written: str) -> Any:
        state, arguments = _state(), json.loads(written)
        call = state.calls.get(key_of(tool.name, context.tool_call_id, arguments))
        if call is None:  # Resumed. These are the arguments that the person saw, with the hooks' changes in them.
            call = await state.admitted(tool.name, context.tool_call_id, written)
            call.arguments = arguments
        if call.refusal is not None:
            return call.refusal
        written = written if call.arguments == arguments else json.dumps(call.arguments)
        return await _execute(tool, call, context, written)

    governed = copy(tool)
    governed.needs_approval, governed.on_invoke_tool = needs_approval, invoke
    setattr(governed, _ORIGINAL, tool)
    return governed


async def _execute(tool: FunctionTool, call: ToolCall, context: ToolContext[Any], written: str) -> Any:
    failures: list[Exception] = []
    invoke: Any = tool.on_invoke_tool
    if note := getattr(invoke, "_on_handled_error", None):  # Otherwise a failure would look like any other text.

        def on_handled_error(failed: Any, error: Exception, *more: Any) -> None:
            failures.append(error)
            note(failed, error, *more)

        invoke = copy(invoke)
        invoke._on_handled_error = on_handled_error
    context.tool_arguments = written
    try:
        with call.running():
            output = await invoke(_get_function_tool_invoke_context(tool, context), written)
    except Exception as error:
        if replacement := await call.screen_error(error):
            return replacement.content
        raise
    if context.tool_call is not None:
        nested = peek_agent_tool_run_result(context.tool_call, scope_id=get_agent_tool_state_scope(context))
        if nested and nested.interruptions:
            return output
    if failures and isinstance(failures[0], Denied):  # A sub-agent's. The SDK's own text would not say why.
        output = explain(failures[0])
    sent = ItemHelpers._convert_tool_output(output)
    replacement = await call.screen(responses.content_of(sent), failures[0] if failures else None)
    if replacement is None:
        return output
    return _as_tool_output(responses.with_content(None if replacement.withheld_by else sent, replacement.content))


def _as_tool_output(content: Any) -> Any:
    if isinstance(content, str):
        return content
    return [{**part, "type": part["type"].removeprefix("input_")} for part in content]


def _governed_handoff(given: Agent[Any] | Handoff[Any, Any]) -> Handoff[Any, Any]:
    original = handoff(given) if isinstance(given, Agent) else given

    async def invoke(context: Any, written: str) -> Any:
        if (state := current.get()) is None:
            return await original.on_invoke_handoff(context, written)
        name = original.tool_name
        call = state.handoffs.pop(name, None) or await state.admitted(name, "", written or "")
        if call.asks:  # The SDK cannot pause at a handoff.
            call.refuse(call.asks)
        if call.refusal is not None:
            raise _Refused(call.refusal)
        written = json.dumps(call.arguments) if call.is_rewritten else written
        with call.running():
            target = await original.on_invoke_handoff(context, written)
        prepare(target)
        call.audit(Result=original.get_transfer_message(target))
        return target

    async def on_failure(context: Any, error: Exception) -> Any:
        if isinstance(error, _Refused):
            return str(error)
        if original.failure_error_function is None or isinstance(error, ConfigError):
            raise error
        told = original.failure_error_function(context, error)
        return await told if inspect.isawaitable(told) else told

    governed = copy(original)
    governed.on_invoke_handoff, governed.failure_error_function = invoke, on_failure
    setattr(governed, _ORIGINAL, original)
    return governed


def _state() -> State:
    if (state := current.get()) is None:
        raise ConfigError("a run that a TenterhookRunner began must be resumed by one")
    return state
