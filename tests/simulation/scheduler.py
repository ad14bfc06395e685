"""A fleet's scheduler and the people who use it. Each node runs smid's real marks and slots against it."""

from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from smid.cluster.base import OverBudget
from smid.cluster.kubernetes.cluster import KubernetesCluster
from smid.cluster.kubernetes.marks import ANNOTATION, TAINT
from smid.daemon.inputs import Tick
from smid.model.node import NodeView
from smid.model.repair import CORDON, GIVE_SLOT, RELEASE, TAKE_SLOT, UNCORDON, Step
from tests.simulation.api import MemoryApi

if TYPE_CHECKING:
    from tests.simulation.world import Node, World

_RETRY = 20  # a waiting daemon asks again within this many seconds


class Record:
    """What is true of one node, read from the server's objects and not by smid's code."""

    def __init__(self, api: MemoryApi, name: str) -> None:
        self.busy = True  # a job runs
        self.wanted = True  # and another comes as soon as the node can take it
        self.protected = False  # the job cannot be evicted
        self.shown = NodeView()
        self._api, self._name = api, name

    @property
    def _node(self) -> dict:
        return self._api.nodes[self._name]

    @property
    def ours(self) -> bool:
        return any(taint["key"] == TAINT for taint in self._node["spec"].get("taints", ()))

    @property
    def _cordoner(self) -> str:
        return next((entry["manager"] for entry in self._node["metadata"].get("managedFields", ())), "")

    @property
    def flagged(self) -> bool:
        return self._cordoner == "smid"

    @property
    def theirs(self) -> bool:
        return self._cordoner == "kubectl"

    @property
    def out(self) -> bool:
        return self.ours or bool(self._cordoner)

    @property
    def marked(self) -> bool:
        return ANNOTATION in self._node["metadata"].get("annotations", ())

    def _has(self, kind: str) -> bool:
        leases = self._api.leases.items()
        return any(key.startswith(kind) and lease["spec"]["holderIdentity"] == self._name for key, lease in leases)

    @property
    def cordon_slot(self) -> bool:
        return self._has("cordon")

    @property
    def repair_slot(self) -> bool:
        return self._has("repair")


class Scheduler:
    def __init__(self, world: "World") -> None:
        self.api = MemoryApi(lambda: world.time)
        self.switched_off = False
        self._world = world
        self._clusters: dict[Node, KubernetesCluster] = {}
        self._waiting: dict[Node, None] = {}

    @property
    def outage(self) -> str:
        return self.api.outage

    def register(self, node: "Node") -> Record:
        self.api.create_node(node.name)
        self._clusters[node] = KubernetesCluster(replace(self._world.settings, node_name=node.name), self.api)
        return Record(self.api, node.name)

    def view(self, node: "Node") -> NodeView:
        if self.outage:
            return replace(node.record.shown, problem=self.outage)
        cluster = self._clusters[node]
        cache = cluster._cache
        cache.problems, cache.switched_off = dict.fromkeys(cache.problems, ""), self.switched_off
        cache.keep(self.api.nodes[node.name])
        node.record.shown = cache._view()
        return node.record.shown

    def show(self, *nodes: "Node") -> None:
        for node in nodes:
            self._world.audit.changed(node)
            node.post(self.view(node))
            self.fill(node)

    def fill(self, node: "Node") -> None:
        record = node.record
        record.busy |= record.wanted and node.powered and not (record.out or self.outage)

    # People and accidents

    def set_outage(self, why: str) -> None:
        self.api.outage = why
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

    def _kubectl(self, node: "Node", **spec: object) -> None:
        if not self.outage:
            self.api.patch_node(node.name, {"spec": spec}, "kubectl")
            self.show(node)

    def cordon_by_hand(self, node: "Node") -> None:
        """A second cordon leaves no trace."""
        self._kubectl(node, unschedulable=True)

    def uncordon_by_hand(self, node: "Node") -> None:
        """Or by a rolling upgrade."""
        self._kubectl(node, unschedulable=None)

    def remove_taint(self, node: "Node") -> None:
        if not self.outage and node.record.ours:
            self._world.audit.overruled(node)
            self._kubectl(node, taints=[])

    def recreate(self, node: "Node") -> None:
        """Its marks and slots go with the old object."""
        if not self.outage:
            self.api.create_node(node.name)
            node.record.busy = node.record.protected = False
            self.show(node)
            self._wake()

    # smid's requests

    def request(self, node: "Node", step: Step) -> None:
        cluster = self._clusters[node]
        cluster._slots.counts = {"": len(self._world.nodes)}
        calls = {
            CORDON: partial(cluster.cordon, step.target.summary, step.isolation),
            UNCORDON: cluster.uncordon,
            RELEASE: cluster.release,
            TAKE_SLOT: partial(cluster.take_repair_slot, counted=step.test is None),
            GIVE_SLOT: cluster.give_repair_slot,
        }
        try:
            calls[step.name]()
        except OverBudget:
            self._waiting[node] = None
            raise
        else:
            self._world.after(3602 if step.name == TAKE_SLOT else 0, self._wake)
        finally:
            self.show(node)

    def _wake(self) -> None:
        """This stands for the many retries that could only have failed."""
        waiting, self._waiting = self._waiting, {}
        for node in waiting:
            self._world.after(_RETRY, partial(node.post, Tick()))
