"""A Slurm node: a cordon is a drain whose reason starts `smid:`, and slots are marks in the nodes' comments.

Slurm has no compare-and-set. A node first says that it wants a slot, then reads every node, and goes on only if
there is room even with all who want one counted as holders. Of any that race, the last to speak sees all the others,
so no limit is passed. The first by name keep waiting and the rest step back, so that some get through.
"""

import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import msgspec

from ...model.node import NodeView
from ...model.reading import UNSUPPORTED, Reading
from ...model.repair import Isolation
from ...model.settings import Settings, SlurmSettings
from ...model.snapshot import NodeReport
from ..base import ClusterError, OverBudget, Workload
from .scontrol import PREFIX, Control, Marks, Node

_CLAIM_LIFE = 900  # far longer than taking a slot can last; then a dead node's claim stops counting
_ROUNDS = 8
_ROUND = 0.25
# scontrol fetches every node to show one, so the nodes in service share this many such reads a second.
_FLEET_READS = 5

# How many slots are free, given every node; and what to say when none is.
Room = Callable[[list[Node]], tuple[int, str]]


class SlurmCluster:
    clients = None

    def __init__(self, settings: Settings, interval: float = 10) -> None:
        self._control = Control((settings.slurm or SlurmSettings()).scontrol, settings.node_name)
        self._budget = settings.budget
        self._interval = interval
        self._lock = threading.Lock()  # from a read until its view is posted, so that no older view follows a write
        self._view = NodeView(uid=settings.node_name)
        self._post: Callable[[NodeView], None] = lambda view: None
        self._read_due = 0.0

    def watch(self, post: Callable[[NodeView], None], stop: threading.Event) -> None:
        with self._lock:
            self._follow(self._poll)
            self._post = post
            post(self._view)
        while not stop.wait(self._interval * random.uniform(0.75, 1.25)):
            with self._lock:
                self._follow(self._poll)

    def refresh(self) -> None:
        with self._lock:
            self._follow(self._read)

    def report(self) -> Reading[NodeReport]:
        return UNSUPPORTED

    def cordon(self, why: str, isolation: Isolation) -> None:
        with self._changing() as node:
            if not (node.ours or node.theirs or isolation.held or isolation.amends):
                node = self._claim("cordon", partial(self._cordon_room, suspected=isolation.suspected))
            marks = replace(node.marks, wants="")
            if node.theirs or (isolation.amends and not node.ours):
                self._control.update(node, marks)
                return
            drain = () if node.ours else ("State=DRAIN", f"Reason={PREFIX} {_safe(why)}")
            self._control.update(node, replace(marks, drained=True, held=isolation.held, waiting=False), *drain)

    def uncordon(self) -> None:
        """A drain names its owner, so smid needs no second mark for people."""

    def release(self) -> None:
        with self._changing() as node:
            if node.ours and "INVALID_REG" in node.state:
                # Slurm would take the comment and refuse the state, and so leave a drain that is nobody's.
                self._control.update(node, Marks(drained=True, repairs=node.marks.repairs))
                raise ClusterError(f"restart slurmd, whose last report Slurm refused: {_safe(node.reason)}")
            # RESUME would also call off an administrator's `scontrol reboot`.
            state = "UNDRAIN" if node.state & {"REBOOT_REQUESTED", "REBOOT_ISSUED"} else "RESUME"
            self._control.update(node, Marks(repairs=node.marks.repairs), *[f"State={state}"] * node.ours)

    def take_repair_slot(self, counted: bool = True) -> None:
        with self._changing() as node:
            if not node.marks.repairing:
                node = self._claim("repair", self._repair_room)
                repairs = (*node.marks.repairs, int(time.time())) if counted else node.marks.repairs
                self._control.update(node, replace(node.marks, wants="", repairing=True, repairs=repairs))

    def give_repair_slot(self) -> None:
        with self._changing() as node:
            self._control.update(node, replace(node.marks, wants="", repairing=False))

    def workloads(self) -> list[Workload]:
        return self._control.jobs()

    def evict(self, work: list[Workload], why: str) -> list[Workload]:
        return work

    def set_labels(self, labels: dict[str, str]) -> None:
        """Slurm has no labels."""

    def _cordon_room(self, nodes: list[Node], suspected: bool) -> tuple[int, str]:
        limit = self._budget.cordoned.of(len(nodes), suspected=suspected)
        taken = sum(node.ours and not node.marks.held for node in nodes)
        return limit - taken, f"the budget for cordons ({limit}) is spent"

    def _repair_room(self, nodes: list[Node]) -> tuple[int, str]:
        at_once, hourly = self._budget.repairing.of(len(nodes)), self._budget.repairs_per_hour.of(len(nodes))
        return min(
            (at_once - sum(node.marks.repairing for node in nodes), f"the budget for repairs ({at_once}) is spent"),
            (hourly - sum(len(node.marks.last_hour) for node in nodes), f"this hour's repairs ({hourly}) are spent"),
        )

    def _claim(self, slot: str, room: Room) -> Node:
        """Returns the node, freshly read, once the slot is its to take. Its next write must end the claim."""
        nodes = self._control.nodes()
        node, (free, spent) = self._control.among(nodes), room(nodes)
        if free > 0:
            self._control.update(node, replace(node.marks, wants=slot, since=int(time.time())))
            for _ in range(_ROUNDS):
                nodes = self._control.nodes()
                node, (free, spent) = self._control.among(nodes), room(nodes)
                live = [each for each in nodes if each.marks.since > time.time() - _CLAIM_LIFE]
                queue = sorted(each.name for each in live if each.marks.wants == slot)
                if node.name not in queue[: max(free, 0)]:
                    break
                if len(queue) <= free:
                    return self._control.node()  # reading them all takes long enough for a person to step in
                time.sleep(_ROUND)
        self._control.update(node, replace(node.marks, wants="", waiting=node.marks.waiting or slot == "cordon"))
        raise OverBudget(spent if free <= 0 else f"other nodes are taking the last {slot} slots")

    @contextmanager
    def _changing(self) -> Iterator[Node]:
        with self._lock:
            try:
                yield self._control.node()
            except ClusterError:
                # A write that failed may still have been made. The poll tells of an outage.
                with suppress(ClusterError):
                    self._show(self._read())
                raise
            self._show(self._read())

    def _follow(self, read: Callable[[], NodeView]) -> None:
        try:
            self._show(read())
        except ClusterError as error:
            self._show(msgspec.structs.replace(self._view, problem=str(error)))

    def _poll(self) -> NodeView:
        """A node in service can be read seldom, since every change and repair reads it afresh. The switch cannot."""
        view = self._view
        if view.out_of_service or view.leftovers or view.problem:
            return self._read()
        if time.monotonic() < self._read_due:
            return msgspec.structs.replace(view, switched_off=self._control.paused())
        nodes = self._control.nodes()
        self._read_due = time.monotonic() + len(nodes) / _FLEET_READS
        return self._view_of(self._control.among(nodes))

    def _read(self) -> NodeView:
        return self._view_of(self._control.node())

    def _view_of(self, node: Node) -> NodeView:
        return NodeView(
            uid=node.name,
            ours=node.ours,
            slotless=node.ours and node.marks.held,
            theirs=node.theirs,
            leftovers=node.ours or node.marks != Marks(repairs=node.marks.repairs),
            switched_off=self._control.paused(),
        )

    def _show(self, view: NodeView) -> None:
        if view != self._view:
            self._view = view
            self._post(view)


def _safe(text: str) -> str:
    """Without what scontrol, or a script that reads its output, would take for syntax."""
    return " ".join(re.sub(r"[^A-Za-z0-9.,:;()/_+%-]", " ", text).split())[:200].rstrip()
