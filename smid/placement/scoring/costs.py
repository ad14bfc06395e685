"""What it costs to put a pod on a node, in thousandths of a GPU. The least cost in the best standing wins."""

from collections.abc import Hashable
from functools import reduce

import numpy as np

from . import devices
from .fit import amounts, owned, ring_fit
from .fleet import POOLS, Costs, Fleet, Rows
from .values import WHOLE, Demand, PodHold, Policy, Pool

STANDING = 1e7  # above any sum of the other factors

_STRANDED = 0.7  # a GPU short of CPU may yet serve a lean pod
_OPENING = 30  # of a whole GPU, for a share
_BREAKING = 12.5  # of an empty node, for each of its GPUs
_SCARCE, _SCARCEST = 0.6, 4
_UNLINKED, _ACROSS_NUMA, _NO_NIC, _RING = 300, 120, 60, 40
_PAST_FAULT, _LEMON = 40, 100
_POOL = 2000.0


def factors(fleet: Fleet, demand: Demand, rows: Rows) -> dict[str, Costs]:
    """For rows where the pod fits. Factors that say nothing about this pod or fleet are left out."""
    taken = demand.gpus * amounts(fleet, demand, rows)
    found = {"health": STANDING * fleet.standing(rows).astype(np.float64)}
    left = _left(fleet, demand, rows, taken)
    if demand.policy is Policy.SPREAD:
        found["fullness"] = left
    else:
        found["stranding"] = _stranding(fleet, demand, rows, taken)
        if demand.shared:
            found["slivers"] = _slivers(fleet, demand, rows)
        if demand.gpus:
            total = fleet.gpu_total[rows]
            found["empty node"] = _BREAKING / WHOLE * np.where((fleet.gpu[rows] == total) & (taken < total), total, 0)
        if demand.gpus and fleet.workload.pinned:
            found["scarce model"] = _SCARCE * taken * _scarcity(fleet)[fleet.model[rows]]
        found["leftover"] = left
    if demand.gpus and fleet.ringed and fleet.rings[rows].any():
        found["rings"] = _RING * ring_fit(fleet, demand, rows).astype(np.float64)
    if fleet.measured:
        found["load"] = _load(fleet, rows)
        found["past faults"] = _PAST_FAULT * fleet.faults[rows] + _LEMON * fleet.lemon[rows]
        if demand.gpus and not demand.shared:
            found["locality"] = _locality(fleet, demand, rows)
    if fleet.pooled and (pool := fleet.pool[rows]).any():
        # An owner fills the nodes that it cannot lend, then those that it can. A borrower tries public ones first.
        own = np.where(pool == POOLS[Pool.EXCLUSIVE], -2 * _POOL, -_POOL)
        found["pool"] = np.where(pool == POOLS[Pool.PUBLIC], 0, np.where(owned(fleet, demand, rows), own, _POOL))
    return found


def costs(fleet: Fleet, demand: Demand, rows: Rows) -> Costs:
    return reduce(np.add, factors(fleet, demand, rows).values())


def take(fleet: Fleet, key: Hashable, demand: Demand, row: int) -> PodHold:
    """Holds the node's best GPUs for the pod."""
    node, waste = fleet.nodes[row], fleet.workload.waste

    def growth(free: int, need: int) -> float:
        return float(waste[free - need] - waste[free] + _OPENING * (free == WHOLE))

    seats = devices.choose(node, fleet.room[row].tolist(), demand, growth if demand.shared else None)
    return fleet.hold(key, PodHold(node.name, demand, seats))


def stranded(fleet: Fleet, gpu: np.ndarray, cpu: np.ndarray, memory: np.ndarray) -> Costs:
    """The free GPU that the free CPU and memory could not serve, if future pods are like those seen."""
    served = gpu.astype(np.float64)
    for free, ratio in ((cpu, fleet.workload.cpu_per_gpu), (memory, fleet.workload.memory_per_gpu)):
        if ratio:
            np.minimum(served, np.maximum(free, 0) / ratio, out=served)
    short: Costs = gpu - served
    return short


