"""From a pattern, one that finds where a match of it may have begun at the end of a text that is still arriving."""

import re

_TOKEN = re.compile(
    r"\(\?P?<\w+>|\(\?[a-zA-Z-]*[:)]|\{\d+(?:,\d*)?\}|[()|*+?]"
    r"|\\Q(?P<literal>.*?)(?:\\E|\Z)"
    r"|(?P<atom>\\[pPx]\{[^}]*\}|\\[pP].|\\x..|\\[0-7]{1,3}|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*\]|.)",
    re.DOTALL,
)


def unfinished(patterns: list[str]) -> str:
    """Wherever a pattern asks for a character, the end of the text will do as well."""
    return rf"(?:{'|'.join(f'(?:{_TOKEN.sub(_or_the_end, pattern)})' for pattern in patterns)})\z"


def _or_the_end(token: re.Match[str]) -> str:
    if token["literal"] is not None:
        return "".join(rf"(?:\x{{{ord(each):x}}}|\z)" for each in token["literal"])
    return rf"(?:{token[0]}|\z)" if token["atom"] else token[0]
