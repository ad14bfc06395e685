"""The control socket. Anyone may read the status; only root, or the daemon's own user, may change anything."""

import logging
import os
import pwd
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from ..model.control import READS, AnyRequest, GetScreen, Reply
from ..model.errors import SmidError
from ..support.unix import short_name

log = logging.getLogger(__name__)

_MAX_REQUEST = 4096
_TIMEOUT = 2.0
_GUESTS = 8  # connections of unprivileged users at a time; root's are never counted


class ControlServer:
    def __init__(self, path: Path, ask: Callable[[AnyRequest | GetScreen, str], object]) -> None:
        self._path = path
        self._ask = ask
        self._guests = threading.Semaphore(_GUESTS)
        self._closed = threading.Event()
        self._listener = socket.socket(socket.AF_UNIX)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with short_name(path) as name, socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(name) == 0:
                    raise SmidError(f"another smid daemon is listening on {path}")
                if path.is_socket():
                    path.unlink()
                self._listener.bind(name)
            path.chmod(0o666)
            self._listener.listen(128)
        except OSError as error:
            raise SmidError(f"cannot listen on {path}: {error.strerror or error}") from error

    def start(self) -> None:
        threading.Thread(target=self._accept, name="control", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        with suppress(OSError):
            self._path.unlink()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        while not self._closed.is_set():
            try:
                connection, _ = self._listener.accept()
            except OSError:  # closed, or out of descriptors for now
                self._closed.wait(0.1)
                continue
            credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
            uid = struct.unpack("iII", credentials)[1]
            trusted = uid in (0, os.geteuid())
            if trusted or self._guests.acquire(blocking=False):
                try:
                    threading.Thread(target=self._serve, args=(connection, uid, trusted), daemon=True).start()
                except RuntimeError:  # no thread to be had just now
                    self._serve(connection, uid, trusted)
            else:
                connection.close()

    def _serve(self, connection: socket.socket, uid: int, trusted: bool) -> None:
        try:
            with connection, suppress(OSError):
                connection.settimeout(_TIMEOUT)
                reply = self._answer(connection.recv(_MAX_REQUEST), uid, trusted)
                connection.sendall(msgspec.json.encode(reply) + b"\n")
        finally:
            if not trusted:
                self._guests.release()

    def _answer(self, line: bytes, uid: int, trusted: bool) -> Reply:
        try:
            request: AnyRequest | GetScreen = msgspec.json.decode(line, type=AnyRequest | GetScreen)
            if not (trusted or isinstance(request, (*READS, GetScreen))):
                raise SmidError("only root may change anything; try again with sudo")
            return Reply(msgspec.Raw(msgspec.json.encode(self._ask(request, _name_of(uid) if trusted else ""))))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return Reply(error="the daemon does not understand this request; is it of another version?")
        except SmidError as error:
            return Reply(error=str(error))


def _name_of(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"user {uid}"
