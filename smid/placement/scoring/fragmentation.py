"""How broken up the free GPUs are."""

import msgspec
import numpy as np

from .costs import stranded
from .fleet import Fleet
from .values import WHOLE, Standing


class Fragmentation(msgspec.Struct, kw_only=True):
    """In GPUs, over the nodes that take work."""

    gpus: float
    free: float
    on_empty_nodes: float
    on_used_nodes: float  # whole GPUs
    slivers: float  # the rest of GPUs that are shared
    short_of_cpu_or_memory: float  # of all the free ones
    share: float  # of the free GPUs, those that a pod which wants a whole node cannot have


def fragmentation(fleet: Fleet) -> Fragmentation:
    working = fleet.in_doubt | (fleet.verdict != Standing.FAULTY.value)
    rows = np.flatnonzero(fleet.present & ~fleet.closed & working)
    gpu, total = fleet.gpu[rows], fleet.gpu_total[rows]
    free, empty = int(gpu.sum()), int(gpu[gpu == total].sum())
    room = fleet.room[rows[gpu != total]]
    whole = int(room[room == WHOLE].sum())
    return Fragmentation(
        gpus=int(total.sum()) / WHOLE,
        free=free / WHOLE,
        on_empty_nodes=empty / WHOLE,
        on_used_nodes=whole / WHOLE,
        slivers=(free - empty - whole) / WHOLE,
        short_of_cpu_or_memory=round(float(stranded(fleet, gpu, fleet.cpu[rows], fleet.memory[rows]).sum()) / WHOLE, 3),
        share=round(1 - empty / free, 4) if free else 0.0,
    )
