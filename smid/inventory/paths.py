"""A node's devices and the paths between them, in the terms of `nvidia-smi topo -m`."""

import re
from collections.abc import Iterator
from itertools import count, takewhile

import msgspec

from ..model.gpu import SWITCH, Nvidia
from ..model.pci import Kind, Link, PciDevice
from ..model.reading import value_or
from ..model.snapshot import Nic, Snapshot
from ..model.text import counted
from .topology import link_groups, numa_nodes, nvlink_peers


class Endpoint(msgspec.Struct, kw_only=True):
    label: str  # GPU0, NPU3, NIC1
    kind: Kind
    id: str
    pci: str | None
    name: str
    numa: int | None = None
    cpus: str | None = None
    link_group: int | None = None
    bridges: list[str] = []  # from the root port down
    links: dict[str, str] = {}  # by the other device's label: NV18, HCCS, PIX, PXB, PHB, NODE, SYS, or N/A
    broken: list[str] = []  # the labels of the devices to which its path is impaired
    problems: list[str] = []

    @property
    def host_bridge(self) -> str:
        """The domain and bus at the top of its path."""
        return (self.bridges[0] if self.bridges else self.pci or "").rpartition(":")[0]


def devices_of(snapshot: Snapshot) -> list[Endpoint]:
    devices = [*_gpus(snapshot), *_npus(snapshot), *_nics(snapshot)]
    on_bus = {device.address: device for device in value_or(snapshot.pci, ())}
    numa, groups = numa_nodes(snapshot), link_groups(snapshot)
    cpus = {node.number: node.cpus for node in value_or(snapshot.numa, ())}
    for device in devices:
        device.link_group = groups.get(device.id)
        if found := on_bus.get(device.pci or ""):
            device.numa = numa.get(found.address)
            device.cpus = None if device.numa is None else cpus.get(device.numa) or None
            device.bridges = [hop.address for hop in found.path[:-1]]
            device.problems += _narrow_links(found)
    for one in devices:
        for other in devices:
            placed = one.pci in on_bus and other.pci in on_bus
            one.links[other.label] = "X" if one is other else _distance(one, other) if placed else "N/A"
            if one is not other and (one.problems or other.problems):
                one.broken.append(other.label)
    _add_nvlinks(snapshot, [device for device in devices if device.kind is Kind.GPU])
    _add_hccs(snapshot, [device for device in devices if device.kind is Kind.NPU])
    return devices


def _gpus(snapshot: Snapshot) -> Iterator[Endpoint]:
    """The GPUs in order. Those on the bus that NVML does not tell of take the numbers that are left."""
    unread = snapshot.nvidia.unread if isinstance(snapshot.nvidia, Nvidia) else ()
    named = {gpu.pci: gpu for gpu in snapshot.gpus}
    indexes = {gpu.pci: gpu.index for gpu in unread if gpu.pci} | {pci: gpu.index for pci, gpu in named.items()}
    spare = (number for number in count() if number not in indexes.values())
    on_bus = {device.address: device for device in snapshot.on_bus(Kind.GPU)}
    for pci in sorted(on_bus.keys() - indexes.keys()):
        indexes[pci] = next(spare)
    for pci in sorted(indexes, key=indexes.__getitem__):
        name = named[pci].name if pci in named else on_bus[pci].model if pci in on_bus else ""
        ours = pci not in on_bus or on_bus[pci].driver in ("nvidia", None)
        problems = ["it does not answer"] if pci not in named and ours and (named or unread) else []
        yield Endpoint(label=f"GPU{indexes[pci]}", kind=Kind.GPU, id=pci, pci=pci, name=name, problems=problems)


def _npus(snapshot: Snapshot) -> Iterator[Endpoint]:
    npus = sorted(value_or(snapshot.npus, ()), key=lambda npu: npu.index)
    for npu in npus:
        yield Endpoint(label=f"NPU{npu.index}", kind=Kind.NPU, id=npu.id, pci=npu.pci, name=npu.name)
    for index, device in enumerate(() if npus else snapshot.on_bus(Kind.NPU)):
        yield Endpoint(label=f"NPU{index}", kind=Kind.NPU, id=device.id, pci=device.address, name=device.model)


