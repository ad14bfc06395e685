"""The nodes and what is held on them, as columns, so that one pod is weighed against every node at once."""

import math
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ...model.findings import Verdict
from . import devices, hami
from .values import WHOLE, NodeInfo, PodHold, Pool, Rings, Standing
from .workload import WorkloadMix

Rows = NDArray[np.intp]
Costs = NDArray[np.float64]
Mask = NDArray[np.bool_]

SILENT_AFTER = 300.0  # five heartbeats
PROBATION = 7 * 86400.0  # in the week after a repair, a node fails 8 times as often (the InfiniteHBD trace)
LEMON = 2.0  # as much as two faults today
_JUDGED_FOR = 0.5  # silence and probation are not timed more finely
_MOST_GROUPINGS = 64
POOLS = {pool: code for code, pool in enumerate(Pool)}
RINGS = {rings: code for code, rings in enumerate(Rings, 1)}
_STANDINGS = {None: Standing.DOUBTFUL, Verdict.HEALTHY: Standing.GOOD, Verdict.FAULTY: Standing.FAULTY}


class NameCodes:
    """Numbers for names, so that a column can hold them. No name is 0."""

    def __init__(self) -> None:
        self.codes = {"": 0}
        self.names = [""]

    def code(self, name: str) -> int:
        if name not in self.codes:
            self.codes[name] = len(self.names)
            self.names.append(name)
        return self.codes[name]


class Grouping(NamedTuple):
    """The nodes by something that many of them have in common, so that each value is judged once."""

    codes: Rows  # by row, an index into `values`
    values: list[Any]  # the first is None


