"""HTTP for the scorer. Each client has a thread, and nothing is shared until its request has fully arrived."""

import io
import re
import socket
import ssl
import time
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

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
_IDLE = 120.0  # longer than Go keeps an idle connection, so that the scheduler is the one to hang up
_LONGEST_LINE, _MOST_HEADERS = 1 << 16, 100
_START = re.compile(r"([A-Z]+) (\S+) HTTP/(1\.[01])\r?\n")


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
    return Server("scorer", (match[1], int(match[2])), partial(_talk, respond), MOST_CLIENTS, tls)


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


class _Refused(Exception):
    """With the status and the cause. The connection ends there."""


def _talk(respond: Respond, peer: Peer, server: Server) -> None:
    """Not `http.server`, whose mail parser takes as long over the headers as scoring a thousand nodes does."""
    connection, last_until = peer.connection, time.monotonic() + CONNECTION_LIFE
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    connection.settimeout(_IDLE)
    stream, going_on = io.BufferedReader(_Metered(peer, server)), True
    while going_on and stream.peek(1):
        try:
            method, path, version, headers = _head(stream)
            size = _size(headers)
        except _Refused as refusal:
            return _send(connection, failure(*refusal.args), going_on=False)
        if headers.get(b"expect") == b"100-continue":
            connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        if len(body := stream.read(size)) < size:
            return None
        going_on = version == "1.1" and headers.get(b"connection") != b"close" and time.monotonic() < last_until
        reply = respond(method, path.partition("?")[0], body)
        try:
            _send(connection, reply, going_on)
        finally:
            reply.afterwards()
        peer.served, peer.buffered = time.monotonic(), 0
    return None


def _head(stream: BinaryIO) -> tuple[str, str, str, dict[bytes, bytes]]:
    """The method, the path, the version and the headers, which are in lower case."""
    if not (start := _START.fullmatch(stream.readline(_LONGEST_LINE).decode("latin-1"))):
        raise _Refused(HTTPStatus.BAD_REQUEST, "the request is no HTTP/1")
    if start[1] not in ("GET", "POST"):
        raise _Refused(HTTPStatus.NOT_IMPLEMENTED, "the methods are GET and POST")
    headers: dict[bytes, bytes] = {}
    for _ in range(_MOST_HEADERS + 1):
        if (line := stream.readline(_LONGEST_LINE)) in (b"\r\n", b"\n", b""):
            return start[1], start[2], start[3], headers
        if len(line) == _LONGEST_LINE:
            break
        name, _colon, value = line.lower().partition(b":")
        headers.setdefault(name, value.strip())
    raise _Refused(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, "the headers are too long or too many")


def _size(headers: dict[bytes, bytes]) -> int:
    length = headers.get(b"content-length", b"0")
    if b"transfer-encoding" in headers or not length.isdigit() or len(length) > 20:
        raise _Refused(HTTPStatus.LENGTH_REQUIRED, "the request needs a Content-Length")
    if int(length) > MOST_BODY:
        raise _Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the request is larger than {MOST_BODY >> 20} MiB")
    return int(length)


def _send(connection: socket.socket, reply: HttpReply, going_on: bool) -> None:
    head = (
        f"HTTP/1.1 {reply.status:d} {reply.status.phrase}\r\n"
        f"Content-Type: {reply.content_type}\r\nContent-Length: {len(reply.body)}\r\n"
        f"Connection: {'keep-alive' if going_on else 'close'}\r\n\r\n"
    )
    connection.sendall(head.encode() + reply.body)
