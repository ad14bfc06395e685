"""Who has each GPU: what the schedulers allocated, and the processes that really run there."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

from ...model.reading import UNSUPPORTED, Reading, value_or
from ...model.snapshot import Process, Sharing, Snapshot, Tenant, Use
from ...model.text import printable
from .. import sysfs
from ..root import Root
from .holders import ACCELERATOR_FILES, DAEMONS, Holder, holders
from .jobs import Jobs
from .pods import Pods
from .proc import Proc, device_pattern, owner_of

_MONITORS = DAEMONS | {"dcgmi", "gpud", "npu-exporter", "npu-smi", "nvidia-smi", "nvidia_gpu_expo", "nvitop", "nvtop"}
_NO_WORKLOADS = _MONITORS | {"X", "Xorg", "Xwayland", "gnome-shell"}
_SCAN_EVERY = 60.0
_MPS_PIPES = "run/nvidia/mps/nvidia.com"  # of NVIDIA's device plugin, with a folder for each resource

TenantOfPod = Callable[[str], Tenant]  # takes a pod's UID, and must not block


def no_tenant(uid: str) -> Tenant:
    return Tenant()


@dataclass(frozen=True)
class _Device:
    index: int
    file: str | None  # under dev/
    names: frozenset[str]  # as device plugins call it
    pids: tuple[int, ...] | None  # None where only a search of proc/ can tell
    memory: dict[int, int]  # by pid


class UseReader:
    """A GPU that stops answering keeps its last holders while they live: those are whom its fault has hit."""

    def __init__(
        self, root: Root, clock: Callable[[], float] = time.monotonic, tenant_of_pod: TenantOfPod = no_tenant
    ) -> None:
        self._tenant_of_pod = tenant_of_pod
        self._root = root
        self._proc = Proc(root)
        self._clock = clock
        self._pods, self._jobs = Pods(root), Jobs(root)
        self._devices: dict[str, _Device] = {}
        self._owners: dict[tuple[str, int, str], str] = {}  # of confirmed processes, by device, pid and name
        self._scanned: list[Holder] = []
        self._scan_due = 0.0

    def sharing(self) -> Reading[tuple[Sharing, ...]]:
        top = self._root.path
        pipes = ["tmp/nvidia-mps", *(f"{_MPS_PIPES}/{name}/pipe" for name in sysfs.names(f"{top}/{_MPS_PIPES}"))]
        return self._pods.sharing(mps=any(sysfs.exists(f"{top}/{folder}/control") for folder in pipes))

    @sysfs.reading
    def read(self, snapshot: Snapshot) -> Reading[tuple[Use, ...]]:
        self._devices |= dict(_devices(snapshot))
        if not self._devices:
            return UNSUPPORTED
        found: dict[tuple[str, str], list[Process]] = defaultdict(list)
        for allocation in self._allocations():
            found[allocation] = []
        owners = {}
        for gpu, device in self._devices.items():
            for pid in self._search(device) if device.pids is None else device.pids:
                name = printable(self._proc.text(pid, "comm"), 64)
                if name and name not in _NO_WORKLOADS:
                    key = (gpu, pid, name)
                    if owner := self._owners.get(key) or self._confirmed_owner(pid, device):
                        owners[key] = owner
                        found[gpu, owner].append(Process(pid=pid, name=name, memory=device.memory.get(pid) or None))
        self._owners = owners
        pod_names = cache(self._pods.names)

        def use_of(gpu: str, owner: str, processes: list[Process]) -> Use:
            kind, _, id = owner.partition(" ")
            holder, tenant = owner, Tenant(owner=owner)
            if kind == "job":
                holder, tenant = f"job {self._jobs.number(id)}", self._jobs.tenant(id)
            elif kind == "pod":
                holder, tenant = f"pod {pod_names().get(id) or printable(id, 64)}", self._tenant_of_pod(id)
            return Use(gpu=gpu, holder=holder, processes=tuple(processes), tenant=tenant)

        uses = (use_of(gpu, owner, processes) for (gpu, owner), processes in found.items())
        return tuple(sorted(uses, key=lambda use: (use.gpu, use.holder)))

    def _allocations(self) -> Iterator[tuple[str, str]]:
        for uid, names in self._pods.allocations():
            yield from ((gpu, f"pod {uid}") for gpu, device in self._devices.items() if device.names & names)
        for job, indexes in self._jobs.allocations().items():
            yield from ((gpu, f"job {job}") for gpu, device in self._devices.items() if device.index in indexes)

    def _search(self, device: _Device) -> list[int]:
        """The pids that hold a device. It reads every process's files, so it is done rarely."""
        if self._clock() >= self._scan_due:
            self._scanned, self._scan_due = holders(self._root, ACCELERATOR_FILES), self._clock() + _SCAN_EVERY
        return [holder.pid for holder in self._scanned if device.file in holder.files and not holder.smids]

    def _confirmed_owner(self, pid: int, device: _Device) -> str:
        """A process's owner, if it has the device open: NVML has named strangers, and pids of other namespaces."""
        wanted = device_pattern(device.file or ACCELERATOR_FILES)
        try:
            if not any(map(wanted.search, self._proc.open_files(pid))):
                return ""
        except OSError:
            pass  # only root may look at others' files, so NVML's word must do
        status = self._proc.status(pid)
        if status.parent is not None and status.parent == self._proc.own_pid():  # a test's worker is no job
            return ""
        owner = owner_of(self._proc.text(pid, "cgroup"))
        if owner.startswith(("pod ", "job ")):
            return owner
        return "" if status.uid is None else f"user {self._user(str(status.uid))}"

    def _user(self, uid: str) -> str:
        """A user's name from the host's own file: a directory service may hang, and a container has other users."""
        rows = (line.split(":") for line in sysfs.peek(f"{self._root.path}/etc/passwd").splitlines())
        return next((printable(row[0], 64) for row in rows if row[2:3] == [uid]), uid)


def _devices(snapshot: Snapshot) -> Iterator[tuple[str, _Device]]:
    for gpu in snapshot.gpus:
        file = None if gpu.minor is None else f"nvidia{gpu.minor}"
        names = frozenset((gpu.uuid, file or gpu.uuid, *gpu.mig_uuids))
        memory = dict(zip(value_or(gpu.pids, ()), gpu.process_memory, strict=False))
        yield gpu.id, _Device(gpu.index, file, names, value_or(gpu.pids, None), memory)
    for npu in value_or(snapshot.npus, ()):
        names = frozenset(f"{kind}-{npu.index}" for kind in ("Ascend910", "Ascend310", "Ascend310P", "npu"))
        yield npu.id, _Device(npu.index, f"davinci{npu.index}", names, None, {})
