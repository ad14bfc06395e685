"""A stop flag that wakes whoever waits on a file, so that no thread has to wake just to look at it."""

import os
import select
import threading
from typing import Protocol


class Pollable(Protocol):
    def fileno(self) -> int: ...


class StopFlag(threading.Event):
    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()
        self._bells: set[int] = set()  # one for each wait under way, so that a flag holds no descriptor after its use

    def set(self) -> None:
        super().set()
        with self._lock:
            for bell in self._bells:
                os.eventfd_write(bell, 1)

    def poll(self, *files: Pollable, timeout: float | None = None) -> dict[int, int]:
        """Wait for a file to be readable, or for the flag. Returns the poll events by descriptor."""
        with self._lock:
            bell = os.eventfd(self.is_set())
            self._bells.add(bell)
        try:
            poller = select.poll()
            for descriptor in (bell, *(file.fileno() for file in files)):
                poller.register(descriptor, select.POLLIN)
            return dict(poller.poll(None if timeout is None else timeout * 1000))
        finally:
            with self._lock:
                self._bells.remove(bell)
                os.close(bell)
