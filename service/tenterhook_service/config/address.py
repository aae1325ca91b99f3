"""HOST:PORT, and the one-line advice for an address that cannot be listened on."""

import errno
import ipaddress
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

from tenterhook import ConfigError


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):(\d{1,5})", text.strip())
        if not match or int(match[3]) > 65535:
            raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:50051 or [::1]:50051")
        return cls(match[1] or match[2], int(match[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            found = socket.getaddrinfo(self.host, None)
        except OSError:
            return False
        return all(ipaddress.ip_address(each[4][0]).is_loopback for each in found)

    def check_free(self, flag: str) -> None:
        """gRPC says only that it could not bind, and nothing at all if one of a name's addresses worked."""
        try:
            family, _, _, _, address = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)[0]
            socket.create_server(address, family=family).close()
        except OSError as error:
            raise self.unusable(flag, error) from None

    @contextmanager
    def reserved(self) -> Iterator["Address"]:
        """Holds the port, choosing one if it is 0, for processes of ours to share. It takes no connection."""
        family, kind, _, _, address = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)[0]
        with socket.socket(family, kind) as holder:
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            holder.bind(address)
            yield self._replace(port=holder.getsockname()[1])

    def unusable(self, flag: str, error: OSError | None = None) -> ConfigError:
        if error is None or error.errno == errno.EADDRINUSE:
            return ConfigError(f"{self} is in use: stop what listens there, or choose another port with {flag}")
        return ConfigError(f"cannot listen on {self} ({error.strerror}): choose another address with {flag}")
