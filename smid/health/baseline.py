"""Learning the host's hardware. It only ever learns upward: more parts, more links, wider and faster."""

from collections.abc import Iterator, Set

from ..model.baseline import DRIVER_CONTAINER, NVML_LINK, RDMA_CONTAINER, Baseline, Lanes, Part, Setup, Start
from ..model.gpu import Gpu, Nvidia
from ..model.pci import Kind, Link, PciDevice
from ..model.reading import Unknown, value_or
from ..model.snapshot import Kubelet, Machine, Nic, Operators, Snapshot


def is_cloned(baseline: Baseline, machine: Machine) -> bool:
    """Whether the state came with another machine's disk image."""
    return any(baseline.identity.get(name, digest) != digest for name, digest in machine.identity.items())


def parts_present(snapshot: Snapshot) -> dict[str, Part]:
    """Every physical device that some reader sees, with its identity and nothing that could be a fault."""
    parts = {device.id: Part(device.id, device.kind) for device in snapshot.on_bus(Kind.GPU, Kind.NVSWITCH, Kind.NIC)}
    for gpu in snapshot.gpus:
        parts[gpu.id] = Part(gpu.id, Kind.GPU, gpu.name, gpu.uuid, gpu.serial)
    for nic in value_or(snapshot.nics, ()):
        if not nic.virtual_function:
            parts[nic.id] = Part(nic.id, Kind.NIC, nic.name, nic.guid, management=nic.management)
    for npu in value_or(snapshot.npus, ()):
        parts[npu.id] = Part(npu.id, Kind.NPU, npu.name, npu.serial, npu.serial)
    for device in snapshot.on_bus(Kind.GPU, Kind.NVSWITCH, Kind.NIC):
        parts[device.id].on_bus = True
    return parts


def recognise(baseline: Baseline, snapshot: Snapshot) -> Iterator[tuple[Part, Part | None]]:
    """Note which parts are there. Yields each that is forgotten, with the one that took its slot, if any."""
    machine = snapshot.machine
    if baseline.since == Start() or not (baseline.since or baseline.parts or baseline.identity):
        baseline.since = Start(machine.boot_id, machine.uptime or 0)
    baseline.identity.update(machine.identity)
    present = parts_present(snapshot)
    by_uuid = {part.uuid: part for part in baseline.parts.values() if part.uuid}
    for kind in Kind:
        remembered = baseline.of_kind(kind)
        # As many as before, at other addresses: firmware renumbered the bus, or a card was moved.
        if not isinstance(snapshot.pci, Unknown) and sum(found.kind is kind for found in present.values()) >= len(
            remembered
        ):
            for part in remembered:
                if part.id not in present:
                    yield baseline.parts.pop(part.id), None
    for part in present.values():
        known = baseline.parts.get(part.id)
        if known is None or known.kind is not part.kind:
            baseline.parts[part.id] = part
        elif part.uuid != known.uuid and (before := by_uuid.get(part.uuid or "")) and known.uuid:
            # It has moved here, and brings its own past: an unused NIC must not inherit a rail's ports.
            part.links, part.ports = before.links, dict(before.ports)
            part.management |= before.management
            baseline.parts[part.id] = part
            yield known, None
        elif known.uuid and part.uuid and known.uuid != part.uuid:
            # The slot's links are still expected: a badly seated replacement must not become the norm.
            part.numa, part.links, part.pcie, part.ports = known.numa, known.links, known.pcie, known.ports
            part.mig = known.mig
            baseline.parts[part.id] = part
            yield known, part
        else:
            known.name, known.uuid = part.name or known.name, part.uuid or known.uuid
            known.serial, known.on_bus = part.serial or known.serial, part.on_bus or known.on_bus
            # A management NIC loses its default route with its link, and is no less a management NIC for that.
            known.management |= part.management


