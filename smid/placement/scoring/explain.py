"""Why a pod goes where it goes, and how broken up the free GPUs are."""

import msgspec
import numpy as np

from ...model.findings import Verdict
from .costs import factors, served
from .fit import reason, refusals
from .fleet import LEMON, Fleet
from .values import WHOLE, Demand, Standing


class Opinion(msgspec.Struct, kw_only=True, omit_defaults=True):
    node: str
    standing: str = ""
    cost: float | None = None
    factors: dict[str, float] = {}
    refused: str = ""


def opinions(fleet: Fleet, demand: Demand) -> list[Opinion]:
    """Every node, the best first."""
    rows = fleet.all_rows()
    refused = refusals(fleet, demand, rows)
    fitting = rows[refused == 0]
    found = factors(fleet, demand, fitting)
    order = np.argsort(sum(found.values(), np.zeros(len(fitting))), kind="stable")
    del found["health"]
    ranked = [
        Opinion(
            node=fleet.names[fitting[at]],
            standing=_standing(fleet, fitting[at]),
            cost=round(float(sum(cost[at] for cost in found.values())), 3),
            factors={name: round(float(cost[at]), 3) + 0.0 for name, cost in found.items()},
        )
        for at in order
    ]
    rest = zip(fleet.names[rows], refused.tolist(), strict=True)
    return ranked + [Opinion(node=name, refused=reason(why)) for name, why in rest if why]


def _standing(fleet: Fleet, row: int) -> str:
    health, now = fleet.nodes[row].health, fleet.clock()
    if health not in (Verdict.HEALTHY, None):
        return str(health)
    if fleet.impaired[row]:
        return "a GPU is faulty"
    if fleet.slow[row]:
        return "a GPU is slow"
    if fleet.lemon[row] >= LEMON:
        return "often faulty"
    if fleet.silent_at[row] < now:
        return "silent"
    if fleet.verdict[row]:
        return "no verdict"
    return "recently repaired" if fleet.trusted_at[row] > now else "healthy"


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
    short = np.maximum(gpu - served(fleet, fleet.cpu[rows], fleet.memory[rows]), 0)
    return Fragmentation(
        gpus=int(total.sum()) / WHOLE,
        free=free / WHOLE,
        on_empty_nodes=empty / WHOLE,
        on_used_nodes=whole / WHOLE,
        slivers=(free - empty - whole) / WHOLE,
        short_of_cpu_or_memory=round(float(short.sum()) / WHOLE, 3),
        share=round(1 - empty / free, 4) if free else 0.0,
    )
