"""Agents that call a front end through the public client, at its defaults. Each job prints its figures as JSON."""

import asyncio
import itertools
import json
import sys
import time
import uuid
from pathlib import Path

from tenterhook import AsyncClient, Client, TenterhookError

MODEL = "gpt-4o"
SMALL = {"Model": MODEL, "Messages": [{"role": "user", "content": "Where is my order?"}], "LoopCount": 0}


def recorded(path):
    return json.loads(Path(path).read_text())


def new_messages(path):
    """Without end, and no two alike, so that none has been scanned before."""
    messages = [message for conversation in recorded(path) for message in conversation[1:]]
    for message in itertools.cycle(messages):
        mark, content = uuid.uuid4().hex[:8], message.get("content")
        if content and content.startswith("{"):
            yield {**message, "content": f'{{"request": "x{mark}", {content[1:]}'}
        else:
            yield {**message, "content": f"{content or ''} x{mark}"}


def take(source, size):
    messages = []
    while size > 0:
        messages.append(next(source))
        size -= len(json.dumps(messages[-1]))
    return messages


def timed(session, messages):
    """None if it failed."""
    began = time.perf_counter()
    try:
        session.fire("pre_llm_call", {"Model": MODEL, "Messages": messages})
    except TenterhookError:
        return None
    return time.perf_counter() - began


def connected(client):
    session = client.session(org_id="light", agent_id="a")
    for _ in range(50):
        timed(session, SMALL["Messages"])
    return client


def steps(target, path, size, count):
    """Each adds two messages. A session is replaced when it has grown by a quarter."""
    source, seconds = new_messages(path), []
    with connected(Client(target)) as client:
        while len(seconds) < int(count):
            session, messages = client.session(org_id="o", agent_id="a"), take(source, int(size))
            timed(session, messages)
            for _ in range(min(len(messages) // 8, int(count) - len(seconds))):
                messages += [next(source), next(source)]
                seconds.append(timed(session, messages))
    return seconds


def grow(target, path, first, last):
    source = new_messages(path)
    with connected(Client(target)) as client:
        seconds = [timed(client.session(org_id="o", agent_id="a"), take(source, int(first)))]
        session, messages = client.session(org_id="o", agent_id="a"), []
        for _ in range(100):
            messages += take(source, int(last) // 100)
            seconds.append(timed(session, messages))
    return seconds


def conversations(target, path, per_second):
    """Each model call in turn: timed from when it was due, or with no rate, one straight after another."""
    seconds, per_second = [], float(per_second)
    with connected(Client(target)) as client:
        start = time.perf_counter()
        for messages in recorded(path):
            session = client.session(org_id="o", agent_id="a")
            for end in (place for place, message in enumerate(messages) if message["role"] == "assistant"):
                late_s = wait_until(start + len(seconds) / per_second) if per_second else 0
                seconds.append((spent := timed(session, messages[:end])) and spent + late_s)
    return seconds


def wait_until(due):
    """As `load.paced` does. Returns how late it is."""
    time.sleep(max(0, due - 0.0003 - time.perf_counter()))
    while (now := time.perf_counter()) < due:
        pass
    return now - due


def light(target, count):
    with connected(Client(target)) as client:
        session, seconds = client.session(org_id="light", agent_id="a"), []
        for _ in range(int(count)):
            time.sleep(0.01)
            seconds.append(timed(session, SMALL["Messages"]))
    return seconds


def at_once(target, callers, org_id, payloads):
    async def call(client):
        session = client.session(org_id=org_id, agent_id="a")
        for payload in payloads:
            if payload is not SMALL:
                session = client.session(org_id=org_id, agent_id="a")
            try:
                await session.fire("pre_llm_call", payload)
            except TenterhookError:
                ended["failed"] += 1
            else:
                ended["answered"] += 1

    async def main():
        async with AsyncClient(target) as client:
            await client.session(org_id=org_id, agent_id="a").fire("pre_llm_call", SMALL)
            print("began", flush=True)
            began = time.perf_counter()
            await asyncio.gather(*(call(client) for _ in range(callers)))
            return {"rate": ended["answered"] / (time.perf_counter() - began), "failed": ended["failed"]}

    ended = {"answered": 0, "failed": 0}
    return asyncio.run(main())


def small_calls(target, seconds):
    def payloads():
        ends = time.perf_counter() + float(seconds)
        while time.perf_counter() < ends:
            yield SMALL

    return at_once(target, 64, "heavy", payloads())


def large_calls(target, path, callers, size):
    """Until it is killed."""
    source = new_messages(path)
    payloads = ({"Model": MODEL, "Messages": take(source, int(size))} for _ in itertools.count())
    return at_once(target, int(callers), "heavy", payloads)


def sessions(target, count):
    text = "Be brief, and be kind. " * 100
    payloads = (
        {"Model": MODEL, "Messages": [{"role": "user", "content": f"{text}{uuid.uuid4().hex[:8]}"}]}
        for _ in range(int(count))
    )
    return at_once(target, 64, "o", payloads)


if __name__ == "__main__":
    print("figures:", json.dumps(globals()[sys.argv[1]](*sys.argv[2:])), flush=True)
