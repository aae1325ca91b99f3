"""Our refusals in the shapes of the providers' errors, so that their SDKs show the reason."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from aiohttp import web

from tenterhook import Denied, HookFailed, PayloadError
from tenterhook_service.gateway.document import SHAPE_ERRORS, encode
from tenterhook_service.gateway.routes import ANTHROPIC
from tenterhook_service.wires.http import HttpRefused, Problem, problem_of

_TYPES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error", 413: "request_too_large"}


def unreadable_reply() -> HttpRefused:
    return HttpRefused(502, "unreadable_reply", "the upstream's reply is too large, or is not in this API's shape")


@contextmanager
def rewriting_reply() -> Iterator[None]:
    """A rewrite reads parts of a reply that hooks never saw, and those may be malformed."""
    try:
        yield
    except PayloadError:
        raise
    except SHAPE_ERRORS:
        raise unreadable_reply() from None


def problem_in(error: Exception) -> Problem:
    if isinstance(error, Denied):
        return Problem(403, error.code, error.reason, error.hook)
    if isinstance(error, HookFailed):  # One that ran out of time may do better when the client tries again.
        return Problem(503 if error.cause == "timeout" else 403, "hook_failed", str(error), error.hook)
    if isinstance(error, PayloadError):
        return Problem(403, "hook_failed", str(error))
    return problem_of(error)


def error_body(problem: Problem, provider: str) -> dict[str, Any]:
    error = {
        "type": "api_error" if problem.status >= 500 else _TYPES.get(problem.status, "invalid_request_error"),
        "message": f"Tenterhook: {Denied(problem.code, problem.reason)}",
        "code": problem.code,
        "reason": problem.reason,
        "hook": problem.hook,
    }
    return {"type": "error", "error": error} if provider == ANTHROPIC else {"error": {**error, "param": None}}


def error_response(problem: Problem, provider: str, request_headers: Mapping[str, str]) -> web.Response:
    status, body = problem.status, encode(error_body(problem, provider))
    if status == 403 and request_headers.get("originator", "").lower().startswith("codex"):
        status = 400  # It tries five more times after any other.
    headers = {} if status >= 500 or status == 408 else {"x-should-retry": "false"}
    return web.Response(body=body, status=status, headers=headers, content_type="application/json")
