"""Gangs under a scheduler, which shows one pod at a time: the first pod plans for all, and each then takes a place.

Nothing is stored. The members that are bound say where the gang is, so a plan can always be made again.
"""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from ..cluster.pods import Pod
from ..cluster.rules import Spacing, allowed_rows, company, evenly, layout
from ..cluster.tracker import Tracker
from ..scoring.fit import LASTING, Refusal, refusals
from ..scoring.fleet import Rows
from ..scoring.gangs import NoRoom, place
from ..scoring.values import Demand, Topology

PLAN_LIFE = 60.0  # since its last member came
CLEARING_LIFE = 300.0  # victims have a grace period
MOST_PLANS = 1000
# The scheduler has judged these itself, with the pod's tolerations and selectors.
WAIVED = Refusal.CLOSED | Refusal.MODEL


@dataclass
class GangPlan:
    shape: tuple[Demand, Topology]
    until: float
    offered: Rows  # by the scheduler, when the plan was made
    rank: int  # the members' priority
    places: dict[Hashable, int] = field(default_factory=dict)  # the open ones, and their node's standing then


@dataclass
class Clearing:
    """The nodes on which a gang is preempting.

    The scheduler keeps each for one member and offers it to no other, so no member is ever offered them all.
    """

    nodes: set[str]
    victims: set[str]
    until: float


