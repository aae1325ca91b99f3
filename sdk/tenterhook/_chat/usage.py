"""Reading the tokens that a provider or a framework reports for a call."""

from collections.abc import Mapping

# Anthropic counts cached tokens apart. The others count them as input.
_INPUT = ("prompt_tokens", "input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_OUTPUT = ("completion_tokens", "output_tokens")


def tokens_in(usage: object) -> tuple[int, int]:
    """Input and output, from a mapping or an object. What is not reported is 0."""

    def count(name: str) -> int:
        return (usage.get(name) if isinstance(usage, Mapping) else getattr(usage, name, 0)) or 0

    # Some servers report under both names.
    return (count(_INPUT[0]) or sum(map(count, _INPUT[1:]))), (count(_OUTPUT[0]) or count(_OUTPUT[1]))
