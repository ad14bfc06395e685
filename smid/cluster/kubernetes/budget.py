"""Cluster-wide budgets without a controller. A slot is a Lease, and whoever creates it has it."""

import random
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from ...model.settings import Budget, Limit
from ...model.text import counted
from ..base import ClusterError, OverBudget
from .api import Object, Refused, ignoring
from .leases import Leases, micro_time, owned_by
from .marks import annotations_of

CORDON, REPAIR, _HOURLY = "cordon", "repair", "hourly"

_SPENT_ON = "smid.io/repair-slot"
_HOUR = 3601  # the server's clock is read in whole seconds
_TRIES = 8


def _name(lease: Object) -> str:
    return str(lease["metadata"]["name"])


class Slots:
    """One caller at a time."""

    def __init__(self, leases: Leases, budget: Budget) -> None:
        self.counts: dict[str, int] = {}  # nodes by group
        self._leases = leases
        self._budget = budget
        self._known: list[Object] = []
        self._now = 0.0
        self._sure = False  # that `_known` has every slot of this node

    def held(self, node: Object, kinds: tuple[str, ...] = (CORDON, REPAIR)) -> list[Object]:
        uid = node["metadata"]["uid"]
        return [
            lease
            for lease in self._known
            if _name(lease).partition("-")[0] in kinds
            and any(owner["uid"] == uid for owner in lease["metadata"].get("ownerReferences", ()))
        ]

    def reconcile(self, node: Object) -> None:
        """Learn what the node holds. Where smid may not look, it cannot have taken anything."""
        with ignoring(403):
            self._look(node)

    def give(self, node: Object, *kinds: str) -> None:
        self.reconcile(node)
        for lease in self.held(node, kinds):
            self._drop(lease)

    def take_cordon(self, node: Object) -> None:
        limit, prefix = self._limit(self._budget.cordoned, node), self._prefix(CORDON, node)
        with self._explained():
            # The usual case, in one request. Below the limit, names alone keep the count.
            taken = self._pool(prefix)
            if self._sure and not self.held(node, (CORDON,)) and max(taken, default=0) < limit:
                free = next((k for k in range(limit) if k not in taken), None)
                if free is not None and self._create(f"{prefix}{free}", node):
                    return
            self._look(node)
            self._take(CORDON, node, limit)

    def take_repair(self, node: Object) -> None:
        with self._explained():
            self._look(node)
            had = self.held(node, (REPAIR,))
            if not had:
                self._free_hourly(node)  # raises, so that a waiting node writes nothing
            slot = self._take(REPAIR, node, self._limit(self._budget.repairing, node))
            try:
                self._spend_hourly(node, slot["metadata"]["uid"])
            except OverBudget:
                if not had:
                    self._drop(slot)
                raise

    def _take(self, kind: str, node: Object, limit: int) -> Object:
        prefix = self._prefix(kind, node)
        full = OverBudget(f"the budget of {counted(limit, 'node')} is used up by other {kind}s")
        for _ in range(_TRIES):
            if held := self.held(node, (kind,)):
                return held[0]
            taken = self._pool(prefix)
            if len(taken) >= limit:
                raise full
            slot = self._create(f"{prefix}{_pick(limit, set(taken))}", node)
            self._look(node)
            # Slots from a higher limit still count, and two nodes may have found the same room beside them.
            if slot and len(self._pool(prefix)) > limit:
                self._drop(slot)
                raise full
        if held := self.held(node, (kind,)):
            return held[0]
        raise ClusterError(f"other nodes took each {kind} slot first")

    def _free_hourly(self, node: Object) -> int:
        limit, spent = self._limit(self._budget.repairs_per_hour, node), self._spent(node)
        if len(spent) >= limit:
            raise OverBudget(f"the budget of {counted(limit, 'repair')} an hour is used up")
        return _pick(limit, set(spent))

    def _spend_hourly(self, node: Object, slot: str) -> None:
        """The Lease names the repair slot, so a repeated call spends nothing. It has no owner, to outlive the node."""
        prefix = self._prefix(_HOURLY, node)
        for _ in range(_TRIES):
            if any(annotations_of(lease).get(_SPENT_ON) == slot for lease in self._known):
                return
            k = self._free_hourly(node)
            metadata = {"name": f"{prefix}{k}", "annotations": {_SPENT_ON: slot}}
            spec = {"holderIdentity": node["metadata"]["name"], "acquireTime": micro_time(self._now)}
            lease = None
            with ignoring(409):
                if old := self._pool(prefix).get(k):
                    metadata["resourceVersion"] = old["metadata"]["resourceVersion"]
                    lease = self._leases.replace({"metadata": metadata, "spec": spec})
                else:
                    lease = self._leases.create({"metadata": metadata, "spec": spec})
            self._look(node)
            if lease:
                if len(self._spent(node)) <= self._limit(self._budget.repairs_per_hour, node):
                    return
                self._drop(lease)  # as in `_take`
        raise ClusterError("other nodes took each of this hour's repairs first")

    def _spent(self, node: Object) -> list[int]:
        pool = self._pool(self._prefix(_HOURLY, node))
        times = {k: lease["spec"].get("acquireTime") for k, lease in pool.items()}
        return [k for k, at in times.items() if at and self._now - datetime.fromisoformat(at).timestamp() <= _HOUR]

    def _look(self, node: Object) -> None:
        listing = self._leases.slots()
        self._known, self._now, self._sure = listing.items, listing.now, True
        for kind in (CORDON, REPAIR):
            for twin in self.held(node, (kind,))[1:]:  # from a create that landed after smid gave up on it
                self._drop(twin)

    def _create(self, name: str, node: Object) -> Object | None:
        metadata = {"name": name, "ownerReferences": owned_by(node)}
        self._sure = False  # the answer may get lost
        with ignoring(409):
            lease = self._leases.create({"metadata": metadata, "spec": {"holderIdentity": node["metadata"]["name"]}})
            self._known.append(lease)
            self._sure = True
            return lease
        return None

    def _drop(self, lease: Object) -> None:
        self._leases.delete(lease)
        self._known = [other for other in self._known if _name(other) != _name(lease)]

    def _limit(self, limit: Limit, node: Object) -> int:
        return limit.of(self.counts.get(self._leases.group_of(node)))

    def _prefix(self, kind: str, node: Object) -> str:
        group = self._leases.group_of(node)
        return f"{kind}-{group}-" if group else f"{kind}-"

    def _pool(self, prefix: str) -> dict[int, Object]:
        matches = ((re.fullmatch(rf"{prefix}(\d+)", _name(lease)), lease) for lease in self._known)
        return {int(match[1]): lease for match, lease in matches if match}

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Refused as error:
            raise self._leases.explain(error) from error


def _pick(limit: int, taken: set[int]) -> int:
    """At random, so that nodes that fail together do not all ask for the same slot."""
    return random.choice([k for k in range(min(limit, len(taken) + 64)) if k not in taken])
