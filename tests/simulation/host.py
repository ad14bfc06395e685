"""A host that exists only as its snapshot and its kernel log, and the things that can go wrong with it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from smid.demo.host import GPUS, NICS, SimulatedHost
from smid.model.gpu import DriverState, Ecc, Nvidia, NvLink, NvLinkErrors, Remap, UnreadGpu
from smid.model.log import LogRecord
from smid.model.pci import Hop, Link
from smid.model.reading import Unknown, value_or
from smid.model.snapshot import Disk, DiskSpace, Kubelet, Machine, NodeReport, Sensor, Service, ServiceName, Snapshot

Symptom = Callable[[Snapshot], Snapshot]
RESETS = frozenset({"reset-gpu", "reload-nvidia", "reboot", "site-command"})
REBOOTS = frozenset({"reboot", "site-command"})


@dataclass(frozen=True)
class Fault:
    """What is truly wrong, against which the decisions are judged."""

    name: str
    harm: str  # "faulty", "remote" (a switch), "pending" (wants a repair when idle), "degraded" or "none"
    show: Symptom = lambda snapshot: snapshot
    line: str = ""  # logged at first, and again after each reset that does not cure it
    cured_by: frozenset[str] = frozenset()

    def cured(self, *remedies: str) -> "Fault":
        """The same symptoms, which only these remedies cure."""
        return Fault(self.name, self.harm, self.show, self.line, frozenset(remedies))


def _changed(values: Any, which: int | None, **fields: Any) -> Any:
    return tuple(replace(value, **fields) if which in (None, at) else value for at, value in enumerate(values))


def _driver(snapshot: Snapshot, **fields: Any) -> Snapshot:
    assert isinstance(snapshot.nvidia, Nvidia)
    return replace(snapshot, nvidia=replace(snapshot.nvidia, **fields))


def gpu(which: int | None, **fields: Any) -> Symptom:
    return lambda gpu: _driver(gpu, gpus=_changed(gpu.gpus, which, **fields))


def port(which: int | None, **fields: Any) -> Symptom:
    def show(snapshot: Snapshot) -> Snapshot:
        nics = enumerate(value_or(snapshot.nics, ()))
        changed = (replace(n, ports=_changed(n.ports, None, **fields)) if which in (None, at) else n for at, n in nics)
        return replace(snapshot, nics=tuple(changed))

    return show


def driver(state: DriverState) -> Symptom:
    return lambda gpu: _driver(gpu, state=state, detail=f"the driver is {state}", gpus=(), unread=())


def narrow(address: str) -> Symptom:
    path = (Hop(address=address, link=Link(speed=32, width=8, max_speed=32, max_width=16)),)
    return lambda hop: replace(
        hop, pci=tuple(replace(one, path=path) if one.address == address else one for one in value_or(hop.pci, ()))
    )


def _lost_gpu(snapshot: Snapshot) -> Snapshot:
    left = tuple(gpu for gpu in snapshot.gpus if gpu.index != 1)
    return _driver(snapshot, gpus=left, unread=(UnreadGpu(index=1, error="GPU is lost", lost=True),))


def _lost_nic(snapshot: Snapshot) -> Snapshot:
    return replace(
        snapshot,
        pci=tuple(device for device in value_or(snapshot.pci, ()) if device.address != NICS[1]),
        nics=tuple(nic for nic in value_or(snapshot.nics, ()) if nic.pci != NICS[1]),
    )


def _no_uvm(snapshot: Snapshot) -> Snapshot:
    return replace(
        snapshot, modules=tuple(module for module in value_or(snapshot.modules, ()) if module.name != "nvidia_uvm")
    )


def _sensor(which: int) -> Symptom:
    return lambda sensor: replace(sensor, sensors=_changed(sensor.sensors, which, ok=False))


def _disk(*, read_only: bool) -> tuple[Disk, ...]:
    return (Disk(id="/", space=DiskSpace(total=1 << 40, free=1 << 39, read_only=read_only)),)


def xid(code: int, which: int = 0, text: str = "pid=4711, name=train") -> str:
    return f"NVRM: Xid (PCI:{GPUS[which][:-2]}): {code}, {text}"


DOUBLE_BIT = Fault("double-bit error", "faulty", line=xid(48), cured_by=RESETS)
GSP_TIMEOUT = Fault("GSP timeout", "faulty", line=xid(119, 1), cured_by=RESETS)
OFF_THE_BUS = Fault("off the bus", "faulty", _lost_gpu, xid(79, 1, "GPU has fallen off the bus."), REBOOTS)
GPU_LOST = Fault("GPU lost", "faulty", _lost_gpu, cured_by=REBOOTS)
DRIVER_HUNG = Fault("driver hung", "faulty", driver(DriverState.TIMEOUT), cured_by=REBOOTS)
REMAP_FAILED = Fault("no spare row", "faulty", gpu(0, remap=Remap(failed=True)))
NIC_LOST = Fault("NIC lost", "faulty", _lost_nic, cured_by=REBOOTS)
NIC_FATAL = Fault(
    "NIC firmware crash",
    "faulty",
    line=f"mlx5_core {NICS[0]}: poll_health:825:(pid 0): Fatal error 1 detected",
    cured_by=REBOOTS | {"reload-mellanox"},
)
KUBELET_DEAD = Fault(
    "kubelet dead",
    "faulty",
    lambda snapshot: replace(snapshot, kubelet=Kubelet(healthz="connection refused")),
    cured_by=REBOOTS | {"restart-service"},
)
LEASE_STALE = Fault(
    "kubelet silent",
    "faulty",
    lambda snapshot: replace(snapshot, node=NodeReport(lease_age=400.0)),
    cured_by=REBOOTS | {"restart-service"},
)
READ_ONLY = Fault("read-only disk", "faulty", lambda snapshot: replace(snapshot, disks=_disk(read_only=True)))
PORT_DOWN = Fault("port down", "remote", port(0, state="DOWN", physical_state="Polling"))
REMAP_PENDING = Fault("spare row pending", "pending", gpu(0, remap=Remap(pending=True)), cured_by=RESETS)
MISMATCH = Fault("driver mismatch", "pending", driver(DriverState.MISMATCH), cured_by=RESETS - {"reset-gpu"})
NO_UVM = Fault("nvidia_uvm unloaded", "pending", _no_uvm, cured_by=REBOOTS | {"load-module"})
NARROW_GPU = Fault("GPU at x8", "degraded", narrow(GPUS[0]))
NARROW_NIC = Fault("NIC at x8", "degraded", narrow(NICS[0]))
SLOW_PORT = Fault("slow port", "degraded", port(1, rate=200))
HOT = Fault("hot GPU", "degraded", gpu(0, temperature=87, temperature_margin=0))
SINGLE_BITS = Fault("many single-bit errors", "degraded", line=xid(92))
FAN = Fault("fan failed", "degraded", _sensor(0))
POWER_SUPPLY = Fault("power supply failed", "degraded", _sensor(1))

_LINKS_DOWN = tuple(NvLink(index=link, up=False) for link in range(18))
LINKS_TRAINING = Fault("NVLinks training after a boot", "none", gpu(None, nvlinks=_LINKS_DOWN))
# What has made other tools take healthy nodes out of service: for a moment,
NOISE = (
    *(Fault(f"Xid {code}", "none", line=xid(code)) for code in (13, 31, 43, 45, 69, 999)),
    Fault(
        "nonfatal Xid 145", "none", line=xid(145, 0, "RLW_SRC_TRACK Nonfatal XC0 i0 Link 02 (0x00000007 0x00000008)")
    ),
    Fault(
        "ACCESS_REG",
        "none",
        line=f"mlx5_core {NICS[0]}: mlx5_cmd_out_err:838:(pid 9): ACCESS_REG(0x805) op_mod(0x1) failed, status bad",
    ),
    Fault(
        "idle PCIe link",
        "none",
        gpu(None, pstate=8, utilization=0, pcie=Link(speed=2.5, width=16, max_speed=32, max_width=16)),
    ),
    Fault("NVML missing", "none", driver(DriverState.NO_LIBRARY)),
)
# and for life.
TRAITS = (
    Fault("old CRC errors", "none", gpu(None, nvlink_errors=NvLinkErrors(crc=5000))),
    Fault("old ECC errors", "none", gpu(0, ecc=Ecc(aggregate_uncorrected=2), remap=Remap(uncorrectable=2))),
    Fault("saturated counters", "none", port(None, counters={"link_downed": 255, "port_xmit_discards": 65535})),
    Fault("a port with no cable", "none", port(7, state="DOWN", physical_state="Polling")),
)


def healthy(size: int) -> Snapshot:
    """With that many GPUs and NICs."""
    whole, kept = SimulatedHost().snapshot(), {*GPUS[:size], *NICS[:size]}
    return replace(
        _driver(whole, gpus=whole.gpus[:size]),
        pci=tuple(device for device in value_or(whole.pci, ()) if device.address in kept),
        nics=value_or(whole.nics, ())[:size],
        services=(Service(name=ServiceName.KUBELET, running=True, unit="kubelet.service", enabled=True),),
        kubelet=Kubelet(healthz="ok"),
        node=NodeReport(lease_age=5.0),
        disks=_disk(read_only=False),
        sensors=(Sensor(id="fan1", kind="fan", ok=True), Sensor(id="PS1", kind="power-supply", ok=True)),
    )


class Host:
    def __init__(self, sound: Snapshot, faults: Iterable[Fault] = ()) -> None:
        self.faults = list(faults)
        self.log: list[LogRecord] = []  # of this boot
        self.boots = 1
        self.booted = -1e6
        self._sound = sound

    @property
    def boot(self) -> str:
        return f"boot-{self.boots}"

    def write(self, line: str) -> LogRecord:
        self.log.append(LogRecord(line, len(self.log) + 1))
        return self.log[-1]

    def snapshot(self, time: float, *, nvml: bool, outage: str) -> Snapshot:
        snapshot = replace(self._sound, time=time, machine=Machine(boot_id=self.boot, uptime=time - self.booted))
        for fault in self.faults:
            snapshot = fault.show(snapshot)
        snapshot = snapshot if nvml else driver(DriverState.CLOSED)(snapshot)
        return replace(snapshot, node=Unknown(outage)) if outage else snapshot
