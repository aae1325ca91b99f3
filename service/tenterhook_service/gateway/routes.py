"""Which requests are governed, which pass, and which are refused."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from tenterhook import ConfigError
from tenterhook.host import Api, Completions, Messages, Responses
from tenterhook_service.wires.http import HttpRefused

OPENAI, ANTHROPIC = "openai", "anthropic"


class Route(NamedTuple):
    name: str
    """For metrics."""
    provider: str | None = None
    """None if the request's headers decide."""
    api: Api | None = None
    """None if it passes unread."""
    has_reply: bool = True


_COMPLETIONS, _RESPONSES, _MESSAGES = Completions(), Responses(), Messages()
GOVERNED = {
    "/v1/chat/completions": Route("chat_completions", OPENAI, _COMPLETIONS),
    "/v1/responses": Route("responses", OPENAI, _RESPONSES),
    "/v1/responses/compact": Route("responses", OPENAI, _RESPONSES),
    "/v1/responses/input_tokens": Route("count_tokens", OPENAI, _RESPONSES, has_reply=False),
    "/v1/messages": Route("messages", ANTHROPIC, _MESSAGES),
    "/v1/messages/count_tokens": Route("count_tokens", ANTHROPIC, _MESSAGES, has_reply=False),
}
MODELS, PASSED, REFUSED = Route("models"), Route("passed"), Route("refused")

_IDS = re.compile(r"/as/([^/]+)/([^/]+)(/.*)")
_MODELS = re.compile(r"/v1/models(/.+)?")
# No empty or dotted segment, and nothing else that a server might take for another path.
_PLAIN = re.compile(r"(/(?!\.)[\w.:@~+=,-]+)+", re.ASCII)
_LISTED = re.compile(r"(?:([A-Za-z]+)\s+)?(/\S*)")


def split_ids(path: str) -> tuple[str, str, str]:
    """The org and the agent, if the path begins with /as/ORG/AGENT, and the rest of it."""
    found = _IDS.fullmatch(path)
    return (unquote(found[1]), unquote(found[2]), found[3]) if found else ("", "", path)


class Routes:
    def __init__(self, listed: str | None) -> None:
        """`listed` is the value of --gateway-pass."""
        self._listed = [_pattern(each.strip()) for each in (listed or "").split(",") if each.strip()]

    def find(self, method: str, path: str) -> Route:
        if method == "POST" and path in GOVERNED:
            return GOVERNED[path]
        if _PLAIN.fullmatch(plain := unquote(path)) and not (method != "GET" and plain.lower() in GOVERNED):
            if method == "GET" and _MODELS.fullmatch(path):
                return MODELS
            if any(each.fullmatch(f"{method} {path}") for each in self._listed):
                return PASSED
        hint = "end the base URL with /v1" if f"/v1{path}" in GOVERNED else "the operator can list it in --gateway-pass"
        if path.removeprefix("/v1") in GOVERNED:
            hint = "take /v1 off the end of the base URL"
        raise HttpRefused(403, "route_not_governed", f"hooks do not govern this method and path: {hint}")


def _pattern(text: str) -> re.Pattern[str]:
    if not (found := _LISTED.fullmatch(text)):
        raise ConfigError(f"--gateway-pass: {text!r} is not a path, such as /v1/embeddings or GET /v1/files/*")
    return re.compile(f"{(found[1] or '[A-Z]+').upper()} {'.*'.join(map(re.escape, found[2].split('*')))}")
