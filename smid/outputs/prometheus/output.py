"""`/metrics`, from the latest status."""

import socket
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector

from ...model.errors import SmidError
from ...model.settings import MetricsSettings
from ...model.status import Status
from ...store.outbox import Outbox
from ..base import Output
from .metrics import StatusCollector

MOST_CLIENTS = 16


class MetricsOutput(Output):
    name = "metrics"

    def __init__(self, settings: MetricsSettings, outboxes: dict[str, Outbox], counters: Mapping[str, int]) -> None:
        super().__init__()
        self._settings = settings
        self._server: _Server | None = None
        self._registry = CollectorRegistry()
        self._registry.register(StatusCollector(lambda: self.status, outboxes, counters))
        ProcessCollector(registry=self._registry)

    def converge(self, status: Status) -> None:
        if self._settings.listen and self._server is None:
            try:
                self._server = _Server(self._settings.address, self._registry)
            except OSError as error:
                raise SmidError(f"cannot listen on {self._settings.listen}: {error.strerror}") from error

    def close(self) -> None:
        if self._server:
            self._server.close()
        self._server = None


class _Server:
    """A few clients at a time. One more displaces the oldest, so idle ones can neither pile up nor block a scrape."""

    def __init__(self, address: tuple[str, int], registry: CollectorRegistry) -> None:
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self._listener = socket.create_server(address, family=family)
        self._handler: Any = type("Handler", (MetricsHandler,), {"registry": registry, "timeout": 10})
        self._clients: dict[socket.socket, threading.Thread] = {}  # oldest first
        self._closed = threading.Event()
        self._acceptor = threading.Thread(target=self._accept, name="metrics-accept", daemon=True)
        self._acceptor.start()

    def close(self) -> None:
        self._closed.set()
        _hang_up(self._listener)
        self._acceptor.join()
        self._listener.close()
        for client in self._clients:
            _hang_up(client)

    def _accept(self) -> None:
        while not self._closed.is_set():
            try:
                client, address = self._listener.accept()
            except OSError:  # closed, or out of descriptors
                self._closed.wait(0.1)
                continue
            self._clients = {other: thread for other, thread in self._clients.items() if thread.is_alive()}
            if len(self._clients) >= MOST_CLIENTS:
                oldest = next(iter(self._clients))
                _hang_up(oldest)
                self._clients.pop(oldest).join()
            thread = threading.Thread(target=self._serve, args=[client, address], name="metrics-client", daemon=True)
            thread.start()
            self._clients[client] = thread

    def _serve(self, client: socket.socket, address: object) -> None:
        with client, suppress(OSError, ValueError):  # ValueError: a request for what is no URL
            self._handler(client, address, self)


def _hang_up(connection: socket.socket) -> None:
    """Unlike closing, this wakes the thread that is blocked on the socket."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
