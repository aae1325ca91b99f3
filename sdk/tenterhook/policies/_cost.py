"""What a model call used, and what that cost. The prices are those that genai-prices was installed with."""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from tenterhook import ConfigError, PostLLMCall
from tenterhook._chat.usage import DETAILS, Tokens, estimated_tokens, tokens_in
from tenterhook._model.names import suggest
from tenterhook._model.patterns import Patterns
from tenterhook.policies._shared import library

_SMALLEST_CALL = 100
"""Tokens, for a call of which nothing is known."""
_RATES = ("input", "output", "cache_read", "cache_write")
_LONGEST_NAME = 256


class Usage(NamedTuple):
    tokens: Tokens
    is_estimate: bool


def usage_of(event: PostLLMCall) -> Usage:
    """What was reported, and an estimate for the rest. Counted as nothing, a cancelled stream would be free."""
    sent = event._payload.field
    of_provider = tokens_in(sent("usage") or event.payload)
    details = {**of_provider.details, **tokens_in(sent("UsageDetails")).details}
    reported = max(event.input_tokens, 0), max(event.output_tokens, 0)
    reported = reported if any(reported) else of_provider
    if all(reported):
        return Usage(Tokens(*reported, details), False)
    guessed = tokens_in(sent("EstimatedUsage"))
    asked = reported[0] or guessed[0] or estimated_tokens(sent("Messages"))
    replied = reported[1] or guessed[1] or estimated_tokens(sent("Message"))
    is_estimate = asked + replied > sum(reported) or not asked + replied
    if not (any(reported) or any(guessed)):
        asked = max(asked, _SMALLEST_CALL - replied)
    return Usage(Tokens(asked, replied, details), is_estimate)


class Prices:
    def __init__(self, own: Mapping[str, Mapping[str, float]] | None = None, provider: str | None = None) -> None:
        """`own` gives dollars a million tokens, by patterns of models. `provider` is whose list prices apply."""
        providers = _providers()
        if provider is not None and provider not in providers:
            raise ConfigError(f"provider cannot be {provider!r}; {suggest(provider, providers)}")
        self._provider = provider
        longest_first = sorted((own or {}).items(), key=lambda each: (-len(each[0]), each[0]))
        self._own = [(Patterns([model], any_case=True), _price(model, rates)) for model, rates in longest_first]

    def has(self, model: str) -> bool:
        return self._of(model, datetime.now(UTC)) is not None

    def dollars(self, model: str, tokens: Tokens, at: datetime) -> Decimal | None:
        if (price := self._of(model, at)) is None:
            return None
        usage, totals = library("genai_prices").Usage, {"input_tokens": tokens[0], "output_tokens": tokens[1]}
        # Parts that overlap, or are more than their whole, cannot be priced. Without them, all is at the full price.
        for parts in (DETAILS, ("cache_read_tokens", "cache_write_tokens")):
            with suppress(ValueError):
                details = {name: count for name, count in tokens.details.items() if name in parts}
                return Decimal(price.calc_price(usage(**totals, **details))["total_price"])
        return Decimal(price.calc_price(usage(**totals))["total_price"])

    def _of(self, model: str, at: datetime) -> Any:
        if not 0 < len(model := model.strip()) <= _LONGEST_NAME:
            return None
        for models, price in self._own:
            if model in models:
                return price
        listed = _listed(model.lower(), self._provider)
        price = listed and listed.get_prices(at)
        # The library lists some models with no price for tokens, and would say that they cost nothing.
        return price if price and (price.input_mtok is not None or price.output_mtok is not None) else None


def dollars_of(event: PostLLMCall, prices: Prices | None = None) -> Decimal | None:
    """None if its model has no price. By default it is at the list price."""
    return (prices or Prices()).dollars(event.model, usage_of(event).tokens, event.time)


def import_prices() -> None:
    """It takes half a second."""
    _providers()


@lru_cache(maxsize=1)
def _providers() -> dict[str, Any]:
    return {each.id: each for each in library("genai_prices.data_snapshot").get_snapshot().providers}


@lru_cache(maxsize=4096)  # The library's own look-up would remember every name that a caller makes up.
def _listed(model: str, provider: str | None) -> Any:
    providers = _providers()
    every = list(providers.values())
    if provider:
        return providers[provider].find_model(model, all_providers=every)
    prefix, separator, rest = model.partition("/" if "/" in model else ":")
    places = [(each, model) for each in every if each.model_match and each.model_match.is_match(model)][:1]
    if separator:
        places += [(providers.get(prefix), rest), (providers.get("openrouter"), model)]
    return next(filter(None, (each and each.find_model(name, all_providers=every) for each, name in places)), None)


def _price(model: str, rates: Mapping[str, float]) -> Any:
    for name, rate in rates.items():
        if name not in _RATES:
            raise ConfigError(f"prices of {model!r}: unknown key {name!r}; {suggest(name, _RATES)}")
        if not 0 <= rate < math.inf:
            raise ConfigError(f"prices of {model!r}: {name} must be 0 or more")
    if not {"input", "output"} <= rates.keys():
        raise ConfigError(f"prices of {model!r}: give input and output, in dollars a million tokens")
    fields = {f"{name}_mtok": Decimal(str(rate)) for name, rate in rates.items()}
    return library("genai_prices.types").ModelPrice(**fields)
