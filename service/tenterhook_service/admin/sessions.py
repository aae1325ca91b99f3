"""The dashboard's routes for the record. The database is read on a thread, since guards share this event loop."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from aiohttp import web

from tenterhook import TenterhookError
from tenterhook_service.admin.query import InForce, Views, cursor_in, id_in
from tenterhook_service.record.recorders import recorder_in

if TYPE_CHECKING:
    from tenterhook_service.record.database import Database

_ENTRIES = 200


def views(in_force: InForce, *, show_payloads: bool) -> Views:
    async def read(org_id: str | None, function: Callable[..., dict[str, Any]], *arguments: object) -> dict[str, Any]:
        if not (recorder := recorder_in(await in_force(), org_id)):
            return {"record": False}
        try:
            return {"record": True} | await asyncio.to_thread(function, recorder.database, org_id, *arguments)
        except TenterhookError as error:
            raise web.HTTPServiceUnavailable(text=str(error)) from None

    async def listed(request: web.Request) -> Any:
        after = cursor_in(request, "after", "[0-9]{1,18}-[0-9]{1,18}")
        return await read(id_in(request, "org"), _list, request.query.get("denied") == "1", after)

    async def search(request: web.Request) -> Any:
        return await read(None, _search, id_in(request, "q", is_required=True), request.query["q"])

    async def one(request: web.Request) -> Any:
        start = cursor_in(request, "start", "[0-9]{1,9}") or 0
        org_id, session_id = (id_in(request, name, is_required=True) for name in ("org", "id"))
        return await read(org_id, _one, session_id, int(start), request.query.get("event"), show_payloads)

    return [("GET", "/api/sessions", listed), ("GET", "/api/search", search), ("GET", "/api/session", one)]


def _list(database: "Database", org_id: str | None, only_denied: bool, after: str | None) -> dict[str, Any]:
    from tenterhook_service.record.reading import PAGE, Wanted, newest

    found = newest(database, Wanted(org_id, None, only_denied), after, PAGE + 1)
    return {"sessions": [each.about for each in found[:PAGE]], "next": found[PAGE - 1].cursor if found[PAGE:] else None}


def _search(database: "Database", _: None, name: str, as_typed: str) -> dict[str, Any]:
    from tenterhook_service.record.reading import Wanted, newest, with_event

    return {
        "is_org": bool(newest(database, Wanted(org_id=name), most=1)),
        "sessions": [each.about for each in newest(database, Wanted(session_id=name))],
        "events": [each.about for each in with_event(database, as_typed) or with_event(database, name)],
    }


def _one(
    database: "Database", org_id: str, session_id: str, start: int, event_id: str | None, with_payloads: bool
) -> dict[str, Any]:
    from tenterhook_service.record.reading import Wanted, newest
    from tenterhook_service.record.timeline import Timeline

    if not (found := newest(database, Wanted(org_id, session_id))):
        raise web.HTTPNotFound(text="the record has no such session")
    timeline = Timeline(database, found[0])
    if event_id:
        place = next((place for place, each in enumerate(timeline.entries) if each.get("event_id") == event_id), start)
        start = place - place % _ENTRIES
    total = len(timeline.entries)
    return {
        "session": found[0].about,
        "entries": timeline.page(start, _ENTRIES, with_payloads=with_payloads),
        "start": start,
        "next": start + _ENTRIES if start + _ENTRIES < total else None,
        "total": total,
        "payloads": with_payloads,
    }
