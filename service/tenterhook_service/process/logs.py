"""The form of a long-running process's log."""

import io
import json
import logging
import sys
from datetime import UTC, datetime

from tenterhook.host import exception_text, log
from tenterhook_service.config.settings import Settings

_FIELDS = ("hook", "error_type", "point", "event_id", "org_id", "agent_id", "session_id")


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "pid": record.process,
            "message": super().format(record),
        }
        return json.dumps(
            line | {name: getattr(record, name) for name in _FIELDS if hasattr(record, name)}, default=str
        )


def start_logging(settings: Settings) -> None:
    # Or what a hook prints to a pipe or a file would show only at the exit.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    handler = logging.StreamHandler()
    plain = logging.Formatter("%(asctime)s %(levelname)s [%(process)d] %(message)s")
    handler.setFormatter(_JsonLines() if settings.log_format == "json" else plain)
    # A hooks file's own basicConfig must not undo a format that a log collector depends on.
    logging.basicConfig(handlers=[handler], force=settings.log_format == "json")
    log.setLevel(logging.INFO)
    if settings.log_exception_text:
        exception_text.setLevel(logging.DEBUG)
