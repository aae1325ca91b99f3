"""Putting a hook's rewrite onto a framework's own objects, so that what it did not change is not converted at all."""

import json
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tenterhook._chat.build import Chat

T = TypeVar("T")


def patched(
    natives: Sequence[T],
    before: Sequence[Chat | None],
    after: Sequence[Chat],
    write: Callable[[Chat, T | None], T],
) -> list[T]:
    """`before` is how hooks saw each native: None if they did not, and then it stays where it was.

    `write` is given each changed item with the native that it replaces, or None if the item is new.
    """
    hidden = deque(index for index, view in enumerate(before) if view is None)
    result: list[T] = []
    following = 0
    for item, origin in zip(after, _origins(before, after), strict=True):
        following = following if origin is None else origin
        while hidden and hidden[0] <= following:
            following += hidden[0] == following
            result.append(natives[hidden.popleft()])
        if origin is None:
            result.append(write(item, None))
        else:
            result.append(natives[origin] if before[origin] == item else write(item, natives[origin]))
            following = origin + 1
    return result + [natives[index] for index in hidden]


def _origins(before: Sequence[Chat | None], after: Sequence[Chat]) -> list[int | None]:
    """For each item, the index of the one that it is, or is an edit of."""
    shown = {index: view for index, view in enumerate(before) if view is not None}
    origins: list[int | None] = [None] * len(after)
    if len(shown) == len(after):  # By position first, since a redaction can make two messages equal.
        origins = [index if shown[index] == item else None for index, item in zip(shown, after, strict=True)]
    taken = set(origins)
    equal: defaultdict[str, list[int]] = defaultdict(list)
    for index, view in shown.items():
        if index not in taken:
            equal[_written(view)].append(index)
    # From the end, here and below, since a hook that trims drops the oldest.
    for place in reversed(range(len(after))):
        if origins[place] is None and (candidates := equal.get(_written(after[place]))):
            origins[place] = candidates.pop()

    # An edit is of the same kind as its original, and comes before the same unchanged item.
    taken, anchor = set(origins), None
    alike: defaultdict[tuple[int | None, str], deque[int]] = defaultdict(deque)
    for index in reversed(shown):
        if index in taken:
            anchor = index
        else:
            alike[anchor, _kind(shown[index])].append(index)
    anchor = None
    for place in reversed(range(len(after))):
        if origins[place] is not None:
            anchor = origins[place]
        elif edited := alike.get((anchor, _kind(after[place]))):
            origins[place] = edited.popleft()
    return origins


def _kind(item: Chat) -> str:
    name = (item.get("function") or {}).get("name")
    return _written([item.get("role"), item.get("type"), item.get("tool_call_id"), item.get("id"), name])


def _written(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=str)
