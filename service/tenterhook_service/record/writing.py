"""Adding entries to the record, and taking sessions out of it."""

import json
from collections.abc import Sequence
from time import time
from typing import Any

import sqlalchemy as sql

from tenterhook_service.record.database import Database
from tenterhook_service.record.entries import Entry
from tenterhook_service.record.schema import as_stored, bodies, digest_of, entries, erasures, sessions
from tenterhook_workers.queue.keys import subject_of

_TOTALS = ("calls", "denials", "input_tokens", "output_tokens", "dollars")
_REMOVED_AT_ONCE = 100


def add(database: Database, new: Sequence[Entry]) -> None:
    """All or none. One that is there already adds nothing, and neither does one from before an erasure."""
    with database.transaction("write") as connection:
        if not (new := _not_erased(connection, new)):
            return
        ids = _session_ids(database, connection, new)
        rows = {(ids[_names(each)], digest_of(f"{each.event.point} {each.event.id}")): each for each in new}
        if texts := {(at, digest): body for (at, _), each in rows.items() for digest, body in each.bodies.items()}:
            values = [{"session": at, "digest": digest, "body": body} for (at, digest), body in texts.items()]
            connection.execute(database.insert(bodies).on_conflict_do_nothing(), values)
        insert = database.insert(entries).on_conflict_do_nothing().returning(entries.c.session, entries.c.key)
        totals: dict[int, dict[str, Any]] = {}
        for session, key in connection.execute(insert, [_row(*place, each) for place, each in rows.items()]):
            _count(totals.setdefault(session, {"session": session}), rows[session, key])
        if totals:
            connection.execute(_ADD_TOTALS, list(totals.values()))


def erase(database: Database, org_id: str, session_id: str | None, at: float) -> int:
    """Also keeps out whatever is still on its way from before `at`. Returns how many sessions there were."""
    with database.transaction("alone") as connection:
        subject = subject_of(org_id, session_id)
        connection.execute(erasures.delete().where(erasures.c.subject == subject))
        connection.execute(erasures.insert().values(subject=subject, at_us=round(at * 1e6)))
    of_session = sql.true() if session_id is None else sessions.c.session_id == session_id
    return _remove(database, (sessions.c.org_id == org_id) & of_session)


def remove_old(database: Database, org_id: str, keep_days: float) -> int:
    """Sessions in which nothing has happened for that long."""
    is_old = sessions.c.last_us < round((time() - keep_days * 86_400) * 1e6)
    return _remove(database, (sessions.c.org_id == org_id) & is_old)


def _remove(database: Database, wanted: sql.ColumnElement[bool]) -> int:
    """A few at a time, so that writers never wait long."""
    removed = 0
    while True:
        with database.transaction("write") as connection:
            ids = connection.scalars(
                sql.select(sessions.c.id).where(wanted).limit(_REMOVED_AT_ONCE).with_for_update()
            ).all()
            for column in (bodies.c.session, entries.c.session, sessions.c.id) if ids else ():
                connection.execute(sql.delete(column.table).where(column.in_(ids)))
        if not ids:
            if removed:
                database.overwrite_deleted()
            return removed
        removed += len(ids)


def _not_erased(connection: sql.Connection, new: Sequence[Entry]) -> list[Entry]:
    subjects = {
        (org_id, session_id): (subject_of(org_id), subject_of(org_id, session_id))
        for org_id, session_id in {(each.event.org_id, each.event.session_id) for each in new}
    }
    wanted = erasures.c.subject.in_({subject for both in subjects.values() for subject in both})
    erased = {row.subject: row.at_us for row in connection.execute(sql.select(erasures).where(wanted))}
    return [
        each
        for each in new
        if all(each.at * 1e6 > erased.get(subject, 0) for subject in subjects[each.event.org_id, each.event.session_id])
    ]


def _session_ids(database: Database, connection: sql.Connection, new: Sequence[Entry]) -> dict[tuple[str, str], int]:
    """It locks their rows, in an order that is the same for every worker."""
    firsts = {_names(each): each for each in sorted(new, key=lambda each: each.at, reverse=True)}
    rows = [
        {"org_id": org_id, "session_id": session_id, "agent_id": each.event.agent_id}
        | dict.fromkeys(("began_us", "last_us"), round(each.at * 1e6))
        | dict.fromkeys(_TOTALS, 0)
        for (org_id, session_id), each in sorted(firsts.items(), key=lambda pair: pair[0])
    ]
    upsert = database.insert(sessions).on_conflict_do_update(
        index_elements=["session_id", "org_id"], set_={"calls": sessions.c.calls}
    )
    found = connection.execute(upsert.returning(sessions.c.org_id, sessions.c.session_id, sessions.c.id), rows)
    return {(org_id, session_id): number for org_id, session_id, number in found}


def _names(entry: Entry) -> tuple[str, str]:
    return as_stored(entry.event.org_id), as_stored(entry.event.session_id)


def _row(session: int, key: int, entry: Entry) -> dict[str, Any]:
    text = json.dumps(entry.fields, ensure_ascii=False, separators=(",", ":"))
    event = digest_of(entry.fields["event_id"])
    return {"session": session, "key": key, "at_us": round(entry.at * 1e6), "event": event, "entry": text}


def _count(totals: dict[str, Any], entry: Entry) -> None:
    fields, at_us = entry.fields, round(entry.at * 1e6)
    is_call = fields["kind"] == "call" and not fields.get("shadow")
    own = fields | {"calls": int(is_call), "denials": int(is_call and fields.get("outcome") in ("denied", "failed"))}
    totals |= {f"more_{name}": totals.get(f"more_{name}", 0) + own.get(name, 0) for name in _TOTALS}
    totals |= {"first": min(totals.get("first", at_us), at_us), "last": max(totals.get("last", at_us), at_us)}


_FIRST, _LAST = (sql.bindparam(name, type_=sql.BigInteger) for name in ("first", "last"))
_ADD_TOTALS = (
    sessions.update()
    .where(sessions.c.id == sql.bindparam("session"))
    .values({name: sessions.c[name] + sql.bindparam(f"more_{name}") for name in _TOTALS})
    .values(
        began_us=sql.case((sessions.c.began_us > _FIRST, _FIRST), else_=sessions.c.began_us),
        last_us=sql.case((sessions.c.last_us < _LAST, _LAST), else_=sessions.c.last_us),
    )
)
