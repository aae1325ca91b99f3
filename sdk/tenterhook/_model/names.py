"""Names and ids: their one form, and help with a misspelt one."""

import difflib
import itertools
import re
import uuid
from collections.abc import Iterable, Iterator

UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
MAX_ID_BYTES = 128


def normal_id(value: str) -> str:
    """A UUID in upper case is the same UUID. Any other id is taken as it is."""
    return value.lower() if UUID.fullmatch(value) else value


def event_ids() -> Iterator[str]:
    """Unique ids in the form of UUIDs, ten times as cheap as `uuid4`. Make a new iterator after a fork."""
    random_part = str(uuid.uuid4())[:24]
    return map((random_part + "{:012x}").format, itertools.count(uuid.uuid4().int % 2**47))


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest right one, or all of them."""
    by_lower = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(wrong.lower()[:100], by_lower, n=1)
    if nearest:
        return f"did you mean {by_lower[nearest[0]]}?"
    return f"choose from {', '.join(by_lower.values())}"
