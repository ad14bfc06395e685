"""HTTP for the scorer. Each client has a thread, and nothing is shared until its request has fully arrived."""

import io
import re
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from ...model.errors import SmidError
from ...model.text import printable

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MOST_BODY = 64 << 20  # Volcano sends every candidate in full
MOST_CLIENTS = 128
MOST_BUFFERED = 4 * MOST_BODY
_SILENCE = 120  # longer than Go keeps an idle connection, so that the scheduler is the one to hang up


class Reply(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "application/json"


def failure(status: HTTPStatus, message: str) -> Reply:
    return Reply(status, msgspec.json.encode({"Error": printable(message)}) + b"\n")


def tls_context(certificate: Path, key: Path | None, client_ca: Path | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, password="")
        if client_ca:
            context.load_verify_locations(client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except OSError as error:
        files = ", ".join(str(path) for path in (certificate, key, client_ca) if path)
        raise SmidError(f"cannot load the TLS files {files}: {error.strerror}") from None
    return context


class _Client:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.served = 0.0  # when it last finished a request
        self.buffered = 0

    def hang_up(self) -> None:
        """Unlike closing, this wakes the thread that is blocked on the socket."""
        with suppress(OSError):
            socket.socket.shutdown(self.connection, socket.SHUT_RDWR)


class Server:
    """When clients or their unfinished requests grow too many, those that were served least recently make way."""

    def __init__(self, listen: str, answer: Callable[[str, str, bytes], Reply], tls: ssl.SSLContext | None) -> None:
        if not (match := re.fullmatch(r"\[?([!-~]+?)\]?:([0-9]{1,5})", listen)) or int(match[2]) > 65535:
            raise SmidError(f"{listen!r} is no address; write HOST:PORT")
        family = socket.AF_INET6 if ":" in match[1] else socket.AF_INET
        try:
            self._listener = socket.create_server((match[1], int(match[2])), family=family, backlog=1024)
        except OSError as error:
            raise SmidError(f"cannot listen on {listen}: {error.strerror}") from None
        self.port: int = self._listener.getsockname()[1]
        self.answer = answer
        self._tls = tls
        self._clients: dict[_Client, None] = {}  # the oldest first
        self._lock = threading.Lock()

    def serve(self) -> None:
        while True:
            try:
                connection, address = self._listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                connection.settimeout(_SILENCE)
                if self._tls:  # the handshake comes with the first read, on the client's own thread
                    connection = self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
            except OSError:  # it has gone already, or there are no descriptors left
                time.sleep(0.01)
                continue
            with self._lock:
                if len(self._clients) >= MOST_CLIENTS:
                    self._displace(self._least_missed())
                self._clients[client := _Client(connection)] = None
            threading.Thread(target=self._talk, args=[client, address], name="scorer-client", daemon=True).start()

    def buffer(self, client: _Client, size: int) -> None:
        with self._lock:
            client.buffered += size
            while sum(other.buffered for other in self._clients) > MOST_BUFFERED:
                self._displace(
                    min((other for other in self._clients if other.buffered), key=lambda other: other.served)
                )

    def _least_missed(self) -> _Client:
        """One that never finished a request, unless those are so few that they may just have come."""
        unserved = [client for client in self._clients if not client.served]
        if len(unserved) > MOST_CLIENTS // 4:
            return unserved[0]
        return min((client for client in self._clients if client.served), key=lambda client: client.served)

    def _displace(self, client: _Client) -> None:
        client.hang_up()
        del self._clients[client]

    def _talk(self, client: _Client, address: tuple[str, int]) -> None:
        with client.connection:
            with suppress(OSError, ValueError):
                _Handler(client, address, self)
            with self._lock:
                self._clients.pop(client, None)


class _Metered(io.RawIOBase):
    """What a client sends. Its headers count as its body does, since they too may run to megabytes."""

    def __init__(self, client: _Client, server: Server) -> None:
        self._client, self._server = client, server

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        size = self._client.connection.recv_into(buffer)
        self._server.buffer(self._client, size)
        return size


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    default_request_version = "HTTP/1.0"  # so that even the answer to nonsense has a status line

    def __init__(self, client: _Client, address: tuple[str, int], server: Server) -> None:
        self._client, self._server = client, server
        super().__init__(client.connection, address, server)  # type: ignore[arg-type]

    def setup(self) -> None:
        super().setup()
        self.rfile.close()
        self.rfile = io.BufferedReader(_Metered(self._client, self._server))

    def do_GET(self) -> None:
        if (size := self._size()) is None:
            return
        if len(body := self.rfile.read(size)) < size:
            self.close_connection = True
            return
        self._send(self._server.answer(self.command, self.path.partition("?")[0], body))
        self._client.served, self._client.buffered = time.monotonic(), 0

    do_POST = do_GET

    def handle_expect_100(self) -> bool:
        return self._size() is not None and super().handle_expect_100()

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        self.close_connection = True
        self._send(failure(HTTPStatus(code), message or HTTPStatus(code).phrase))

    def log_message(self, format: str, *args: object) -> None:
        """Requests are counted in the metrics, and not logged."""

    def _size(self) -> int | None:
        """None once the request has been refused."""
        length = self.headers.get("Content-Length", "0").strip()
        if "Transfer-Encoding" in self.headers or not re.fullmatch("[0-9]{1,20}", length):
            self.send_error(HTTPStatus.LENGTH_REQUIRED, "the request needs a Content-Length")
        elif int(length) > MOST_BODY:
            self.send_error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the request is larger than {MOST_BODY >> 20} MiB")
        else:
            return int(length)
        return None

    def _send(self, reply: Reply) -> None:
        head = (
            f"HTTP/1.1 {reply.status.value} {reply.status.phrase}\r\n"
            f"Content-Type: {reply.content_type}\r\nContent-Length: {len(reply.body)}\r\n"
            f"Connection: {'close' if self.close_connection else 'keep-alive'}\r\n\r\n"
        )
        self.wfile.write(head.encode() + reply.body)