def _stranding(fleet: Fleet, demand: Demand, rows: Rows, taken: np.ndarray) -> Costs:
    gpu, cpu, memory = fleet.gpu[rows], fleet.cpu[rows], fleet.memory[rows]
    after = stranded(fleet, gpu - taken, cpu - demand.cpu_milli, memory - demand.memory_mib)
    return _STRANDED * (after - stranded(fleet, gpu, cpu, memory))


def _slivers(fleet: Fleet, demand: Demand, rows: Rows) -> Costs:
    """The growth of the expected waste on the GPU that the pod would get."""
    waste, free = fleet.workload.waste, np.arange(WHOLE + 1)
    need = amounts(fleet, demand, rows)
    sizes = np.unique(need).tolist() if demand.gpu_mib else [demand.share]
    found = np.zeros(len(rows))
    for size in sizes:
        growth = np.where(free >= size, waste[free - size] - waste + _OPENING * (free == WHOLE), np.inf)
        where = need == size
        if demand.policy is Policy.COMPACT:
            found[where] = growth[np.ascontiguousarray(fleet.room[rows[where]].T)].min(axis=0)
        else:
            found[where] = growth[fleet.roomiest[rows[where]]]
    found[np.isinf(found)] = 0  # under HAMi, a share of the memory fits beside a larger one of the cores
    return demand.gpus * found


def _scarcity(fleet: Fleet) -> Costs:
    """By model, the demand that needs it against its supply, where 1 is the load of the fleet as a whole."""
    pressure = np.zeros(len(fleet.models.names))
    for models, gpu in fleet.workload.pinned.items():
        if there := [model for model in models if fleet.supply[model]]:
            each = gpu / sum(fleet.supply[model] for model in there)
            for model in there:
                pressure[fleet.models.codes[model]] += each
    pressure *= fleet.supply.total() / fleet.workload.gpu
    pressure[pressure > _SCARCEST] = _SCARCEST
    return pressure


def _left(fleet: Fleet, demand: Demand, rows: Rows, taken: np.ndarray) -> Costs:
    """For `spread`, how full the node would be. For packing, a tie-break in favour of the fuller node."""
    cpu_left = (fleet.cpu[rows] - demand.cpu_milli) / np.maximum(fleet.cpu_total[rows], 1)
    gpu_left = fleet.gpu[rows] - taken
    slices = sum((fleet.mig[profile][rows] - count for profile, count in demand.mig.items() if profile in fleet.mig), 0)
    if demand.policy is not Policy.SPREAD:
        cost = gpu_left / WHOLE + slices + cpu_left / WHOLE
    elif demand.gpus:
        cost = WHOLE * (1 - gpu_left / np.maximum(fleet.gpu_total[rows], 1)) + (1 - cpu_left)
    elif demand.mig:
        cost = WHOLE / (1 + slices) + (1 - cpu_left)
    else:
        cost = WHOLE * (1 - cpu_left)
    return np.asarray(cost, np.float64)


def _load(fleet: Fleet, rows: Rows) -> Costs:
    """A quiet node loses its lead as it is handed out, without waiting for its next vitals to say so."""
    load = fleet.load[rows]
    lead = np.maximum(fleet.total_load / fleet.measured - load, 0)
    cost: Costs = load + lead * np.minimum(fleet.fresh[rows], 1)
    return cost


def _locality(fleet: Fleet, demand: Demand, rows: Rows) -> Costs:
    """A node that does not tell its wiring is taken to have the worst."""
    cost: Costs = np.where(fleet.near_nic[rows] < demand.gpus, float(_NO_NIC), 0.0)
    if demand.gpus > 1:
        cost += _UNLINKED * (fleet.linked[rows] < demand.gpus) + _ACROSS_NUMA * (fleet.same_numa[rows] < demand.gpus)
    return cost
