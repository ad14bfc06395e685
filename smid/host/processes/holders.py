"""Which processes keep a device open, read from proc/. NVML's own list of pids has been garbage in some drivers."""

from dataclasses import dataclass
from pathlib import Path

from ...model.text import printable
from ..root import Root
from ..sysfs import peek
from .proc import NAME_LENGTH, Proc, device_pattern, owner_of

# Patterns of names under dev/.
NVIDIA_FILES = r"nvidia\S*|gdrdrv"
GPU_FILES = r"nvidia\d+"
RDMA_FILES = r"infiniband/\S+"
ACCELERATOR_FILES = rf"{GPU_FILES}|davinci\d+"
_VFIO_FILES = r"vfio/(?:\d+|devices/vfio\d+)"
_DISK_OR_NETWORK = ("0x01", "0x02")  # PCI classes

FABRIC_MANAGER = "nv-fabricmanager"[:NAME_LENGTH]
PERSISTENCED = "nvidia-persistenced"[:NAME_LENGTH]
DRA_PLUGINS = {name[:NAME_LENGTH] for name in ("gpu-kubelet-plugin", "compute-domain-kubelet-plugin")}
# Jobs on every GPU depend on these. The first name is that of MPS's server too.
SHARED_DAEMONS = {name[:NAME_LENGTH] for name in ("nvidia-cuda-mps-control", "nvidia-imex")}
DAEMONS = {FABRIC_MANAGER, PERSISTENCED, *DRA_PLUGINS, *SHARED_DAEMONS} | {
    name[:NAME_LENGTH]
    for name in (
        "dcgm-exporter",
        "gpu-feature-discovery",
        "nv-hostengine",
        "nvidia-debugdump",  # which a bug report can leave stuck in a broken driver
        "nvidia-device-plugin",
        "nvidia-gpu-device-plugin",  # GKE's
        "nvidia-gridd",
        "nvidia-mig-manager",
        "nvidia-powerd",
        "nvidia-topologyd",
        "nvsm_core",
    )
}


@dataclass(frozen=True)
class Holder:
    pid: int
    name: str
    files: frozenset[str]  # empty if smid may not look: the process then counts as a holder
    owner: str = ""  # "pod <uid>", "job 4711" or "unit ssh.service"
    smids: bool = False  # this process, or its child

    def __str__(self) -> str:
        notes = [f"pid {self.pid}", self.owner, "" if self.files else "whose files smid may not see"]
        return printable(f"{self.name} ({', '.join(filter(None, notes))})", 200)


def holders(root: Root, pattern: str) -> list[Holder]:
    """The processes that have open, or mapped, a file under dev/ whose name matches."""
    proc, wanted, found = Proc(root), device_pattern(pattern), []
    me = proc.own_pid()
    for pid in proc.pids():
        try:
            # A mapping outlives its descriptor. It is read second, since that can block.
            if not (files := wanted.findall("\n".join(proc.open_files(pid))) or wanted.findall(proc.maps(pid))):
                continue
        except PermissionError:
            files = []
        except OSError:
            continue
        if proc.exists(pid):  # one that has just ended gives a permission error too
            smids = me is not None and me in (pid, proc.status(pid).parent)
            name, owner = proc.text(pid, "comm") or "a process", owner_of(proc.text(pid, "cgroup"))
            found.append(Holder(pid, name, frozenset(files), owner, smids))
    return found


def gpu_users(root: Root) -> list[Holder]:
    """Those whose work would be lost: every holder of an accelerator but smid and NVIDIA's own daemons."""
    users = [each for each in holders(root, ACCELERATOR_FILES) if not each.smids and each.name not in DAEMONS]
    return list({each.pid: each for each in users + virtual_machines(root)}.values())


def virtual_machines(root: Root) -> list[Holder]:
    """Those that hold, through vfio, what may be a GPU or a slice of one."""
    return [
        holder
        for holder in holders(root, _VFIO_FILES)
        if not holder.files or not all(_is_no_gpu(root, Path(file).name) for file in holder.files)
    ]


def _is_no_gpu(root: Root, vfio: str) -> bool:
    if vfio.isdigit():
        devices = list((root / f"sys/kernel/iommu_groups/{vfio}/devices").glob("*"))
    else:
        devices = [root / f"sys/class/vfio-dev/{vfio}/device"]
    return bool(devices) and all(peek(f"{device}/class").startswith(_DISK_OR_NETWORK) for device in devices)
