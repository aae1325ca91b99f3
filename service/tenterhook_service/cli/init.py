from importlib.resources import files
from pathlib import Path

import click

from tenterhook import ConfigError
from tenterhook_service.config.settings import DIRECTORY


@click.command()
@click.argument("directory", type=DIRECTORY, default=".")
def init(directory: Path) -> None:
    """Write a starter tenterhook.toml and hooks.py. Nothing is overwritten."""
    paths = [directory / name for name in ("tenterhook.toml", "hooks.py")]
    if taken := [str(path) for path in paths if path.exists() or path.is_symlink()]:
        raise ConfigError(f"nothing was written, so as to keep {' and '.join(taken)}; name another directory")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for path in paths:
            path.write_bytes((files("tenterhook_service.starter") / path.name).read_bytes())
    except OSError as error:
        raise ConfigError(f"{error.filename}: {error.strerror}") from None
    where = "" if directory == Path() else f"in {directory}, "
    click.echo(f"Wrote {paths[0]} and {paths[1]}. Next, {where}run `tenterhook check`, then `tenterhook serve`.")
