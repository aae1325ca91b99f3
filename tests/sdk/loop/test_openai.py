"""The OpenAI-compatible model, against a local server that streams server-sent events."""

import asyncio
import json

import openai
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tenterhook import AgentLoop, ConfigError, Hooks, StreamResult, TextDelta
from tenterhook.openai import OpenAIModel
from tests.support.agents import calls, echo, results_in, user


def delta(finish_reason=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}


def part(arguments, name=None, **fields):
    return delta(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


@pytest.fixture
async def server():
    """Put in `.script` a list of chunks for each request; an Event among them is waited for."""

    async def complete(request):
        server.bodies.append(await request.json())
        if not server.script:
            return web.json_response({"error": {"message": "no such model"}}, status=404)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for chunk in server.script.pop(0):
            if isinstance(chunk, asyncio.Event):
                await chunk.wait()
            else:
                await response.write(f": keep alive\n\ndata: {json.dumps(chunk)}\n\n".encode())
        await response.write(b"data: [DONE]\n\n")
        return response

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    async with TestServer(app) as server:
        http = openai.DefaultAsyncHttpxClient(trust_env=False)
        async with openai.AsyncOpenAI(base_url=str(server.make_url("/v1")), api_key="-", http_client=http) as client:
            server.script, server.bodies, server.model = [], [], OpenAIModel("local", client, temperature=0)
            yield server


@pytest.mark.parametrize(
    "parts",
    [
        [
            part("", "echo", index=0, id="call_0", type="function"),
            part('{"te', "echo", index=1, id="call_1", type="function"),
            part('{"text": ', index=0),
            part('xt": "é"}', index=1),
            part('"é"}', index=0),
        ],
        [part('{"text": "é"}', "echo", id=f"call_{n}") for n in range(2)],
        [part(piece, "echo", index=0, id=f"call_{n}") for n in range(2) for piece in ('{"text"', ': "é"}')],
    ],
    ids=["interleaved", "with no index", "one index, repeating the name"],
)
async def test_streamed_chunks_become_one_message(server, hooks, results, parts):
    usage = {"choices": [], "usage": {"prompt_tokens": 11, "completion_tokens": 7}}
    server.script += [[delta(role="assistant"), *parts, delta("tool_calls"), usage], [delta("stop", content="done")]]
    end = await AgentLoop(server.model, hooks=hooks, system="Be brief.", tools=[echo]).turn("go")

    first, second = server.bodies
    assert (first["model"], first["temperature"], first["tools"][0]["function"]["name"]) == ("local", 0, "echo")
    assert first["messages"] == [{"role": "system", "content": "Be brief."}, user("go")]
    assert second["messages"][2] == calls("echo", "echo", text="é")
    assert (results_in(second["messages"]), end.text) == (["é", "é"], "done")
    assert results[0].inference.stream_result == StreamResult("tool_calls", 11, 7)


async def test_text_arrives_while_the_server_is_still_sending(server):
    seen, texts = asyncio.Event(), []
    server.script.append([delta(content="Hel"), seen, delta("stop", content="lo")])
    async for event in AgentLoop(server.model).stream("go"):
        if isinstance(event, TextDelta):
            texts.append(event.text)
            seen.set()
    assert (texts, event.text, "tools" in server.bodies[0]) == (["Hel", "lo"], "Hello", False)


@pytest.mark.parametrize(
    ("script", "expected"),
    [([], "no such model"), ([[delta(content="Hel")]], "ended before"), ([[{"error": {"message": "busy"}}]], "busy")],
)
async def test_an_error_or_half_a_reply_fails_the_turn(server, script, expected):
    server.script += script
    loop = AgentLoop(server.model)
    assert expected in str((await loop.turn("go")).error)
    assert loop.history == []


@pytest.mark.parametrize(
    ("chunk", "reason"),
    [
        (delta("stop", content="Hi"), "stop"),
        (delta("length", content="Hi"), "length"),
        (delta("stop", refusal="No"), "refusal"),
    ],
)
async def test_the_caller_can_tell_an_answer_from_a_refusal_or_one_cut_short(server, chunk, reason):
    server.script.append([chunk])
    assert (await AgentLoop(server.model).turn("go")).finish_reason == reason


@pytest.mark.parametrize("ending", ["with no usage", "early", "interrupted"])
async def test_a_stream_with_no_usage_is_audited_with_an_estimate(server, ending):
    hooks, audits, never = Hooks(), [], asyncio.Event()
    hooks.post_llm_call(lambda event: audits.append(event.payload), name="audit")
    last = {"with no usage": [delta("stop")], "early": [], "interrupted": [never]}[ending]
    server.script.append([delta(content="word" * 10), *last])
    loop = AgentLoop(server.model, hooks=hooks)
    async for _ in loop.stream("word" * 100):
        if ending == "interrupted":
            loop.interrupt()
    never.set()
    assert await loop.flush(30)
    [audit] = audits
    assert audit["EstimatedUsage"] == {
        "input_tokens": pytest.approx(100, abs=3),
        "output_tokens": pytest.approx(10, abs=3),
    }
    assert ("InputTokens" in audit, "Message" in audit) == (False, ending == "with no usage")


def test_an_option_cannot_replace_what_hooks_saw():
    with pytest.raises(ConfigError, match="tools"):
        OpenAIModel("local", extra_body={"tools": []})
