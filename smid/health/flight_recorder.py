"""The flight recorder, and what else an incident needs for its post-mortem."""

from collections import deque

from ..model.gpu import Gpu, Nvidia
from ..model.incident import Incident, Sample
from ..model.reading import Reading, value_or
from ..model.snapshot import Npu, Snapshot

_KEPT = 600  # seconds
_SPACING = 5  # seconds between samples, however often the host is read
_AFTERMATH = 60  # seconds for which an incident's recording and its workloads still grow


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
        self._holders: dict[str, list[str]] = {}
        self.driver: str | None = None
        self.samples: list[Sample] = []  # replaced, never changed, so other threads may read it

    def record(self, snapshot: Snapshot, incidents: list[Incident], clock: float) -> None:
        if isinstance(snapshot.nvidia, Nvidia):
            self.driver = snapshot.nvidia.driver_version or self.driver
        self._firmware |= {gpu.id: gpu.vbios for gpu in snapshot.gpus if gpu.vbios}
        self._firmware |= {nic.id: nic.firmware for nic in value_or(snapshot.nics, ()) if nic.firmware}
        devices = snapshot.accelerators
        if isinstance(snapshot.uses, tuple):
            # A GPU that has just died lists no processes, and they are the very ones that it hit.
            for id in {device.id for device in devices} | {use.gpu for use in snapshot.uses}:
                self._holders[id] = [use.holder for use in snapshot.uses if use.gpu == id]
        if devices and (not self._frames or clock - self._frames[-1][0] >= _SPACING):
            self._frames.append((clock, [sample_of(snapshot.time, device) for device in devices]))
            while clock - self._frames[0][0] > _KEPT:
                self._frames.popleft()
            self.samples = [sample for _, frame in self._frames for sample in frame]
        for incident in incidents:
            if clock - incident.clock <= _AFTERMATH:
                self.annotate(incident)

    def annotate(self, incident: Incident) -> None:
        subject = incident.lead.subject
        incident.driver = incident.driver or self.driver
        incident.firmware = incident.firmware or self._firmware.get(subject)
        # What is wrong with a NIC, the driver or the host hits everything that runs on it.
        held = [self._holders[subject]] if subject in self._holders else self._holders.values()
        incident.workloads = sorted({*incident.workloads, *(holder for holders in held for holder in holders)})
        last = incident.recording[-1].time if incident.recording else float("-inf")
        incident.recording += [sample for sample in self.samples if sample.time > last]
