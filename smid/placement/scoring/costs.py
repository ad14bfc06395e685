"""What it costs to put a pod on a node, in thousandths of a GPU. The least cost in the best standing wins."""

from collections.abc import Hashable
from functools import reduce

import numpy as np

from . import devices, large
from .fit import amounts, owned, ring_fit
from .fleet import POOLS, Costs, Fleet, Rows
from .values import WHOLE, Demand, PodHold, Policy, Pool

STANDING = 1e7  # above any sum of the other factors

_STRANDED = 0.7  # a GPU short of CPU may yet serve a lean pod
_LEANEST = 0.1  # of the usual CPU and memory; a GPU left with less is lost whole
_OPENING = 30  # of a whole GPU, for a share
_BREAKING, _BREAKING_IDLY = 0.0125, 0.3  # of an empty node's GPUs, for a pod that uses some, and for one that uses none
_NEEDED = 0.5  # more, once large pods need every such node
_CPU_GAP = 200  # of a node's CPU, left beside a pod without a GPU: large gaps take more such pods, small ones none
_SCARCE, _SCARCE_STRANDED, _SCARCEST = 0.6, 2, 4
_UNLINKED, _ACROSS_NUMA, _NO_NIC, _RING = 300, 120, 60, 40
_PAST_FAULT, _LEMON = 40, 100
_POOL = 20_000.0  # above the costs of packing


def factors(fleet: Fleet, demand: Demand, rows: Rows) -> dict[str, Costs]:
    """For rows where the pod fits. Factors that say nothing about this pod or fleet are left out."""
    taken = demand.gpus * amounts(fleet, demand, rows)
    found = {"health": STANDING * fleet.standing(rows).astype(np.float64)}
    left = _left(fleet, demand, rows, taken)
    if demand.policy is Policy.SPREAD:
        found["fullness"] = left
    else:
        found["stranding"] = stranding = _stranding(fleet, demand, rows, taken)
        if demand.shared:
            found["slivers"] = _slivers(fleet, demand, rows)
        if not demand.mig:
            found["empty node"] = _breaking(fleet, demand, rows, taken)
        if fleet.workload.pinned:
            lost = _SCARCE * taken + _SCARCE_STRANDED * stranding
            found["scarce model"] = lost * _scarcity(fleet)[fleet.model[rows]]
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


def served(fleet: Fleet, cpu: np.ndarray, memory: np.ndarray) -> Costs:
    """The GPU that so much CPU and memory could serve, if future pods are like those seen."""
    most = np.full(len(cpu), np.inf)
    for free, ratio in ((cpu, fleet.workload.cpu_per_gpu), (memory, fleet.workload.memory_per_gpu)):
        if ratio:
            np.minimum(most, free / ratio, out=most)
    np.maximum(most, 0, out=most)
    return most


def _stranding(fleet: Fleet, demand: Demand, rows: Rows, taken: np.ndarray) -> Costs:
    def lost(gpu: np.ndarray, usual: Costs) -> Costs:
        cost: Costs = gpu - _STRANDED * np.minimum(gpu, usual) - (1 - _STRANDED) * np.minimum(gpu, usual / _LEANEST)
        return cost

    gpu, cpu, memory = fleet.gpu[rows], fleet.cpu[rows], fleet.memory[rows]
    after = lost(gpu - taken, served(fleet, cpu - demand.cpu_milli, memory - demand.memory_mib))
    return after - lost(gpu, served(fleet, cpu, memory))


def _breaking(fleet: Fleet, demand: Demand, rows: Rows, taken: np.ndarray) -> Costs:
    total, cost = fleet.gpu_total[rows], np.zeros(len(rows))
    broken = np.flatnonzero((fleet.gpu[rows] == total) & (taken < total))
    if len(broken):
        needed = _NEEDED * large.need(fleet)[rows[broken]]
        cost[broken] = total[broken] * (needed + (_BREAKING if demand.gpus else _BREAKING_IDLY))
    return cost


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
        cost = gpu_left / WHOLE + slices + cpu_left * (_CPU_GAP if demand.cpu_only else 1 / WHOLE)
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
