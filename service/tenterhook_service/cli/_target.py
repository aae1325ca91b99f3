"""The flags of the commands that fire events: where to, how, and as whom."""

import functools
from dataclasses import dataclass
from typing import Any

import click

from tenterhook.host import ClientOptions, HostClient
from tenterhook_service.cli._options import Command
from tenterhook_service.config.settings import FILE

# UUIDs, which both versions of the wire take.
_ANY_ORG, _ANY_AGENT = "00000000-0000-4000-8000-000000000001", "00000000-0000-4000-8000-000000000002"


@dataclass(frozen=True, repr=False)
class Target:
    addresses: tuple[str, ...]
    org_id: str
    agent_id: str
    options: ClientOptions

    def client(self) -> HostClient:
        return HostClient(self.addresses, **self.options)


# The certificate's variables differ from the server's, which may be set in the same shell.
_CLIENT_FLAGS: dict[str, dict[str, Any]] = {
    "--timeout": {
        "type": float,
        "default": 5.0,
        "metavar": "SECONDS",
        "help": "For each call, with its retries. Default: 5.",
    },
    "--wire": {"type": click.Choice(["v1", "v0alpha1"]), "default": "v1", "help": "The version to speak. Default: v1."},
    "--token": {"envvar": "TENTERHOOK_TOKEN", "metavar": "TOKEN", "help": "A bearer token. Safer as TENTERHOOK_TOKEN."},
    "--tls": {"is_flag": True, "envvar": "TENTERHOOK_TLS", "help": "Use TLS. Each flag below implies it."},
    "--tls-ca": {
        "type": FILE,
        "envvar": "TENTERHOOK_TLS_CA",
        "help": "Trust this CA, as PEM, instead of the public ones.",
    },
    "--tls-client-cert": {
        "type": FILE,
        "envvar": "TENTERHOOK_TLS_CLIENT_CERT",
        "help": "A client certificate, as PEM.",
    },
    "--tls-client-key": {"type": FILE, "envvar": "TENTERHOOK_TLS_CLIENT_KEY", "help": "Its private key, as PEM."},
}


def with_target(command: Command) -> Command:
    """The command gets `target` by keyword."""

    @functools.wraps(command)
    def with_it(*arguments: Any, target: tuple[str, ...], org: str, agent: str, **values: Any) -> None:
        names = (flag[2:].replace("-", "_") for flag in _CLIENT_FLAGS)
        options: Any = {name.replace("_client", ""): values.pop(name) for name in names}
        command(*arguments, target=Target(target, org, agent, options), **values)

    flags = [
        click.option(
            "--target",
            multiple=True,
            default=["127.0.0.1:50051"],
            envvar="TENTERHOOK_TARGET",
            metavar="HOST:PORT",
            help="A front end. Repeat it, or use commas, for several. Default: 127.0.0.1:50051.",
        ),
        click.option(
            "--org",
            default=_ANY_ORG,
            envvar="TENTERHOOK_ORG",
            metavar="ID",
            help="The org to fire as. Default: a fixed UUID.",
        ),
        click.option(
            "--agent",
            default=_ANY_AGENT,
            envvar="TENTERHOOK_AGENT",
            metavar="ID",
            help="The agent. Default: a fixed UUID.",
        ),
        *(click.option(flag, **about) for flag, about in _CLIENT_FLAGS.items()),
    ]
    decorated: Command = with_it
    for flag in reversed(flags):
        decorated = flag(decorated)
    return decorated
