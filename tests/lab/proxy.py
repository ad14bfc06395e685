"""A TCP relay, to give one client an outage without stopping a server that other tests share."""

import socket
import threading
from contextlib import suppress
from typing import Self

from tests.lab.wait import free_port


class Proxy:
    """Relays `.port` to the loopback port `target`, from its creation until `cut()` or the end of its context."""

    def __init__(self, target: int) -> None:
        self.port = free_port()
        self._target = target
        self._listener: socket.socket | None = None
        self._connections: set[socket.socket] = set()
        self.mend()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cut()

    def cut(self) -> None:
        """Closes every connection and refuses new ones."""
        if self._listener is None:
            return
        _hang_up(self._listener)
        self._acceptor.join()  # from here on no connection is added
        self._listener.close()
        self._listener = None
        for connection in self._connections.copy():
            _hang_up(connection)

    def mend(self) -> None:
        """Accepts connections again, on the same port."""
        if self._listener is None:
            self._listener = socket.create_server(("127.0.0.1", self.port))
            self._acceptor = threading.Thread(target=self._accept, args=[self._listener], daemon=True)
            self._acceptor.start()

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                self._connections.add(client)
                threading.Thread(target=self._relay, args=[client], daemon=True).start()

    def _relay(self, client: socket.socket) -> None:
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self._target)) as server:
            replies = threading.Thread(target=_copy, args=[server, client], daemon=True)
            replies.start()
            _copy(client, server)
            replies.join()
        self._connections.discard(client)


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or the relay adds 40 ms to small replies
        while data := source.recv(65536):
            sink.sendall(data)
    _hang_up(sink)


def _hang_up(sock: socket.socket) -> None:
    # Unlike close, shutdown wakes the thread that is blocked on the socket.
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
