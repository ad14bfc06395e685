"""Which nodes and GPUs keep failing."""

from collections import Counter, defaultdict

import msgspec

from ..model.event_types import EventType
from ..model.tally import Tally
from ..model.text import counted, listed, span
from ..model.vitals import fault_weight
from .clusters import Cluster, Rate, clusters, rates
from .past import BUILDS, FAULTS, SIGHTINGS, Fault, Past, in_order

_SWAPS = Tally((EventType.PART_REPLACED,), ("time", "node", "uuid", "serial", "old_uuid", "old_serial"))
TALLIES = (*FAULTS, *SIGHTINGS, *BUILDS, _SWAPS)

_LESSER = 0.25  # the weight of a fault that only degraded its node, and to a node that of a part that has left it


class LemonNode(msgspec.Struct, frozen=True):
    name: str
    score: float
    why: str
    incidents: list[str]  # newest first


class LemonGpu(msgspec.Struct, frozen=True):
    uuid: str | None
    serial: str | None
    model: str | None
    node: str  # where it was last
    score: float
    why: str
    incidents: list[str]


class Lemons(msgspec.Struct, frozen=True):
    nodes: list[LemonNode]
    gpus: list[LemonGpu]
    clusters: list[Cluster]
    rates: list[Rate]


class _Parts:
    """Follows each GPU by its serial, or where it has none by its UUID."""

    def __init__(self, past: Past) -> None:
        self._serials = {fault.uuid: fault.serial for fault in past.faults if fault.uuid and fault.serial}
        self.left: dict[tuple[str, str], float] = {}  # by GPU and node: when
        self.arrived: dict[str, tuple[float, str]] = {}  # by GPU: when and where, the last time
        for time, node, uuid, serial, old_uuid, old_serial in in_order(past.rows[_SWAPS]):
            self.arrived[self.name(uuid, serial)] = time / 1000, node
            self.left[self.name(old_uuid, old_serial), node] = time / 1000

    def name(self, uuid: str | None, serial: str | None) -> str:
        """Empty for what is no GPU."""
        return serial or self._serials.get(uuid or "") or (uuid if uuid and uuid.startswith("GPU-") else "")

    def has_left(self, fault: Fault) -> bool:
        name = self.name(fault.uuid, fault.serial)
        return bool(name) and self.left.get((name, fault.node), -1) >= fault.opened


def lemons(past: Past) -> Lemons:
    parts, by_node, by_gpu = _Parts(past), defaultdict(list), defaultdict(list)
    for fault in past.faults:
        by_node[fault.node].append(fault)
        if name := parts.name(fault.uuid, fault.serial):
            by_gpu[name].append(fault)
    found = clusters(past)
    leaves = {node: cluster.value for cluster in found if cluster.what == "leaf" for node in cluster.nodes}
    nodes = [_node(name, faults, parts, past.now, leaves.get(name)) for name, faults in by_node.items()]
    gpus = [_gpu(name, faults, parts, past.now) for name, faults in by_gpu.items()]
    return Lemons(
        sorted(nodes, key=lambda node: (-node.score, node.name)),
        sorted(gpus, key=lambda gpu: (-gpu.score, gpu.serial or gpu.uuid)),
        found,
        rates(past),
    )


def _weight(fault: Fault, now: float) -> float:
    return fault_weight(now - fault.opened) * (1 if fault.faulty else _LESSER)


def _node(name: str, faults: list[Fault], parts: _Parts, now: float, bad_leaf: str | None) -> LemonNode:
    score = sum(_weight(fault, now) * (_LESSER if parts.has_left(fault) else 1) for fault in faults)
    why, gone = _told(faults, now), sum(map(parts.has_left, faults))
    present = Counter(parts.name(fault.uuid, fault.serial) for fault in faults if not parts.has_left(fault))
    why += "".join(
        f"; {count} on GPU {gpu}" for gpu, count in present.most_common(1) if gpu and count > max(1, len(faults) / 2)
    )
    why += f"; {gone} on parts since replaced" if gone else ""
    why += f"; suspect leaf {bad_leaf} first" if bad_leaf else ""
    return LemonNode(name, _rounded(score), why, [fault.incident for fault in reversed(faults)])


def _gpu(name: str, faults: list[Fault], parts: _Parts, now: float) -> LemonGpu:
    last, hosts = faults[-1], list(dict.fromkeys(fault.node for fault in faults))
    since, node = max((last.opened, last.node), parts.arrived.get(name, (0, "")))
    why = _told(faults, now) + (f"; in {listed(hosts, 4)}" if hosts != [node] else "")
    why += "; since taken out" if parts.left.get((name, node), -1) > since else ""
    return LemonGpu(
        uuid=next((fault.uuid for fault in reversed(faults) if fault.uuid), None),
        serial=None if name.startswith("GPU-") else name,
        model=next((fault.model for fault in faults if fault.model), None),
        node=node,
        score=_rounded(sum(_weight(fault, now) for fault in faults)),
        why=why,
        incidents=[fault.incident for fault in reversed(faults)],
    )


def _told(faults: list[Fault], now: float) -> str:
    reasons = Counter(fault.reason for fault in faults).most_common()
    named = listed((f"{count} {reason}" if len(reasons) > 1 else reason for reason, count in reasons), 3)
    mild = "" if any(fault.faulty for fault in faults) else "mild "
    last = "the last " if len(faults) > 1 else ""
    return f"{counted(len(faults), mild + 'fault')} ({named}), {last}{span(now - faults[-1].opened)} ago"


def _rounded(score: float) -> float:
    """By significant digits, so that old faults keep their order."""
    return float(f"{score:.4g}")
