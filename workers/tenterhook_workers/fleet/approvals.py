"""The calls that await an operator, and the decisions on them. An org's are all in one shard, so its bound is exact."""

import hashlib
import json
import math
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from operator import methodcaller
from time import time
from typing import Any, Literal, NamedTuple

from tenterhook import TenterhookError
from tenterhook.host import Header, clip
from tenterhook_workers.fleet import notices
from tenterhook_workers.fleet.scripts import FLEET_SCRIPTS
from tenterhook_workers.queue.connection import TIMEOUT_S, Connection, Shard, raise_any

APPROVAL_ID = r"[0-9a-f]{16}"
MAX_NAME_BYTES, MAX_REASON_BYTES = 128, 512
_MAX_BYTES = 64 * 2**20
"""Of the pending ones in a shard."""
_RETRY_MS = 60_000
_ASK_S = 1.0
_READ_AT_ONCE = 20
_LISTED = {
    "ApprovalID": "id", "Status": "status", "ToolName": "tool_name", "Arguments": "arguments", "Hook": "hook",
    "Code": "code", "Reason": "reason", "RequestedAt": "requested_at", "DecidedBy": "decided_by",
    "DecidedAt": "decided_at", "DecisionReason": "decision_reason",
}  # fmt: skip


class ApprovalLimits(NamedTuple):
    lasts_ms: int = 86_400_000
    """How long a request waits, and then how long its decision holds."""
    per_org: int = 100


class Answer(NamedTuple):
    status: Literal["passed", "pending", "rejected", "org_full", "full"]
    id: str
    reason: str
    """The operator's, for a rejection."""


class NoSuchApproval(TenterhookError):
    pass


class AlreadyDecided(TenterhookError):
    pass


