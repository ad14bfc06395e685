"""Unix sockets at paths of any length."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def short_name(path: Path) -> Iterator[str]:
    """A name for `path` that fits the 107 bytes of a socket's address."""
    folder = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def exchange(path: Path, request: bytes, timeout: float) -> bytes:
    """Send one line and read one, which is empty if the other end hangs up."""
    with socket.socket(socket.AF_UNIX) as connection, short_name(path) as name:
        connection.settimeout(timeout)
        connection.connect(name)
        connection.sendall(request + b"\n")
        return connection.makefile("rb").readline()
