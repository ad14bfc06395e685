"""The flight recorder, and what else an incident needs for its post-mortem."""

from collections import deque

from msgspec.structs import replace

from ..model.baseline import Baseline
from ..model.event import Event
from ..model.gpu import Gpu, Nvidia
from ..model.incident import Incident, Sample
from ..model.pci import Kind
from ..model.reading import Reading, value_or
from ..model.snapshot import Machine, Npu, Snapshot
from .holders import Holders

_KEPT = 600  # seconds
_SPACING = 5  # seconds between samples, however often the host is read
_MOST_WORKLOADS = 200
AFTERMATH = 60  # seconds for which an incident's recording and its workloads still grow


def _whole(reading: Reading[float], unit: int = 1) -> int | None:
    return round(reading / unit) if isinstance(reading, int | float) else None


def sample_of(time: float, device: Gpu | Npu) -> Sample:
    return Sample(
        time=round(time, 1),
        gpu=device.id,
        temperature=_whole(device.temperature),
        power=_whole(device.power),
        utilization=_whole(device.utilization),
        memory_mib=_whole(device.memory_used, 1 << 20),
        sm_clock=_whole(device.sm_clock) if isinstance(device, Gpu) else None,
    )


class FlightRecorder:
    def __init__(self) -> None:
        self._frames: deque[tuple[float, list[Sample]]] = deque()
        self._firmware: dict[str, str] = {}  # a lost device no longer tells
        self._indexes: dict[str, int] = {}
        self._machine = Machine()
        self.holders = Holders()
        self.driver: str | None = None
        self.samples: list[Sample] = []  # replaced, never changed, so other threads may read it

    def record(self, snapshot: Snapshot, incidents: list[Incident], clock: float) -> None:
        if isinstance(snapshot.nvidia, Nvidia):
            self.driver = snapshot.nvidia.driver_version or self.driver
        self._firmware |= {gpu.id: gpu.vbios for gpu in snapshot.gpus if gpu.vbios}
        self._firmware |= {nic.id: nic.firmware for nic in value_or(snapshot.nics, ()) if nic.firmware}
        devices = snapshot.accelerators
        self._indexes |= {device.id: device.index for device in devices}
        self._machine = snapshot.machine
        self.holders.update(snapshot)
        if devices and (not self._frames or clock - self._frames[-1][0] >= _SPACING):
            self._frames.append((clock, [sample_of(snapshot.time, device) for device in devices]))
            while clock - self._frames[0][0] > _KEPT:
                self._frames.popleft()
            self.samples = [sample for _, frame in self._frames for sample in frame]
        for incident in incidents:
            if clock - incident.clock <= AFTERMATH:
                self.annotate(incident)

    def annotate(self, incident: Incident) -> None:
        subject = incident.lead.subject
        incident.driver = incident.driver or self.driver
        incident.firmware = incident.firmware or self._firmware.get(subject)
        incident.kernel = incident.kernel or self._machine.kernel or None
        incident.chassis = incident.chassis or self._machine.serial
        last = incident.recording[-1].time if incident.recording else float("-inf")
        incident.recording += [sample for sample in self.samples if sample.time > last]

    def add_workloads(self, incident: Incident, subject: str) -> list[str]:
        """Add whom a fault of `subject` hits now, and return those that are new to the incident."""
        present = self.holders.hit_by(subject)
        if new := sorted(present.difference(incident.workloads)):
            incident.workloads = sorted(present.union(incident.workloads[-_MOST_WORKLOADS:]))
        return new

    def described(self, event: Event, baseline: Baseline) -> Event:
        """Add what is known of the event's GPU and of its workloads."""
        own, facts = event.fields, dict[str, object]()
        part = baseline.parts.get(own.get("subject", ""))
        # The slot may hold another GPU by now.
        if part and part.kind in (Kind.GPU, Kind.NPU) and own.get("uuid") in (None, part.uuid):
            facts |= {"model": part.name, "index": self._indexes.get(part.id)}
            if "incident" not in own:
                facts |= {"uuid": part.uuid, "serial": part.serial}
        if workloads := own.get("evicted") or own.get("workloads"):
            facts |= self.holders.facts(workloads)
        return replace(event, fields=facts | own) if facts else event