class Plans:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._fleet = tracker.fleet
        self.open: dict[str, GangPlan] = {}  # the oldest first
        self._clearings: dict[str, Clearing] = {}

    def steer(self, pod: Pod, offered: Rows) -> str:
        """Picks the member's node, or raises `NoRoom`."""
        tracker, demand, offered = self._tracker, self._tracker.demand(pod), np.unique(offered)
        usable = np.zeros(len(self._fleet.present), bool)
        usable[offered] = (refusals(self._fleet, demand, offered) & LASTING.value) == 0
        if pod.key in tracker.pods and (row := self._row(pod.key)) is not None and usable[row]:
            return self._fleet.holds[pod.key].node
        tracker.unpick(pod.key)
        plan = self.open.get(pod.gang)
        if not plan or plan.shape != (demand, pod.topology) or not self._holds_good(plan, pod, usable):
            plan = self._plan(pod, offered, tracker.clock())
        mine = (key for key in plan.places if usable[self._fleet.rows[self._fleet.holds[key].node]])
        if (key := next(mine, None)) is None:
            self.forget(pod.gang)
            raise NoRoom("the gang's nodes are still being cleared for it")
        hold = self._fleet.holds[key]
        del plan.places[key], self.open[pod.gang]
        self._fleet.release(key)
        tracker.pick(pod, hold.node, hold.seats)
        if plan.places:
            plan.until = tracker.clock() + PLAN_LIFE
            self.open[pod.gang] = plan
        return hold.node

    def recover(self) -> None:
        """Keep places for the gangs that began without this scorer: before its restart, or under another replica."""
        tracker = self._tracker
        while tracker.arrivals:
            gang, (member, at) = tracker.arrivals.popitem(last=False)
            missing, plan = member.gang_size - len(tracker.members.get(gang, ())), self.open.get(gang)
            if missing <= 0:
                self.forget(gang)
            elif (
                gang in tracker.members
                and at + PLAN_LIFE > tracker.clock()
                and not (plan and len(plan.places) == missing)
            ):
                with suppress(NoRoom):
                    self._plan(member, plan.offered if plan else allowed_rows(self._fleet, member.rules), at)

    def place_rest(self, pod: Pod, offered: Rows) -> list[Hashable]:
        """Holds a place for each member that has none, beside the others, and returns the holds' keys."""
        beside = [row for key in self._tracker.members.get(pod.gang, ()) if (row := self._row(key)) is not None]
        keys: list[Hashable] = [(pod.gang, number) for number in range(self._missing(pod))]
        if clearing := self._clearings.get(pod.gang):
            cleared = self._fleet.find(sorted(clearing.nodes))
            with self._tracker.without(clearing.victims), suppress(NoRoom):
                return self._place(pod, keys, cleared[cleared >= 0], beside)
        return self._place(pod, keys, offered[self._fleet.present[offered]], beside)

    def clear_for(self, gang: str, nodes: set[str], victims: list[str]) -> None:
        """Note that the gang may preempt these pods on these nodes."""
        earlier = self._clearings.pop(gang, None)
        known = earlier.victims if earlier else set()
        self._clearings[gang] = Clearing(nodes, known | set(victims), self._tracker.clock() + CLEARING_LIFE)

    def reserved_rows(self, pod: Pod) -> Rows:
        """Where places are kept from this pod. One that outranks a gang by the cluster's own classes may take them."""
        plans = (it for gang, it in self.open.items() if gang != pod.gang and (pod.classed or pod.rank <= it.rank))
        return self._fleet.find([self._fleet.holds[key].node for plan in plans for key in plan.places])

    def forget(self, gang: str) -> None:
        if plan := self.open.pop(gang, None):
            for key in plan.places:
                self._fleet.release(key)

    def expire(self) -> None:
        now = self._tracker.clock()
        for gang, plan in list(self.open.items()):
            abandoned = plan.places and gang not in self._tracker.members
            if abandoned or plan.until < now or len(self.open) > MOST_PLANS:
                self.forget(gang)
        for gang, clearing in list(self._clearings.items()):
            if clearing.until < now or len(self._clearings) > MOST_PLANS:
                del self._clearings[gang]

    def _plan(self, pod: Pod, offered: Rows, now: float) -> GangPlan:
        self.forget(pod.gang)
        plan = GangPlan((self._tracker.demand(pod), pod.topology), now + PLAN_LIFE, offered, pod.rank)
        self.open[pod.gang] = plan
        keys = self.place_rest(pod, offered)
        rows = self._fleet.find([self._fleet.holds[key].node for key in keys])
        plan.places = dict(zip(keys, self._fleet.standing(rows).tolist(), strict=True))
        return plan

    def _place(self, pod: Pod, keys: list[Hashable], rows: Rows, beside: list[int]) -> list[Hashable]:
        """As far apart as the members must be and, where sound nodes allow it, as they would like to be."""
        fleet, demand, rules = self._fleet, self._tracker.demand(pod), pod.rules
        claimed, each_node = self._tracker.dra.claimed(pod.key, pod.claims), (Spacing(None),)
        must = (*rules.apart, *evenly(fleet, rules, pod.gang_size), *each_node * claimed.whole_node)
        safe = must + each_node * claimed.uncounted  # the scheduler vouches for only one member to each node
        liking = company(fleet, rules, pod.namespace, self._outside(pod.gang)) if rules.minds_pods else None

        def tries() -> Iterator[tuple[Rows, tuple[Spacing, ...]]]:
            if rules.rather_apart:
                for level in np.unique(standing := fleet.standing(rows)):
                    yield rows[standing <= level], safe + rules.rather_apart
                    yield rows[standing <= level], safe
            elif claimed.uncounted:
                yield rows, safe
            if rules.even and beside:
                yield rows, must

        for among, spacings in tries():
            with suppress(NoRoom):
                place(fleet, demand, keys, pod.topology, among, beside, WAIVED, layout(fleet, rules, spacings, liking))
                return keys
        if rules.even and beside:
            keys = keys[:1]  # only the nodes whose turn it is are offered
        place(fleet, demand, keys, pod.topology, rows, beside, WAIVED, layout(fleet, rules, must, liking))
        return keys

    def _outside(self, gang: str) -> list[tuple[str, dict[str, str], str]]:
        pods, holds = self._tracker.pods.values(), self._fleet.holds
        return [(it.namespace, it.labels, holds[it.key].node) for it in pods if it.gang != gang and it.key in holds]

    def _missing(self, pod: Pod) -> int:
        return max(1, pod.gang_size - len(self._tracker.members.get(pod.gang, ())))

    def _row(self, key: Hashable) -> int | None:
        """None for a pod whose node has gone, or which is being counted as preempted."""
        return self._fleet.rows.get(self._fleet.holds[key].node) if key in self._fleet.holds else None

    def _holds_good(self, plan: GangPlan, pod: Pod, usable: np.ndarray) -> bool:
        rows = self._fleet.find([self._fleet.holds[key].node for key in plan.places])
        return bool(
            len(rows) == self._missing(pod)
            and (rows >= 0).all()
            and usable[rows].all()
            and (self._fleet.standing(rows) <= list(plan.places.values())).all()
            and not any(map(self._fleet.oversubscribed, set(rows.tolist())))
        )
