"""A TCP proxy on loopback. It counts bytes, and can forget its connections and tell neither end, as a NAT does."""

import socket
import threading
from contextlib import ExitStack, suppress


class Proxy(ExitStack):
    def __init__(self, upstream):
        super().__init__()
        self.upstream, self._counts, self._known = upstream, [0, 0], set()
        self._listener = self._own(socket.create_server(("127.0.0.1", 0)))
        self.target = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.forget = self._known.clear
        threading.Thread(target=self._accept, daemon=True).start()

    def take(self):
        """The bytes sent and received since the last time."""
        taken, self._counts = self._counts, [0, 0]
        return taken

    def _own(self, each):
        each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.enter_context(each)
        self.enter_context(suppress(OSError))
        self.callback(each.shutdown, socket.SHUT_RDWR)
        return each

    def _accept(self):
        with suppress(OSError):
            while near := self._own(self._listener.accept()[0]):
                far = self._own(socket.create_connection(("127.0.0.1", int(self.upstream.split(":")[1]))))
                self._known.update([near, far])
                for way in ((0, near, far), (1, far, near)):
                    threading.Thread(target=self._copy, args=way, daemon=True).start()

    def _copy(self, way, source, sink):
        with suppress(OSError):
            while (data := source.recv(1 << 20)) and source in self._known:
                self._counts[way] += len(data)
                sink.sendall(data)
        with suppress(OSError):
            if source in self._known:
                sink.shutdown(socket.SHUT_RDWR)
