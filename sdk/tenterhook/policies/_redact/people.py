"""People's names, which no pattern can find. Presidio reads them with a spaCy model."""

import re
import threading
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from typing import Any

from tenterhook import ConfigError
from tenterhook.policies._redact.finder import Found, check_time, encode
from tenterhook.policies._shared import library

_MODELS = ("en_core_web_lg", "en_core_web_md", "en_core_web_sm")
# The model's memory grows with its input, and it cannot be stopped half-way.
_PIECE = re.compile(r".{1,10000}\Z|.{5000,10000}\n|.{5000,10000}\s|.{1,10000}", re.DOTALL)
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_lock = threading.Lock()


class People:
    def __init__(self, model: str | None) -> None:
        if not find_spec("presidio_analyzer"):
            raise ConfigError('detector = "presidio" needs a library: run `pip install presidio-analyzer`')
        self._model = model or next(filter(find_spec, _MODELS), _MODELS[0])

    def load(self) -> None:
        """It takes seconds, once for each process."""
        with _lock:
            _analyzer(self._model)

    def find(self, text: str, ends: float) -> list[Found]:
        """By their places in the text's bytes."""
        found, position, offset = [], 0, 0
        for start, end in self._spans(text, ends):
            if start >= position:
                first = offset + len(encode(text[position:start]))
                position, offset = end, first + len(encode(text[start:end]))
                found.append((first, offset, "PERSON"))
        return found

    def _spans(self, text: str, ends: float) -> Iterator[tuple[int, int]]:
        for piece in _PIECE.finditer(_SURROGATE.sub("?", text)):
            with _lock:
                check_time(ends)
                results = _analyzer(self._model).analyze(piece[0], "en", ["PERSON"])
            yield from sorted((piece.start() + each.start, piece.start() + each.end) for each in results)


def may_name(text: str) -> bool:
    """Not a key, an id or a number, of which JSON has thousands."""
    return any(map(str.isalpha, text)) if " " in text else text[:1].isupper() and not text.isupper()


@cache
def _analyzer(model: str) -> Any:
    engine = library("presidio_analyzer.nlp_engine").SpacyNlpEngine()
    try:  # Left to itself, Presidio would download a model that is missing.
        engine.nlp = {"en": library("spacy").load(model, exclude=["parser"])}
    except OSError:
        raise ConfigError(
            f"spacy_model: there is no model {model!r}: run `python -m spacy download {_MODELS[0]}`, or name a folder"
        ) from None
    analyzer = library("presidio_analyzer").AnalyzerEngine(nlp_engine=engine)
    analyzer.analyze("Ann", "en", ["PERSON"])
    return analyzer
