"""`/metrics`, from the latest status."""

import threading
from collections.abc import Mapping
from typing import Any

from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector

from ...model.settings import MetricsSettings
from ...model.status import Status
from ...store.outbox import Outbox
from ...support.server import Peer, Server
from ..base import Output
from .metrics import StatusCollector

MOST_CLIENTS = 16


class MetricsOutput(Output):
    name = "metrics"

    def __init__(self, settings: MetricsSettings, outboxes: dict[str, Outbox], counters: Mapping[str, int]) -> None:
        super().__init__()
        self._settings = settings
        self._server: Server | None = None
        registry = CollectorRegistry()
        registry.register(StatusCollector(lambda: self.status, outboxes, counters))
        ProcessCollector(registry=registry)
        self._handler: Any = type("Handler", (MetricsHandler,), {"registry": registry, "timeout": 10})

    def converge(self, status: Status) -> None:
        if self._settings.listen and self._server is None:
            server = Server(self.name, self._settings.address, self._handle, MOST_CLIENTS)
            threading.Thread(target=server.serve, name="metrics-accept", daemon=True).start()
            self._server = server

    def close(self) -> None:
        if self._server:
            self._server.close()
        self._server = None

    def _handle(self, peer: Peer, server: Server) -> None:
        self._handler(peer.connection, peer.address, server)
