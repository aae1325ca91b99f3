"""Reading the small text files that an operator writes."""

from pathlib import Path
from typing import NamedTuple

from tenterhook.errors import ConfigError


class TextFile(NamedTuple):
    """As it was at one moment, so that all who read it agree."""

    path: Path
    text: str


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: this is not UTF-8 text; save it as UTF-8") from None
