"""The `tenterhook` command."""

import importlib
import os
from typing import Any

import click

from tenterhook import TenterhookError

_COMMANDS = (
    *("demo", "init", "serve", "worker", "check", "fire", "replay", "status", "dead"),
    *("pause", "resume", "move", "usage", "approvals", "sessions", "erase"),
)
_MODULES = {"resume": "pause"}


class _Commands(click.Group):
    """Imports only the command that runs, and prints our own errors as one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        # gRPC's core would log each failed handshake and refused port by itself.
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        module = importlib.import_module(f"{__name__}.{_MODULES.get(cmd_name, cmd_name)}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TenterhookError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="tenterhook")
def main() -> None:
    """Hooks for AI agents: guard and rewrite calls inline, and audit them from a bounded queue.

    Each setting is a flag, a TENTERHOOK_<FLAG> variable and a key in tenterhook.toml, in that order of
    strength. Start with `tenterhook demo`.
    """
