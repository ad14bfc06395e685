"""Why a pod goes where it goes."""

import msgspec
import numpy as np

from ...model.findings import Verdict
from .costs import factors
from .fit import reason, refusals
from .fleet import Fleet
from .values import Demand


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
    if fleet.verdict[row]:
        return "no verdict"
    if fleet.silent_at[row] < now:
        return "silent"
    return "recently repaired" if fleet.trusted_at[row] > now else "healthy"
