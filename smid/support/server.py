"""Accepts the clients of an HTTP server, each on a thread of its own, and keeps their number bounded."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ..model.errors import SmidError

if TYPE_CHECKING:
    import ssl


@dataclass(eq=False)
class Peer:
    connection: socket.socket
    address: tuple[str, int]
    served: float = 0.0  # when it last finished a request; set by a handler that keeps connections alive
    buffered: int = 0  # bytes of its unfinished request
    done: threading.Event = field(default_factory=threading.Event)


class Server:
    """A client too many displaces the one least missed, so idle ones can neither pile up nor keep others out."""

    def __init__(
        self,
        name: str,
        address: tuple[str, int],
        handle: Callable[[Peer, "Server"], object],
        most_clients: int,
        tls: "ssl.SSLContext | None" = None,
    ) -> None:
        host, port = address
        family, shown = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
        try:
            self.listener = socket.create_server(address, family=family, backlog=8 * most_clients)
        except OSError as error:
            raise SmidError(f"cannot listen on {shown}:{port}: {error.strerror}") from None
        self.port: int = self.listener.getsockname()[1]
        self._name, self._handle, self._most_clients, self._tls = name, handle, most_clients, tls
        self._peers: list[Peer] = []  # the oldest first
        self._lock = threading.Lock()
        self._closing, self._closed = threading.Event(), threading.Event()

    def serve(self) -> None:
        """Accept clients until `close`."""
        with self.listener:
            while not self._closing.is_set():
                try:
                    connection, address = self.listener.accept()
                    if self._tls:  # the handshake comes with the first read, on the client's own thread
                        connection = self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
                except OSError:  # closed, or the client has gone already, or there are no descriptors left
                    self._closing.wait(0.01)
                else:
                    self._admit(Peer(connection, address))
        self._closed.set()

    def close(self) -> None:
        """End `serve`, free the port and hang up on every client."""
        self._closing.set()
        _hang_up(self.listener)
        self._closed.wait()
        with self._lock:
            for peer in self._peers:
                _hang_up(peer.connection)

    def limit_buffers(self, most: int) -> None:
        """While unfinished requests hold over `most` bytes, displace the sender that was served least recently."""
        with self._lock:
            while sum(peer.buffered for peer in self._peers) > most:
                self._displace(min((peer for peer in self._peers if peer.buffered), key=lambda peer: peer.served))

    def _admit(self, peer: Peer) -> None:
        with self._lock:
            displaced = self._displace(self._least_missed()) if len(self._peers) >= self._most_clients else None
            self._peers.append(peer)
        if displaced:
            displaced.done.wait()
        threading.Thread(target=self._talk, args=[peer], name=f"{self._name}-client", daemon=True).start()

    def _least_missed(self) -> Peer:
        """One that never finished a request, unless those are so few that they may just have come."""
        unserved = [peer for peer in self._peers if not peer.served]
        if len(unserved) > self._most_clients // 4:
            return unserved[0]
        return min((peer for peer in self._peers if peer.served), key=lambda peer: peer.served)

    def _displace(self, peer: Peer) -> Peer:
        _hang_up(peer.connection)
        self._peers.remove(peer)
        return peer

    def _talk(self, peer: Peer) -> None:
        with peer.connection:
            try:
                with suppress(OSError, ValueError):  # ValueError: a request for what is no URL
                    self._handle(peer, self)
            finally:
                with self._lock, suppress(ValueError):  # it was displaced
                    self._peers.remove(peer)
                peer.done.set()


def _hang_up(connection: socket.socket) -> None:
    """Wake the thread that is blocked on the socket, which closing it would not."""
    with suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)