class Approvals:
    def __init__(self, connection: Connection, limits: ApprovalLimits | None = None) -> None:
        self._connection, self._limits = connection, limits or ApprovalLimits()

    async def ask(
        self, header: Header, call: object, call_id: str, shown: dict[str, Any], *, is_reported: bool
    ) -> Answer:
        """Spends this call's approval if it has one, and otherwise finds or makes its request.

        It is bound to the org, the session and `call`, of which only a digest is kept. An operator sees `shown`.
        """
        bound_to, new_id = _digest(header.org_id, header.session_id, call), secrets.token_hex(8)
        fields = {**shown, "ApprovalID": new_id, "RequestedAt": _time_text(header.time)}
        request = notices.written(header._replace(id=new_id, point="on_approval"), fields)
        ids = bound_to, _digest(bound_to, header.id, call_id), new_id, header.org_id, header.session_id
        limits = self._limits.lasts_ms, _RETRY_MS, self._limits.per_org, _MAX_BYTES
        answer = await _run(
            self._shard_of(header.org_id), "ask", *ids, request, int(is_reported), *limits, timeout_s=_ASK_S
        )
        return Answer(*(each.decode() for each in answer))

    async def is_pending(self, org_id: str, approval_id: str) -> bool:
        return bool(await _run(self._shard_of(org_id), "is_pending", org_id, approval_id, timeout_s=_ASK_S))

    async def pending(
        self, org_id: str | None = None, most: int | None = None
    ) -> tuple[list[dict[str, Any]], int, list[str]]:
        """Those that expire first, how many there are in all, and why any shard's are left out."""
        shards = None if org_id is None else [self._shard_of(org_id)]
        found, errors = await self._connection.from_any(
            lambda shard: _run(shard, "list", org_id or "", most or -1), shards
        )
        every = [
            (float(ends_ms), each, shard.number)
            for shard, (_, ids) in found.items()
            for each, ends_ms in zip(ids[::2], ids[1::2], strict=True)
        ]
        by_shard: defaultdict[int, list[bytes]] = defaultdict(list)
        for _, each, number in (first := sorted(every)[:most]):
            by_shard[number].append(each)
        requests: dict[bytes, dict[str, Any]] = {}
        for number, ids in by_shard.items():
            for page in (ids[start : start + _READ_AT_ONCE] for start in range(0, len(ids), _READ_AT_ONCE)):
                stored = zip(page, await _run(self._connection.shards[number], "read", *page), strict=True)
                requests |= {each: _listed(request, {"Status": "pending"}) for each, request in stored if request}
        listed = [
            requests[each] | {"expires_at": _time_text(ends_ms / 1000)}
            for ends_ms, each, _ in first
            if each in requests
        ]
        return listed, sum(count for count, _ in found.values()), list(map(str, errors.values()))

    async def decide(self, approval_id: str, *, approve: bool, by: str, reason: str = "") -> dict[str, Any]:
        """The first decision stands. It returns the request, with the decision."""
        status = "approved" if approve else "rejected"
        by, reason = clip(by, MAX_NAME_BYTES), clip(reason, MAX_REASON_BYTES)
        decision = {"Status": status, "DecidedBy": by, "DecidedAt": _time_text(time()), "DecisionReason": reason}
        answers, errors = await self._connection.ask_all(
            lambda shard: _run(shard, "decide", approval_id, status, by, reason, json.dumps(decision))
        )
        for was, by_whom, request in filter(None, answers.values()):
            if was != b"pending":
                raise AlreadyDecided(f"approval {approval_id} was {was.decode()} already, by {by_whom.decode()!r}")
            return _listed(request, decision)
        raise_any(errors)
        raise NoSuchApproval(f"there is no approval {approval_id}: it may have expired, or been used")

    async def expire(self, shard: Shard) -> float:
        """Removes and reports those whose time is up. Returns the seconds until the next."""
        next_ms: int = await _run(shard, "expire")
        return math.inf if next_ms < 0 else next_ms / 1000

    async def erase(self, org_id: str, session_id: str | None = None) -> int:
        """Removes an org's or a session's, decided or not, and their unqueued events. Returns how many approvals."""
        shard, erased = self._shard_of(org_id), 0

        def is_wanted(org: str, session: str) -> bool:
            return org == org_id and session_id in (None, session)

        async for approval_id, state in _states_in(shard):
            if is_wanted(state["org"], state["session"]):
                erased += bool(await _run(shard, "remove", approval_id))
        key, cursor = notices.key_of(shard), None
        while cursor != 0:
            cursor, page = await shard.call(methodcaller("zscan", key, cursor or 0))
            for header, _, stored in (notices.read(each) for each, _ in page):
                if is_wanted(header.org_id, header.session_id):
                    await shard.call(methodcaller("zrem", key, stored))
        return erased

    async def move_to(self, target: "Approvals") -> None:
        """Each is removed here before it is stored there, so that none can be spent twice."""
        for shard in self._connection.shards:
            async for approval_id, state in _states_in(shard):
                if removed := await _run(shard, "remove", approval_id):
                    await _run(target._shard_of(state["org"]), "adopt", approval_id, *removed)

    def _shard_of(self, org_id: str) -> Shard:
        return self._connection.shard_of(org_id)


async def _run(shard: Shard, action: str, *arguments: object, timeout_s: float = TIMEOUT_S) -> Any:
    return await FLEET_SCRIPTS.run(shard, "approvals", action, *arguments, timeout_s=timeout_s)


async def _states_in(shard: Shard) -> AsyncIterator[tuple[bytes, dict[str, Any]]]:
    async for approval_id, state in shard.scan_hash("approvals:states"):
        yield approval_id, json.loads(state)


def _listed(request: bytes, more: dict[str, str]) -> dict[str, Any]:
    header, fields, _ = notices.read(b"[%b]" % request)
    fields = dict.fromkeys(("ToolName", "Arguments", "Hook", "Code", "Reason")) | fields | more  # A hook may drop any.
    ids = {"org_id": header.org_id, "agent_id": header.agent_id, "session_id": header.session_id}
    return {"id": header.id, **ids} | {name: fields[field] for field, name in _LISTED.items() if field in fields}


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _time_text(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")
