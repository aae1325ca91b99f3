"""One conversation, in every shape that we read, gets one verdict from each built-in policy."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenterhook import Client, Denied, policies
from tenterhook.host import POINTS, events_of, messages_in
from tests.support.policies import using

TEXTS = st.sampled_from(["Hello", "Write to ann@example.com", "Card 4111 1111 1111 1111"])
TOOLS = st.sampled_from(["find", "rm", "pay"])
CALLS = st.tuples(TOOLS, st.sampled_from([{"n": 1}, {"n": 9, "to": "bob@example.com"}]), TEXTS)
STEPS = st.tuples(st.none() | TEXTS, st.lists(CALLS, min_size=1, max_size=2))
TURNS = st.lists(st.tuples(TEXTS, st.lists(STEPS, max_size=4), TEXTS), min_size=1, max_size=2)


def chat_step(text, calls):
    asked = [
        {"id": f"c{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for n, (name, arguments, _) in enumerate(calls)
    ]
    results = [{"role": "tool", "tool_call_id": f"c{n}", "content": call[2]} for n, call in enumerate(calls)]
    return [{"role": "assistant", "content": text, "tool_calls": asked}, *results]


def anthropic_step(text, calls):
    said = [
        {"type": "thinking", "thinking": "Hmm", "signature": "s"},
        *([{"type": "text", "text": text}] if text else []),
    ]
    asked = [{"type": "tool_use", "id": f"c{n}", "name": call[0], "input": call[1]} for n, call in enumerate(calls)]
    results = [{"type": "tool_result", "tool_use_id": f"c{n}", "content": call[2]} for n, call in enumerate(calls)]
    return [{"role": "assistant", "content": said + asked}, {"role": "user", "content": results}]


def responses_step(text, calls):
    said = (
        [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}] if text else []
    )
    asked = [
        {"type": "function_call", "id": "f", "call_id": f"c{n}", "name": name, "arguments": json.dumps(arguments)}
        for n, (name, arguments, _) in enumerate(calls)
    ]
    results = [{"type": "function_call_output", "call_id": f"c{n}", "output": call[2]} for n, call in enumerate(calls)]
    return [{"type": "reasoning", "summary": []}, *said, *asked, *results]


SHAPES = [
    (chat_step, lambda name: {"type": "function", "function": {"name": name}}),
    (anthropic_step, lambda name: {"name": name, "input_schema": {"type": "object"}}),
    (responses_step, lambda name: {"type": "function", "name": name, "parameters": {"type": "object"}}),
]


def verdicts(session, turns, step, tool):
    """For each blocking call: its denial, or else the tools and the sensitive values that are left in it."""
    messages, tools, events = [], list(map(tool, ["find", "rm", "pay"])), []
    for question, steps, answer in turns:
        for added in ([{"role": "user", "content": question}], *(step(*each) for each in steps)):
            messages = [*messages, *added]
            events.append(("pre_llm_call", {"Model": "large", "Messages": messages, "Tools": tools}))
        messages = [*messages, {"role": "assistant", "content": answer}]
    recorded = events_of("large", messages_in({"messages": messages})[0], tools)
    for point, payload in [*events, *recorded]:
        if POINTS[point].blocking:
            try:
                left = json.dumps(session.fire(point, payload))
                yield point, sorted(set(re.findall(r'"(?:find|rm|pay)"|\w+@|4111|\[[A-Z]+_\d+\]', left)))
            except Denied as denial:
                yield point, str(denial)


@pytest.mark.parametrize(
    ("policy", "options"),
    [
        (policies.loop_limit, {"steps": 3}),
        (policies.loop_limit, {"repeats": 1}),
        (policies.tools, {"deny": ["rm"], "ask": ["pay"]}),
        (policies.tools, {"allow": ["find"]}),
        (policies.models, {"allow": ["small"]}),
        (policies.quota, {"calls": 0, "window": 60}),
        (policies.redact, {"points": [name for name, point in POINTS.items() if point.blocking]}),
        (policies.rule, {"point": "pre_tool_call", "when": "tool_name == 'pay' && arguments.n > 5", "code": "big"}),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_the_verdict_does_not_depend_on_the_shape(policy, options):
    seen = set()
    with Client(using(policy, timeout=30, **options), timeout=30) as client:

        @settings(max_examples=15)
        @given(TURNS)
        def check(turns):
            session = client.session(org_id="o", agent_id="a")
            first, *others = (list(verdicts(session, turns, *shape)) for shape in SHAPES)
            assert others == [first, first]
            seen.update(str(verdict) for _, verdict in first)

        check()
    assert any(": " in verdict or "EMAIL" in verdict or verdict == "big" for verdict in seen), "the policy never acted"
