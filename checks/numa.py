"""Where devices and memory sit, against where they sat."""

from collections.abc import Iterator
from statistics import median_high

from smid.health.check import Check, rule
from smid.health.seen import Seen
from smid.model.findings import Action, Finding, Reason, Severity
from smid.model.pci import Kind
from smid.model.reading import value_or
from smid.model.snapshot import NumaNode
from smid.model.text import listed

TOPOLOGY = "topology"

_KEPT = 0.97  # of a node's memory. A kernel upgrade moves it by less; one DIMM of 24 by more.
_RESERVED = 8 << 30  # bytes that firmware and a crash kernel may take from one node alone
_ACCEPT = "If it is meant to be so: smid baseline accept."

UNPLACED = Reason(
    "numa-unassigned",
    Severity.DEGRADED,
    Action.NONE,
    "Devices have no NUMA node on a host that has several.",
    f"Work cannot be placed near them. Update the firmware, or check its NUMA settings. {_ACCEPT}",
)
NO_LOCAL_NIC = Reason(
    "numa-nic-lost",
    Severity.DEGRADED,
    Action.NONE,
    "The GPUs of a NUMA node have no working NIC beside them any more.",
    "Their traffic crosses the CPU interconnect until a port comes back.",
    after=30,
    boot_grace=True,
    symptom_of=("port-down", "rdma-down"),
)
MEMORY_LOST = Reason(
    "numa-memory-lost",
    Severity.DEGRADED,
    Action.INSPECT,
    "A NUMA node has less memory than it had.",
    f"The firmware may have turned off a DIMM: read the BMC's log. {_ACCEPT}",
)
UNEVEN = Reason(
    "numa-memory-uneven",
    Severity.DEGRADED,
    Action.INSPECT,
    "A NUMA node has less memory than its twins.",
    f"A DIMM may be missing or turned off: read the BMC's log. {_ACCEPT}",
)
CHANGED = Reason(
    "numa-changed",
    Severity.DEGRADED,
    Action.NONE,
    "The NUMA topology is not what it was.",
    f"Check the firmware's settings for NUMA nodes per socket. {_ACCEPT}",
)


def _nodes(seen: Seen, subject: str) -> list[NumaNode]:
    """Those with CPUs. A Grace Hopper GPU's memory comes and goes as nodes of its own."""
    return [node for node in seen.judge(seen.snapshot.numa, subject) or () if node.cpus]


@rule(UNPLACED)
def placement(seen: Seen) -> Iterator[Finding]:
    seen.need(seen.snapshot.pci, TOPOLOGY)
    if len(_nodes(seen, TOPOLOGY)) < 2:
        return
    parts = [seen.baseline.parts[device.id] for device in seen.snapshot.on_bus(Kind.GPU, Kind.NIC) if device.numa == -1]
    # Most hypervisors tell a guest nothing, so there it counts only for a device that once had a node.
    odd = [part.id for part in parts if part.numa is not None or not (part.accepted or seen.snapshot.machine.virtual)]
    seen.judgement.judged.update(
        device.id for device in seen.snapshot.on_bus(Kind.GPU, Kind.NIC) if isinstance(device.numa, int)
    )
    if len(odd) > 1:
        yield UNPLACED.on(TOPOLOGY, listed(odd, 4))
        seen.judgement.judged.difference_update(odd)
    elif odd:
        yield UNPLACED.on(odd[0])


@rule(CHANGED)
def topology(seen: Seen) -> Iterator[Finding]:
    seen.need(seen.snapshot.pci, TOPOLOGY)
    nodes, parts = _nodes(seen, TOPOLOGY), seen.baseline.parts
    if nodes and seen.baseline.numa and {node.id for node in nodes} != seen.baseline.numa.keys():
        yield CHANGED.on(TOPOLOGY, f"{len(nodes)} nodes, were {len(seen.baseline.numa)}")
    elif moved := [
        f"{device.id} from node {parts[device.id].numa} to {device.numa}"
        for device in seen.snapshot.on_bus(Kind.GPU, Kind.NIC)
        if value_or(device.numa, -1) >= 0 and parts[device.id].numa not in (None, device.numa)
    ]:
        yield CHANGED.on(TOPOLOGY, listed(moved, 2))


@rule(MEMORY_LOST, UNEVEN)
def memory(seen: Seen) -> Iterator[Finding]:
    nodes = [node for node in seen.need(seen.snapshot.numa) or () if node.cpus]
    remembered = seen.baseline.numa
    if remembered and {node.id for node in nodes} != remembered.keys():
        return  # the topology changed, and the sizes with it
    for node in nodes:
        had, twins = remembered.get(node.id, 0), median_high(node.memory for node in nodes)
        if seen.judge(node.memory, node.id) is None or seen.snapshot.machine.virtual:
            continue
        if node.memory and node.memory < _KEPT * had:
            yield MEMORY_LOST.on(node, f"{node.memory >> 30} GiB, was {had >> 30}")
        elif node.memory < min(_KEPT * twins, twins - min(_RESERVED, twins / 4)) and not seen.baseline.accepted:
            yield UNEVEN.on(node, f"{node.memory >> 30} GiB against {twins >> 30}")


@rule(NO_LOCAL_NIC)
def local_nics(seen: Seen) -> Iterator[Finding]:
    nics = value_or(seen.snapshot.nics, ())
    rails = [part for part in seen.baseline.of_kind(Kind.NIC) if part.ports and not part.management]
    for number in {part.numa for part in seen.baseline.of_kind(Kind.GPU)} & {part.numa for part in rails} - {None}:
        subject, local = f"node{number}", {part.id for part in rails if part.numa == number}
        if seen.judge(seen.snapshot.nics, subject) is None:
            continue
        up = any(port.up for nic in nics if nic.id in local for port in seen.need(nic.ports, subject) or ())
        if not up and subject not in seen.judgement.unknown:
            yield NO_LOCAL_NIC.on(subject)


CHECK = Check("numa", "host", rules=(placement, topology, memory, local_nics))
