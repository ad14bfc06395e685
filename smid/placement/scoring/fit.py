"""Where a pod may go, and why not."""

from enum import IntFlag, auto
from functools import cache

import numpy as np
from numpy.typing import NDArray

from . import hami
from .devices import COUNTS, choose_chips
from .fleet import POOLS, RINGS, Fleet, Mask, Rows
from .values import MOST_GPUS, MOST_PODS, WHOLE, Demand, Pool, Priority, Standing

Counts = NDArray[np.int64]


class Refusal(IntFlag):
    """A node may have several. The first is the one to tell."""

    FAULTY = auto()
    EXCLUSIVE = auto()
    POOLED = auto()
    CLOSED = auto()
    MODEL = auto()
    CHIP_COUNT = auto()
    SMALL = auto()
    GPU = auto()
    RING = auto()
    MIG = auto()
    CPU = auto()
    MEMORY = auto()
    RESERVE = auto()


# What no preemption would change.
LASTING = Refusal.FAULTY | Refusal.EXCLUSIVE | Refusal.POOLED | Refusal.CHIP_COUNT
FULL = Refusal.GPU | Refusal.RING | Refusal.MIG | Refusal.CPU | Refusal.MEMORY
_BITS = {why: np.uint16(why.value) for why in Refusal}
_FULL = np.uint16(FULL.value)
_WORDS = {
    Refusal.FAULTY: "the node is faulty",
    Refusal.EXCLUSIVE: "the node is exclusive to another owner",
    Refusal.POOLED: "the node's owner lends it to low-priority pods only",
    Refusal.CLOSED: "the node is cordoned or not ready",
    Refusal.MODEL: "another GPU model",
    Refusal.CHIP_COUNT: "the node's rings do not allow that number of chips",
    Refusal.SMALL: "the node is too small for the pod",
    Refusal.GPU: "not enough free, working GPUs",
    Refusal.RING: "no ring has enough free chips",
    Refusal.MIG: "not enough free MIG slices of that profile",
    Refusal.CPU: "not enough free CPU",
    Refusal.MEMORY: "not enough free memory",
    Refusal.RESERVE: "the free CPU is reserved for the free GPUs",
}


@cache
def reason(refusal: int) -> str:
    return _WORDS[Refusal(refusal & -refusal)]


def refusals(fleet: Fleet, demand: Demand, rows: Rows) -> NDArray[np.uint16]:
    """For each row its `Refusal`s: 0 where the pod fits."""
    found = np.zeros(len(rows), np.uint16)

    def refuse(why: Refusal, where: Mask) -> None:
        if np.count_nonzero(where):
            np.bitwise_or(found, where * _BITS[why], out=found)

    if fleet.faulty and not fleet.in_doubt:
        refuse(Refusal.FAULTY, fleet.verdict.take(rows) == Standing.FAULTY.value)
    if fleet.pooled and not demand.any_pool and (pool := fleet.pool[rows]).any():
        others = ~owned(fleet, demand, rows)
        refuse(Refusal.EXCLUSIVE, others & (pool == POOLS[Pool.EXCLUSIVE]))
        if demand.priority is not Priority.LOW:
            refuse(Refusal.POOLED, others & (pool == POOLS[Pool.POOLED]))
    refuse(Refusal.CLOSED, fleet.closed.take(rows))
    if demand.models:
        wanted = np.zeros(len(fleet.models.names), bool)
        wanted[[fleet.models.codes[model] for model in demand.models if model in fleet.models.codes]] = True
        refuse(Refusal.MODEL, ~wanted[fleet.model[rows]])
    if demand.gpus:
        short = _free_gpus(fleet, demand, rows) < demand.gpus
        if demand.shares and (there := _under_hami(fleet, rows)).any():
            short[there] = hami.pods_that_fit(fleet.hami[rows[there]], demand.shares, 1) == 0
        refuse(Refusal.GPU, short)
        if fleet.ringed and (rings := fleet.rings[rows]).any():
            for kind, code in RINGS.items():
                if demand.shared or demand.gpus not in COUNTS[kind]:
                    refuse(Refusal.CHIP_COUNT, rings == code)
            refuse(Refusal.RING, ring_fit(fleet, demand, rows) < 0)
    for profile, count in demand.mig.items():
        refuse(Refusal.MIG, fleet.mig[profile][rows] < count if profile in fleet.mig else np.ones(len(rows), bool))
    if demand.cpu_milli:
        refuse(Refusal.CPU, fleet.cpu.take(rows) < demand.cpu_milli)
        if demand.cpu_only and fleet.reserve:
            kept = _reserved(fleet, rows)
            refuse(Refusal.RESERVE, (kept > 0) & (fleet.cpu[rows] - kept < demand.cpu_milli))
    if demand.memory_mib:
        refuse(Refusal.MEMORY, fleet.memory.take(rows) < demand.memory_mib)
    if len(full := ((found & _FULL) > 0).nonzero()[0]):
        found[full] |= _too_small(fleet, demand, rows[full]) * _BITS[Refusal.SMALL]
    return found