def learn(baseline: Baseline, snapshot: Snapshot, suspects: Set[str]) -> None:
    """Remember the best of every subject against which nothing is found."""
    parts = {id: part for id, part in baseline.parts.items() if id not in suspects}
    for device in value_or(snapshot.pci, ()):
        if device.id in parts:
            _learn_slot(parts[device.id], device)
    for gpu in snapshot.gpus:
        if gpu.id in parts:
            _learn_gpu(parts[gpu.id], gpu)
    for nic in value_or(snapshot.nics, ()):
        if nic.id in baseline.parts:
            _learn_ports(baseline.parts[nic.id], nic, trusted=nic.id in parts)
    for npu in value_or(snapshot.npus, ()):
        if npu.id in parts:
            parts[npu.id].links = max(parts[npu.id].links, value_or(npu.hccs_lanes, 0))
    first = not baseline.numa  # a node that appears later is a change of topology, for a person to accept
    for node in value_or(snapshot.numa, ()):
        if node.cpus and (first or node.id in baseline.numa):
            baseline.numa[node.id] = max(baseline.numa.get(node.id, 0), node.memory)
    baseline.modules.update(module.name for module in value_or(snapshot.modules, ()))
    _learn_services(baseline, snapshot)
    baseline.kubelet_answered |= isinstance(snapshot.kubelet, Kubelet) and snapshot.kubelet.healthz == "ok"
    baseline.sensors.update(sensor.id for sensor in value_or(snapshot.sensors, ()) if sensor.ok)


def follow_mig(baseline: Baseline, snapshot: Snapshot, in_mig_mode: set[str]) -> None:
    """Only a person turns MIG off under a running driver. From Hopper on, a boot or a reload turns it off too."""
    for gpu in snapshot.gpus:
        if gpu.mig is True:
            in_mig_mode.add(gpu.id)
        elif gpu.mig is False and gpu.id in in_mig_mode:
            in_mig_mode.remove(gpu.id)
            baseline.parts[gpu.id].mig = ()


def accept(snapshot: Snapshot, since: Start | None) -> Baseline:
    """The host as it is now, which a person says is right."""
    baseline = Baseline(since, accepted=True, identity=dict(snapshot.machine.identity), parts=parts_present(snapshot))
    learn(baseline, snapshot, frozenset())
    for part in baseline.parts.values():
        part.accepted = True
    for gpu in snapshot.gpus:
        baseline.parts[gpu.id].accepted_setup = Setup.of(gpu)
    return baseline


def _learn_services(baseline: Baseline, snapshot: Snapshot) -> None:
    for service in value_or(snapshot.services, ()):
        if service.running and not service.transient:
            baseline.services.add(service.id)
            baseline.enabled[service.id] = baseline.enabled.get(service.id, False) or service.enabled
    if isinstance(snapshot.nvidia, Nvidia) and snapshot.nvidia.containerized:
        baseline.services.add(DRIVER_CONTAINER)
    if value_or(snapshot.operators, Operators()).rdma_container:
        baseline.services.add(RDMA_CONTAINER)


def _best(known: Lanes | None, speed: float | None, width: int | None) -> Lanes:
    known = known or Lanes()
    return Lanes(max(known.speed, speed or 0), max(known.width, width or 0))


def _learn_slot(part: Part, device: PciDevice) -> None:
    if part.numa is None and value_or(device.numa, -1) >= 0:
        part.numa = value_or(device.numa, None)
    for hop in device.path:
        if isinstance(hop.link, Link):
            part.pcie[hop.address] = _best(part.pcie.get(hop.address), hop.link.speed, hop.link.width)


def _learn_gpu(part: Part, gpu: Gpu) -> None:
    part.links = max(part.links, sum(link.up for link in value_or(gpu.nvlinks, ())))
    part.mig = gpu.mig_profiles or part.mig
    if isinstance(gpu.pcie, Link):
        part.pcie[NVML_LINK] = _best(part.pcie.get(NVML_LINK), gpu.pcie.speed, gpu.pcie.width)


def _learn_ports(part: Part, nic: Nic, trusted: bool) -> None:
    for port in value_or(nic.ports, ()):
        if port.up:
            known = part.ports.get(port.number)
            part.ports[port.number] = _best(known, port.rate, port.width) if trusted else known or Lanes()
