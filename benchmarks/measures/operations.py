"""What three observers and a guard cost around an inference, in one process.

Every side wraps a model that answers at once, in three wrappers that count their calls and a guard that reads the
number of messages. The request and the reply exist already, in that side's own form, as they do in a loop with no
hooks. Ours also makes its `Call` and records the reply, which no hook reads.
The figure is the best of many batches, for one call. The sides take turns batch by batch, since a shared machine's
speed changes from second to second.

pluggy's hooks cannot await, and neither it nor LangChain keeps a hook from editing the request. LangChain's middleware
is composed by the function that `create_agent` uses, with no graph around it. The usual way to protect a request is
a `copy.deepcopy` for each hook, so one copy of the recorded request that is nearest to 10 KB is shown too.
"""

import asyncio
import copy
import json
import math
from collections.abc import Awaitable, Callable
from itertools import count, cycle, islice
from time import perf_counter
from typing import Any

from benchmarks.harness import payloads
from benchmarks.harness.processes import expect
from benchmarks.harness.results import US, Result, Row, Target
from benchmarks.harness.rounds import Plan
from tenterhook import Call, Denied, Hooks, InferenceData, Operation, Request
from tenterhook._model.frozen import freeze

PLUGGY, LANGCHAIN, DEEPCOPY = "pluggy's wrappers", "LangChain's middleware", "one `copy.deepcopy`"
SHORT = "Tenterhook, 10 messages"
REPLY = {"role": "assistant", "content": "Hello"}
LIMIT = 10_000

Messages = list[dict[str, Any]]
Once = Callable[[], Awaitable[object]]
Ran = Callable[[], object]
Sides = dict[str, tuple[Callable[[Any, Ran], Once], object, int]]


def measure(plan: Plan) -> Result:
    recorded, source = payloads.recorded_llm_calls()
    request = min(recorded, key=lambda each: abs(len(json.dumps(each)) - 10_000))
    short, long = (list(islice(cycle(request["Messages"]), length)) for length in (10, 1000))
    sides = {
        US: (_ours, long, 4),
        SHORT: (_ours, short, 4),
        PLUGGY: (_pluggy, long, 4),
        LANGCHAIN: (_langchain, long, 4),
        DEEPCOPY: (_deepcopy, request, 0),
    }
    found = [asyncio.run(_round(plan, sides)) for _ in range(plan.rounds)]
    rounds = {name: [{"call": best[name]} for best in found] for name in sides}
    targets = {
        SHORT: Target("ratio at most", 1.2),
        DEEPCOPY: Target("ratio at most", 0.2),
        PLUGGY: None,
        LANGCHAIN: None,
    }
    rows = [Row("Three observers and a guard, 1,000 messages", "call", "µs", *each) for each in targets.items()]
    note = f"the copied request has {len(json.dumps(request)):,} bytes in {len(request['Messages'])} messages"
    return Result(rounds, rows, [f"{note}, from {source}."])


async def _round(plan: Plan, sides: Sides) -> dict[str, float]:
    batches, calls = plan.size(150, 10), 100
    runs = {name: count() for name in sides}
    subjects = {name: side(given, runs[name].__next__) for name, (side, given, _) in sides.items()}
    best = dict.fromkeys(sides, math.inf)
    for _ in range(batches):
        for name, once in subjects.items():
            started = perf_counter()
            for _ in range(calls):
                await once()
            best[name] = min(best[name], (perf_counter() - started) / calls * 1e6)
    for name, (_, _, hooks) in sides.items():
        expect("runs of the hooks", next(runs[name]), batches * calls * hooks)
    return best


def _ours(messages: Messages, ran: Ran) -> Once:
    hooks = Hooks(policy_revision="benchmark")
    for _ in range(3):

        @hooks.around(Operation.INFERENCE)
        def observer(call):
            yield
            ran()

    @hooks.guard(Operation.INFERENCE)
    def guard(call):
        ran()
        if len(call.inference.request.messages) > LIMIT:
            raise Denied("too_long", "too many messages")

    runner, request, reply = hooks.compile(), Request("model", messages=messages), freeze(REPLY)

    async def once() -> None:
        call = Call(Operation.INFERENCE, inference=InferenceData(request))
        async with runner.start(call) as operation:
            operation.record(ai_message=reply)

    return once


def _pluggy(messages: Messages, ran: Ran) -> Once:
    import pluggy

    hook = pluggy.HookimplMarker("benchmark")

    class Model:
        @hook
        def inference(self, request):
            return REPLY

    class Guard:
        @hook
        def inference(self, request):
            ran()
            if len(request["messages"]) > LIMIT:
                raise ValueError("too many messages")

    class Observer:
        @hook(wrapper=True)
        def inference(self, request):
            reply = yield
            ran()
            return reply

    manager, request = pluggy.PluginManager("benchmark"), {"model": "model", "messages": messages}
    for plugin in (Model, Guard, Observer, Observer, Observer):
        manager.register(plugin())

    async def once() -> None:
        manager.hook.inference(request=request)

    return once


def _langchain(messages: Messages, ran: Ran) -> Once:
    from langchain.agents.factory import _chain_async_model_call_handlers
    from langchain.agents.middleware import ModelRequest, ModelResponse
    from langchain_core.messages import convert_to_messages

    async def observer(request, handler):
        response = await handler(request)
        ran()
        return response

    async def guard(request, handler):
        ran()
        if len(request.messages) > LIMIT:
            raise ValueError("too many messages")
        return await handler(request)

    async def model(request):
        return ModelResponse(reply)

    request, reply = ModelRequest(model=None, messages=convert_to_messages(messages)), convert_to_messages([REPLY])
    chain = _chain_async_model_call_handlers([observer, observer, observer, guard])

    async def once() -> None:
        await chain(request, model)

    return once


def _deepcopy(request: object, ran: Ran) -> Once:
    async def once() -> None:
        copy.deepcopy(request)

    return once
