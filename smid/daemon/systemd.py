"""Telling systemd that the daemon is ready and alive."""

import os
import socket
import time
from contextlib import suppress


class Notifier:
    """Does nothing when systemd did not start the process."""

    def __init__(self) -> None:
        # Taken out of the environment, or systemctl and other children would report in smid's name.
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        self.interval = int(os.environ.pop("WATCHDOG_USEC", "60000000")) / 3e6
        self._fed = 0.0

    def send(self, message: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.setblocking(False)
                abstract = self._address.startswith("@")
                channel.sendto(message.encode(), "\0" + self._address[1:] if abstract else self._address)

    def feed_watchdog(self, verdict: str) -> None:
        """Called from the decision loop alone: a hung GPU is a finding, but a hung loop needs a restart."""
        if time.monotonic() - self._fed >= self.interval:
            self._fed = time.monotonic()
            self.send(f"WATCHDOG=1\nSTATUS=The node is {verdict}.")
