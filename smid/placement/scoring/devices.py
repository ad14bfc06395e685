"""The GPUs of one node: how they are doing, and which of them a pod should have."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache

from ...model.findings import Verdict
from ...model.vitals import GpuVitals
from .values import WHOLE, Demand, NodeInfo, PodHold, Policy, Rings, Seats

_WARM = 70  # °C; data-centre GPUs idle far below it and slow down at about 85
_UNDESCRIBED = GpuVitals()
CHIPS = {Rings.TWO_OF_FOUR: 8, Rings.TWO_OF_EIGHT: 16, Rings.PAIRS: 16}
COUNTS = {
    Rings.TWO_OF_FOUR: frozenset({1, 2, 4, 8}),
    Rings.TWO_OF_EIGHT: frozenset({*range(1, 9), 10, 12, 14, 16}),
    Rings.PAIRS: frozenset({1, *range(2, 17, 2)}),
}
# By the chips asked for, the free chips that a ring of four had best have: an even rest is worth more than an odd one.
_PREFERRED = {1: (1, 3, 2, 4), 2: (2, 4, 3), 4: (4,)}

Choice = tuple[int, tuple[int, ...]]


def described(node: NodeInfo) -> Sequence[GpuVitals]:
    """The vitals of each GPU, or nothing where the node hands out other things than its GPUs, such as MIG slices."""
    gpus = node.vitals.gpus if node.vitals else ()
    if len(gpus) != node.gpus:
        return ()
    by_uuid = {gpu.uuid: gpu for gpu in gpus} if node.uuids else {}
    return [by_uuid.get(uuid, _UNDESCRIBED) for uuid in node.uuids] or gpus


def unusable(node: NodeInfo) -> set[int]:
    """A faulty node is judged as a whole, so that its GPUs come back with it when the verdicts are in doubt."""
    out = set(node.barred)
    if node.health is not Verdict.FAULTY:
        out |= {at for at, gpu in enumerate(described(node)) if gpu.verdict is Verdict.FAULTY}
    # The plugin says how many it withholds, and not which: most likely the faulty ones.
    rest = [at for at in reversed(range(node.gpus)) if at not in out] if node.withheld > len(out) else []
    return out.union(rest[: node.withheld - len(out)])


def percent(value: int | None) -> int:
    return min(max(value or 0, 0), 100)


def strain(gpu: GpuVitals) -> int:
    """What a pod would lose on this GPU, roughly, in thousandths."""
    use = percent(max(gpu.busy or 0, gpu.memory_used or 0, gpu.memory_bandwidth or 0, gpu.pcie_load or 0))
    return 4 * use + 15 * max(0, percent(gpu.temperature) - _WARM) + 400 * gpu.throttled


def nearness(gpus: Sequence[GpuVitals]) -> tuple[int, int, int]:
    """How many of these share a link group at best, how many a NUMA node, and how many have a working NIC."""
    links = Counter(gpu.link_group for gpu in gpus if gpu.link_group is not None)
    numas = Counter(gpu.numa for gpu in gpus if gpu.numa is not None)
    return max(links.values(), default=0), max(numas.values(), default=0), sum(bool(gpu.nic) for gpu in gpus)


def amount(node: NodeInfo, demand: Demand) -> int:
    """What the pod takes from each of its GPUs here."""
    if not demand.shared:
        return WHOLE // node.replicas
    return max(demand.share, _of_memory(node, demand.gpu_mib))


def _of_memory(node: NodeInfo, mib: int) -> int:
    return min(-(-mib * WHOLE // (node.gpu_mib or mib)), WHOLE + 1) if mib else 0


def choose(
    node: NodeInfo, room: Sequence[int], demand: Demand, waste: Callable[[int, int], float] | None = None
) -> Seats:
    """The best seats. A pod that is there already gets the roomiest ones even if it does not fit."""
    count, need = demand.gpus, amount(node, demand)
    if not count or not node.gpus:
        return ()
    gpus = described(node) or [_UNDESCRIBED] * node.gpus
    trouble = [(gpu.verdict is Verdict.FAULTY, gpu.verdict is Verdict.DEGRADED or gpu.slow) for gpu in gpus]

    def merit(at: int, free: int) -> tuple[object, ...]:
        if demand.policy is not Policy.COMPACT:
            return trouble[at], -free, strain(gpus[at])
        return trouble[at], waste(free, need) if waste else 0, free, strain(gpus[at])

    if node.replicas > 1 and not demand.shared:
        left, seats = list(room), []
        for _ in range(min(count, node.gpus * node.replicas)):
            at = min(range(node.gpus), key=lambda at: (left[at] < need, merit(at, max(left[at], need))))
            left[at] -= need
            seats.append((at, need))
        return tuple(seats)
    fitting = [at for at in range(node.gpus) if room[at] >= need]
    if node.rings and (choice := choose_chips(node.rings, sum(1 << at for at in fitting), count)):
        picked = list(choice[1])
    elif len(fitting) <= count:
        picked = sorted(range(node.gpus), key=lambda at: -room[at])[:count]
    else:
        fitting.sort(key=lambda at: merit(at, room[at]))
        sound = [at for at in fitting if trouble[at] <= trouble[fitting[count - 1]]]
        picked = fitting[:count] if demand.shared else _together(gpus, sound, count, demand.policy)
    return tuple((at, need) for at in sorted(picked))


def _together(gpus: Sequence[GpuVitals], free: list[int], count: int, policy: Policy) -> list[int]:
    """From the closest kind of group that is large enough; the smallest such group, unless spreading."""
    kinds: list[Callable[[GpuVitals], Hashable]] = [
        lambda gpu: (gpu.link_group, gpu.numa),
        lambda gpu: gpu.link_group,
        lambda gpu: gpu.numa,
    ]
    sign = -1 if policy is Policy.SPREAD else 1
    for kind in kinds:
        groups = defaultdict(list)
        for at in free:
            groups[kind(gpus[at])].append(at)
        if large := [group for group in groups.values() if len(group) >= count]:
            best = min(
                large, key=lambda group: (gpus[group[0]].link_group is None, not gpus[group[0]].nic, sign * len(group))
            )
            return best[:count]
    return free[:count]


def reported(node: NodeInfo, hold: PodHold) -> Seats:
    """The GPUs that the pod really has, where its claims, the Ascend plugin or the node's vitals say so."""
    if hold.chips and max(hold.chips) < node.gpus:
        return tuple((at, WHOLE) for at in hold.chips)
    if claimed := {node.devices[name] for name in hold.claimed if name in node.devices}:
        return tuple((at, WHOLE) for at in sorted(claimed))
    held = [at for at, gpu in enumerate(described(node)) if hold.holder in gpu.holders] if hold.holder else []
    return tuple((at, amount(node, hold.demand)) for at in held) if len(held) == hold.demand.gpus else ()


