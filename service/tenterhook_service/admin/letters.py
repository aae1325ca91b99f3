"""The dashboard's routes for dead letters."""

from dataclasses import replace
from typing import Any

from aiohttp import web

from tenterhook_service.admin.query import Views, cursor_in, filters_in, number_in
from tenterhook_workers.queue.connection import Connection
from tenterhook_workers.queue.dead import LETTER_ID, DeadLetters, Filter, age_of, content_of

# Decoding and printing a larger one would hold up the guards that share this process.
_MAX_PAYLOAD_BYTES = 256 * 1024
_FILTERS = ("hook", "org", "session", "event", "error")
_GONE = "there is no such dead letter: it may have been retried or purged already"


def views(connection: Connection, *, show_payloads: bool) -> Views:
    letters = DeadLetters(connection)

    async def page(request: web.Request) -> Any:
        found, has_more, away = await letters.newest(_filter_in(request), cursor_in(request, "before", LETTER_ID))
        return {"letters": found, "next": found[-1]["id"] if has_more else None, "away": away}

    async def first_page(request: web.Request) -> Any:
        return (await page(request))["letters"]

    async def one(request: web.Request) -> Any:
        if not (found := await letters.get(request.match_info["id"])):
            raise web.HTTPNotFound(text=_GONE)
        about, entry = found
        if not show_payloads:
            return about | {"payload_hidden": "Payloads are hidden: start the front end with --dashboard-payloads."}
        if len(entry) > _MAX_PAYLOAD_BYTES:
            return about | {"payload_hidden": "This payload is over 256 KiB: see it with tenterhook dead show."}
        return about | content_of(entry)

    async def retry(request: web.Request) -> Any:
        moved, refused, unreadable = await letters.retry([request.match_info["id"]])
        if unreadable:
            raise web.HTTPConflict(text="it cannot be read, so no hook can run it; it is kept until it is purged")
        if refused:
            raise web.HTTPConflict(text="the queue has no room for it now; it is kept")
        if not moved:
            raise web.HTTPNotFound(text=_GONE)
        return {"queued": moved}

    async def purge(request: web.Request) -> Any:
        if not await letters.purge([request.match_info["id"]]):
            raise web.HTTPNotFound(text=_GONE)
        return {"purged": 1}

    async def count(request: web.Request) -> Any:
        total = until_ms = 0
        async for found in letters.pages(_chosen_in(request, needs_until=False)):
            total, until_ms = total + len(found), max([until_ms, *(age_of(each)[0] for each in found[-1:])])
        return {"count": total, "until": until_ms}

    async def retry_all(request: web.Request) -> Any:
        moved, refused, unreadable = await letters.retry(_chosen_in(request, needs_until=True))
        return {"queued": moved, "refused": refused, "unreadable": unreadable}

    async def purge_all(request: web.Request) -> Any:
        return {"purged": await letters.purge(_chosen_in(request, needs_until=True))}

    letter = f"/api/dead/{{id:{LETTER_ID}}}"
    return [
        ("GET", "/api/dead", first_page),
        ("GET", letter, one),
        ("POST", f"{letter}/retry", retry),
        ("POST", f"{letter}/purge", purge),
        ("GET", "/api/letters", page),
        ("GET", "/api/letters/count", count),
        ("POST", "/api/letters/retry", retry_all),
        ("POST", "/api/letters/purge", purge_all),
    ]


def _filter_in(request: web.Request) -> Filter:
    fields: dict[str, Any] = filters_in(request, *_FILTERS)
    return Filter(**fields)


def _chosen_in(request: web.Request, *, needs_until: bool) -> Filter:
    """A filter that is misspelt or empty would choose every letter, so it is refused."""
    for name, value in request.query.items():
        if name not in (*_FILTERS, "until") or not value:
            raise web.HTTPBadRequest(text=f"each filter needs a value, and is one of {', '.join(_FILTERS)}")
    if not (until_ms := int(number_in(request, "until", 0, 0, 1e14))) and needs_until:
        raise web.HTTPBadRequest(text="give ?until=, from /api/letters/count, so that only those counted are chosen")
    return replace(_filter_in(request), until_ms=until_ms)
