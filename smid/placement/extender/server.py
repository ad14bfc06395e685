"""HTTP for the scorer. Each client has a thread, and nothing is shared until its request has fully arrived."""

import io
import re
import ssl
import time
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from ...model.errors import SmidError
from ...model.text import printable
from ...support.server import Peer, Server

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MOST_BODY = 64 << 20  # Volcano sends every candidate in full
MOST_CLIENTS = 128
MOST_BUFFERED = 4 * MOST_BODY
# A Service picks the replica for each new connection. Short ones keep all of a scheduler's at the same replica.
CONNECTION_LIFE = 10.0


class HttpReply(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "application/json"
    afterwards: Callable[[], None] = lambda: None  # what the client need not wait for


Respond = Callable[[str, str, bytes], HttpReply]  # takes the method, the path and the body


def failure(status: HTTPStatus, message: str) -> HttpReply:
    return HttpReply(status, msgspec.json.encode({"Error": printable(message)}) + b"\n")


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


def bind(listen: str, respond: Respond, tls: ssl.SSLContext | None) -> Server:
    if not (match := re.fullmatch(r"\[?([!-~]+?)\]?:([0-9]{1,5})", listen)) or int(match[2]) > 65535:
        raise SmidError(f"{listen!r} is no address; write HOST:PORT")
    return Server("scorer", (match[1], int(match[2])), partial(_Handler, respond), MOST_CLIENTS, tls)


class _Metered(io.RawIOBase):
    """What a client sends. Its headers count as its body does, since they too may run to megabytes."""

    def __init__(self, peer: Peer, server: Server) -> None:
        self._peer, self._server = peer, server

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        size = self._peer.connection.recv_into(buffer)
        self._peer.buffered += size
        self._server.limit_buffers(MOST_BUFFERED)
        return size


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    default_request_version = "HTTP/1.0"  # so that even the answer to nonsense has a status line
    disable_nagle_algorithm = True
    timeout = 120  # longer than Go keeps an idle connection, so that the scheduler is the one to hang up

    def __init__(self, respond: Respond, peer: Peer, server: Server) -> None:
        self._respond, self._peer, self._server = respond, peer, server
        self._last_until = time.monotonic() + CONNECTION_LIFE
        super().__init__(peer.connection, peer.address, server)  # type: ignore[arg-type]

    def setup(self) -> None:
        super().setup()
        self.rfile.close()
        self.rfile = io.BufferedReader(_Metered(self._peer, self._server))

    def do_GET(self) -> None:
        if (size := self._size()) is None:
            return
        if len(body := self.rfile.read(size)) < size:
            self.close_connection = True
            return
        self.close_connection |= time.monotonic() > self._last_until
        reply = self._respond(self.command, self.path.partition("?")[0], body)
        try:
            self._send(reply)
        finally:
            reply.afterwards()
        self._peer.served, self._peer.buffered = time.monotonic(), 0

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

    def _send(self, reply: HttpReply) -> None:
        head = (
            f"HTTP/1.1 {reply.status.value} {reply.status.phrase}\r\n"
            f"Content-Type: {reply.content_type}\r\nContent-Length: {len(reply.body)}\r\n"
            f"Connection: {'close' if self.close_connection else 'keep-alive'}\r\n\r\n"
        )
        self.wfile.write(head.encode() + reply.body)
