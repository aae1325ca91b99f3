"""Reading the tokens that a provider or a framework reports for a call."""

import math
from collections.abc import Mapping

from tenterhook._chat.messages import member

# Anthropic counts cached tokens apart. The others count them as input.
_INPUT = ("prompt_tokens", "input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_OUTPUT = ("completion_tokens", "output_tokens")
_BYTES_PER_TOKEN = 4
_MEDIA_TOKENS = 1000
"""An image costs about this, however long its base64 is."""


def tokens_in(usage: object) -> tuple[int, int]:
    """Input and output, from a mapping or an object. What is not reported is 0."""

    def count(name: str) -> int:
        found = member(usage, name) if isinstance(usage, Mapping) else getattr(usage, name, 0)
        return max(int(found), 0) if isinstance(found, int | float) else 0

    # Some servers report under both names.
    return (count(_INPUT[0]) or sum(map(count, _INPUT[1:]))), (count(_OUTPUT[0]) or count(_OUTPUT[1]))


def estimated_tokens(value: object) -> int:
    """Of any JSON value, for a call whose usage nobody reported."""
    if isinstance(value, str):
        is_media = value.startswith("data:") and ";base64," in value[:100]
        return _MEDIA_TOKENS if is_media else math.ceil(len(value.encode(errors="replace")) / _BYTES_PER_TOKEN)
    if isinstance(value, Mapping):
        return sum(map(estimated_tokens, value.values()))
    return sum(map(estimated_tokens, value)) if isinstance(value, list | tuple) else 0
