"""One request of the Agents SDK to a model, with the hooks around it."""

import json
from copy import copy, deepcopy
from typing import Any

import agents
from agents import FunctionTool, Handoff, ItemHelpers
from openai.types.responses import ResponseOutputItem
from pydantic import TypeAdapter

from tenterhook._chat import build, responses
from tenterhook._chat.build import Chat
from tenterhook._chat.messages import parse_arguments, text_of
from tenterhook._chat.patching import patched
from tenterhook._chat.turns import steps_in
from tenterhook._chat.usage import tokens_in
from tenterhook.errors import ConfigError, PayloadError
from tenterhook.integrations._adapter import AdaptedCall
from tenterhook.integrations._openai_agents.state import State, key_of
from tenterhook.integrations._openai_agents.tools import needs_approval_of_its_own

_OUTPUT_ITEM: TypeAdapter[Any] = TypeAdapter(ResponseOutputItem)
_RUN_HERE = (agents.ComputerTool, agents.LocalShellTool, agents.ShellTool, agents.ApplyPatchTool, agents.CustomTool)


class Request:
    def __init__(self, state: State, model_name: str, arguments: dict[str, Any]) -> None:
        """`arguments` are those of `Model.get_response`, and `admit` puts the hooks' changes in them."""
        self.arguments, self._state = arguments, state
        system = arguments["system_instructions"]
        self._system = [{"role": "system", "content": system}] if system else []
        items = ItemHelpers.input_to_new_input_list(arguments["input"])
        self._conversation = responses.Conversation([*self._system, *items])
        self._tools = [*arguments["tools"], *arguments["handoffs"]]
        chat = self._conversation.chat
        self.call = AdaptedCall(state.points, model_name, chat, list(map(_spec_of, self._tools)), steps_in(chat))

    async def admit(self, agent_name: str) -> None:
        call, arguments, specs, enforces = self.call, self.arguments, self.call.tools, self.call.points.enforces
        if (arguments["conversation_id"] or arguments["previous_response_id"]) and await enforces("pre_llm_call"):
            raise ConfigError("with a history kept by OpenAI, pre_llm_call would see only the new items: use session=")
        await self._state.adapter.admit(call, agent_name)
        if call.messages is not self._conversation.chat:
            sent = self._conversation.rewritten(call.messages)
            has_system = bool(self._system and sent) and sent[0].get("role") == "system"
            arguments["system_instructions"] = text_of(sent.pop(0)) if has_system else None
            arguments["input"] = sent
        if call.tools is not specs:
            offered = patched(self._tools, specs, call.tools, _tool)
            arguments["tools"] = [each for each in offered if not isinstance(each, Handoff)]
            arguments["handoffs"] = [each for each in offered if isinstance(each, Handoff)]
        for tool in self._tools:
            if isinstance(tool, _RUN_HERE) and (await enforces("pre_tool_call") or await enforces("on_tool_result")):
                raise ConfigError(f"the SDK runs a {type(tool).__name__} past the tool hooks: make it a function tool")

    async def screen(self, output: list[Any], usage: Any) -> list[Any]:
        """The same list, if nothing in it changed."""
        self.call.tokens = tokens_in(usage)
        if rewrite := await self.call.screen(responses.reply_of(output)):
            output = list(map(_as_output, responses.with_reply(output, rewrite)))
        self._state.step = self.call.step
        self._state.conversation = [*self.call.conversation, responses.reply_of(output)]
        self._state.handoffs.clear()
        admitted = [await self._admit_call(item) if item.type == "function_call" else item for item in output]
        return output if admitted == output else admitted

    async def _admit_call(self, item: Any) -> Any:
        """Now, since the SDK shows a person the call as it stands in the reply, and later runs that."""
        tool = next((each for each in self._tools if _name_of(each) == item.name and _is_in(each, item)), None)
        if tool is None:
            return item
        is_offered = item.name not in self.call.removed
        call = await self._state.admitted(item.name, item.call_id, item.arguments, is_offered=is_offered)
        if isinstance(tool, Handoff):
            self._state.handoffs.setdefault(item.name, call)
            return item
        is_shown = call.is_rewritten and (call.asks or needs_approval_of_its_own(tool))
        if is_shown or not _is_an_object(item.arguments):  # The SDK would put what it cannot parse to a person.
            item = item.model_copy(update={"arguments": json.dumps(call.arguments)})
        self._state.calls[key_of(item.name, item.call_id, json.loads(item.arguments))] = call
        return item


def _as_output(item: Any) -> Any:
    if not isinstance(item, dict):
        return item
    if item["type"] == "message":
        item = {"id": responses.NEW_ID, "status": "completed", "role": "assistant", **item}
    return _OUTPUT_ITEM.validate_python(item)


def _is_an_object(written: str) -> bool:
    try:
        parse_arguments(written)
    except PayloadError:
        return False
    return bool(written.strip())


def _is_in(tool: Any, item: Any) -> bool:
    return getattr(tool, "_tool_namespace", None) in (None, getattr(item, "namespace", None))


def _name_of(tool: Any) -> str | None:
    return tool.tool_name if isinstance(tool, Handoff) else tool.name if isinstance(tool, FunctionTool) else None


def _spec_of(tool: Any) -> Chat:
    if isinstance(tool, FunctionTool):
        return build.tool_spec(tool.name, tool.description, tool.params_json_schema)
    if isinstance(tool, Handoff):
        return build.tool_spec(tool.tool_name, tool.tool_description, tool.input_json_schema)
    label = getattr(tool, "tool_config", {}).get("server_label")
    return {"type": tool.name, **({"server_label": label} if label else {})}


def _tool(spec: Chat, old: Any) -> Any:
    if old is None or "function" not in spec:
        raise PayloadError("with the OpenAI Agents SDK a hook can remove any tool and edit a function, but add none")
    tool, function = copy(old), spec["function"]
    description, schema = function.get("description", ""), deepcopy(function.get("parameters", {}))
    if isinstance(tool, Handoff):
        tool.tool_description, tool.input_json_schema = description, schema
    else:
        tool.description, tool.params_json_schema = description, schema
    return tool
