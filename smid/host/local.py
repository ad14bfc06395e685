"""The host that smid runs on: every reader, gathered into one snapshot."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from ..model.gpu import DriverState, Nvidia
from ..model.log import LogRecord
from ..model.reading import UNSUPPORTED, Reading, Unknown, value_or
from ..model.settings import Expected, HostSettings
from ..model.snapshot import Machine, NodeReport, Place, Snapshot
from ..support.deadline import Reads
from ..support.stop import StopFlag
from . import rdma, udev
from .base import Listener
from .disks import read_disks, read_folder
from .kernel_log import KernelLog
from .kubelet import read_kubelet
from .machine import read_boot_id, read_machine, read_operators
from .modules import read_modules
from .npu import NpuReader
from .nvml.client import NvmlReader
from .pci import PciReader
from .processes.services import ServiceReader
from .processes.uses import TenantOfPod, UseReader, no_tenant
from .resources import read_capacity, read_memory_errors, read_numa, read_pressure
from .root import Root
from .sensors import SensorReader
from .sysfs import names

_SLACK = 1.0  # lets a reader with a deadline of its own say what it ran into
_CLOSE_TIMEOUT = 5
_NOTHING = Expected()


class LocalHost:
    simulated = False

    def __init__(
        self,
        settings: HostSettings,
        report: Callable[[], Reading[NodeReport]] = lambda: UNSUPPORTED,
        expected: Expected = _NOTHING,
        tenant_of_pod: TenantOfPod = no_tenant,
    ) -> None:
        self.root = Root(settings.root)
        self.nvml_allowed = True
        self._settings = settings
        self._report = report
        self._expected = expected
        self._log: KernelLog | None = None
        self._listener: Listener | None = None
        self._nvml = NvmlReader(self.root, self._on_xid, interval=settings.interval)
        self._nvml_lock = threading.Lock()
        self._pci, self._rdma = PciReader(self.root), rdma.RdmaReader(self.root)
        self._services, self._sensors = ServiceReader(self.root), SensorReader(self.root)
        self._npus = NpuReader(self.root)
        self._uses = UseReader(self.root, tenant_of_pod=tenant_of_pod)
        self._excluded: set[str] = set()
        self._reads = Reads()
        self._machine = Machine(boot_id=read_boot_id(self.root))  # without it, a restart would pass for a reboot

    @property
    def log_cursor(self) -> int | None:
        return self._log.cursor if self._log else None

    def snapshot(self, quick: bool = False) -> Snapshot:
        root, settings = self.root, self._settings
        if settings.exclude:  # a name that is gone with its device still means that address
            found = self._reads.run({"names": lambda: rdma.resolve_excluded(root, settings.exclude)}, _SLACK)
            self._excluded.update(value_or(found["names"], ()))
        excluded = rdma.exclusion((*settings.exclude, *self._excluded))
        # Those that may wait for firmware or a server come last.
        reads: dict[str, Callable[[], Any]] = {
            "machine": lambda: read_machine(root),
            "pressure": lambda: read_pressure(root),
            "modules": lambda: read_modules(root),
            "numa": lambda: read_numa(root),
            "services": self._services.read,
            "operators": lambda: read_operators(root),
            "memory": lambda: read_memory_errors(root),
            "disks": lambda: read_disks(root, settings.disks),
            "sensors": self._sensors.read,
            "kubelet": lambda: read_kubelet(root, settings.kubelet_healthz, settings.deadline / 2),
            "node": self._report,
            "npus": lambda: self._npus.read(settings.deadline),
            "pci": lambda: self._pci.read(excluded),
            "nics": lambda: self._rdma.read(excluded),
            "nvidia": self._read_nvml,
        }
        if self._expected.cpus or self._expected.memory_gib:
            reads["capacity"] = partial(read_capacity, root)
        paths = dict.fromkeys((*self._expected.mounts, *self._expected.free_gib))
        reads |= {path: partial(read_folder, root, path) for path in paths}  # apart, so that one hangs alone
        readings: dict[str, Any]
        if quick:
            readings = dict.fromkeys((reads.keys() - {"node"}) | {"uses", "sharing"}, Unknown("not read yet"))
            readings |= self._reads.run({name: reads[name] for name in ("machine", "pci", "nics")}, _SLACK)
        else:
            readings = self._reads.run(reads, settings.deadline + _SLACK)
            readings |= self._read_use(Snapshot(nvidia=readings["nvidia"], npus=readings["npus"]))
        readings["places"] = tuple(Place(id=path, folder=readings.pop(path)) for path in paths)
        if isinstance(readings["nics"], tuple):  # a bridge to the NVSwitches is an RDMA device too, but no rail
            readings["nics"] = tuple(nic for nic in readings["nics"] if nic.id not in self._pci.switch_bridges)
        self._machine = value_or(readings.pop("machine"), self._machine)
        return Snapshot(time=time.time(), machine=self._machine, excluded=tuple(sorted(self._excluded)), **readings)

    def _read_use(self, devices: Snapshot) -> dict[str, Any]:
        """Read who uses the devices, starting from their own word. A process hung in the driver can block it."""

        def read() -> dict[str, Any]:
            return {"uses": self._uses.read(devices), "sharing": self._uses.sharing()}

        found = self._reads.run({"uses": read}, _SLACK)["uses"]
        return dict.fromkeys(("uses", "sharing"), found) if isinstance(found, Unknown) else found

    def _read_nvml(self) -> Nvidia:
        with self._nvml_lock:
            if not self.nvml_allowed:
                self._nvml.close(_CLOSE_TIMEOUT)
                return Nvidia(state=DriverState.CLOSED, detail="smid has let go of NVML")
            nvidia = self._nvml.read(self._settings.deadline)
        if not self._excluded:
            return nvidia
        gpus = tuple(gpu for gpu in nvidia.gpus if gpu.id not in self._excluded)
        unread = tuple(gpu for gpu in nvidia.unread if gpu.pci not in self._excluded)
        bound = names(f"{self.root.path}/sys/bus/pci/drivers/nvidia")  # a lost GPU has no address in NVML
        excludes = not self._excluded.isdisjoint(bound) or gpus != nvidia.gpus
        return replace(nvidia, gpus=gpus, unread=unread, excludes=excludes)

    def close_nvml(self) -> bool:
        self.nvml_allowed = False
        self._nvml.close(_CLOSE_TIMEOUT)  # ends a read that is under way, and so frees the lock
        with self._nvml_lock:
            return self._nvml.close(_CLOSE_TIMEOUT)

    def _on_xid(self, record: LogRecord) -> None:
        if self._listener:
            self._listener.xid(record)

    def follow(self, keywords: tuple[str, ...], after: int | None, listener: Listener, stop: StopFlag) -> None:
        self._listener = listener
        arguments = (self.root, lambda action, name: listener.changed(), stop)
        threading.Thread(target=udev.watch, args=arguments, name="udev", daemon=True).start()
        self._log = KernelLog(self.root, keywords, after)
        self._log.follow(listener.records, listener.log_state, listener.gap, stop)
