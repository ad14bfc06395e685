"""Background work for the budgets: this node's heartbeat, and the count of nodes that a share refers to."""

import logging
import math
import random
import threading
import time

from ...model.settings import Budget
from ...model.vitals import Vitals
from ...support.backoff import Backoff, jittered
from ..base import ClusterError
from .api import Object
from .budget import Slots
from .heartbeat import Heartbeat
from .leases import Leases
from .node_cache import NodeCache

log = logging.getLogger(__name__)

_FIRST_COUNT = 2.0  # then ever more rarely: a fleet that starts together is undercounted at first


class NodeCounter:
    def __init__(self, leases: Leases, slots: Slots, cache: NodeCache, budget: Budget) -> None:
        self._wanted = False
        self._heartbeat = Heartbeat(leases)
        self._wake = threading.Event()
        self._leases = leases
        self._slots = slots
        self._cache = cache
        self._shares = any(
            limit.endswith("%") for limit in (budget.cordoned, budget.repairing, budget.repairs_per_hour)
        )
        self._soonest, slowest = (60.0, 1800.0) if budget.group_label else (10.0, 300.0)
        self._identity = ("", "")
        self._next_count = 0.0
        self._counted = -math.inf
        self._interval = Backoff(_FIRST_COUNT, slowest, factor=4)
        cache.listeners.append(self.wake)

    def wake(self) -> None:
        self._wake.set()

    def recount(self) -> None:
        """A slot was refused, perhaps on an old count."""
        self._wanted = True
        self.wake()

    def set_vitals(self, vitals: Vitals) -> None:
        self._heartbeat.vitals = vitals
        if self._heartbeat.has_news:
            self.wake()

    def run(self, stop: threading.Event) -> None:
        """Sleeps until work is due. Whoever sets `stop` must call `wake`."""
        failing = False
        pause: float | None = 0
        while not stop.is_set():
            # What wakes it is often a fault, whose cordon goes first.
            if self._wake.wait(pause) and stop.wait(jittered(1)):
                return
            self._wake.clear()
            node, pause = self._cache.node, None
            if node is None or self._cache.missing or self._cache.problems["node"] != "":
                continue
            try:
                if self._tend(node):
                    failing = False
            except ClusterError as error:
                if not failing:
                    log.warning("cannot renew the heartbeat or count nodes: %s", error)
                failing = True
                stop.wait(jittered(15))
            pause = max(0, min(self._heartbeat.next_beat, self._count_due) - time.monotonic())

    @property
    def _count_due(self) -> float:
        return min(self._next_count, self._counted + self._soonest) if self._wanted else self._next_count

    def _tend(self, node: Object) -> bool:
        """Does what is due, and says whether anything was."""
        now, group = time.monotonic(), self._leases.group_of(node)
        if (identity := (node["metadata"]["uid"], group)) != self._identity:
            self._identity, self._next_count = identity, 0
            self._interval.reset()
            self._heartbeat.restart()
        beat = self._heartbeat.tend(node, now)
        if count := now >= self._count_due:
            counts = {group: self._leases.count_nodes(group)} if self._shares else {}
            with self._cache.changing():
                # Together, so that a limit never shrinks without smid knowing of the slots above it.
                self._slots.reconcile(self._cache.node or node)
                self._slots.counts = counts
            self._wanted, self._counted = False, now
            self._next_count = now + self._interval.take() * random.uniform(0.8, 1.2)
        return beat or count
