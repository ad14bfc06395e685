"""The status on the Node (labels, a condition for each area, Events) and the vitals on its Lease."""

import logging
import time
from datetime import datetime

import msgspec

from ...cluster.base import ClusterError
from ...cluster.kubernetes.api import ApiRefusal, Object
from ...cluster.kubernetes.cluster import KubernetesCluster
from ...cluster.kubernetes.events import event_about
from ...cluster.kubernetes.marks import add_missing_taint
from ...model.clock import timestamp
from ...model.findings import Verdict, rank
from ...model.status import Status
from ...model.text import listed, printable
from ...store.connection import StoreError
from ...store.outbox import Outbox
from ..base import Output
from . import patches

log = logging.getLogger(__name__)

CONDITIONS = {"gpu": "SmidGpuHealthy", "network": "SmidNetworkHealthy", "host": "SmidHostHealthy"}

_TRUTH = {Verdict.HEALTHY: "True", Verdict.UNKNOWN: "Unknown", Verdict.DEGRADED: "False", Verdict.FAULTY: "False"}
_NOTABLE = ("incident-", "node-", "repair-")
_EVENT_LIFE = 3600  # the API server's own default
_BATCH = 100


class KubernetesOutput(Output):
    name = "kubernetes"
    period = 60.0

    def __init__(self, cluster: KubernetesCluster, outbox: Outbox) -> None:
        super().__init__(outbox)
        self._cluster = cluster
        self._outbox = outbox
        cluster.on_change(self._wake.set)

    def publish(self, status: Status) -> None:
        self._cluster.set_vitals(status.vitals)  # here, so that a refused write to the Node cannot hold them back
        super().publish(status)

    def converge(self, status: Status) -> None:
        node, failures = self._cluster.node(), []
        marks = (self._write_labels, self._cordon_devices, self._lift_taint, self._add_taint)
        for part in (*marks, self._write_conditions, self._write_events):
            try:
                part(node, status)
            except (ClusterError, StoreError) as error:
                failures.append(str(error))
        if failures:
            raise ClusterError("; ".join(dict.fromkeys(failures)))

    def _write_labels(self, node: Object, status: Status) -> None:
        if changes := patches.label_changes(node, status):
            self._cluster.set_labels(changes)

    def _cordon_devices(self, _: Object, status: Status) -> None:
        self._cluster.amend(lambda node: patches.device_cordon(node, status))

    def _lift_taint(self, _: Object, status: Status) -> None:
        self._cluster.amend(lambda node: patches.startup_taint(node, status, self._cluster.startup_taint))

    def _add_taint(self, _: Object, status: Status) -> None:
        self._cluster.amend(add_missing_taint)

    def _write_conditions(self, node: Object, status: Status) -> None:
        present = {condition["type"]: condition for condition in node.get("status", {}).get("conditions", ())}
        now, changes = timestamp(time.time()), []
        for area, kind in CONDITIONS.items():
            old, new = present.get(kind, {}), _condition(status, area)
            if new is None:
                if old:
                    changes.append({"type": kind, "$patch": "delete"})
            elif any(old.get(key) != value for key, value in new.items()):
                since = old.get("lastTransitionTime") if old.get("status") == new["status"] else None
                changes.append({"type": kind, **new, "lastHeartbeatTime": now, "lastTransitionTime": since or now})
        if changes:
            self._cluster.set_conditions(changes)

    def _write_events(self, node: Object, status: Status) -> None:
        batch, done = self._outbox.unsent(_BATCH), None
        try:
            for position, body in batch:
                if _worth_showing(document := msgspec.json.decode(body)):
                    self._send(_event(document, node))
                done = position
        finally:
            if done is not None:
                self._outbox.acknowledge(done)
        if len(batch) == _BATCH:
            self._wake.set()  # the label gets its turn between batches

    def _send(self, event: Object) -> None:
        try:
            self._cluster.create_event(event)
        except ApiRefusal as error:
            if error.status in (400, 422):
                log.warning("skipping event %s: %s", event["metadata"]["name"], error)
            elif error.status != 409:  # an earlier try arrived
                raise


def _condition(status: Status, area: str) -> dict[str, str] | None:
    """The message leaves out readings, which would make each one a write."""
    checks = {
        check.name: check.status
        for check in status.checks
        if check.area == area and not (check.advisory and check.status is Verdict.UNKNOWN)
    }
    verdict = max(checks.values(), key=rank, default=Verdict.UNSUPPORTED)
    if verdict is Verdict.UNSUPPORTED:
        return None
    notes = sorted({f"{found.reason} on {found.subject}" for found in status.incidents if found.check in checks})
    notes += [f"{name} could not be checked" for name in sorted(checks) if checks[name] is Verdict.UNKNOWN]
    message = printable(listed(notes)) or f"The {area} checks read {verdict}"
    return {"status": _TRUTH[verdict], "reason": verdict.title(), "message": message}


def _worth_showing(document: Object) -> bool:
    notable = document["event"]["kind"] == "alert" or document["event"]["action"].startswith(_NOTABLE)
    return bool(notable) and time.time() - datetime.fromisoformat(document["@timestamp"]).timestamp() < _EVENT_LIFE


def _event(document: Object, node: Object) -> Object:
    name, event = node["metadata"]["name"], document["event"]
    return event_about(
        {"kind": "Node", "name": name, "uid": node["metadata"]["uid"]},
        id=event["id"],
        node=name,
        reason=event["action"].title().replace("-", ""),
        message=document["message"],
        time=document["@timestamp"],
        warning=event["kind"] == "alert",
    )
