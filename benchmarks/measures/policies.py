"""What the blocking policies cost, in one process, and redaction beside LangChain's `PIIMiddleware`.

Five policies: `models`, `tools`, `loop_limit`, `rule` and `redact` with every kind, on each recorded request. The
time is the whole chain's, from the payload's bytes to the encoded changes. Its baseline is a chain with one hook that
only reads the messages. The requests come whole and in order, first to an engine that remembers what it has scanned,
as it does by default, and then to one that remembers nothing. The large messages go to the second.

Growth: the time for each byte of a 1 MB message over that of a 100 KB one, so 1 is linear. The figure is the worst of
several texts, most of them made to be slow. `PIIMiddleware` is quadratic on some, so it gets only the first 20 KB, and
so does ours for the row that compares them.

Redaction alone: both sides look for emails and cards in the same strings, which are the content of every message of a
request. `PIIMiddleware` is called below its graph node, with one instance for each kind. What each finds is counted on
a few samples written for this measure, with every kind that it has.
"""

import asyncio
import json
from collections.abc import Callable
from functools import partial
from time import perf_counter

from benchmarks.harness import payloads
from benchmarks.harness.processes import Bench, expect
from benchmarks.harness.results import US, Result, Row, Target, percentiles_ms
from benchmarks.harness.rounds import Figures, Plan, alternate
from tenterhook import Hooks, policies
from tenterhook._model.events import Header
from tenterhook._wire.documents import write_msgpack
from tenterhook._wire.encodings import MSGPACK, payload_from
from tenterhook.host import Engine, Monitor, hook_set_of
from tenterhook.policies._redact.finder import Finder
from tenterhook.policies._redact.redaction import Redaction

READING, LANGCHAIN = "a hook that only reads", "LangChain's `PIIMiddleware`"

Redact = Callable[[list[str]], list[str]]

REPEATED = {
    "prose": "Your flight HAT069 leaves JFK on 2024-05-20 and costs $121. ",
    "an address that never ends": "a.",
    "at signs": "a@",
    "addresses": "a@b.io ",
    "digits": "4",
    "groups of digits": "4111 ",
    "almost IBANs": "GB82 ",
    "keys that never end": "-----BEGIN PRIVATE KEY-----",
    "almost JWTs": "eyJ-",
    "backslashes": "\\",
    "brackets": "[",
}
# Each text, and the value that should be gone from it.
SAMPLES = [
    ("Write to mia.li@example.com.", "mia.li"),
    ("Write to josé@example.com.", "jos"),
    (r'{"to": "mia\u0040example.com"}', "mia"),
    ("?to=mia%40example.com", "mia"),
    ("Visa 4111 1111 1111 1111", "4111"),
    ("Mastercard 5555555555554444", "5555"),
    ("Amex 3782 822463 10005", "822463"),
    ("Call +44 20 7946 0958", "7946"),
    ("GB82 WEST 1234 5698 7654 32", "WEST"),
    ("sk-" + "a1B2" * 8, "a1B2"),
    ("mia at example dot com", "mia"),
    ("From 192.0.2.1", "192.0"),
    ("From 00:00:5e:00:53:01", "5e:00"),
]


def measure(plan: Plan) -> Result:
    recorded, source = payloads.recorded_llm_calls()
    requests = recorded[:: plan.size(1, 25)]
    sides = {US: _ours, READING: _reading, LANGCHAIN: _langchain}
    rounds = alternate(plan, {name: partial(side, plan, requests) for name, side in sides.items()})
    rows = [
        Row("Five policies, p95", "p95", "ms", READING, Target("under", 3)),
        Row("Five policies, p95, with nothing remembered", "cold", "ms", READING),
        Row("Time for each byte, 1 MB over 100 KB, worst text", "growth", "times", READING, Target("under", 2)),
        Row("Five policies on 1 MB of prose", "prose", "ms", READING),
        Row("Five policies on 1 MB of the worst text", "worst", "ms", READING),
        Row("Redacting emails and cards, p95", "redact", "ms", LANGCHAIN),
        Row("Redacting 20 KB of the worst text for each", "hostile", "ms", LANGCHAIN),
        Row("Recorded messages changed", "changed", "count", LANGCHAIN),
        Row(f"Samples found, of {len(SAMPLES)}", "found", "count", LANGCHAIN),
    ]
    notes = [f"{len(requests):,} requests from {source}."]
    for side, redact in ((US, _our_redaction(every_kind=True)), (LANGCHAIN, _their_redaction(every_kind=True))):
        notes.append(f"{side} misses {', '.join(f'`{text}`' for text in _missed(redact))}.")
    return Result(rounds, rows, notes)


