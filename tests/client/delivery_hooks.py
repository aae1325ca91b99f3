"""The hooks of test_delivery_contract.py. Each has an agent of its own name, and notes its runs in a file."""

import asyncio
import json
import time
from pathlib import Path

from tenterhook import Hooks, RetryAfter

hooks = Hooks()
HERE = Path(__file__).parent


def delivered(name, **options):
    """It fails if an event's `Error` says so: `always`, `once`, `pause`, or `until` a file is there."""

    async def run(events):
        events = events if "batch" in options else [events]
        began = time.monotonic()
        await asyncio.sleep(max(event.duration_ms for event in events) / 1000)
        errors = {event.error for event in events if event.error != "once" or event.attempt == 1}
        is_released = (HERE / f"{name}.released").exists()
        fails = bool(errors & {"always", "once"}) or (bool(errors & {"until", "pause"}) and not is_released)
        record = {
            "ok": not fails,
            "numbers": [event.result for event in events],
            "attempts": [event.attempt for event in events],
            "began": began,
            "ended": time.monotonic(),
        }
        with (HERE / f"{name}.jsonl").open("a") as file:
            file.write(json.dumps(record) + "\n")
        if fails:
            raise RetryAfter(0.3, pause=True) if "pause" in errors else ConnectionError

    hooks.post_tool_call(run, name=name, agents=[name], **{"backoff": 0.01, **options})


delivered("full", batch=10, linger=3600)
delivered("lingering", batch=500, linger=0.5)
delivered("whole", batch=8, linger=0.3, attempts=2)
delivered("split", batch=16, linger=0.1, attempts=3)
delivered("paced", rate=40, attempts=1)
delivered("paced_batches", rate=10, batch=5, linger=0.05)
delivered("ordered", order="session", attempts=3)
delivered("held", order="session", attempts=10_000, max_backoff=0.05)
delivered("ordered_batches", order="session", batch=7, linger=0.02, attempts=3)
delivered("pausing", attempts=1)
delivered("fair", concurrency=1)
