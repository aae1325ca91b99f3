"""The JSON values in a file, each with its line: JSON Lines, or one document over many lines."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from tenterhook import ConfigError

_MAX_CHARACTERS = 64 * 2**20
_SPACE, _COMMA = re.compile(r"\s*"), re.compile(r"\s*,?\s*")


def read_values(path: Path) -> Iterator[tuple[int, Any]]:
    """An array that takes up the whole file is given item by item."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            yield from _values(path, file)
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: this is not UTF-8 text; save it as UTF-8, or name it .gz if it is gzip") from None
    except (OSError, EOFError, zlib.error) as error:
        raise ConfigError(f"{path}: {error}") from None


def _values(path: Path, file: TextIO) -> Iterator[tuple[int, Any]]:
    is_first = True
    for number, line in enumerate(iter(lambda: file.readline(_MAX_CHARACTERS + 1), ""), 1):
        if not line.strip():
            continue
        _within_limit(path, number, line)
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            if not is_first:
                raise _not_json(path, number, error) from None
            yield from _document(path, number, _within_limit(path, number, line + file.read(_MAX_CHARACTERS)))
            return
        yield number, value
        is_first = False


def _document(path: Path, first_line: int, text: str) -> Iterator[tuple[int, Any]]:
    line, counted, decoder = first_line, 0, json.JSONDecoder()
    is_array = text.lstrip().startswith("[") and text.rstrip().endswith("]")
    position, end = (text.index("[") + 1, text.rindex("]")) if is_array else (0, len(text))
    while (position := _skip(_SPACE, text, position)) < end:
        line, counted = line + text.count("\n", counted, position), position
        try:
            value, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            raise _not_json(path, first_line + getattr(error, "lineno", 1) - 1, error) from None
        yield line, value
        position = _skip(_COMMA, text, position) if is_array else position


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    return found.end() if (found := pattern.match(text, position)) else position


def _within_limit(path: Path, line: int, text: str) -> str:
    if len(text) > _MAX_CHARACTERS:
        raise ConfigError(f"{path}:{line}: this is longer than the limit of 64 MiB; put each conversation on one line")
    return text


def _not_json(path: Path, line: int, error: Exception) -> ConfigError:
    return ConfigError(f"{path}:{line}: not JSON ({getattr(error, 'msg', 'too deep or too long')})")
