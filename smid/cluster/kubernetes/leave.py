"""Taking all that smid wrote off Nodes, and deleting its Leases and rules. What others wrote stays."""

import re
import time
from collections.abc import Callable, Sized

from ...model.errors import SmidError
from ...model.findings import Verdict
from ...model.settings import KubernetesSettings
from ...model.text import counted, listed
from ..base import PAUSED_BY_SMID, Progress
from . import marks
from .api import CONFLICT_TRIES, MERGE, NODES, STRATEGIC, Api, ApiRefusal, Object, each, ignoring, pages
from .clients import GPU_CLIENT_LABELS
from .device_rules import DeviceRules, owner_of
from .leases import Leases, is_heartbeat, leases_path, read_beat

_SLOT = re.compile(r"(cordon|repair|hourly)-(.+-)?\d+")
# The scorer's taint and annotation go with its label. A daemon's token may remove none of them.
_EXCLUSIVE, _DAEMON_SETS = "smid.io/exclusive", "smid.io/daemon-sets"
_ALIVE = 150  # seconds: two heartbeats


class Cleanup:
    """Each method returns what it did, a line for each change. Doing it again changes nothing."""

    def __init__(self, settings: KubernetesSettings, own_label: Callable[[str], bool]) -> None:
        self._api = Api(settings.kubeconfig)
        self._leases = Leases(self._api, settings.namespace, None)
        self._own_label = own_label
        self._settings = settings

    def one_node(self, name: str) -> list[str]:
        done = self._clean(name)  # first: a cordon must never be without its slot
        done += self._drop_rules(name)
        leases = [lease for lease in self._own_leases() if lease["spec"].get("holderIdentity") == name]
        for lease in leases:
            self._leases.delete(lease)
        return done + _tally("deleted", leases, "Lease")

    def every_node(self, force: bool, progress: Progress) -> list[str]:
        beats = filter(None, map(read_beat, self._own_leases()))
        alive = [beat.node for beat in beats if beat.heard and time.time() - beat.heard < _ALIVE]
        if alive and not force:
            names = listed(alive, 3)
            raise SmidError(f"smid ran on {names} in the last {_ALIVE}s; stop it there, then wait or add --force")
        done: list[str] = []
        with progress("Nodes") as advance:
            for node, _ in each(self._api, NODES, advance):
                name = node["metadata"]["name"]
                done += [f"{name}: {line}" for line in self._clean(name, node)]
        done += self._drop_rules(None)
        leases = self._own_leases()
        with progress("Leases") as advance:
            for lease in leases:
                self._leases.delete(lease)
                advance(1, len(leases))
        return done + _tally("deleted", leases, "Lease")

    def _clean(self, name: str, known: Object | None = None) -> list[str]:
        """Compare and set, since taints are replaced whole and a person may be cordoning at this moment."""
        path = f"{NODES}/{name}"
        with ignoring(404):
            for _ in range(CONFLICT_TRIES):
                with ignoring(409):
                    node = known or self._api.call("GET", path)
                    patch, done = _undoing(node, self._settings.startup_taint, self._own_label)
                    if done:
                        self._api.call("PATCH", path, patch, MERGE)
                    return done + self._drop_conditions(path, node)
                known = None
            raise ApiRefusal(409, f"node {name} keeps changing")
        return []

    def _drop_conditions(self, path: str, node: Object) -> list[str]:
        kinds = [condition["type"] for condition in marks.own_conditions(node)]
        if kinds:
            patch = {"status": {"conditions": [{"type": kind, "$patch": "delete"} for kind in kinds]}}
            self._api.call("PATCH", f"{path}/status", patch, STRATEGIC)
        return _tally("removed", kinds, "condition")

    def _drop_rules(self, name: str | None) -> list[str]:
        rules, listing = DeviceRules(self._api), None
        with ignoring(403):  # who may not look has made none
            listing = rules.list(name)
        own = [rule for rule in listing.items if name in (None, owner_of(rule).get("name"))] if listing else []
        for rule in own:
            rules.delete(rule)
        return _tally("deleted", own, "DeviceTaintRule")

    def _own_leases(self) -> list[Object]:
        """smid's Leases. The namespace may hold others' too."""
        leases = (lease for page in pages(self._api, leases_path(self._settings.namespace)) for lease in page.items)
        return [lease for lease in leases if is_heartbeat(lease) or _SLOT.fullmatch(lease["metadata"]["name"])]


def _tally(verb: str, things: Sized, noun: str) -> list[str]:
    return [f"{verb} {counted(len(things), noun)}"] if len(things) else []


def _undoing(node: Object, startup_taint: str, own_label: Callable[[str], bool]) -> tuple[Object, list[str]]:
    spec = (marks.put_back(node) or {}).get("spec", {})
    done = ["put the node back in service"] if marks.ours(node) else []
    well = marks.labels_of(node).get("smid.io/health") in (Verdict.HEALTHY, Verdict.DEGRADED)
    if marks.flagged(node) or (marks.ours(node) and (marks.theirs(node) or marks.no_slot(node) or not well)):
        spec["unschedulable"] = True
        done = [f"left the node cordoned; smid had it out for {marks.why(node)}"]
    if lifted := marks.lift_startup_taints(node | {"spec": node["spec"] | spec}, startup_taint):
        spec |= lifted["spec"]
        done.append("removed the start-up taint")
    taints = (node["spec"] | spec).get("taints") or []
    if own_label(_EXCLUSIVE) and (kept := [taint for taint in taints if taint["key"] != _EXCLUSIVE]) != taints:
        spec["taints"] = kept
        done.append("removed the scorer's taint")

    labels: Object = {key: None for key in marks.labels_of(node) if own_label(key)}
    done += _tally("removed", labels, "label")
    if paused := [key for key in GPU_CLIENT_LABELS if marks.labels_of(node).get(key) == PAUSED_BY_SMID]:
        labels |= dict.fromkeys(paused, "true")
        done.append("resumed the GPU Operator's pods")

    annotations: Object = {key: None for key in marks.annotations_of(node) if key.startswith("smid.io/")}
    if not own_label(_EXCLUSIVE):
        annotations.pop(_DAEMON_SETS, None)
    if unpinned := marks.unpin(node):
        annotations |= unpinned["metadata"]["annotations"]
    done += _tally("removed", annotations, "annotation")
    cordoned, own = marks.cordoned_devices(node)
    if (others := [entry for entry in cordoned if entry not in own]) != cordoned:
        annotations[marks.DEVICE_CORDON] = ",".join(others) or None
        done.append(f"gave {counted(len(cordoned) - len(others), 'GPU')} back to HAMi")

    metadata = {"resourceVersion": node["metadata"]["resourceVersion"], "labels": labels, "annotations": annotations}
    return {"metadata": metadata, "spec": spec}, done
