"""The leaves for a gang: the fewest, then under the fewest spines, then the tightest fit."""

from collections import defaultdict
from collections.abc import Collection
from itertools import accumulate
from typing import NamedTuple

import numpy as np

_MOST_STEPS = 50_000_000  # of the search for spines; only a gang over hundreds of leaves needs more


class LeafRoom(NamedTuple):
    room: int  # in pods
    spine: int
    code: int


def fewest_leaves(leaves: list[LeafRoom], pods: int, spines_in_use: Collection[int] = ()) -> list[LeafRoom]:
    """The roomiest first. Together the leaves must have room."""
    leaves = sorted(leaves, key=lambda leaf: -leaf.room)
    count = next(at for at, room in enumerate(accumulate(leaf.room for leaf in leaves), 1) if room >= pods)
    under: dict[int, list[LeafRoom]] = defaultdict(list)
    for leaf in leaves:
        # The spines that the gang is under already count as one. A leaf with no known spine has its own.
        under[0 if leaf.spine and leaf.spine in spines_in_use else leaf.spine or -leaf.code].append(leaf)
    enough = {
        spine: _tightest(group, count, pods)
        for spine, group in under.items()
        if sum(leaf.room for leaf in group[:count]) >= pods
    }
    if enough:
        return enough[min(enough, key=lambda spine: (spine != 0, _room(enough[spine]), _room(under[spine])))]
    if len(leaves) * count * count <= _MOST_STEPS:
        leaves = sorted(_fewest_spines(under, count, pods), key=lambda leaf: -leaf.room)
    return _tightest(leaves, count, pods)


def _room(leaves: list[LeafRoom]) -> int:
    return sum(leaf.room for leaf in leaves)


def _tightest(leaves: list[LeafRoom], count: int, pods: int) -> list[LeafRoom]:
    """Again and again the smallest leaf with which the roomiest others still suffice."""
    leaves, chosen = leaves[:], []
    slack = _room(leaves[:count]) - pods
    for last in reversed(range(count)):
        at = last
        while at + 1 < len(leaves) and leaves[last].room - leaves[at + 1].room <= slack:
            at += 1
        while at > last and leaves[at - 1].room == leaves[at].room:
            at -= 1
        slack -= leaves[last].room - leaves[at].room
        chosen.append(leaves.pop(at))
    return sorted(chosen, key=lambda leaf: -leaf.room)


def _fewest_spines(under: dict[int, list[LeafRoom]], count: int, pods: int) -> list[LeafRoom]:
    """The leaves of those spines. A knapsack: `best[s, n]` is the most room in n leaves under s new spines."""
    best = np.zeros((count + 1, count + 1), np.int64)
    steps = []
    for spine, group in under.items():
        new, grown, taken = int(spine != 0), best.copy(), np.zeros(best.shape, np.int16)
        for number, room in enumerate(accumulate(leaf.room for leaf in group[:count]), 1):
            offer = best[: count + 1 - new, :-number] + room
            better = offer > grown[new:, number:]
            grown[new:, number:][better] = offer[better]
            taken[new:, number:][better] = number
        best = grown
        steps.append((new, group, taken))
    spines, leaves = int(np.argmax(best[:, count] >= pods)), []
    for new, group, taken in reversed(steps):
        if number := int(taken[spines, count]):
            leaves += group
            spines, count = spines - new, count - number
    return leaves
