"""Tenterhook's hooks file for the delivery measure. Each queue there owes its events to one of these."""

import asyncio
import os
import time

from benchmarks.harness.tally import Tally
from tenterhook import Hooks, PostToolCall, policies

hooks = Hooks()
tally = Tally()


@hooks.post_tool_call
async def read_payload(event: PostToolCall) -> None:
    tally.read(event.payload)


@hooks.post_tool_call(batch=500, linger=0.05)
async def read_batch(events: list[PostToolCall]) -> None:
    for event in events:
        tally.read(event.payload)


@hooks.post_tool_call(order="session")
async def read_in_order(event: PostToolCall) -> None:
    tally.read(event.payload)


@hooks.post_tool_call
async def quick(event: PostToolCall) -> None:
    if event.org_id == "quiet":
        print("waited", time.time() - event.time.timestamp(), flush=True)
    elif not event.result:
        raise ValueError("this is not the payload that was sent")


@hooks.post_tool_call(concurrency=32)
async def slow(event: PostToolCall) -> None:
    await quick(event)
    await asyncio.sleep(0.02)


@hooks.post_tool_call(rate=50)
async def paced(event: PostToolCall) -> None:
    print("ran at", time.monotonic(), flush=True)


if url := os.environ.get("BENCHMARK_URL"):
    hooks.use(policies.webhook, url=url, secret_env="BENCHMARK_SECRET", points=["post_tool_call"], backoff=0.01)
