"""What several policies need."""

import fnmatch
import importlib
import json
import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args

from tenterhook import ConfigError, Event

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


def matcher(patterns: Sequence[str], flags: int = 0) -> Callable[[str], object]:
    if isinstance(patterns, str):
        raise ConfigError(f"give a list of patterns, not {patterns!r}")
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)", flags).match


def permission(allow: Sequence[str] | None, deny: Sequence[str] | None) -> Callable[[str], bool]:
    """A denial wins, and holds in any letter case."""
    allowed, denied = matcher(["*"] if allow is None else allow), matcher(deny or (), re.IGNORECASE)
    return lambda name: bool(allowed(name)) and not denied(name)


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
