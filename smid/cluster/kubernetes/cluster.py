"""Kubernetes behind the `Cluster` protocol."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime

from ...model.control import Reply
from ...model.node import NodeView
from ...model.reading import UNSUPPORTED, Reading, Unknown
from ...model.repair import Isolation
from ...model.settings import KubernetesSettings, Settings
from ...model.snapshot import NodeReport
from ...model.text import printable
from ...model.vitals import Vitals
from ..base import ClusterError, OverBudget, Workload
from . import drain, marks
from .api import CONFLICT_TRIES, MERGE, NODES, STRATEGIC, Api, ApiRefusal, Object, ignoring
from .budget import CORDON, REPAIR, Slots
from .clients import KubernetesClients
from .dra import Dra
from .leases import Leases, leases_path
from .mailbox import Mailbox
from .node_cache import NodeCache, NodeFollower, SwitchFollower
from .node_counter import NodeCounter
from .tenants import Tenants
from .withdrawal import RuleFollower, Withdrawal

log = logging.getLogger(__name__)

_LEASE_DURATION = 40  # the kubelet's default
_REPORT_INTERVAL = 20.0


class KubernetesCluster:
    def __init__(self, settings: Settings, api: Api | None = None) -> None:
        self.name = settings.node_name.lower()
        self._settings = settings.kubernetes or KubernetesSettings()
        self.startup_taint = self._settings.startup_taint
        self._path = f"{NODES}/{self.name}"
        self._api = api or Api(self._settings.kubeconfig)
        leases = Leases(self._api, self._settings.namespace, settings.budget.group_label)
        self._slots = Slots(leases, settings.budget)
        self._cache = NodeCache(self.name, self._slots, self.startup_taint)
        self._node_counter = NodeCounter(leases, self._slots, self._cache, settings.budget)
        self.clients = KubernetesClients(self._api, self.name, self._fresh_node)
        self.tenants = Tenants(self._api, self.name)
        self._dra = Dra(self._api, self.name)
        self._withdrawal = Withdrawal(self._api, self.name, self._dra, self._update)
        self._rule_follower = RuleFollower(self._api, self._cache, self._withdrawal)
        self._cache.listeners.append(self._rule_follower.start_or_stop)
        self._lease_age: Reading[float] = UNSUPPORTED
        self._reported = -math.inf

    def watch(self, post: Callable[[NodeView], None], stop: threading.Event) -> None:
        self._cache.post_to(post)
        node = NodeFollower(self._api, self._cache, self._slots, self._withdrawal.prepare)
        switch = SwitchFollower(self._api, self._cache, self._settings.namespace)
        # Each may be blocked on the server when `stop` comes, and then ends by its own timeout.
        for name, job in (("node", node.follow), ("switch", switch.follow), ("counter", self._node_counter.run)):
            threading.Thread(target=job, args=[stop], name=f"kube-{name}", daemon=True).start()
        stop.wait()
        self._node_counter.wake()
        self._cache.post_to(None)
        with self._cache.changing():
            self._rule_follower.start_or_stop()

    def listen(self, answer: Callable[[str, str], Reply], stop: threading.Event) -> None:
        """Answer requests from elsewhere, in the background, until `stop`."""
        mailbox = Mailbox(self._api, self._settings.namespace, self.name, answer)
        threading.Thread(target=mailbox.follow, args=[stop], name="kube-mailbox", daemon=True).start()

    def refresh(self) -> None:
        """The API server tells `watch` of each change as it happens."""

    def report(self) -> Reading[NodeReport]:
        if problem := self._cache.outage:
            self._reported = -math.inf
            return Unknown(problem)
        if time.monotonic() - self._reported >= _REPORT_INTERVAL:
            try:
                self.node()
                self._lease_age = self._read_lease_age()
            except ClusterError as error:
                self._lease_age = Unknown(str(error))
            self._reported = time.monotonic()
        if isinstance(self._lease_age, Unknown):
            return self._lease_age
        if (node := self._cache.node) is None or self._cache.missing:
            return Unknown(self._cache.absence)
        gpus = node.get("status", {}).get("allocatable", {}).get("nvidia.com/gpu", "")
        advertised = int(gpus) if gpus.isdecimal() else UNSUPPORTED
        return NodeReport(lease_age=self._lease_age, advertised_gpus=advertised, dra=gpus == "0" and self._dra.serves())

    def cordon(self, why: str, isolation: Isolation) -> None:
        def take_out(node: Object) -> Object | None:
            ours, excused = marks.ours(node), marks.no_slot(node)
            if marks.tainted_by_hand(node) or (isolation.amends and not ours):
                return None
            no_slot = ""
            if isolation.held:
                no_slot = marks.HELD
            elif marks.theirs(node) and (excused or not ours):
                no_slot = excused or marks.CORDONED
            elif excused == marks.CORDONED or not ours:
                self._slots.take_cordon(node, isolation.suspected)
            if self._withdrawal.withdraw(node, isolation.gpus, printable(why)):
                return marks.withdraw(node, isolation.gpus, printable(why), no_slot=no_slot)
            return marks.take_out(node, printable(why), flag=isolation.for_person, no_slot=no_slot)

        with self._cache.changing(), self._budgeted():
            if self._cache.node:
                with suppress(ClusterError):  # a person may just have deleted a rule
                    self._withdrawal.check(self._cache.node)
            try:
                node = self._update(take_out)
            except OverBudget:
                # Or a bad rule could empty a cluster behind a rolling upgrade, which cordons each node in turn.
                if self._cache.node and marks.no_slot(self._cache.node):
                    self._put_back()
                raise
            except ApiRefusal as error:
                # After any other failure the patch may have landed, so the slot must stay.
                if error.status < 500 and self._cache.node:
                    self._give_back_unused(self._cache.node)
                raise
            self._give_back_unused(node)
            if marks.ours(node) and not marks.no_slot(node) and not self._slots.held(node, (CORDON,)):
                with suppress(OverBudget):  # the node is out already
                    self._slots.take_cordon(node)

    def uncordon(self) -> None:
        with self._cache.changing():
            self._update(marks.lift_flag)

    def release(self) -> None:
        with self._cache.changing():
            node = self._put_back()
            self._unpin(node)
            # A node that waits for its uncordon counts, or a rule that comes and goes could cordon every node.
            self._slots.give(node, *([REPAIR] if marks.flagged(node) else [REPAIR, CORDON]))

    def take_repair_slot(self, counted: bool = True) -> None:
        with self._cache.changing(), self._budgeted():
            self._slots.take_repair(self._fetch(), counted)
            try:
                self._update(marks.pin)
            except ApiRefusal as error:
                if error.status not in (403, 422):
                    raise
                log.warning("cannot keep autoscalers off the node, and repairs it all the same: %s", error)

    def give_repair_slot(self) -> None:
        with self._cache.changing():
            node = self._cached() or self._fetch()
            self._unpin(node)
            self._slots.give(node, REPAIR)

    def workloads(self) -> list[Workload]:
        self.node()  # under a wrong name, no pods would read as a drained node
        return drain.workloads(self._api, self.name, self._dra)

    def evict(self, work: list[Workload], why: str) -> list[Workload]:
        return drain.evict(self._api, self.name, work, why)

    def set_labels(self, labels: Mapping[str, str | None]) -> None:
        with self._cache.changing():
            self._cache.keep(self._api.call("PATCH", self._path, {"metadata": {"labels": labels}}, MERGE))

    def set_vitals(self, vitals: Vitals) -> None:
        """They go out with the next heartbeat, which comes early if a GPU's verdict or holders changed."""
        self._node_counter.set_vitals(vitals)

    def amend(self, change: Callable[[Object], Object | None]) -> None:
        """Apply the merge patch that `change` gives for the Node. With none to apply, it costs no request."""
        if change(self.node()):
            with self._cache.changing():
                self._update(change)

    def node(self) -> Object:
        """The latest raw Node, not to be changed. It costs no request while `watch` runs."""
        if node := self._cached():
            return node
        if self._cache.watched and self._cache.missing:
            raise ClusterError(self._cache.absence)
        return self._fresh_node()

    def on_change(self, listener: Callable[[], None]) -> None:
        """`listener` hears of each new version of the Node, and of outages. It must not block or call back."""
        self._cache.listeners.append(listener)

    def set_conditions(self, conditions: list[Object]) -> None:
        """Merged by type: a plain merge would wipe `Ready`."""
        with self._cache.changing():
            patch = {"status": {"conditions": conditions}}
            self._cache.keep(self._api.call("PATCH", f"{self._path}/status", patch, STRATEGIC))

    def create_event(self, event: Object) -> None:
        """Events of an object that has no namespace belong in `default`."""
        self._api.call("POST", "/api/v1/namespaces/default/events", event)

    def _fresh_node(self) -> Object:
        with self._cache.changing():
            return self._fetch()

    def _cached(self) -> Object | None:
        return self._cache.node if self._cache.watched and not self._cache.missing else None

    def _fetch(self) -> Object:
        with ignoring(404):
            node = self._api.call("GET", self._path)
            if not {"metadata", "spec"} <= node.keys():
                raise ClusterError(f"the answer to {self._path} is no Kubernetes node")
            self._cache.keep(node)
            return node
        self._cache.keep(None)
        raise ClusterError(self._cache.absence)

    def _update(self, change: Callable[[Object], Object | None]) -> Object:
        """Compare and set: the list of taints is replaced whole, and a person may be cordoning at this moment."""
        cached = self._cached()
        for _ in range(CONFLICT_TRIES):
            node = cached or self._fetch()
            if patch := change(node):
                patch["metadata"]["resourceVersion"] = node["metadata"]["resourceVersion"]
                with ignoring(409):
                    node = self._api.call("PATCH", self._path, patch, MERGE)
                    self._cache.keep(node)
                    return node
            elif not cached:  # only a fresh Node shows that there is nothing to do
                return node
            cached = None
        raise ApiRefusal(409, f"node {self.name} keeps changing")

    def _put_back(self) -> Object:
        rules = self._withdrawal.leftovers(self._cached() or self._fetch())
        node = self._update(marks.put_back)  # first, or after a crash the missing rules would pass for a person's word
        for rule in rules:
            self._withdrawal.rules.delete(rule)
        return node

    def _unpin(self, node: Object) -> None:
        if marks.unpin(node):
            self._update(marks.unpin)

    def _give_back_unused(self, node: Object) -> None:
        unused = marks.no_slot(node) or not (marks.ours(node) or marks.flagged(node))
        if unused and self._slots.held(node, (CORDON,)):
            self._slots.give(node, CORDON)

    @contextmanager
    def _budgeted(self) -> Iterator[None]:
        try:
            yield
        except OverBudget:
            self._node_counter.recount()
            raise

    def _read_lease_age(self) -> Reading[float]:
        """From the server's cache, which is cheap; but a stale cache must not pass for a dead kubelet."""
        age = self._lease_age_from("?resourceVersion=0")
        return self._lease_age_from("") if isinstance(age, float) and age > _LEASE_DURATION else age

    def _lease_age_from(self, query: str) -> Reading[float]:
        path = f"{leases_path('kube-node-lease')}/{self.name}{query}"
        spec: Object = {}
        with ignoring(403, 404):
            spec = self._api.call("GET", path).get("spec", {})
        # The kubelet renews at a quarter of the duration, so with a far longer one an old Lease says nothing.
        if not spec.get("renewTime") or spec.get("leaseDurationSeconds", 0) > 4 * _LEASE_DURATION:
            return UNSUPPORTED
        # It stamps its Lease by this host's clock, not the server's.
        return max(0.0, time.time() - datetime.fromisoformat(spec["renewTime"]).timestamp())
