"""The flags of the commands that fire events: where to, how, and as whom."""

import functools
from dataclasses import dataclass
from typing import Any

import click

from tenterhook.host import ClientOptions, HostClient
from tenterhook_service.cli._options import Command, Decorator, stacked
from tenterhook_service.config.settings import FILE, variable_of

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


def _setting(flag: str, metavar: str | None, meaning: str, **about: Any) -> Decorator:
    """A flag that is also a TENTERHOOK_* variable."""
    return click.option(flag, metavar=metavar, help=meaning, envvar=variable_of(flag[2:].replace("-", "_")), **about)


_flags = stacked(
    _setting(
        "--target",
        "HOST:PORT",
        "A front end. Repeat it, or use commas, for several. Default: 127.0.0.1:50051.",
        multiple=True,
        default=["127.0.0.1:50051"],
    ),
    _setting("--org", "ID", "The org to fire as. Default: a fixed UUID.", default=_ANY_ORG),
    _setting("--agent", "ID", "The agent. Default: a fixed UUID.", default=_ANY_AGENT),
    click.option("--timeout", default=5.0, metavar="SECONDS", help="For each call, with its retries. Default: 5."),
    click.option(
        "--wire", type=click.Choice(["v1", "v0alpha1"]), default="v1", help="The version to speak. Default: v1."
    ),
    _setting("--token", "TOKEN", "A bearer token. Safer as TENTERHOOK_TOKEN."),
    _setting("--tls", None, "Use TLS. Each flag below implies it.", is_flag=True),
    _setting("--tls-ca", None, "Trust this CA, as PEM, instead of the public ones.", type=FILE),
    # These names differ from the server's, whose variables may be set in the same shell.
    _setting("--tls-client-cert", None, "A client certificate, as PEM.", type=FILE),
    _setting("--tls-client-key", None, "Its private key, as PEM.", type=FILE),
)
_OF_CLIENT = ("timeout", "wire", "token", "tls", "tls_ca", "tls_client_cert", "tls_client_key")


def with_target(command: Command) -> Command:
    """The command gets `target` by keyword."""

    @functools.wraps(command)
    def with_it(*arguments: Any, target: tuple[str, ...], org: str, agent: str, **values: Any) -> None:
        options: Any = {name.replace("_client", ""): values.pop(name) for name in _OF_CLIENT}
        command(*arguments, target=Target(target, org, agent, options), **values)

    return _flags(with_it)
