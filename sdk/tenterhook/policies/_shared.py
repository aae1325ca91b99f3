"""What several policies need."""

import importlib
import json
from collections.abc import Sequence
from typing import Any, Literal, get_args

from tenterhook import ConfigError, Event
from tenterhook._model.patterns import Patterns

AsyncPoint = Literal["post_tool_call", "post_llm_call", "on_error", "on_denial"]
BlockingPoint = Literal["on_session_start", "pre_llm_call", "on_llm_response", "pre_tool_call", "on_tool_result"]
ASYNC_POINTS: tuple[AsyncPoint, ...] = get_args(AsyncPoint)

LAST = 1_000_000
"""The priority of a policy that takes things out, so that it also sees what other hooks put in."""


def library(module: str) -> Any:
    """Imported only by the policy that needs it, since tenterhook-sdk goes without."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ConfigError(f"this policy needs {module}: install tenterhook-sdk with its [policies] extra") from None


def import_libraries() -> None:
    for module in ("re2", "urllib3", "cel_expr_python.ext.ext_strings"):
        library(module)
    library("cel_expr_python.cel").NewEnv().compile("true")


class Permission:
    """A denial wins, and holds in any letter case."""

    def __init__(self, allow: Sequence[str] | None, deny: Sequence[str] | None) -> None:
        self._allowed, self._denied = Patterns(["*"] if allow is None else allow), Patterns(deny or (), any_case=True)

    def denies(self, name: str) -> bool:
        return name in self._denied

    def permits(self, name: str) -> bool:
        return name in self._allowed and name not in self._denied


def record(event: Event) -> dict[str, Any]:
    return {
        "id": event.id,
        "time": event.time.isoformat(timespec="microseconds"),
        "point": event.point,
        "org_id": event.org_id,
        "agent_id": event.agent_id,
        "session_id": event.session_id,
        "payload": event.payload,
    }


def as_line(value: object) -> bytes:
    """ASCII, so that no reader finds a line break or a terminal's code in it."""
    return json.dumps(value, separators=(",", ":")).encode()
