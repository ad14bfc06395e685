"""What crosses the virtio serial port: JSON lines, and TCP streams inside them. Both host and guest run this."""

import json
import queue
import socket
import threading
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress


def spawn(function: Callable, *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


def messages(lines: Iterable[bytes]) -> Iterator[dict]:
    for line in lines:
        if line == b"\n":
            continue
        try:
            message = json.loads(line)
        except ValueError:  # cut short by a reboot or a restore
            continue
        if not isinstance(message, dict):
            continue
        if "data" in message:
            message["data"] = b64decode(message["data"])
        yield message


class Wire:
    """The sending half of the port, and the local sockets whose bytes it carries."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write = write
        self._writing = threading.Lock()
        self._streams: dict[str, queue.SimpleQueue[bytes | None]] = {}

    def send(self, **message: object) -> None:
        line = json.dumps(message, default=lambda data: b64encode(data).decode())
        with self._writing:
            self._write(f"\n{line}\n".encode())  # the first newline ends a line that was cut short

    def attach(self, stream: str, connection: socket.socket, announce: bool = False) -> None:
        """Joins `connection` to the other side's of the same name. The side that announces asks for that one."""
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._streams[stream] = inbox = queue.SimpleQueue()
        if announce:
            self.send(stream=stream, open=True)
        spawn(self._carry, stream, connection, inbox)

    def deliver(self, message: dict) -> None:
        """Takes a stream's message. Empty data ends one direction; no data at all drops the connection."""
        if inbox := self._streams.get(message["stream"]):
            inbox.put(message.get("data"))
        elif message.get("data"):
            self.send(stream=message["stream"])

    def drop_streams(self) -> None:
        for inbox in list(self._streams.values()):
            inbox.put(None)

    def _carry(self, stream: str, connection: socket.socket, inbox: queue.SimpleQueue) -> None:
        reader = threading.Thread(target=self._read, args=(stream, connection), daemon=True)
        reader.start()
        with suppress(OSError):
            while data := inbox.get():
                connection.sendall(data)
            if data is not None:
                connection.shutdown(socket.SHUT_WR)
                while reader.is_alive() and inbox.empty():  # the other direction goes on, unless it is dropped
                    reader.join(0.5)
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
        reader.join()
        del self._streams[stream]
        connection.close()

    def _read(self, stream: str, connection: socket.socket) -> None:
        with suppress(OSError):
            while data := connection.recv(65536):
                self.send(stream=stream, data=data)
        with suppress(OSError):
            self.send(stream=stream, data=b"")
