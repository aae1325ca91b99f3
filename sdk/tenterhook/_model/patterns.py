"""Shell-style patterns of orgs, agents, tools and models."""

import fnmatch
import re
from collections.abc import Collection, Iterator
from itertools import product

from tenterhook._model.failures import log
from tenterhook._model.names import MAX_ID_BYTES
from tenterhook.errors import ConfigError

_MISTAKES = {
    r"^\^|\$$|\\[dws.]|\.\+|\(.*\|.*\)": "it is not a regular expression: use * and ?",
    r",": "give each name as an item of the list",
    f"[^*]{{{MAX_ID_BYTES + 1}}}": f"no id is longer than {MAX_ID_BYTES} bytes",
}


class Patterns:
    """A name always matches itself, even if it has brackets. Spaces around a name or a pattern do not count."""

    def __init__(self, patterns: Collection[str], *, any_case: bool = False) -> None:
        if isinstance(patterns, str):
            raise ConfigError(f"give a list of patterns, not {patterns!r}")
        self._given, self._fold = [each.strip() for each in patterns], str.casefold if any_case else str
        for pattern, (mistake, advice) in product(self._given, _MISTAKES.items()):
            if re.search(mistake, pattern):
                log.warning("the pattern %r may never match: %s", pattern, advice)
        # A set, since most lists are of plain ids, and some are long.
        self._names = frozenset(map(self._fold, self._given))
        wild = [fnmatch.translate(each) for each in self._names if re.search(r"[*?[]", each)]
        self._match = re.compile("|".join(wild) or "(?!)").match

    def __contains__(self, name: str) -> bool:
        name = self._fold(name.strip())
        return name in self._names or self._match(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._given)
