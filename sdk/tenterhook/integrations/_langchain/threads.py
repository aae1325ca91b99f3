"""The graph that is running: its session, and what is kept in its checkpoints."""

import asyncio
import time
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage
from langchain_core.runnables import ensure_config
from langgraph._internal._constants import (
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_DURABILITY,
    CONFIG_KEY_READ,
    CONFIG_KEY_RUNTIME,
    NULL_TASK_ID,
)

from tenterhook._calls.points import Points
from tenterhook._chat.turns import kept_after_denial
from tenterhook.integrations._adapter import Adapter, calling_session
from tenterhook.integrations._langchain.messages import role_of

_LOOKS, _LOOK_EVERY_S = 50, 0.02


def settings() -> dict[str, Any]:
    return ensure_config()["configurable"]


def points_of(adapter: Adapter, messages: Sequence[Any], *, blocks: bool) -> Points:
    """With no thread, the one thing that all the nodes of a run share is the id of its first message."""
    configured = settings()
    session_id = configured.get("thread_id")
    if session_id is None:
        session_id = calling_session() or next((each.id for each in messages if getattr(each, "id", None)), None)
    return adapter.points(getattr(configured.get(CONFIG_KEY_RUNTIME), "context", None), session_id, blocks=blocks)


def stored_messages(key: str) -> list[Any]:
    read = settings().get(CONFIG_KEY_READ)
    stored = read([key], False).get(key) if read and key in read.args[1] else None
    return stored if isinstance(stored, list) else []


async def forget_denied(key: str, *, blocks: bool) -> None:
    """Takes the user's denied message out of the thread, so that the next turn is not denied for it too.

    A node that raises can change no state. So this leaves a write that belongs to no task, as `Command(update=…)`
    does, which LangGraph applies when the thread is next read or run.
    """
    configured, messages = settings(), stored_messages(key)
    saver = configured.get(CONFIG_KEY_CHECKPOINTER)
    denied = messages[kept_after_denial(list(map(role_of, messages))) :]
    if not saver or not denied or not all(isinstance(each, BaseMessage) and each.id for each in denied):
        return
    own, ids = configured["checkpoint_ns"].rpartition("|")[0], [each.id for each in denied]
    for namespace, checkpoint_id in configured["checkpoint_map"].items():
        at = {"thread_id": configured["thread_id"], "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}
        where, held = {"configurable": at}, ids
        if namespace != own:  # A graph that this one is a node of, and which may have handed it those messages.
            saved = await _saved(saver, where, blocks=blocks)
            held = _last_among(saved.checkpoint["channel_values"].get(key) if saved else None, ids)
        writes = [(key, [RemoveMessage(each) for each in held])]
        if held and blocks:
            saver.put_writes(where, writes, NULL_TASK_ID)
        elif held:
            await saver.aput_writes(where, writes, NULL_TASK_ID)


async def _saved(saver: Any, where: dict[str, Any], *, blocks: bool) -> Any:
    """By default a checkpoint is saved in the background, so it may not be there yet."""
    for _ in range(1 if settings().get(CONFIG_KEY_DURABILITY) == "exit" else _LOOKS):
        if saved := saver.get_tuple(where) if blocks else await saver.aget_tuple(where):
            return saved
        if blocks:
            time.sleep(_LOOK_EVERY_S)
        else:
            await asyncio.sleep(_LOOK_EVERY_S)
    return None


def _last_among(messages: object, ids: list[str]) -> list[str]:
    latest = (getattr(each, "id", "") for each in reversed(messages if isinstance(messages, list) else []))
    return list(takewhile(ids.__contains__, latest))