def _nics(snapshot: Snapshot) -> Iterator[Endpoint]:
    def natural(nic: Nic) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(8), nic.name)

    nics = value_or(snapshot.nics, ())
    for index, nic in enumerate(sorted([nic for nic in nics if not nic.virtual_function] or nics, key=natural)):
        down = [f"port {port.number} is {port.state}" for port in value_or(nic.ports, ()) if not port.up]
        yield Endpoint(label=f"NIC{index}", kind=Kind.NIC, id=nic.id, pci=nic.pci, name=nic.name, problems=down)


def _narrow_links(device: PciDevice) -> Iterator[str]:
    """Name each narrow link. Hops pair up from the device upward. Speed says nothing, since it drops at idle."""
    hops = device.path[::-1]
    for lower, upper in zip(hops[::2], hops[1::2], strict=False):
        if isinstance(lower.link, Link) and isinstance(upper.link, Link):
            most = min(lower.link.max_width or 0, upper.link.max_width or 0)
            if lower.link.width < most:
                yield f"the PCIe link of {lower.address} is x{lower.link.width} of x{most}"


def _distance(one: Endpoint, other: Endpoint) -> str:
    if one.host_bridge != other.host_bridge:
        return "NODE" if one.numa is not None and one.numa == other.numa else "SYS"
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(one.bridges, other.bridges, strict=False))))
    if not shared:
        return "PHB"
    # A switch shows as an upstream port, which its devices share, and a downstream port for each.
    return "PIX" if max(len(one.bridges), len(other.bridges)) - shared <= 1 else "PXB"


def _add_nvlinks(snapshot: Snapshot, devices: list[Endpoint]) -> None:
    links = {gpu.id: nvlink_peers(snapshot, gpu) for gpu in snapshot.gpus}
    working = {gpu: [remote for remote, up in peers if up] for gpu, peers in links.items()}
    # Some models ship with links unused, so the measure is the best of the siblings.
    best = max(map(len, working.values()), default=0)
    missing = {}
    for gpu, peers in links.items():
        switched = any(remote == SWITCH for remote, _ in peers)
        named = sum(bool(remote) for remote, _ in peers)
        wanted = (best or len(peers)) if switched else max(named, best if working[gpu] else 0)
        missing[gpu] = max(0, min(wanted, len(peers)) - len(working[gpu]))

    for one in devices:
        for other in devices:
            if one is other or one.id not in links or other.id not in links:
                continue
            switched = all(any(remote == SWITCH for remote, _ in links[gpu.id]) for gpu in (one, other))
            through = min(working[one.id].count(SWITCH), working[other.id].count(SWITCH))
            if lanes := through or working[one.id].count(other.id):
                one.links[other.label] = f"NV{lanes}"
                _mark(one, other, broken=False)  # PCIe is not the way between them
            # Where a bridge's dead link led may be unknown, but both of its ends lack one.
            bridged = (other.id, False) in links[one.id] or (lanes and missing[one.id] and missing[other.id])
            if (missing[one.id] or missing[other.id]) if switched else bridged:
                _mark(one, other, broken=True)
        if lacking := missing.get(one.id):
            one.problems.append(f"{counted(lacking, 'NVLink')} down, {len(working[one.id])} up")


def _add_hccs(snapshot: Snapshot, devices: list[Endpoint]) -> None:
    unwell = {npu.id for npu in value_or(snapshot.npus, ()) if npu.hccs_ok is False}
    for one in devices:
        for other in devices:
            if one is not other and one.link_group is not None and one.link_group == other.link_group:
                one.links[other.label] = "HCCS"
                _mark(one, other, broken=one.id in unwell or other.id in unwell)
        if one.id in unwell:
            one.problems.append("its HCCS links are unhealthy")


def _mark(one: Endpoint, other: Endpoint, *, broken: bool) -> None:
    one.broken = [label for label in one.broken if label != other.label]
    if broken:
        one.broken.append(other.label)
