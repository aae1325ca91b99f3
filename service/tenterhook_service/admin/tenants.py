"""The dashboard's routes for approvals, and for what each org has spent."""

import json
from functools import partial
from typing import Any

from aiohttp import web

from tenterhook_service.admin.query import InForce, Views, id_in, number_in
from tenterhook_service.admin.usage import usage
from tenterhook_workers.fleet.approvals import (
    APPROVAL_ID,
    MAX_NAME_BYTES,
    MAX_REASON_BYTES,
    AlreadyDecided,
    Approvals,
    NoSuchApproval,
)
from tenterhook_workers.queue.connection import Connection

# An answer that is larger would hold up the guards that share this process.
_MOST_APPROVALS, _MOST_ROWS = 100, 1000


def views(connection: Connection, in_force: InForce) -> Views:
    approvals = Approvals(connection)

    async def pending(request: web.Request) -> Any:
        most = int(number_in(request, "most", _MOST_APPROVALS, 1, _MOST_APPROVALS))
        listed, total, away = await approvals.pending(id_in(request, "org"), most)
        return {"approvals": listed, "total": total, "away": away}

    async def decide(request: web.Request, *, approve: bool) -> Any:
        given = await _decision_in(request)
        try:
            by = given.get("by", "").strip() or "dashboard"
            return await approvals.decide(
                request.match_info["id"], approve=approve, by=by, reason=given.get("reason", "")
            )
        except NoSuchApproval as error:
            raise web.HTTPNotFound(text=str(error)) from None
        except AlreadyDecided as error:
            raise web.HTTPConflict(text=str(error)) from None

    async def spent(request: web.Request) -> Any:
        rows = await usage(connection, await in_force(), id_in(request, "org"))
        rows.sort(key=lambda row: -row["used"] / row["limit"] if row["limit"] else -1)
        return {"usage": rows[:_MOST_ROWS], "total": len(rows)}

    one = f"/api/approvals/{{id:{APPROVAL_ID}}}"
    return [
        ("GET", "/api/approvals", pending),
        ("POST", f"{one}/approve", partial(decide, approve=True)),
        ("POST", f"{one}/reject", partial(decide, approve=False)),
        ("GET", "/api/usage", spent),
    ]


async def _decision_in(request: web.Request) -> dict[str, str]:
    try:
        given = json.loads((await request.read()).strip() or b"{}")
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict) or not given.keys() <= {"by", "reason"}:
        raise web.HTTPBadRequest(text='the body is empty, or JSON such as {"by": "NAME", "reason": "TEXT"}')
    for name, most in (("by", MAX_NAME_BYTES), ("reason", MAX_REASON_BYTES)):
        if not isinstance(text := given.get(name, ""), str) or len(text.encode(errors="replace")) > most:
            raise web.HTTPBadRequest(text=f"{name} is text of up to {most} bytes")
    return given
