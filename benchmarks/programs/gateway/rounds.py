"""The rounds of the measure `gateway`, which prints them as JSON. It runs with no network but loopback."""

import asyncio
import json
import resource
import signal
import sys
from contextlib import suppress
from itertools import chain, count, cycle, islice
from statistics import median
from time import perf_counter

import uvloop

from benchmarks.harness import payloads
from benchmarks.harness.processes import PATIENCE_S, RunFailed, fresh_bench
from benchmarks.harness.results import percentiles_ms
from benchmarks.harness.rounds import Plan
from benchmarks.sides.gateways import DIRECT, Gateway, start_all

_CONNECTIONS = 32
_ARGUMENTS = {f"argument_{n}": {"type": "string", "description": "What it is, and its format. " * 3} for n in range(4)}
_TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": "What the tool does, and when to use it. " * 4,
            "parameters": {"type": "object", "properties": _ARGUMENTS},
        },
    }
    for name in ("cancel_reservation", *(f"tool_{n}" for n in range(13)))
]
_orgs = count()


def body_of(messages: list[dict], **more: object) -> bytes:
    body = {"model": "gpt-4o", "messages": messages, "tools": _TOOLS, **more}
    return json.dumps(body, separators=(",", ":")).encode()


def steps_of(messages: list[dict]) -> list[list[dict]]:
    return [messages[:place] for place, each in enumerate(messages) if each["role"] == "assistant"]


class Connection:
    """A client that costs little. Each new org makes our gateway start with nothing remembered."""

    def __init__(self, gateway: Gateway, org: int) -> None:
        self.gateway, self.org = gateway, org

    async def __aenter__(self) -> "Connection":
        self._reader, self._writer = await asyncio.open_connection(*self.gateway.address.split(":"))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._writer.close()

    async def first_words(self, body: bytes) -> float:
        """The seconds until they came."""
        headers = {
            "Host": self.gateway.address,
            "Authorization": "Bearer sk-dummy-for-the-benchmark",
            "Content-Type": "application/json",
            "Content-Length": len(body),
            "Tenterhook-Org": f"org-{self.org}",
        }
        lines = "".join(f"{name}: {value}\r\n" for name, value in (headers | dict(self.gateway.headers)).items())
        request, began = f"POST /v1/chat/completions HTTP/1.1\r\n{lines}\r\n".encode() + body, perf_counter()
        self._writer.write(request)
        head = (await self._reader.readuntil(b"\r\n\r\n")).lower()
        if not head.startswith(b"http/1.1 200"):
            raise RunFailed(f"{self.gateway.address} answered {head + await self._reader.read(500)!r}")
        _, self._has_length, rest = head.partition(b"content-length:")
        if self._has_length:
            if b"Certainly" not in await self._reader.readexactly(int(rest.partition(b"\r")[0])):
                raise RunFailed(f"{self.gateway.address} lost the reply")
        else:
            await self._reader.readuntil(b"Certainly")
        return perf_counter() - began

    async def ask(self, body: bytes) -> float:
        seconds = await self.first_words(body)
        if not self._has_length:
            await self._reader.readuntil(b"\r\n0\r\n\r\n")
        return seconds


async def in_turn(gateways: dict[str, Gateway], bodies: list[bytes], block: int) -> dict[str, list[float]]:
    """One request at a time. The sides take turns after each block, so that the machine's drift reaches all alike."""
    seconds, org = {name: list[float]() for name in gateways}, next(_orgs)
    for start in range(0, len(bodies), block):
        for name, gateway in gateways.items():
            async with Connection(gateway, org) as connection:
                await connection.ask(body_of([{"role": "user", "content": "Wake up"}]))
                seconds[name] += [await connection.ask(body) for body in bodies[start : start + block]]
    return seconds


