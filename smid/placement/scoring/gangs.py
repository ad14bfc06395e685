"""Placing alike pods together: all of them, or none."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...model.text import counted, printable
from .costs import STANDING, costs, take
from .fit import Counts, capacity, reason, refusals
from .fleet import Costs, Fleet, Mask, Rows
from .leaves import LeafRoom, fewest_leaves
from .values import Demand, PodHold, Topology

Parts = list[tuple[Rows, int]]  # so many pods on these nodes


class NoRoom(Exception):
    """With the reason, for a person."""


class Layout(NamedTuple):
    """What the members' own rules ask of their nodes. Each array has a value for every row of the fleet."""

    apart: Sequence[tuple[Rows, int]] = ()  # at most so many members to each group of nodes; group 0 is unlimited
    together: Rows | None = None  # all members in one group, other than 0
    dislike: Costs | None = None  # below 1, so that it counts after health and before all else


def place(
    fleet: Fleet,
    demand: Demand,
    keys: Sequence[Hashable],
    topology: Topology = Topology.NONE,
    among: Rows | None = None,
    beside: Sequence[int] = (),
    waive: int = 0,
    layout: Layout = Layout(),  # noqa: B008 - immutable
) -> list[PodHold]:
    """Holds a place under each key. `beside` are the rows of members that are placed already."""
    among = fleet.all_rows() if among is None else among
    refused = refusals(fleet, demand, among) & ~np.uint16(waive)
    rows = among[refused == 0]
    if not len(rows):
        raise NoRoom(_no_node(refused))
    if len(keys) == 1 and topology is Topology.NONE and not layout.apart and layout.together is None:
        return [take(fleet, keys[0], demand, rows[_costs(fleet, demand, rows, layout).argmin()])]
    room = _room(fleet, demand, rows, topology, beside, layout)
    tier = fleet.standing(rows) + (0 if layout.dislike is None else layout.dislike[rows])
    # Health and preferences come before nearness: worse nodes are considered only when the better ones cannot do.
    for level in np.unique(tier):
        for good in _kept_together(layout, rows, room * (tier <= level), len(keys), beside):
            if parts := _divide(fleet, topology, rows[good], room[good], len(keys), beside):
                holds: list[PodHold] = []
                most = np.bincount(rows, room).astype(np.int64)
                for part, pods in parts:
                    holds += _fill(fleet, demand, keys[len(holds) : len(holds) + pods], part, most[part], layout)
                return holds
    if layout.together is not None and _divide(fleet, topology, rows, room, len(keys), beside):
        raise NoRoom(f"no group of nodes that the pod affinity allows has room for {counted(len(keys), 'pod')}")
    raise NoRoom(_no_group(fleet, topology, rows, room, len(keys), beside))


def _costs(fleet: Fleet, demand: Demand, rows: Rows, layout: Layout) -> Costs:
    cost = costs(fleet, demand, rows)
    return cost if layout.dislike is None else cost + STANDING * layout.dislike[rows]


def _room(
    fleet: Fleet, demand: Demand, rows: Rows, topology: Topology, beside: Sequence[int], layout: Layout
) -> Counts:
    """How many members each node takes. Where a group of nodes may have only a few, its best nodes get them."""
    room = capacity(fleet, demand, rows)
    # The gang ends up in one of these, so each may count on the whole of a group's allowance.
    within = {Topology.SINGLE_SWITCH: fleet.leaf, Topology.SINGLE_DOMAIN: fleet.domain}.get(topology)
    for groups, most in layout.apart:
        group = groups[rows] if within is None else groups[rows] * (within.max() + 1) + within[rows]
        order = np.lexsort((_costs(fleet, demand, rows, layout), group))
        before = np.cumsum(room[order]) - room[order]
        before -= before[np.searchsorted(group[order], group[order])]
        before += np.bincount(groups[list(beside)], minlength=groups.max() + 1)[groups[rows[order]]]
        room[order] = np.where(groups[rows[order]] > 0, np.clip(most - before, 0, room[order]), room[order])
    return room


def _kept_together(layout: Layout, rows: Rows, room: Counts, pods: int, beside: Sequence[int]) -> Iterator[Mask]:
    """The sets of nodes to try, the tightest first."""
    if layout.together is None:
        yield room > 0
        return
    group, settled = layout.together[rows], set(layout.together[list(beside)].tolist())
    rooms = np.bincount(group, room)
    for code in np.argsort(rooms, kind="stable").tolist():
        if code and rooms[code] >= pods and settled <= {code}:
            yield (group == code) & (room > 0)


