"""`/metrics`. A scrape reads the latest status and the store, and never the hardware."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from .. import __version__
from ..model.diagnosis import Tested
from ..model.findings import Verdict
from ..model.settings import MetricsSettings
from ..model.status import GpuStatus, Status
from ..store.connection import StoreError
from ..store.outbox import Outbox
from ..support.server import Peer, Server
from .base import Output

MOST_CLIENTS = 16
Labels = dict[str, str]

_NODE_VERDICTS = [verdict for verdict in Verdict if verdict is not Verdict.UNSUPPORTED]
# Field of GpuStatus: name, help, and how many of the field's units make the base unit.
_VITALS = {
    "temperature": ("temperature_celsius", "The GPU's temperature.", 1),
    "power": ("power_watts", "The power that the GPU draws.", 1),
    "power_limit": ("power_limit_watts", "The GPU's power limit.", 1),
    "memory_used": ("memory_used_bytes", "GPU memory in use.", 1),
    "memory_total": ("memory_total_bytes", "GPU memory installed.", 1),
    "utilization": ("utilization_ratio", "The share of time in which the GPU was busy.", 100),
    "busy": ("busy_ratio", "Smoothed SM occupancy, or utilisation where that is all there is.", 100),
    "processes": ("processes", "The processes of workloads on the GPU.", 1),
}
_REPAIR_FLAGS = {
    "out_of_service": "1 while smid has taken the node out of service.",
    "waiting_for_budget": "1 while the node waits for a slot of the cluster's budget.",
    "held": "1 while the node is held for a person.",
    "held_by_hand": "1 while a person has taken the node over with `smid hold`.",
    "paused": "1 while all action is paused.",
}


class MetricsOutput(Output):
    name = "metrics"

    def __init__(self, settings: MetricsSettings, outboxes: dict[str, Outbox], counters: Mapping[str, int]) -> None:
        super().__init__()
        self._settings = settings
        self._server: Server | None = None
        registry = CollectorRegistry()
        registry.register(StatusCollector(lambda: self.status, outboxes, counters, settings.holders))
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


class StatusCollector(Collector):
    def __init__(
        self,
        status: Callable[[], Status | None],
        outboxes: dict[str, Outbox],
        counters: Mapping[str, int],
        name_holders: bool = True,
    ) -> None:
        self._status = status
        self._name_holders = name_holders
        self._outboxes = outboxes
        self._counters = counters

    def collect(self) -> Iterator[Metric]:
        if status := self._status():
            yield from _node(status)
            yield from _gpus(status.gpus, self._name_holders)
            yield from _tests(status.tests)
        with suppress(StoreError):  # `smid_problem` tells of it
            yield from self._outbox_metrics()
        for name, count in sorted(dict(self._counters).items()):
            name = re.sub("[^a-zA-Z0-9]", "_", name)
            yield CounterMetricFamily(f"smid_{name}", f"Count of {name.replace('_', ' ')} since smid started.", count)

    def _outbox_metrics(self) -> Iterator[Metric]:
        backlogs = [({"output": name}, outbox.backlog) for name, outbox in self._outboxes.items()]
        yield _gauge("outbox_backlog_events", "Events that an output has yet to send.", backlogs)
        dropped = CounterMetricFamily("smid_outbox_dropped_events", "Events trimmed unsent.", labels=["output"])
        for name, outbox in self._outboxes.items():
            dropped.add_metric([name], outbox.dropped)
        yield dropped


def _gauge(name: str, text: str, samples: Iterable[tuple[Labels, float]]) -> Metric:
    family = GaugeMetricFamily(f"smid_{name}", text)
    for labels, value in samples:
        family.add_sample(family.name, labels, value)
    return family


def _one_of(labels: Labels, present: Verdict, among: Iterable[Verdict] = Verdict) -> list[tuple[Labels, float]]:
    """A series for every verdict, so that none comes and goes."""
    return [(labels | {"verdict": verdict.value}, verdict is present) for verdict in among]


def _node(status: Status) -> Iterator[Metric]:
    about = {"version": __version__, "mode": status.mode.value, "node": status.node}
    about |= {"driver": status.driver or "", "cuda": status.cuda or "", "simulated": str(status.simulated).lower()}
    about |= {"leaf": status.position.leaf or "", "nvlink_domain": status.position.nvlink_domain or ""}
    yield _gauge("info", "What runs here.", [(about, 1)])
    yield _gauge("last_reading_timestamp_seconds", "When the host was last read.", [({}, status.time)])
    yield _gauge("node_verdict", "1 for the node's verdict.", _one_of({}, status.verdict, _NODE_VERDICTS))
    checks = (
        row for check in status.checks for row in _one_of({"check": check.name, "area": check.area}, check.status)
    )
    yield _gauge("check_verdict", "1 for each check's status.", checks)

    names = ("check", "reason", "subject", "severity", "action")
    incidents = Counter(tuple(str(getattr(incident, name)) for name in names) for incident in status.incidents)
    rows = ((dict(zip(names, values, strict=True)), count) for values, count in incidents.items())
    yield _gauge("incidents", "Open incidents.", rows)

    for flag, text in _REPAIR_FLAGS.items():
        yield _gauge(f"repair_{flag}", text, [({}, getattr(status.repair, flag))])
    yield _gauge("maintenance", "1 while smid steps aside for maintenance.", [({}, bool(status.maintenance))])
    problems = (({"part": part}, 1) for part in status.problems)
    yield _gauge("problem", "1 for each part of smid that is failing.", problems)


def _gpus(gpus: list[GpuStatus], name_holders: bool) -> Iterator[Metric]:
    named = [({"gpu": gpu.id, "pci": gpu.pci, "uuid": gpu.uuid or ""}, gpu) for gpu in gpus]
    about = ((key | {"name": gpu.name, "index": "" if gpu.index is None else str(gpu.index)}, 1) for key, gpu in named)
    yield _gauge("gpu_info", "Each GPU's model and index.", about)
    verdicts = (row for key, gpu in named for row in _one_of(key, gpu.verdict))
    yield _gauge("gpu_verdict", "1 for each GPU's verdict.", verdicts)
    yield _gauge("gpu_allocated", "1 while a workload has the GPU.", ((key, bool(gpu.holders)) for key, gpu in named))
    holders = ((key | {"holder": holder}, 1) for key, gpu in named for holder in dict.fromkeys(gpu.holders))
    yield _gauge("gpu_holder", "1 for each pod, job or user that has the GPU.", holders if name_holders else ())
    idle = ((key, gpu.idle_seconds or 0) for key, gpu in named)
    yield _gauge("gpu_idle_seconds", "How long the GPU has been held and not used; 0 until that is flagged.", idle)
    for field, (name, text, per_unit) in _VITALS.items():
        readings = ((key, getattr(gpu, field)) for key, gpu in named)
        yield _gauge(f"gpu_{name}", text, ((key, value / per_unit) for key, value in readings if value is not None))


def _tests(tests: list[Tested]) -> Iterator[Metric]:
    named = [({"gpu": tested.gpu.pci, "pci": tested.gpu.pci, "uuid": tested.gpu.uuid}, tested) for tested in tests]
    times = ((key, tested.time) for key, tested in named)
    yield _gauge("gpu_test_timestamp_seconds", "When the GPU was last tested.", times)
    verdicts = (row for key, tested in named for row in _one_of(key, tested.gpu.verdict, _NODE_VERDICTS))
    yield _gauge("gpu_test_verdict", "1 for the verdict of the GPU's last test.", verdicts)
    speeds = (
        (key | {"test": result.name, "unit": result.unit}, result.measured)
        for key, tested in named
        for result in tested.gpu.tests
        if result.measured is not None
    )
    yield _gauge("gpu_test_measured", "What each part of the GPU's last test measured.", speeds)
