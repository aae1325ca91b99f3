"""What a model call costs."""

import gzip
import json
from datetime import UTC, datetime
from decimal import Decimal

import genai_prices
import pytest
from agents.usage import Usage as AgentsUsage
from openai.types.responses.response_usage import InputTokensDetails
from pydantic_ai.usage import RequestUsage

from tenterhook import ConfigError, PostLLMCall
from tenterhook._chat.usage import tokens_in
from tenterhook._model.events import Header
from tenterhook._model.payload import Payload
from tenterhook.policies._cost import Prices, dollars_of

NOW = datetime.now(UTC)
OWN = Prices({"m*": {"input": 9, "output": 9}, "mine-*": {"input": 1, "output": 10, "cache_read": 0.1}})
FLAVOURS = {
    "/v1/chat/completions": ("openai", "chat"),
    "/v1/responses": ("openai", "responses"),
    "/v1/messages": ("anthropic", "default"),
}


@pytest.fixture
def exchanges(program):
    with gzip.open(program("TENTERHOOK_EXCHANGES")) as lines:
        return list(map(json.loads, lines))


def cost(prices=None, **fields):
    header = Header("1", NOW.timestamp(), "post_llm_call", "o", "a", "s")
    return dollars_of(PostLLMCall(header, Payload.of(fields, read_only=False)), prices)


def reply_of(exchange):
    """A stream's model and its last usage."""
    reply = {}
    for line in exchange.get("stream", "").splitlines():
        if line.startswith("data: {"):
            data = json.loads(line[6:])
            data = next((data[key] for key in ("response", "message") if isinstance(data.get(key), dict)), data)
            usage = {key: value for key, value in (data.get("usage") or {}).items() if value is not None}
            reply = {"model": data.get("model") or reply.get("model"), "usage": reply.get("usage", {}) | usage}
    return exchange.get("reply", reply)


def test_each_recorded_reply_costs_what_the_library_says(exchanges):
    providers = {each.id: each for each in genai_prices.data_snapshot.get_snapshot().providers}
    priced = 0
    for exchange in exchanges:
        reply, (provider, flavour) = reply_of(exchange), FLAVOURS[exchange["path"]]
        try:
            model, usage = providers[provider].extract_usage(reply, api_flavor=flavour)
            theirs = genai_prices.calc_price(usage, model, genai_request_timestamp=NOW).total_price
        except (LookupError, ValueError):
            continue
        tokens = tokens_in(reply["usage"])
        as_we_send = {"InputTokens": tokens[0], "OutputTokens": tokens[1], "UsageDetails": tokens.details}
        # What it would call free has no price here.
        assert cost(Model=model, **as_we_send) == cost(Model=model, usage=reply["usage"]) == (theirs or None), model
        priced += bool(theirs)
    assert priced > 150


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 900}},
        {"input_tokens": 100, "output_tokens": 10, "cache_read_input_tokens": 900},
        {"input_tokens": 1000, "output_tokens": 10, "input_token_details": {"cache_read": 900}},
        RequestUsage(input_tokens=1000, output_tokens=10, cache_read_tokens=900),
        AgentsUsage(1, 1000, InputTokensDetails.model_construct(cached_tokens=900), 10),
    ],
)
def test_cached_tokens_have_their_own_price_in_every_shape(usage):
    assert OWN.dollars("Mine-1", tokens_in(usage), NOW) == Decimal(100 + 90 + 100) / 10**6


def test_parts_that_cannot_be_right_earn_no_discount():
    usage = {"InputTokens": 5, "OutputTokens": 1, "UsageDetails": {"cache_read_tokens": 6}}
    assert cost(OWN, Model="mine-1", **usage) == Decimal("15e-6")


def test_a_call_with_no_usage_is_not_free():
    assert cost(OWN, Model="mine-1") == Decimal("100e-6")


def test_a_model_is_found_under_its_providers_name():
    tokens = {"InputTokens": 1000, "OutputTokens": 1000}
    (price,) = {cost(Model=name, **tokens) for name in ("gpt-4o", "openai/gpt-4o", "openai:gpt-4o", " GPT-4o")}
    assert price
    assert cost(Prices(provider="groq"), Model="llama-3.3-70b-versatile", **tokens)
    assert [cost(Model=name, **tokens) for name in ("", "our-own", "whisper-1", "gpt-4o" * 100)] == [None] * 4


@pytest.mark.parametrize(
    ("rates", "message"),
    [({"input": 1}, "give input and output"), ({"inptu": 1}, "did you mean input"), ({"input": -1}, "0 or more")],
)
def test_a_bad_price_is_refused(rates, message):
    with pytest.raises(ConfigError, match=message):
        Prices({"m": rates})
