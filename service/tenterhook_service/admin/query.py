"""What the dashboard's routes share: their shape, and reading a query."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from tenterhook.host import MAX_ID_BYTES, HookSet, normal_id

View = Callable[[web.Request], Awaitable[Any]]
Views = list[tuple[str, str, View]]
"""Each with its method and its path. Whoever serves them checks access."""
InForce = Callable[[], Awaitable[HookSet]]
"""Gives the hooks as they are now."""

_FILTERS = {"org": "org_id", "session": "session_id", "event": "event_id", "error": "error_type"}


def text_in(request: web.Request, name: str, *, is_required: bool = False) -> str:
    value = request.query.get(name, "")
    if len(value.encode(errors="replace")) > MAX_ID_BYTES or (is_required and not value):
        raise web.HTTPBadRequest(text=f"give ?{name}=, of 1 to {MAX_ID_BYTES} bytes")
    return value


def id_in(request: web.Request, name: str, *, is_required: bool = False) -> str | None:
    return normal_id(text_in(request, name, is_required=is_required)) or None


def filters_in(request: web.Request, *names: str) -> dict[str, str]:
    """Those that are given, by the field that each one is for."""
    given = {name: (id_in if name in ("org", "session") else text_in)(request, name) for name in names}
    return {_FILTERS.get(name, name): value for name, value in given.items() if value}


def cursor_in(request: web.Request, name: str, pattern: str) -> str | None:
    if (value := request.query.get(name)) and not re.fullmatch(pattern, value):
        raise web.HTTPBadRequest(text=f"?{name}= takes the `next` of the page before")
    return value or None


def number_in(request: web.Request, name: str, default: float, least: float, most: float) -> float:
    try:
        if least <= (value := float(request.query.get(name, default))) <= most:
            return value
    except ValueError:
        pass
    raise web.HTTPBadRequest(text=f"?{name}= must be a number from {least:g} to {most:g}")
