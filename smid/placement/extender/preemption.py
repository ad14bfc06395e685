"""Who may be preempted for whom. The scheduler proposes victims; the scorer keeps, amends or drops each node's."""

import time
from collections.abc import Iterable

import numpy as np

from ..cluster.pods import Pod
from ..cluster.tracker import Tracker
from ..scoring.fit import LASTING, refusals
from ..scoring.gangs import NoRoom
from ..scoring.values import Pool, Priority
from .advisor import Advisor
from .plans import WAIVED

Victims = dict[str, list[str]]  # by node, the pods' UIDs

_AMENDING = 0.05  # seconds of CPU. An answer that comes too late protects nobody, and one node is enough.


def review(advisor: Advisor, pod: Pod, proposed: Victims, told: dict[str, Pod]) -> Victims:
    """`told` are the victims that came with the request, and not as UIDs."""
    if pod.critical:
        return proposed
    if pod.problem:
        return {}
    tracker, fleet, kept = advisor.tracker, advisor.tracker.fleet, {}
    tracker.unpick(pod.key)
    until = time.thread_time() + _AMENDING
    for name, keys in proposed.items():
        row = fleet.rows.get(name)
        if refused := 0 if row is None else advisor.refusal(pod, row):
            if refused & LASTING.value or time.thread_time() > until:
                continue
            with tracker.without(keys):  # it may still lack a GPU that is faulty, which the scheduler counts as free
                refused = advisor.refusal(pod, fleet.rows[name])
        allowed = [key for key in keys if _may_preempt(tracker, pod, told.get(key) or tracker.pods.get(key), row)]
        if refused or len(allowed) < len(keys):
            allowed = _amended(tracker, pod, row, allowed) if row is not None and time.thread_time() < until else []
        if allowed:
            kept[name] = allowed
    return _for_gang(advisor, pod, kept) if pod.gang and kept else kept


def _may_preempt(tracker: Tracker, pod: Pod, victim: Pod | None, row: int | None) -> bool:
    """smid's rules hold where either pod has one of its classes, and for a borrower. The rest is the scheduler's."""
    node = None if row is None else tracker.fleet.nodes[row]
    owner = node.owner if node and node.pool is not Pool.PUBLIC else ""

    def owns(it: Pod) -> bool:
        return bool(owner) and owner in tracker.demand(it).owners

    if not pod.classed and not (victim and victim.classed):
        return not owner or owns(pod) or (victim is not None and not owns(victim))
    if victim is None or (pod.demand.priority, victim.demand.priority) != (Priority.HIGH, Priority.LOW):
        return False
    return victim.namespace == pod.namespace or (owns(pod) and not owns(victim))


def _candidates(tracker: Tracker, pod: Pod, row: int) -> list[str]:
    """The lowest priority first, and then the youngest, since they lose the least work."""
    keys = [key for key in tracker.fleet.held_on(tracker.fleet.nodes[row].name) if isinstance(key, str)]
    bound = (tracker.pods[key] for key in keys if key not in tracker.picks)
    found = [it for it in bound if (pod.classed or it.rank < pod.rank) and _may_preempt(tracker, pod, it, row)]
    return [it.key for it in sorted(found, key=lambda it: (-it.rank, it.created), reverse=True)]


def _amended(tracker: Tracker, pod: Pod, row: int, allowed: list[str]) -> list[str]:
    """The scheduler named a protected pod, or too few. Others may make the room, if room is what the pod lacks."""

    def fits_without(keys: Iterable[str]) -> bool:
        with tracker.without(keys):
            return not _refusal(tracker, pod, row) & ~WAIVED.value

    others = [key for key in _candidates(tracker, pod, row) if key not in allowed]
    if not others or fits_without(allowed) or not fits_without(allowed + others):
        return []
    for key in others[::-1]:
        if fits_without(allowed + (fewer := [other for other in others if other != key])):
            others = fewer
    return allowed + others


def _for_gang(advisor: Advisor, pod: Pod, kept: Victims) -> Victims:
    """Only on nodes that the whole gang would use, and nowhere if it would still not fit."""
    tracker, fleet = advisor.tracker, advisor.tracker.fleet
    rows = fleet.find(list(kept))
    rows = rows[rows >= 0]
    plan = advisor.plans.open.get(pod.gang)
    offered = np.union1d(rows, plan.offered if plan else rows)
    if plan and plan.places:
        advisor.plans.forget(pod.gang)
    victims = [key for row in rows.tolist() for key in _candidates(tracker, pod, row)]
    # The scheduler may know a pod to be bound that is still only a pick here.
    victims += [key for keys in kept.values() for key in keys if key in fleet.holds]
    with tracker.without(victims):
        try:
            keys = advisor.plans.place_rest(pod, offered)
        except NoRoom:
            return {}
        used = {hold.node for key in keys if (hold := fleet.release(key))}
    advisor.plans.clear_for(pod.gang, used, [key for key in victims if fleet.holds[key].node in used])
    return {name: keys for name, keys in kept.items() if name in used}


def _refusal(tracker: Tracker, pod: Pod, row: int) -> int:
    return int(refusals(tracker.fleet, tracker.demand(pod), np.array([row]))[0])
