"""Real exchanges with the providers, through the gateway."""

import gzip
import json
import re

import openai
import pytest

from tests.support.model_apis import APIS
from tests.support.upstream import Answer, call

NOTE = re.compile(r"(\n\n)?The call to \S+ was not run\. Denied: no_tools: none today\n?")


@pytest.fixture(scope="module")
def exchanges(program):
    with gzip.open(program("TENTERHOOK_EXCHANGES"), "rt") as file:
        recorded = [json.loads(line) for line in file]

    def answer(each):
        if "stream" in each:
            return Answer.stream([each["stream"].encode()])
        return Answer.json(each["reply"], each["status"])

    apis = {api.path: api for api in APIS}
    return [(apis[each["path"]], each["request"], answer(each).cut(seed)) for seed, each in enumerate(recorded)]


@pytest.mark.parametrize("agent", ["none", "idle", "idle-calls", "idle-streaming"])
def test_what_no_hook_changed_passes_byte_for_byte(gateway, upstream, exchanges, agent):
    for number, (api, request, answer) in enumerate(exchanges):
        upstream.expect(answer)
        sent = json.dumps(request, indent=number % 2 or None, ensure_ascii=number % 3 == 0).encode()
        status, body = call(gateway, f"/as/acme/{agent}{api.path}", sent)
        assert upstream.received[0].body == sent, number
        if agent != "none" and b"\nevent: error\n" in answer.body:  # What was held of a failed reply is not sent.
            assert body.endswith(answer.body[answer.body.index(b"event: error") :])
        else:
            assert (status, body) == (answer.status, answer.body), number


def said_or_error(api, address, request, agent):
    try:
        return api.ask(address, request, agent)
    except openai.APIError as error:
        return error.message


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize("agent", ["vowels", "vowels-streaming", "no-calls"])
def test_the_sdks_accept_every_reply_and_no_copy_has_what_was_removed(gateway, upstream, exchanges, agent):
    texts = calls = 0
    for number, (api, request, answer) in enumerate(exchanges):
        upstream.expect(answer, answer, answer)
        direct = said_or_error(api, upstream.url.removeprefix("http://"), request, agent)
        governed = said_or_error(api, gateway, request, agent)
        if isinstance(direct, str):
            assert governed == direct, number
            continue
        expected = direct.text if agent == "no-calls" else re.sub("[aeiou]", "*", direct.text)
        assert NOTE.sub("", governed.text) == expected, number
        assert (governed.calls, governed.wants_tools) == ([], False)
        assert len(NOTE.findall(governed.text)) == len(direct.calls)

        _, body = call(gateway, f"/as/acme/{agent}{api.path}", request)
        for each in direct.calls:
            assert not each.id or each.id.encode() not in body, number
        if agent != "no-calls":
            assert not re.search("[aeiou]", NOTE.sub("", "".join(copies_of_text(body)))), number
        texts, calls = texts + (expected != direct.text), calls + len(direct.calls)
    assert calls > 30
    assert texts > 100 or agent == "no-calls"


def copies_of_text(body):
    def walk(value):
        match value:
            case {"type": "text" | "text_delta" | "output_text" | "response.output_text.done", "text": str(text)}:
                yield text
            case {"type": "response.output_text.delta", "delta": text} | {"delta": {"content": str(text)}}:
                yield text
            case {"message": {"content": str(text)}}:
                yield text
            case {"type": str(kind)} if kind.endswith("tool_result"):
                pass
            case dict():
                yield from walk(list(value.values()))
            case list():
                yield from (text for each in value for text in walk(each))

    documents = re.findall(rb"(?m)^data: (\{.*)", body) or [body]
    return walk(list(map(json.loads, documents)))


def test_a_rewritten_request_keeps_all_but_its_text(gateway, upstream, exchanges):
    def outline(value):
        if isinstance(value, dict):  # Annotations describe the old text.
            return {
                key: outline(each)
                for key, each in value.items()
                if key not in ("annotations", "citations") and each is not None
            }
        if isinstance(value, list):
            return list(map(outline, value))
        return re.sub("[aeiou]", "*", value) if isinstance(value, str) else value

    changed = 0
    for number, (api, request, _) in enumerate(exchanges):
        upstream.expect(api.answer("Ok"))
        assert call(gateway, f"/as/acme/vowels{api.path}", request)[0] == 200
        received = upstream.received[0].json
        assert outline(received) == outline(request), number
        changed += received != request
        for kept in re.findall(r'"(?:signature|encrypted_content|thinking|id|call_id)": "[^"]+"', json.dumps(request)):
            assert kept in json.dumps(received), number
    assert changed > 190
