"""How badly the pods that need all of a node's GPUs will want each empty node."""

import numpy as np

from .fit import refusals
from .fleet import Costs, Fleet

_STEEPNESS = 6  # while there are twice as many nodes as they need, one more or less is nothing to them
_STALE_AFTER = 0.01  # changes for each node; the answer is of the whole fleet, and moves as slowly


def need(fleet: Fleet) -> Costs:
    """By row: 0 where no such pod would fit, and 1 where they will take every node like it."""
    stamp = fleet.generation, fleet.changes // (1 + int(_STALE_AFTER * len(fleet.nodes)))
    if fleet.needed[0] != stamp:
        fleet.needed = stamp, _need(fleet)
    return fleet.needed[1]


def _need(fleet: Fleet) -> Costs:
    """Each shape of pod claims its usual part of the free GPUs, and spreads the claim over the nodes that it fits."""
    rows, found = fleet.all_rows(), np.zeros(len(fleet.present))
    free = fleet.units[rows].sum()
    for shape, part in fleet.workload.large_parts():
        fitting = rows[refusals(fleet, shape, rows) == 0]
        if room := fleet.units[fitting].sum():
            claim = part * free
            luck = np.sqrt(claim * shape.gpus)  # a standard deviation, since few of them come, and at random
            found[fitting[fleet.units[fitting] == shape.gpus]] += (claim + luck) / room
    return np.minimum(found, 1) ** _STEEPNESS
