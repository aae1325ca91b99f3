"""Noticing a model call that a tool makes past the hooks."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

from tenterhook.integrations._adapter import warn_of_sub_agent

_watcher: ContextVar["_Watcher | None"] = ContextVar("tenterhook_watcher", default=None)
register_configure_hook(_watcher, inheritable=False)


class _Watcher(BaseCallbackHandler):
    run_inline = True

    def __init__(self, tool_name: str) -> None:
        self._tool_name = tool_name

    def on_chat_model_start(self, serialized: dict[str, Any], *_: Any, **__: Any) -> None:
        if (serialized or {}).get("name") != "Replay":
            warn_of_sub_agent(self._tool_name, "TenterhookMiddleware or TenterhookGraph")


@contextmanager
def watched(tool_name: str | None) -> Iterator[None]:
    """Inside, a model call is put down to this tool. With None, it is one that the hooks have seen."""
    token = _watcher.set(_Watcher(tool_name) if tool_name else None)
    try:
        yield
    finally:
        _watcher.reset(token)
