"""The host's CPUs and memory: how much it has, its NUMA nodes, its memory errors and the pressure on it."""

import re

from ..model.reading import UNSUPPORTED, Reading
from ..model.snapshot import Capacity, MemoryErrors, NumaNode, Pressure
from ..model.text import printable
from . import sysfs
from .root import Root
from .sysfs import reading

_TOTAL = re.compile(r"MemTotal:\s*(\d+) kB")
_LAST_MINUTE = re.compile(r"some .*\bavg60=(\d{1,3}\.\d+)")


@reading
def read_capacity(root: Root) -> Reading[Capacity]:
    import psutil  # only here, since it costs memory and only `[expect]` asks for this

    psutil.PROCFS_PATH = str(root / "proc") if (root / "proc/meminfo").exists() else "/proc"
    return Capacity(cpus=psutil.cpu_count() or 0, memory=psutil.virtual_memory().total)


@reading
def read_numa(root: Root) -> Reading[tuple[NumaNode, ...]]:
    """Read all NUMA nodes or none: one left out for a failed read would look like a node that was lost."""
    folder = f"{root.path}/sys/devices/system/node"
    return tuple(_node(f"{folder}/node{number}", number) for number in sysfs.numbered(folder, "node")) or UNSUPPORTED


def _node(folder: str, number: int) -> NumaNode:
    meminfo = sysfs.read_or(f"{folder}/meminfo")
    total = _TOTAL.search(meminfo)
    if meminfo and not total:
        raise ValueError(f"{folder}/meminfo has no MemTotal")
    cpus = printable(sysfs.read_or(f"{folder}/cpulist"))
    return NumaNode(number=number, cpus=cpus, memory=int(total[1]) << 10 if total else 0)


@reading
def read_memory_errors(root: Root) -> Reading[tuple[MemoryErrors, ...]]:
    """The host's memory errors by controller, as EDAC counts them."""
    folder = f"{root.path}/sys/devices/system/edac/mc"
    return sysfs.gather(_controller(folder, f"mc{number}") for number in sysfs.numbered(folder, "mc"))


@reading
def _controller(folder: str, name: str) -> Reading[MemoryErrors]:
    corrected, uncorrected = (int(sysfs.read_or(f"{folder}/{name}/{kind}_count", "0")) for kind in ("ce", "ue"))
    firmware_first = sysfs.peek(f"{folder}/{name}/mc_name") == "ghes_edac"
    return MemoryErrors(id=name, corrected=corrected, uncorrected=uncorrected, firmware_first=firmware_first)


def read_pressure(root: Root) -> Reading[Pressure]:
    # A kernel booted with psi=0 may have the files, and refuse to read them.
    cpu, io = (_LAST_MINUTE.match(sysfs.peek(f"{root.path}/proc/pressure/{name}")) for name in ("cpu", "io"))
    return Pressure(cpu=float(cpu[1]), io=float(io[1])) if cpu and io else UNSUPPORTED
