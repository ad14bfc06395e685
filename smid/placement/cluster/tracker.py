"""The cluster as last heard of, plus the scorer's own picks that have not been seen bound yet."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from ...cluster.kubernetes.leases import Beat
from ...model.findings import Verdict
from ..scoring.fleet import Fleet
from ..scoring.values import Demand, NodeInfo, PodHold, Policy, Seats
from .pods import Pod

PICK_LIFE = 15.0  # a binding takes milliseconds, so a pick this old was not followed
MOST_PICKS = 20_000


class Tracker:
    """Whoever uses it, or its fleet, holds `lock`."""

    def __init__(
        self, fleet: Fleet, policy: Policy = Policy.HYBRID, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.fleet = fleet
        self.policy = policy
        self.clock = clock
        self.lock = threading.Lock()
        self.pods: dict[str, Pod] = {}  # bound or picked
        self.picks: dict[str, float] = {}  # until when, the oldest first
        self.members: dict[str, set[str]] = {}  # by gang
        self.owners: dict[str, str] = {}  # by namespace
        self.leases: dict[str, str] = {}  # the node of each heartbeat
        self._beats: dict[str, Beat] = {}
        self._counted: OrderedDict[str, None] = OrderedDict()  # so that a pod's retries do not skew the workload

    def demand(self, pod: Pod) -> Demand:
        return replace(pod.demand, owners=(pod.namespace, self.owners.get(pod.namespace, "")))

    def put_node(self, node: NodeInfo) -> None:
        beat, row = self._beats.get(node.name), self.fleet.rows.get(node.name)
        recovered = row is not None and self.fleet.nodes[row].health is Verdict.FAULTY is not node.health
        if recovered and beat and beat.vitals:  # the label is newer than the GPUs' verdicts
            gpus = tuple(replace(gpu, verdict=Verdict.HEALTHY) for gpu in beat.vitals.gpus)
            beat = self._beats[node.name] = beat._replace(vitals=replace(beat.vitals, gpus=gpus))
        self.fleet.put(replace(node, heard=beat.heard if beat else None, vitals=beat.vitals if beat else None))

    def put_beat(self, lease: str, beat: Beat) -> None:
        if self.leases.get(lease, beat.node) != beat.node:
            self.drop_beat(lease)
        self.leases[lease], self._beats[beat.node] = beat.node, beat
        self._refresh(beat.node)

    def drop_beat(self, lease: str) -> None:
        if (name := self.leases.pop(lease, None)) is not None:
            self._beats.pop(name, None)
            self._refresh(name)

    def put_pod(self, pod: Pod) -> None:
        """A pod that is bound."""
        if pod != self.pods.get(pod.key) or pod.key in self.picks:
            self._hold(pod, pod.node, ())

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
        if (pod := self.pods.pop(key, None)) and pod.gang in self.members:
            self.members[pod.gang].discard(key)
            if not self.members[pod.gang]:
                del self.members[pod.gang]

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

    def _hold(self, pod: Pod, node: str, seats: Seats) -> None:
        if pod.key not in self.pods and pod.key not in self._counted:
            self.fleet.workload.see(pod.demand)
            self._counted[pod.key] = None
            if len(self._counted) > MOST_PICKS:
                self._counted.popitem(last=False)
        self.drop_pod(pod.key)
        self.pods[pod.key] = pod
        self.fleet.hold(
            pod.key, PodHold(node, pod.demand, seats, f"pod {pod.namespace}/{pod.name}", pod.granted, pod.chips)
        )
        if pod.gang and not pod.leaving:
            self.members.setdefault(pod.gang, set()).add(pod.key)

    def _refresh(self, name: str) -> None:
        if (row := self.fleet.rows.get(name)) is not None:
            self.put_node(self.fleet.nodes[row])
