"""Numbers a session's messages, so that each is reported once and a conversation is a few ranges of numbers."""

import secrets
from array import array
from collections.abc import Hashable, Sequence
from itertools import takewhile
from operator import eq
from typing import Any

from msgspec.msgpack import encode

from tenterhook._work.work import shared_origins


class MessageLog:
    """It keeps no message, only hashes. Another front end, or this one once it has forgotten, starts another."""

    __slots__ = ("_hashes", "_origins", "_ranges", "id", "numbers", "reported", "sequence")

    def __init__(self) -> None:
        self.id, self.sequence = secrets.token_hex(6), 0
        self.numbers = array("q")
        """Of the messages of the last conversation."""
        self.reported: set[Hashable] = set()
        """Other large values that need not be sent again."""
        self._hashes, self._origins = array("q"), array("Q")
        self._ranges: list[list[int]] = []

    @property
    def size(self) -> int:
        return 800 + 8 * (len(self._hashes) + 2 * len(self.numbers)) + 200 * (len(self.reported) + len(self._ranges))

    def is_news(self, *about: Any) -> bool:
        before = len(self.reported)
        self.reported.add(hash(encode(about)))
        return len(self.reported) > before

    def follow(self, messages: Sequence[Any]) -> tuple[int, list[int], list[list[int]]]:
        """Returns the first new number, the places of the messages that get the new numbers, and the ranges."""
        hashes, last, origins = self._hashes, self.numbers, getattr(messages, "origins", array("Q"))
        same = shared_origins(origins, self._origins)
        rest = [hash(encode(message)) for message in messages[same:]]
        matched = len([*takewhile(bool, map(eq, map(hashes.__getitem__, last[same:]), rest))])
        same, rest, first = same + matched, rest[matched:], len(hashes)
        # Only a history that was trimmed or edited can hold old messages in new places.
        known = {} if same == len(last) else {each: number for number, each in enumerate(hashes)}
        numbers, places = last[:same], []
        for place, each in enumerate(rest, same):
            following = numbers[-1] + 1 if numbers else 0
            number = following if following < first and hashes[following] == each else known.get(each)
            if number is None:
                number = len(hashes)
                hashes.append(each)
                places.append(place)
            numbers.append(number)
        ranges, since = (self._ranges, same) if same == len(last) else ([], 0)
        self._ranges = ranges = [each[:] for each in ranges]
        for number in numbers[since:]:
            if ranges and ranges[-1][1] == number:
                ranges[-1][1] += 1
            else:
                ranges.append([number, number + 1])
        self.numbers, self._origins = numbers, origins
        return first, places, ranges
