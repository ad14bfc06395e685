"""The cluster as last heard of, plus the scorer's own picks that have not been seen bound yet."""

import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from ...cluster.kubernetes.leases import Beat
from ...model.findings import Verdict
from ..scoring.fleet import Fleet
from ..scoring.values import Demand, NodeInfo, PodHold, Policy, Seats
from .dra import Dra
from .hearing import FORGOTTEN_AFTER, Hearing
from .pods import Pod

PICK_LIFE = 15.0  # a binding takes milliseconds, so a pick this old was not followed
MOST_PICKS = 20_000
_STARTING = 600.0  # a gang whose members have run for longer lacks those that finished, not those to come


class Tracker:
    """Whoever uses it, or its fleet, holds `lock`."""

    def __init__(
        self, fleet: Fleet, policy: Policy = Policy.HYBRID, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.fleet = fleet
        self.policy = policy
        self.clock = clock
        self.lock = threading.Lock()
        self.dra = Dra()
        self.pods: dict[str, Pod] = {}  # bound or picked
        self.picks: dict[str, float] = {}  # until when, the oldest first
        self.members: dict[str, set[str]] = {}  # by gang
        self.arrivals: OrderedDict[str, tuple[Pod, float]] = OrderedDict()  # each gang's last member bound, and when
        self.owners: dict[str, str] = {}  # by namespace
        self.any_pool: set[str] = set()  # the namespaces that the admission policies let in everywhere
        self.leases: dict[str, str] = {}  # the node of each heartbeat
        self._nodes: dict[str, NodeInfo] = {}  # as their Node objects have them
        self._hearing = Hearing(fleet.clock)
        self._next_to_forget = float("inf")
        self._claimants: dict[str, set[str]] = {}  # the pods of each claim
        self._counted: OrderedDict[str, None] = OrderedDict()  # so that a pod's retries do not skew the workload

    def demand(self, pod: Pod) -> Demand:
        owners = pod.namespace, self.owners.get(pod.namespace, "")
        return replace(self._claiming(pod)[0], owners=owners, any_pool=pod.namespace in self.any_pool)

    def put_node(self, node: NodeInfo) -> None:
        self._nodes[node.name] = node
        self._hearing.put_label(node.name, node.health)
        self.refresh([node.name])

    def drop_node(self, name: str) -> None:
        self._nodes.pop(name, None)
        self._hearing.drop_label(name)
        self.fleet.drop(name)

    def put_beat(self, lease: str, beat: Beat, age: float = 0) -> None:
        if self.leases.get(lease, beat.node) != beat.node:
            self.drop_beat(lease)
        self.leases[lease] = beat.node
        self._hearing.put_beat(beat, age)
        self.refresh([beat.node])

    def drop_beat(self, lease: str) -> None:
        if (name := self.leases.pop(lease, None)) is not None:
            self._hearing.drop_beat(name)
            self.refresh([name])

    def refresh(self, names: Iterable[str]) -> None:
        """Put these nodes together again from their Node, their devices and their heartbeat."""
        for node in filter(None, map(self._nodes.get, names)):
            node = self.dra.equip(node)
            if node.health is Verdict.UNKNOWN and not node.gpus and not node.mig:
                node = replace(node, health=None)  # what smid says of a host with no accelerator
            self.fleet.put(node := self._hearing.believed(node))
            if node.heard is not None and (node.health or node.vitals):
                self._next_to_forget = min(self._next_to_forget, node.heard + FORGOTTEN_AFTER)

    def recount(self, claim: str | None = None) -> None:
        """Count the pods of this claim again, or those of every claim."""
        keys = set().union(*self._claimants.values()) if claim is None else self._claimants.get(claim, ())
        for key in keys:
            self._seat(self.pods[key], self.fleet.holds[key].node, ())

    def put_pod(self, pod: Pod) -> None:
        """A pod that is bound."""
        new = pod.key not in self.pods or pod.key in self.picks
        if new or pod != self.pods[pod.key]:
            self._hold(pod, pod.node, ())
        if new and pod.gang and (pod.started is None or self.fleet.clock() - pod.started < _STARTING):
            self.arrivals.pop(pod.gang, None)
            self.arrivals[pod.gang] = pod, self.clock()
            if len(self.arrivals) > MOST_PICKS:
                self.arrivals.popitem(last=False)

    def pick(self, pod: Pod, node: str, seats: Seats = ()) -> None:
        if pod.key not in self.pods or pod.key in self.picks:
            self._hold(pod, node, seats)
            self.picks[pod.key] = self.clock() + PICK_LIFE

    def unpick(self, key: str) -> None:
        if key in self.picks:
            self.drop_pod(key)

    def drop_pod(self, key: str) -> None:
        self.picks.pop(key, None)
        self.fleet.release(key)
        if pod := self.pods.pop(key, None):
            _remove(self.members, pod.gang, key)
            for claim in pod.claims:
                _remove(self._claimants, claim, key)

    @contextmanager
    def without(self, keys: Iterable[str]) -> Iterator[None]:
        """The fleet as it would be once these pods were preempted."""
        fleet, fresh = self.fleet, self.fleet.fresh.copy()
        gone = {key: hold for key in keys if (hold := fleet.release(key))}
        try:
            yield
        finally:
            for key, hold in gone.items():
                fleet.hold(key, hold)
            fleet.fresh = fresh

    def expire(self) -> None:
        now = self.clock()
        while self.picks and (self.picks[key := next(iter(self.picks))] < now or len(self.picks) > MOST_PICKS):
            self.drop_pod(key)
        if self._next_to_forget <= (wall := self.fleet.clock()):
            nodes = (self.fleet.nodes[row] for row in self.fleet.rows.values())
            due = {
                it.name: it.heard + FORGOTTEN_AFTER for it in nodes if it.heard is not None and (it.health or it.vitals)
            }
            self._next_to_forget = min((at for at in due.values() if at > wall), default=float("inf"))
            self.refresh([name for name, at in due.items() if at <= wall])

    def _claiming(self, pod: Pod) -> tuple[Demand, tuple[str, ...]]:
        """Its demand with that of its claims, and the devices that they were given."""
        if not pod.claims:
            return pod.demand, ()
        claimed = self.dra.claimed(pod.key, pod.claims)
        mig = dict(Counter(pod.demand.mig) + Counter(claimed.mig))
        return replace(pod.demand, gpus=pod.demand.gpus + claimed.gpus, mig=mig), claimed.devices

    def _hold(self, pod: Pod, node: str, seats: Seats) -> None:
        demand = self._claiming(pod)[0]
        if demand.gpus and pod.key not in self.pods and pod.key not in self._counted:
            self.fleet.workload.see(demand)
            self._counted[pod.key] = None
            if len(self._counted) > MOST_PICKS:
                self._counted.popitem(last=False)
        self.drop_pod(pod.key)
        self.pods[pod.key] = pod
        self._seat(pod, node, seats)
        if pod.gang and not pod.leaving:
            self.members.setdefault(pod.gang, set()).add(pod.key)
        for claim in pod.claims:
            self._claimants.setdefault(claim, set()).add(pod.key)

    def _seat(self, pod: Pod, node: str, seats: Seats) -> None:
        demand, devices = self._claiming(pod)
        holder = f"pod {pod.namespace}/{pod.name}" if demand.gpus else ""
        self.fleet.hold(pod.key, PodHold(node, demand, seats, holder, pod.granted, pod.chips, devices))


def _remove(index: dict[str, set[str]], name: str, key: str) -> None:
    if name in index:
        index[name].discard(key)
        if not index[name]:
            del index[name]