def owned(fleet: Fleet, demand: Demand, rows: Rows) -> Mask:
    mine, owner = np.zeros(len(rows), bool), fleet.owner[rows]
    for name in demand.owners:
        if code := fleet.owners.codes.get(name):
            mine |= owner == code
    return mine


def foreign(fleet: Fleet, demand: Demand, rows: Rows) -> Mask:
    found: Mask = (fleet.pool[rows] != POOLS[Pool.PUBLIC]) & ~owned(fleet, demand, rows)
    return found


def amounts(fleet: Fleet, demand: Demand, rows: Rows) -> Counts:
    """`devices.amount` for many nodes."""
    if not demand.shared:
        return fleet.unit.take(rows)
    if not demand.gpu_mib:
        return np.full(len(rows), demand.share)
    size = np.where(fleet.gpu_mib[rows] > 0, fleet.gpu_mib[rows], demand.gpu_mib)
    need: Counts = np.clip(-(-demand.gpu_mib * WHOLE // size), demand.share, WHOLE + 1)
    return need


def ring_fit(fleet: Fleet, demand: Demand, rows: Rows) -> Counts:
    """How far each node's best chips are from the ideal: 0 without rings, -1 where no ring can take the pod."""
    fit = np.zeros(len(rows), np.int64)
    for rings, code in RINGS.items():
        where = fleet.rings[rows] == code
        masks, which = np.unique(fleet.free_chips[rows[where]], return_inverse=True)
        choices = [choose_chips(rings, mask, demand.gpus) for mask in masks.tolist()]
        fit[where] = np.array([choice[0] if choice else -1 for choice in choices], np.int64)[which]
    return fit


def capacity(fleet: Fleet, demand: Demand, rows: Rows) -> Counts:
    """How many such pods each node could take, for rows that can take one."""
    most = np.full(len(rows), MOST_PODS)
    if demand.shared:
        each = fleet.room[rows] // amounts(fleet, demand, rows)[:, None]
        # A pod's shares are on different GPUs. Counting groups of equally roomy GPUs never promises too much.
        most = np.minimum(most, np.sort(each)[:, ::-1][:, demand.gpus - 1 :: demand.gpus].sum(axis=1))
    elif demand.gpus:
        most = np.minimum(most, fleet.units[rows] // demand.gpus)
        for at in np.flatnonzero(fleet.rings[rows]):
            rings, free, most[at] = fleet.nodes[rows[at]].rings, int(fleet.free_chips[rows[at]]), 0
            while choice := choose_chips(rings, free, demand.gpus):
                free -= sum(1 << chip for chip in choice[1])
                most[at] += 1
    if demand.shares and (there := _under_hami(fleet, rows)).any():
        most[there] = hami.pods_that_fit(fleet.hami[rows[there]], demand.shares, MOST_GPUS)
    for table, counts in ((fleet.mig, demand.mig), (fleet.others, demand.others)):
        for name in counts.keys() & table.keys():
            most = np.minimum(most, np.maximum(table[name][rows], 0) // counts[name])
    if demand.cpu_milli:
        most = np.minimum(most, (fleet.cpu[rows] - demand.cpu_only * _reserved(fleet, rows)) // demand.cpu_milli)
    if demand.memory_mib:
        most = np.minimum(most, fleet.memory[rows] // demand.memory_mib)
    return most


def _too_small(fleet: Fleet, demand: Demand, rows: Rows) -> Mask:
    distinct = max(share.gpus for share in demand.shares) if demand.shares else demand.gpus
    small: Mask = (fleet.cpu_total[rows] < demand.cpu_milli) | (fleet.memory_total[rows] < demand.memory_mib)
    small |= fleet.gpu_total[rows] < distinct * fleet.unit[rows]
    return small


def _free_gpus(fleet: Fleet, demand: Demand, rows: Rows) -> Counts:
    if not demand.shared:
        return fleet.units.take(rows)
    if demand.gpus == 1:
        return (fleet.roomiest[rows] >= amounts(fleet, demand, rows)).astype(np.int64)
    free: Counts = (fleet.room[rows] >= amounts(fleet, demand, rows)[:, None]).sum(axis=1)
    return free


def _under_hami(fleet: Fleet, rows: Rows) -> Mask:
    return np.asarray(fleet.hami[rows, :1, hami.TOTAL].any(axis=(1, 2)))


def _reserved(fleet: Fleet, rows: Rows) -> Counts:
    kept: Counts = fleet.gpu[rows] * fleet.reserve // WHOLE
    return kept
