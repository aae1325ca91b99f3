import base64
import hashlib
import hmac
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from time import time
from typing import Any

from tenterhook import ConfigError, Event, Hooks, RetryAfter
from tenterhook._model.names import UUID
from tenterhook.policies._shared import ASYNC_POINTS, AsyncPoint, as_line, library, record

_TIMEOUT_S = 20.0
_MAX_REPLY_BYTES = 65_536


class WebhookRefused(Exception):
    """The receiver answered with a status other than 2xx."""


def webhook(
    hooks: Hooks,
    *,
    url: str,
    secret_env: str,
    points: Sequence[AsyncPoint] = ASYNC_POINTS,
    attempts: int = 10,
    backoff: float = 1.0,
    concurrency: int = 16,
) -> None:
    """Posts each event to `url`, signed as Standard Webhooks specifies with the secret in the variable `secret_env`."""
    urllib3 = library("urllib3")
    target = _checked_url(urllib3, url)
    key = _key_in(secret_env)
    points = list(dict.fromkeys(points))
    pool = urllib3.connection_from_url(url, maxsize=max(1, concurrency * len(points)), timeout=_TIMEOUT_S)

    @hooks.lifespan
    def close_connections() -> Iterator[None]:
        nonlocal pool
        yield
        # A new one, since a closed pool cannot be used again and these hooks can.
        finished, pool = pool, urllib3.connection_from_url(url, maxsize=pool.pool.maxsize, timeout=_TIMEOUT_S)
        finished.close()

    def post(event: Event) -> None:
        data = record(event)
        body = as_line({"type": event.point, "timestamp": data["time"], "data": data})
        reply = pool.urlopen(
            "POST", target, body, _headers(key, event, body), retries=False, redirect=False, preload_content=False
        )
        with suppress(urllib3.exceptions.HTTPError):  # The status has said all that matters.
            reply.read(_MAX_REPLY_BYTES, decode_content=False)
        reply.close()
        reply.release_conn()
        if 200 <= reply.status < 300:
            return
        with suppress(urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
            if seconds := urllib3.Retry().get_retry_after(reply):
                raise RetryAfter(seconds)
        # Logs and dead letters show an error's type but not its text, so the type carries the status.
        raise type(f"WebhookRefused{reply.status}", (WebhookRefused,), {})

    for point in points:
        getattr(hooks, point)(post, name=point, attempts=attempts, backoff=backoff, concurrency=concurrency)


def _checked_url(urllib3: Any, url: str) -> str:
    with suppress(ValueError):
        parts = urllib3.util.parse_url(url)
        if parts.scheme in ("http", "https") and parts.host and not parts.auth:
            return str(parts.request_uri)
    raise ConfigError("url must be http:// or https:// and a host, with no user name or password")


def _key_in(variable: str) -> bytes:
    if variable.startswith("whsec_"):
        raise ConfigError("secret_env takes the name of an environment variable, not the secret itself")
    if not (secret := os.environ.get(variable, "").strip()):
        raise ConfigError(f"secret_env names {variable}, which is not set")
    encoded = secret.removeprefix("whsec_").rstrip("=")
    with suppress(ValueError):
        if len(key := base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)) >= 24:
            return key
    raise ConfigError(f"secret_env names {variable}, which must hold whsec_ and at least 24 bytes in base64")


def _headers(key: bytes, event: Event, body: bytes) -> dict[str, str]:
    # A caller chooses the id, which may hold a full stop or a line break, or be another org's too.
    is_safe = UUID.fullmatch(event.id)
    message_id = event.id if is_safe else hashlib.sha256(as_line([event.org_id, event.id])).hexdigest()[:32]
    timestamp = str(int(time()))
    signature = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