def _ours(plan: Plan, requests: list[dict], _: Bench) -> Figures:
    hooks = Hooks()
    hooks.use(policies.models, deny=["*-preview"])
    hooks.use(policies.tools, deny=["cancel_*", "send_certificate"])
    hooks.use(policies.loop_limit, steps=100, repeats=50)
    when = "messages.exists(m, m.role == 'user' && m.content.contains('ignore all previous'))"
    hooks.use(policies.rule, point="pre_llm_call", when=when, code="injection")
    hooks.use(policies.redact)
    return _chain_figures(plan, hooks, requests) | _redaction_figures(plan, _our_redaction, requests)


def _reading(plan: Plan, requests: list[dict], _: Bench) -> Figures:
    hooks = Hooks()

    @hooks.pre_llm_call
    async def read(event):
        len(event.messages)

    return _chain_figures(plan, hooks, requests)


def _langchain(plan: Plan, requests: list[dict], _: Bench) -> Figures:
    return _redaction_figures(plan, _their_redaction, requests)


def _chain_figures(plan: Plan, hooks: Hooks, requests: list[dict]) -> Figures:
    header, large = Header("id", 0.0, "pre_llm_call", *payloads.IDS.values()), plan.size(1_000_000, 20_000)

    async def seconds(engine: Engine, request: dict) -> float:
        data, began = write_msgpack(request), perf_counter()
        work = engine.work(header.org_id, len(data))
        verdict = await engine.fire(header, payload_from(MSGPACK, data, read_only=True), write_msgpack, work)
        elapsed = perf_counter() - began
        expect("refusals", int(verdict.refusal is not None), 0)
        return elapsed

    async def best(engine: Engine, text: str) -> float:
        request = {"Model": "large", "Messages": [{"role": "user", "content": text}]}
        return min([await seconds(engine, request) for _ in range(plan.size(3, 1))])

    async def run() -> Figures:
        figures = {}
        for name, options in (("p95", {}), ("cold", {"memory_bytes": 0})):
            engine = Engine(Monitor(), budget_s=600, **options)
            await engine.adopt(hook_set_of(hooks))
            figures[name] = percentiles_ms([await seconds(engine, request) for request in requests])["p95"]
        pairs = zip(_texts(large // 10), _texts(large), strict=True)
        times = [(await best(engine, short), await best(engine, long)) for short, long in pairs]
        growth, worst = max(long / short / 10 for short, long in times), max(long for _, long in times)
        return figures | {"growth": growth, "prose": times[0][1] * 1000, "worst": worst * 1000}

    return asyncio.run(run())


def _redaction_figures(plan: Plan, make: Callable[..., Redact], requests: list[dict]) -> Figures:
    redact, seconds, changed = make(every_kind=False), [], 0

    def timed(texts: list[str]) -> tuple[list[str], float]:
        began = perf_counter()
        return redact(texts), perf_counter() - began

    for request in requests:
        texts = [each["content"] for each in request["Messages"] if isinstance(each.get("content"), str)]
        redacted, elapsed = timed(texts)
        seconds.append(elapsed)
        changed += sum(old != new for old, new in zip(texts, redacted, strict=True))
    return {
        "redact": percentiles_ms(seconds)["p95"],
        "hostile": max(timed([text])[1] for text in _texts(plan.size(20_000, 2_000))) * 1000,
        "changed": changed,
        "found": len(SAMPLES) - len(_missed(make(every_kind=True))),
    }


def _texts(size: int) -> list[str]:
    repeated = [(unit * (size // len(unit) + 1))[:size] for unit in REPEATED.values()]
    return [*repeated, json.dumps(["a@b.io", *["\n"] * (size // 6)])]


def _missed(redact: Redact) -> list[str]:
    return [text for text, value in SAMPLES if value in redact([text])[0]]


def _our_redaction(*, every_kind: bool) -> Redact:
    finder = Finder(["email", "card", *(["phone", "iban", "secret"] if every_kind else [])], {})
    return lambda texts: list(map(Redaction(finder).text, texts))


def _their_redaction(*, every_kind: bool) -> Redact:
    from langchain.agents.middleware import PIIMiddleware

    kinds = ["email", "credit_card", *(["ip", "mac_address", "url"] if every_kind else [])]
    middleware = [PIIMiddleware(kind) for kind in kinds]

    def redact(texts: list[str]) -> list[str]:
        for each in middleware:
            texts = [each._process_content(text)[0] for text in texts]
        return texts

    return redact
