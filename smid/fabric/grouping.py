"""Folds a fat tree, in which everything has many parents, into the plain tree that schedulers want."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import NamedTuple

from .hosts import Cable
from .wiring import Wiring

_MAX_HOPS = 64  # InfiniBand's own limit


class Group(NamedTuple):
    switches: list[str]
    members: list[str]  # hosts for a leaf; above, the names of leaves, one for each child


class _Sets:
    """Disjoint sets. Each is known by its least member, so the order of joining does not matter."""

    def __init__(self) -> None:
        self._parent: dict[str, str] = {}

    def find(self, item: str) -> str:
        while (parent := self._parent.get(item, item)) != item:
            self._parent[item] = self._parent.get(parent, parent)
            item = self._parent[item]
        return item

    def join(self, one: str, other: str) -> None:
        least, most = sorted((self.find(one), self.find(other)))
        self._parent[most] = least

    def of(self, items: Iterable[str]) -> dict[str, list[str]]:
        sets = defaultdict(list)
        for item in items:
            sets[self.find(item)].append(item)
        return dict(sets)


def find_leaves(wiring: Wiring, hosts: dict[str, list[Cable]]) -> list[Group]:
    """Two switches are rails of one leaf if most hosts of each are on the other too.

    A single shared host would not do: one cable in the wrong rack would make two racks one.
    """
    served, together = defaultdict(list), Counter[tuple[str, str]]()
    for host, cables in hosts.items():
        switches = sorted({cable.switch for cable in cables})
        together.update(combinations(switches, 2))
        for switch in switches:
            served[switch].append(host)
    rails = _Sets()
    for (one, other), shared in together.items():
        if 2 * shared > max(len(served[one]), len(served[other])):
            rails.join(one, other)

    leaves = {key: Group(switches, []) for key, switches in rails.of(served).items()}
    size = {key: max(len(served[switch]) for switch in leaf.switches) for key, leaf in leaves.items()}
    home = {}
    for host, cables in hosts.items():
        votes = Counter(rails.find(cable.switch) for cable in cables)
        home[host] = max((count, size[key], key) for key, count in votes.items())[2]
        leaves[home[host]].members.append(host)

    # A rail on which most hosts are down is still its leaf's. A switch that the leaf is cabled to is above it.
    for switch in [switch for leaf in leaves.values() if not leaf.members for switch in leaf.switches]:
        first, *others = {home[host] for host in served[switch]}
        if not others and wiring.neighbours[switch].isdisjoint(leaves[first].switches):
            leaves[first].switches.append(switch)
    return [leaf for leaf in leaves.values() if leaf.members]


def climb(wiring: Wiring, leaves: dict[str, list[str]]) -> Iterator[list[Group]]:
    """Walks up from all leaves at once, and gives for each hop the groups that have met by then."""
    owner = {switch: leaf for leaf, switches in leaves.items() for switch in switches}
    met, frontier, tops = _Sets(), list(owner), sorted(leaves)
    for _ in range(_MAX_HOPS):
        reached = []
        for switch in frontier:
            for neighbour in wiring.neighbours[switch]:
                if neighbour not in owner:
                    owner[neighbour] = owner[switch]
                    reached.append(neighbour)
                met.join(owner[neighbour], owner[switch])
        groups = {key: Group([], members) for key, members in met.of(tops).items()}
        for switch in reached:
            groups[met.find(owner[switch])].switches.append(switch)
        yield list(groups.values())
        frontier, tops = reached, sorted(groups)
        if not frontier or len(tops) == 1:
            return
