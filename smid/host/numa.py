"""NUMA nodes, with their CPUs and memory."""

import re

from ..model.reading import UNSUPPORTED, Reading
from ..model.snapshot import NumaNode
from ..model.text import printable
from . import sysfs
from .root import Root
from .sysfs import reading

_TOTAL = re.compile(r"MemTotal:\s*(\d+) kB")


@reading
def read_numa(root: Root) -> Reading[tuple[NumaNode, ...]]:
    """All nodes or none: one left out for a failed read would look like a node that was lost."""
    folder = f"{root.path}/sys/devices/system/node"
    return tuple(_node(f"{folder}/node{number}", number) for number in sysfs.numbered(folder, "node")) or UNSUPPORTED


def _node(folder: str, number: int) -> NumaNode:
    meminfo = sysfs.read_or(f"{folder}/meminfo", "")
    total = _TOTAL.search(meminfo)
    if meminfo and not total:
        raise ValueError(f"{folder}/meminfo has no MemTotal")
    cpus = printable(sysfs.read_or(f"{folder}/cpulist", ""))
    return NumaNode(number=number, cpus=cpus, memory=int(total[1]) << 10 if total else 0)
