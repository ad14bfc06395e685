"""A stop flag that wakes whoever waits on a file, so that no thread has to wake just to look at it."""

import os
import select
import threading
import weakref
from typing import Protocol


class Pollable(Protocol):
    def fileno(self) -> int: ...


class Stop(threading.Event):
    def __init__(self) -> None:
        super().__init__()
        self._descriptor = os.eventfd(0)
        weakref.finalize(self, os.close, self._descriptor)

    def set(self) -> None:
        super().set()
        os.eventfd_write(self._descriptor, 1)

    def poll(self, *files: Pollable, timeout: float | None = None) -> dict[int, int]:
        """Wait for a file to be readable, or for the flag. Returns the poll events by descriptor."""
        poller = select.poll()
        for descriptor in (self._descriptor, *(file.fileno() for file in files)):
            poller.register(descriptor, select.POLLIN)
        return dict(poller.poll(None if timeout is None else timeout * 1000))
