"""How the devices of one node are wired to each other."""

import re
from collections.abc import Hashable, Sequence

from ..model.gpu import SWITCH, Fabric, Gpu
from ..model.pci import Kind
from ..model.reading import Unknown, value_or
from ..model.snapshot import Npu, Snapshot

_SECOND_GENERATION = re.compile(r"910B\d")  # a bare "910B" is a grade of the first


def link_groups(snapshot: Snapshot) -> dict[str, int]:
    """By device id: devices that reach each other over NVLink or HCCS share a number. The others are left out."""
    keys = _nvlink_islands(snapshot) | hccs_groups(value_or(snapshot.npus, ()))
    numbers: dict[Hashable, int] = {}
    return {device: numbers.setdefault(keys[device], len(numbers)) for device in sorted(keys)}


def nvlink_peers(snapshot: Snapshot, gpu: Gpu) -> list[tuple[str | None, bool]]:
    """For each of a GPU's links: where it leads, if that is known, and whether it is up."""
    links = value_or(gpu.nvlinks, ())
    remotes = {link.remote for link in links} - {None}
    has_switches = bool(snapshot.on_bus(Kind.NVSWITCH)) or isinstance(gpu.fabric, Fabric)
    # A link that is down does not name its other end, nor does any in some captures.
    switched = SWITCH in remotes or (not remotes and has_switches)
    return [(link.remote or (SWITCH if switched else None), link.up) for link in links]


def _nvlink_islands(snapshot: Snapshot) -> dict[str, Hashable]:
    islands: list[set[str]] = []
    for gpu in snapshot.gpus:
        if peers := {remote for remote, up in nvlink_peers(snapshot, gpu) if up and remote}:
            joined = peers | {gpu.id}
            touched = [island for island in islands if island & joined]
            islands = [island for island in islands if island not in touched] + [joined.union(*touched)]
    present = {gpu.id for gpu in snapshot.gpus}
    return {device: min(island) for island in islands for device in island & present}


def hccs_groups(npus: Sequence[Npu]) -> dict[str, Hashable]:
    """Group NPUs by the wiring of Huawei's Atlas servers, since npu-smi does not say who is at the other end."""
    two_to_a_card = any(npu.chip for npu in npus)
    groups: dict[str, Hashable] = {}
    for npu in npus:
        if "910" not in npu.name:
            if "310P" in npu.name and two_to_a_card:
                groups[npu.id] = ("card", npu.card)
        elif two_to_a_card:  # A3: every chip hangs on the same HCCS switches
            groups[npu.id] = ("ring", 0)
        else:
            groups[npu.id] = ("ring", npu.index // (8 if _SECOND_GENERATION.search(npu.name) else 4))
    return groups


def numa_nodes(snapshot: Snapshot) -> dict[str, int]:
    """NUMA nodes by PCI address. Where the firmware names none, a host of one node still leaves no doubt."""
    nodes = [node.number for node in value_or(snapshot.numa, ()) if node.cpus]
    found = {}
    for device in value_or(snapshot.pci, ()):
        if (number := value_or(device.numa, -1)) >= 0:
            found[device.address] = number
        elif len(nodes) == 1:
            found[device.address] = nodes[0]
    return found


def has_local_nic(snapshot: Snapshot) -> dict[str, bool | None]:
    """By device id: whether a working RDMA port shares its NUMA node. None where that cannot be told."""
    numa, nics = numa_nodes(snapshot), value_or(snapshot.nics, ())
    near = {numa.get(nic.pci or "") for nic in nics if any(port.up for port in value_or(nic.ports, ()))}
    unsure = {numa.get(nic.pci or "") for nic in nics if isinstance(nic.ports, Unknown)} | (near & {None})

    def answer(node: int | None) -> bool | None:
        if node is None or not nics:
            return None
        return node in near or (None if unsure & {node, None} else False)

    return {device.id: answer(numa.get(device.pci)) for device in snapshot.accelerators}
