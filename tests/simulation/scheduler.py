"""A scheduler in memory that keeps the contract of `smid.cluster.base.Cluster`, for a whole fleet at once."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from smid.cluster.base import ClusterError, OverBudget
from smid.daemon.inputs import Tick
from smid.model.node import NodeView
from smid.model.repair import CORDON, GIVE_SLOT, HAND_OVER, RELEASE, TAKE_SLOT

if TYPE_CHECKING:
    from tests.simulation.world import Node, World

_RETRY = 20  # a waiting daemon asks again within this many seconds


@dataclass
class Record:
    """What the scheduler holds of one node."""

    uid: int = 0
    ours: bool = False
    theirs: bool = False
    marked: bool = False
    cordon_slot: bool = False
    repair_slot: bool = False
    busy: bool = True  # a job runs
    wanted: bool = True  # and another comes as soon as the node can take it
    protected: bool = False  # the job cannot be evicted
    shown: NodeView | None = None


class Scheduler:
    def __init__(self, world: "World") -> None:
        self.outage = ""
        self.switched_off = False
        self.spent: list[float] = []  # when each repair slot was taken
        self._world = world
        self._waiting: dict[Node, None] = {}

    def view(self, node: "Node") -> NodeView:
        it = node.record
        if self.outage:
            last = it.shown or NodeView()
            return NodeView(problem=self.outage, uid=last.uid, ours=last.ours, theirs=last.theirs)
        leftovers = it.marked or it.cordon_slot or it.repair_slot
        it.shown = NodeView(
            uid=f"uid-{it.uid}", ours=it.ours, theirs=it.theirs, leftovers=leftovers, switched_off=self.switched_off
        )
        return it.shown

    def show(self, *nodes: "Node") -> None:
        for node in nodes:
            self._world.audit.changed(node)
            node.post(self.view(node))
            self.fill(node)

    def fill(self, node: "Node") -> None:
        it = node.record
        it.busy |= it.wanted and node.powered and not (it.ours or it.theirs or self.outage)

    # People and accidents

    def set_outage(self, why: str) -> None:
        self.outage = why
        self._show_all()

    def set_switch(self, *, off: bool) -> None:
        if not self.outage:
            self.switched_off = off
            self._show_all()

    def _show_all(self) -> None:
        self.show(*self._world.nodes)
        for node in self._world.nodes:
            if node.decider and (node.decider.state.incidents or node.decider.state.repair.claimed):
                node.stir(10)

    def cordon_by_hand(self, node: "Node") -> None:
        """A second cordon leaves no trace."""
        if not (self.outage or node.record.ours):
            node.record.theirs = True
            self.show(node)

    def uncordon_by_hand(self, node: "Node") -> None:
        if not self.outage and (node.record.ours or node.record.theirs):
            self._world.audit.uncordoned(node)
            node.record.ours = node.record.theirs = False
            self.show(node)

    def recreate(self, node: "Node") -> None:
        """Its marks and slots go with the old object."""
        if not self.outage:
            node.record = Record(uid=node.record.uid + 1, wanted=node.record.wanted, busy=False)
            self.show(node)
            self._wake()

    # smid's requests

    def request(self, node: "Node", name: str) -> None:
        if self.outage:
            raise ClusterError(self.outage)
        it = node.record
        if name == CORDON and not (it.ours or it.theirs):
            self._take_cordon_slot(node)
            it.ours = it.marked = True
        elif name == TAKE_SLOT and not it.repair_slot:
            self._take_repair_slot(node)
        elif name in (RELEASE, HAND_OVER):
            it.theirs |= it.ours and name == HAND_OVER
            it.ours = it.marked = it.cordon_slot = False
        if name in (RELEASE, HAND_OVER, GIVE_SLOT):
            it.repair_slot = False
            self._wake()
        self.show(node)

    def _take_cordon_slot(self, node: "Node") -> None:
        nodes = self._world.nodes
        limit = self._world.settings.budget.cordoned.of(len(nodes))
        if not node.record.cordon_slot and sum(node.record.cordon_slot for node in nodes) >= limit:
            raise self._queue(node, "cordons")
        node.record.cordon_slot = True

    def _take_repair_slot(self, node: "Node") -> None:
        world, budget = self._world, self._world.settings.budget
        if sum(node.record.repair_slot for node in world.nodes) >= budget.repairing.of(len(world.nodes)):
            raise self._queue(node, "repairs")
        if sum(world.time - at < 3600 for at in self.spent) >= budget.repairs_per_hour.of(len(world.nodes)):
            raise self._queue(node, "this hour's repairs")
        node.record.repair_slot = True
        self.spent.append(world.time)
        world.after(3600, self._wake)

    def _queue(self, node: "Node", what: str) -> OverBudget:
        self._waiting[node] = None
        return OverBudget(f"the budget for {what} is spent")

    def _wake(self) -> None:
        """This stands for the many retries that could only have failed."""
        waiting, self._waiting = self._waiting, {}
        for node in waiting:
            self._world.after(_RETRY, partial(node.post, Tick()))