def _fill(
    fleet: Fleet, demand: Demand, keys: Sequence[Hashable], rows: Rows, room: Counts, layout: Layout
) -> list[PodHold]:
    cost = _costs(fleet, demand, rows, layout)
    best = np.argsort(cost, kind="stable")[: len(keys)]
    rows, cost, room, holds = rows[best], cost[best], room[best], []
    for key in keys:
        at = int(cost.argmin())
        holds.append(take(fleet, key, demand, rows[at]))
        room[at] -= 1
        cost[at] = _costs(fleet, demand, rows[at : at + 1], layout)[0] if room[at] else np.inf
    return holds


def _divide(fleet: Fleet, topology: Topology, rows: Rows, room: Counts, pods: int, beside: Sequence[int]) -> Parts:
    if room.sum() < pods:
        return []
    if topology is Topology.NONE:
        return [(rows, pods)]
    if topology is Topology.BEST_EFFORT:
        return _nearest(fleet, rows, room, pods, beside)
    group, rooms = _groups(fleet, topology, rows, room, beside)
    enough = np.flatnonzero(rooms >= pods)
    return [(rows[group == enough[rooms[enough].argmin()]], pods)] if len(enough) else []


def _groups(fleet: Fleet, topology: Topology, rows: Rows, room: Counts, beside: Sequence[int]) -> tuple[Counts, Counts]:
    """Each row's leaf or domain, and the room in each that the gang may use."""
    column = fleet.domain if topology is Topology.SINGLE_DOMAIN else fleet.leaf
    group = column[rows]
    allowed = group > 0
    for settled in set(column[list(beside)].tolist()):
        allowed &= group == settled
    return group, np.bincount(group, room * allowed).astype(np.int64)


def _nearest(fleet: Fleet, rows: Rows, room: Counts, pods: int, beside: Sequence[int]) -> Parts:
    leaf, rooms = _groups(fleet, Topology.BEST_EFFORT, rows, room, ())
    spines = np.zeros(len(rooms), np.int64)
    spines[leaf] = fleet.spine[rows]
    leaves = [LeafRoom(int(rooms[code]), int(spines[code]), code) for code in np.flatnonzero(rooms).tolist()]
    in_use = set(fleet.leaf[list(beside)].tolist())
    chosen = [leaf for leaf in leaves if leaf.code in in_use]
    others = [leaf for leaf in leaves if leaf.code not in in_use]
    if (rest := min(pods, int(rooms.sum())) - sum(leaf.room for leaf in chosen)) > 0:
        chosen += fewest_leaves(others, rest, set(fleet.spine[list(beside)].tolist()))
    parts = []
    for choice in chosen:
        if pods:
            parts.append((rows[leaf == choice.code], min(pods, choice.room)))
            pods -= parts[-1][1]
    return [*parts, (rows[leaf == 0], pods)] if pods else parts  # nodes with no known leaf come last


def _no_node(refused: np.ndarray) -> str:
    firsts, counts = np.unique(refused & -refused, return_counts=True)
    causes = [
        f"{reason(int(first))} ({counted(int(count), 'node')})" for first, count in zip(firsts, counts, strict=True)
    ]
    return f"no node fits: {'; '.join(causes) or 'there are none'}"


def _no_group(fleet: Fleet, topology: Topology, rows: Rows, room: Counts, pods: int, beside: Sequence[int]) -> str:
    if topology in (Topology.NONE, Topology.BEST_EFFORT):
        return f"there is room for only {room.sum():,} of {counted(pods, 'pod')}"
    kind, names = ("NVLink domain", fleet.domains) if topology is Topology.SINGLE_DOMAIN else ("leaf", fleet.leaves)
    _, rooms = _groups(fleet, topology, rows, room, beside)
    settled = set((fleet.domain if topology is Topology.SINGLE_DOMAIN else fleet.leaf)[list(beside)].tolist())
    if len(settled) > 1 or 0 in settled:
        return f"{topology}: the gang's placed pods are not in one known {kind}; delete them to start again"
    if beside:
        return f"{topology}: the {kind} of the gang's placed pods has room for {rooms.max():,} of the {pods:,} left"
    if not rooms.any():
        return f"{topology}: no node with room has a known {kind}"
    roomiest = printable(names.names[rooms.argmax()], 100)
    return f"{topology}: no {kind} has room for {counted(pods, 'pod')}; {roomiest} has the most, for {rooms.max():,}"