class Fleet:
    """Not thread-safe. A node keeps its row while it exists; what is held on it is kept by name, even before that."""

    def __init__(
        self, nodes: Iterable[NodeInfo] = (), reserve: int = 0, clock: Callable[[], float] = time.time
    ) -> None:
        self.reserve = reserve  # CPU that pods without a GPU must leave for each free GPU
        self.clock = clock
        self.workload = WorkloadMix()
        self.rows: dict[str, int] = {}
        self.nodes: list[NodeInfo] = []
        self.holds: dict[Hashable, PodHold] = {}
        self.models, self.owners, self.leaves, self.spines, self.domains = (NameCodes() for _ in range(5))
        self.supply: Counter[str] = Counter()  # GPUs by model
        self.mig: dict[str, NDArray[np.int64]] = {}  # free slices by profile
        self.others: dict[str, NDArray[np.int64]] = {}  # what is free, by resource
        self.watched = self.faulty = self.measured = self.pooled = self.ringed = 0  # numbers of nodes
        self.total_load = 0
        self.generation = 0  # grows when a node comes or goes
        self.changes = 0  # grows with that, and when anything on a node changes
        self.needed: tuple[Hashable, Costs] = None, np.zeros(0)  # kept by `large.need`
        self._on: dict[str, dict[Hashable, None]] = {}
        self._left: list[list[int]] = []  # of each GPU; negative where it is oversubscribed
        self._spare_rows: list[int] = []
        self._groupings: dict[str | None, Grouping] = {}

        def column(kind: type = np.int64, *width: int) -> NDArray[Any]:
            return np.zeros((0, *width), kind)

        self.names = column(object)
        self.present, self.closed, self.impaired = column(bool), column(bool), column(bool)
        self.model, self.owner, self.leaf, self.spine, self.domain = (column() for _ in range(5))
        self.pool, self.rings, self.verdict = column(np.int8), column(np.int8), column(np.int8)
        self.cpu_total, self.memory_total, self.gpu_total = column(), column(), column()
        self.cpu, self.memory, self.gpu = column(), column(), column()  # what is free
        self.room = column(np.int16, 1)  # of each GPU
        self.unit = column()  # what asking for one GPU gives: less than a whole one under time-slicing
        self.units, self.roomiest, self.gpu_mib, self.faults = column(), column(), column(), column()
        self.lemon, self.slow = column(np.float64), column(bool)
        self.hami = column(np.int64, 0, 2, 3)  # see `hami.Ledgers`; it has no width until a node has HAMi
        self.free_chips = column()  # a bit for each, where there are rings
        self.linked, self.same_numa, self.near_nic, self.load = (column(np.int16) for _ in range(4))
        self.fresh = column(np.float64)  # the part of the node that was handed out since its vitals
        self.silent_at, self.trusted_at = column(np.float64), column(np.float64)
        self._standing: NDArray[np.int8] = column(np.int8)
        self._judged_at = -math.inf
        for node in nodes:
            self.put(node)

    @property
    def in_doubt(self) -> bool:
        """When so many read faulty, a bad rule is likelier than bad hardware."""
        return 3 * self.faulty > self.watched

    def all_rows(self) -> Rows:
        return np.flatnonzero(self.present)

    def find(self, names: Sequence[str]) -> Rows:
        """-1 for a name that is not known."""
        return np.fromiter(map(self.rows.get, names, repeat(-1)), np.intp, len(names))

    def standing(self, rows: Rows) -> NDArray[np.int8]:
        now = self.clock()
        if not self._judged_at <= now < self._judged_at + _JUDGED_FOR:
            self._judged_at = now
            self._standing = np.maximum(self.verdict, (self.silent_at < now) | (self.trusted_at > now))
        return self._standing.take(rows)

    def by_label(self, key: str) -> Grouping:
        return self._grouping(key, lambda node: node.labels.get(key))

    def by_taints(self) -> Grouping:
        return self._grouping(None, lambda node: node.taints or None)

    def held_on(self, name: str) -> list[Hashable]:
        return list(self._on.get(name, ()))

    def put(self, node: NodeInfo) -> None:
        row = self.rows.get(node.name)
        if row is None:
            row = self.rows[node.name] = self._spare_rows.pop() if self._spare_rows else self._new_row(node)
            self.fresh[row] = 0
            self.generation += 1
            self._groupings.clear()
        elif node == self.nodes[row]:
            return
        else:
            self._count(self.nodes[row], -1)
            self.fresh[row] *= node.heard == self.nodes[row].heard
            if (node.labels, node.taints) != (self.nodes[row].labels, self.nodes[row].taints):
                self._groupings.clear()
        self.nodes[row] = node
        self._count(node, 1)
        self._describe(row, node)
        # Pods whose GPUs are known sit down first. The others' are a guess, since the kubelet chose them.
        known = {key: devices.reported(node, self.holds[key]) for key in self.held_on(node.name)}
        for key in sorted(known, key=lambda key: not (known[key] or self.holds[key].granted)):
            self._seat(row, key, replace(self.holds[key], seats=known[key], uses=()))
        self._sum_up(row)

    def drop(self, name: str) -> None:
        if (row := self.rows.pop(name, None)) is not None:
            self._count(self.nodes[row], -1)
            self.total_load -= int(self.load[row])
            self.present[row], self.load[row] = False, 0
            self._spare_rows.append(row)
            self.changes += 1
            self.generation += 1

    def hold(self, key: Hashable, hold: PodHold) -> PodHold:
        """Takes what the pod needs, whether or not it fits, and returns the hold with its seats."""
        self.release(key)
        self._on.setdefault(hold.node, {})[key] = None
        self.holds[key] = hold
        if (row := self.rows.get(hold.node)) is not None:
            self._seat(row, key, replace(hold, seats=hold.seats or devices.reported(self.nodes[row], hold)))
            self.fresh[row] += self._part(row, self.holds[key])
            self._sum_up(row)
        return self.holds[key]

    def release(self, key: Hashable) -> PodHold | None:
        if (hold := self.holds.pop(key, None)) is None:
            return None
        del self._on[hold.node][key]
        if not self._on[hold.node]:
            del self._on[hold.node]
        if (row := self.rows.get(hold.node)) is not None:
            self._add(row, hold, 1)
            self.fresh[row] = max(0.0, self.fresh[row] - self._part(row, hold))
            self._sum_up(row)
        return hold

    def oversubscribed(self, row: int) -> bool:
        short = min(self.cpu[row], self.memory[row], *self._left[row], *(free[row] for free in self.mig.values()))
        return bool(short < 0)

    def _grouping(self, name: str | None, value_of: Callable[[NodeInfo], Hashable]) -> Grouping:
        if name not in self._groupings:
            if len(self._groupings) >= _MOST_GROUPINGS:
                self._groupings.clear()
            known: dict[Hashable, int] = {None: 0}
            codes = [known.setdefault(value_of(node), len(known)) for node in self.nodes]
            self._groupings[name] = Grouping(np.array(codes, np.intp), list(known))
        return self._groupings[name]

    def _part(self, row: int, hold: PodHold) -> float:
        gpu = sum(amount for _, amount in hold.seats) / max(self.gpu_total[row], WHOLE)
        return float(max(gpu, hold.demand.cpu_milli / max(self.cpu_total[row], 1)))

    def _seat(self, row: int, key: Hashable, hold: PodHold) -> None:
        node = self.nodes[row]
        if not hold.seats and hold.demand.gpus:
            hold = replace(hold, seats=devices.choose(node, self._left[row], hold.demand))
        if node.hami and hold.seats and not hold.uses:
            uses = hami.uses(node, self.hami[row], hold)
            hold = replace(hold, uses=uses, seats=hami.seats(node, uses))
        self.holds[key] = hold
        self._add(row, hold, -1)

    def _add(self, row: int, hold: PodHold, sign: int) -> None:
        self.cpu[row] += sign * hold.demand.cpu_milli
        self.memory[row] += sign * hold.demand.memory_mib
        for at, amount in hold.seats:
            self._left[row][at] += sign * amount
        for at, mib, cores in hold.uses:
            self.hami[row, at, hami.FREE] += (sign * mib, sign * cores, sign)
        for profile, count in hold.demand.mig.items():
            if profile in self.nodes[row].mig:
                self.mig[profile][row] += sign * count
        for name, count in hold.demand.others.items():
            if name in self.nodes[row].others:
                self.others[name][row] += sign * count

    def _count(self, node: NodeInfo, sign: int) -> None:
        self.supply[node.model] += sign * node.gpus
        self.watched += sign * bool(node.gpus or node.mig or node.health)
        self.faulty += sign * (node.health is Verdict.FAULTY)
        self.measured += sign * (node.vitals is not None)
        self.pooled += sign * (node.pool is not Pool.PUBLIC)
        self.ringed += sign * (node.rings is not None)

    def _new_row(self, node: NodeInfo) -> int:
        row = len(self.nodes)
        self.nodes.append(node)
        self._left.append([])
        if row == len(self.present):
            for table in (vars(self), self.mig, self.others):
                for name, column in table.items():
                    if isinstance(column, np.ndarray):
                        table[name] = np.concatenate(
                            [column, np.zeros((row // 2 + 8, *column.shape[1:]), column.dtype)]
                        )
        return row

    def _describe(self, row: int, node: NodeInfo) -> None:
        """The node as if it were empty."""
        if node.gpus > self.room.shape[1]:
            self.room = np.pad(self.room, ((0, 0), (0, node.gpus - self.room.shape[1])))
        out, vitals = devices.unusable(node), node.vitals
        self.names[row], self.present[row], self.closed[row] = node.name, True, node.closed
        self.model[row], self.owner[row] = self.models.code(node.model), self.owners.code(node.owner)
        self.leaf[row], self.spine[row] = self.leaves.code(node.leaf), self.spines.code(node.spine)
        self.domain[row] = self.domains.code(node.domain)
        self.pool[row], self.rings[row] = POOLS[node.pool], RINGS[node.rings] if node.rings else 0
        self.cpu[row] = self.cpu_total[row] = node.cpu_milli
        self.memory[row] = self.memory_total[row] = node.memory_mib
        self.unit[row], self.gpu_mib[row] = WHOLE // node.replicas, node.gpu_mib
        self._left[row] = [0 if at in out else WHOLE // node.replicas * node.replicas for at in range(node.gpus)]
        self.gpu_total[row], self.room[row] = sum(self._left[row]), 0
        if (more := len(node.hami) - self.hami.shape[1]) > 0:
            self.hami = np.pad(self.hami, ((0, 0), (0, more), (0, 0), (0, 0)))
        self.hami[row] = 0
        for at, gpu in enumerate(node.hami):
            self.hami[row, at] = (0, 0, 0) if at in out else gpu, gpu
        for table, counts in ((self.mig, node.mig), (self.others, node.others)):
            for name in counts.keys() - table.keys():
                table[name] = np.zeros(len(self.present), np.int64)
            for name, free in table.items():
                free[row] = counts.get(name, 0)

        self.impaired[row] = bool(vitals and any(gpu.verdict is Verdict.FAULTY for gpu in vitals.gpus))
        self.silent_at[row] = math.inf if node.heard is None else node.heard + SILENT_AFTER
        self.trusted_at[row] = vitals.last_fault + PROBATION if vitals and vitals.last_fault is not None else -math.inf
        self.faults[row] = devices.percent(vitals.faults) if vitals else 0
        self.lemon[row] = min(vitals.lemon, 100) if vitals and vitals.lemon > 0 else 0

    def _sum_up(self, row: int) -> None:
        self.changes += 1
        node, unit = self.nodes[row], int(self.unit[row])
        if node.hami:
            self._left[row] = hami.left(node, self.hami[row])
        room = [max(left, 0) for left in self._left[row]]
        self.room[row, : node.gpus] = room
        self.gpu[row], self.roomiest[row] = sum(room), max(room, default=0)
        self.units[row] = sum(left // unit for left in room)
        self.free_chips[row] = sum(1 << at for at, left in enumerate(room) if left == WHOLE) if node.rings else 0
        # A GPU that is handed out is meant to be busy. Only those that should be idle tell of trouble.
        gpus = devices.described(node)
        idle = [gpu for gpu, left in zip(gpus, room, strict=False) if left == unit * node.replicas]
        self.linked[row], self.same_numa[row], self.near_nic[row] = devices.nearness(idle) if idle else (0, 0, 0)
        load = sum(map(devices.strain, idle)) // len(idle) if idle else 0
        if vitals := node.vitals:
            load += 200 * any(gpu.throttled for gpu in vitals.gpus)
            load += 5 * devices.percent(vitals.io_pressure) + 3 * devices.percent(vitals.cpu_pressure)
        self.total_load += load - int(self.load[row])
        self.load[row] = load
        # The kubelet may give a pod any free GPU, and the slowest sets the pace of its whole job.
        self.slow[row] = any(gpu.slow and left for gpu, left in zip(gpus, room, strict=False))
        plain = node.health is None and not node.gpus and not node.mig  # smid has no business there
        self.verdict[row] = max(
            Standing.GOOD if plain else _STANDINGS.get(node.health, Standing.POOR),
            Standing.POOR if self.impaired[row] or self.slow[row] else Standing.GOOD,
            Standing.DOUBTFUL if self.lemon[row] >= LEMON else Standing.GOOD,
        )
        doubtful = self.silent_at[row] < self._judged_at or self.trusted_at[row] > self._judged_at
        self._standing[row] = max(self.verdict[row], doubtful)