@lru_cache(maxsize=16384)
def choose_chips(rings: Rings, free: int, count: int) -> Choice | None:
    """Choose Ascend chips that a pod may have together, by the rules of Huawei's Volcano plug-in (mind-cluster).

    Returns how far the choice is from the ideal, and the chips. `free` has a bit for each free chip.
    """
    if count not in COUNTS[rings]:
        return None
    chips = [chip for chip in range(CHIPS[rings]) if free >> chip & 1]
    if rings is Rings.PAIRS:
        lone = [chip for chip in chips if chip ^ 1 not in chips]
        paired = [chip for chip in chips if chip not in lone]
        if count == 1 and lone:
            return 0, (lone[0],)
        return (count % 2, tuple(paired[:count])) if len(paired) >= count else None
    size = CHIPS[rings] // 2
    first, second = [chip for chip in chips if chip < size], [chip for chip in chips if chip >= size]
    if count > size:
        facing = [chip for chip in first if chip + size in second][: count // 2]
        return (0, (*facing, *(chip + size for chip in facing))) if len(facing) == count // 2 else None
    order = _PREFERRED[count] if size == 4 else range(count, size + 1)
    choices = [(order.index(len(ring)), tuple(ring[:count])) for ring in (first, second) if len(ring) >= count]
    return min(choices, default=None)
