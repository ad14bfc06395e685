"""HAMi's accounting: a GPU's memory, cores and number of containers each run out by themselves."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .values import WHOLE, HamiGpu, NodeInfo, PodHold, Seats, Share, Uses

Ledgers = NDArray[np.int64]  # by node, by GPU, what is free and what there is in all, as the fields of `HamiGpu`
FREE, TOTAL = range(2)
_MIB, _CORES, _TASKS = range(3)


def pods_that_fit(ledgers: Ledgers, shares: Sequence[Share], most: int) -> NDArray[np.int64]:
    """For each node, counted up to `most`. It uses the ledgers up."""
    count, fits = np.zeros(len(ledgers), np.int64), np.ones(len(ledgers), bool)
    while most and fits.any():
        for share in shares:
            fits &= _take(ledgers, share)[0]
        count += fits
        most -= 1
    return count


def uses(node: NodeInfo, ledger: Ledgers, hold: PodHold) -> Uses:
    """What the pod takes from each GPU: by HAMi's record, or else as HAMi would most likely give it."""
    if hold.granted and all(uuid in node.uuids for uuid, _, _ in hold.granted):
        return tuple((node.uuids.index(uuid), mib, cores) for uuid, mib, cores in hold.granted)
    if not hold.demand.shares:
        return tuple((at, amount * node.hami[at].mib // WHOLE, 0) for at, amount in hold.seats)
    trial, found = ledger[None].copy(), []
    for share in hold.demand.shares:
        _, chosen, mib = _take(trial, share)
        found += [(at, int(mib[0, at]), share.cores) for at in np.flatnonzero(chosen[0]).tolist()]
    return tuple(found)


def seats(node: NodeInfo, used: Uses) -> Seats:
    return tuple((at, min(max(mib * WHOLE // node.hami[at].mib, cores * 10, 1), WHOLE)) for at, mib, cores in used)


def left(node: NodeInfo, ledger: Ledgers) -> list[int]:
    """Of each GPU, in thousandths: the scarcer of its memory and its cores. Negative where it is oversubscribed."""
    free = ledger[: len(node.hami), FREE].tolist()
    return [_left(mib, cores, tasks, gpu) for (mib, cores, tasks), gpu in zip(free, node.hami, strict=True)]


def _left(mib: int, cores: int, tasks: int, gpu: HamiGpu) -> int:
    return min(mib * WHOLE // gpu.mib, cores * WHOLE // gpu.cores, WHOLE if tasks > 0 else tasks)


def _take(ledgers: Ledgers, share: Share) -> tuple[NDArray[np.bool_], NDArray[np.bool_], NDArray[np.int64]]:
    """Give one container the emptiest GPUs of each node. Returns where it fits, its GPUs, and the MiB of each."""
    free, total = ledgers[:, :, FREE], ledgers[:, :, TOTAL]
    mib = np.full(free.shape[:2], share.mib) if share.mib else total[..., _MIB] * share.percent // 100
    usable = (free[..., _MIB] >= mib) & (free[..., _CORES] >= max(share.cores, 1)) & (free[..., _TASKS] > 0)
    if share.cores == 100:  # it wants the GPU to itself, unless the cores are oversold
        usable &= (total[..., _CORES] != 100) | (free[..., _TASKS] == total[..., _TASKS])
    order = np.lexsort((-free[..., _MIB], ~usable, total[..., _MIB] == 0))
    chosen = (order.argsort() < share.gpus) & (total[..., _MIB] > 0)
    free[..., _MIB] -= chosen * mib
    free[..., _CORES] -= chosen * share.cores
    free[..., _TASKS] -= chosen
    return usable.sum(axis=1) >= share.gpus, chosen, mib