async def rate(gateway: Gateway, conversations: list[list[bytes]], for_s: float) -> float:
    """Each connection goes through whole conversations. When they run out, they begin again as another org's."""
    passes = ((org, each) for org in _orgs for each in conversations)
    began, answered = perf_counter(), 0

    async def converse() -> None:
        nonlocal answered
        async with Connection(gateway, 0) as connection:
            for connection.org, bodies in passes:
                for body in bodies:
                    await connection.ask(body)
                    answered += 1
                    if perf_counter() > began + for_s:
                        return

    await asyncio.gather(*(converse() for _ in range(_CONNECTIONS)))
    return answered / (perf_counter() - began)


async def memory_mib(gateway: Gateway, openings: list[list[dict]], streams: int) -> dict[str, float]:
    org, connections = next(_orgs), []
    async with Connection(gateway, org) as connection:
        await connection.ask(body_of(openings[0], stream=True))
    before = gateway.process.memory_mib()
    with suppress(TimeoutError):  # A side may have a limit of its own, and the report says how many it held.
        for number, messages in enumerate(islice(cycle(openings), streams)):
            connection = await Connection(gateway, org).__aenter__()
            own = [*messages[:-1], {"role": "user", "content": f"{messages[-1]['content']} ({number})"}]
            await asyncio.wait_for(connection.first_words(body_of(own, stream=True, user="holding")), 10)
            connections.append(connection)
    after = gateway.process.memory_mib()
    for each in {connection, *connections}:
        await each.__aexit__()
    return {"memory": after, "memory added": after - before, "streams": len(connections)}


def long_history(recorded: list[list[dict]], size: int, steps: int) -> list[bytes]:
    """The recorded conversations joined into one of this size, and then its next steps."""
    messages, length, bodies = recorded[0][:1], 0, []
    for message in cycle(each for conversation in recorded for each in conversation[1:]):
        if length >= size and message["role"] == "assistant":
            bodies.append(body_of(messages))
            if len(bodies) > steps:
                break
        messages.append(message)
        length += len(json.dumps(message, separators=(",", ":")))
    return bodies


async def run(plan: Plan, gateways: dict[str, Gateway]) -> dict[str, list[dict[str, float]]]:
    recorded = payloads.recorded_messages()
    steps = list(map(steps_of, recorded))
    conversations = [list(map(body_of, each)) for each in steps]
    whole = list(islice(cycle(chain(*conversations)), plan.size(600, 20)))
    streamed = [body_of(each, stream=True) for each in islice(cycle(chain(*steps)), plan.size(60, 4))]
    long = long_history(recorded, plan.size(1_000_000, 50_000), plan.size(12, 2))
    proxies = {name: each for name, each in gateways.items() if name != DIRECT}
    openings = [each[0] for each in steps]
    memory = {name: await memory_mib(each, openings, plan.size(1000, 20)) for name, each in proxies.items()}
    await in_turn(gateways, whole[: plan.size(300, 5)], 100)  # Node compiles what runs often.
    rounds: dict[str, list[dict[str, float]]] = {name: [] for name in proxies}
    for number in range(plan.rounds):
        print(f"  round {number + 1} of {plan.rounds}", file=sys.stderr)
        order = dict(reversed(gateways.items())) if number % 2 else gateways
        calls, firsts, longs = [await in_turn(order, *each) for each in ((whole, 50), (streamed, 20), (long, 99))]
        for name in (each for each in order if each != DIRECT):
            ours, direct = percentiles_ms(calls[name]), percentiles_ms(calls[DIRECT])
            figures = {rank: ours[rank] - direct[rank] for rank in ("p50", "p95")}
            figures["first chunk"] = (median(firsts[name]) - median(firsts[DIRECT])) * 1000
            figures["long, first"] = (longs[name][0] - longs[DIRECT][0]) * 1000
            figures["long"] = (median(longs[name][1:]) - median(longs[DIRECT][1:])) * 1000
            figures["rate"] = await asyncio.wait_for(rate(gateways[name], conversations, plan.size(5, 0.2)), PATIENCE_S)
            rounds[name].append(figures | memory.pop(name, {}))
    return rounds


def main() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 16_384), most))
    try:
        with fresh_bench() as bench:
            print(json.dumps(uvloop.run(run(Plan(**json.loads(sys.argv[1])), start_all(bench)))))
    except RunFailed as failure:
        sys.exit(str(failure))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    main()
