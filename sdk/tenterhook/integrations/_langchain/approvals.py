"""`NeedsApproval` as an interrupt, in the format of LangChain's `HumanInTheLoopMiddleware`."""

from collections.abc import Sequence
from typing import Any

from langgraph._internal._constants import CONFIG_KEY_SCRATCHPAD
from langgraph.func import task
from langgraph.types import interrupt

from tenterhook._calls.tool_call import ToolCall
from tenterhook._calls.tool_text import not_approved
from tenterhook.errors import Denied
from tenterhook.integrations._langchain.threads import settings


@task
def tenterhook_approval(requests: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A node starts again when it resumes, but a task gives what it gave the first time, from the checkpoint."""
    return requests


async def wait_for_a_person(calls: Sequence[ToolCall], *, blocks: bool) -> None:
    """Pauses once for all the calls of a node, before any of them runs. It refuses those that are not approved."""
    requests = [
        {"name": call.name, "args": call.arguments, "description": str(call.asks), "index": index}
        for index, call in enumerate(calls)
        if call.asks
    ]
    pad = settings().get(CONFIG_KEY_SCRATCHPAD)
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
