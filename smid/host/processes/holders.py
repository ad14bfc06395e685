"""Which processes keep a device open, read from proc/. NVML's own list of pids has been garbage in some drivers."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...model.text import printable
from ..root import Root
from .jobs import job_in

# Patterns of names under dev/.
NVIDIA_FILES = r"nvidia\S*|gdrdrv"
GPU_FILES = r"nvidia\d+"
RDMA_FILES = r"infiniband/\S+"
ACCELERATOR_FILES = rf"{GPU_FILES}|davinci\d+"
_VFIO_FILES = r"vfio/(?:\d+|devices/vfio\d+)"
_DISK_OR_NETWORK = ("0x01", "0x02")  # PCI classes

_NAME_LENGTH = 15  # the kernel keeps no more of a process's name
FABRIC_MANAGER = "nv-fabricmanager"[:_NAME_LENGTH]
PERSISTENCED = "nvidia-persistenced"[:_NAME_LENGTH]
DRA_PLUGINS = {name[:_NAME_LENGTH] for name in ("gpu-kubelet-plugin", "compute-domain-kubelet-plugin")}
# Jobs on every GPU depend on these. The first name is that of MPS's server too.
SHARED_DAEMONS = {name[:_NAME_LENGTH] for name in ("nvidia-cuda-mps-control", "nvidia-imex")}
DAEMONS = {FABRIC_MANAGER, PERSISTENCED, *DRA_PLUGINS, *SHARED_DAEMONS} | {
    name[:_NAME_LENGTH]
    for name in (
        "dcgm-exporter",
        "gpu-feature-discovery",
        "nv-hostengine",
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
    wanted = re.compile(rf"/dev/({pattern})(?: \(deleted\))?$", re.MULTILINE)
    me = ""
    with suppress(OSError):
        me = (root / "proc/self").readlink().name  # in a container, not what getpid() says
    found = []
    for process in (path for path in (root / "proc").glob("*") if path.name.isdecimal()):
        try:
            files = _files(process, wanted)
            if not files:
                continue
        except PermissionError:
            files = frozenset()
        except OSError:
            continue
        if process.exists():  # one that has just ended gives a permission error too
            parent = re.search(r"^PPid:\s*(\d+)", _text(process / "status"), re.MULTILINE)
            smids = me == process.name or (parent is not None and me == parent[1])
            name = _text(process / "comm").strip() or "a process"
            found.append(Holder(int(process.name), name, files, owner_of(_text(process / "cgroup")), smids))
    return sorted(found, key=lambda holder: holder.pid)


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
    return bool(devices) and all(_text(device / "class").startswith(_DISK_OR_NETWORK) for device in devices)


def _files(process: Path, wanted: re.Pattern[str]) -> frozenset[str]:
    paths = []
    for descriptor in (process / "fd").iterdir():
        with suppress(FileNotFoundError):
            paths.append(str(descriptor.readlink()))
    # A mapping outlives its descriptor. It is read second, since that blocks on a process hung in the driver.
    return frozenset(wanted.findall("\n".join(paths)) or wanted.findall(_text(process / "maps")))


def owner_of(cgroup: str) -> str:
    if pod := re.search(r"pod([0-9a-f]{8}(?:[-_][0-9a-f]+){4})", cgroup):
        return f"pod {pod[1].replace('_', '-')}"
    if job := job_in(cgroup):
        return f"job {job}"
    units = re.findall(r"[^/\n]+\.(?:service|scope)", cgroup)
    return f"unit {units[-1]}" if units else ""


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
