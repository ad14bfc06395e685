"""Taking all that smid wrote off Nodes, and deleting its Leases. What others wrote stays."""

import re
from collections.abc import Callable

from ...model.settings import KubernetesSettings
from ...model.text import counted
from ..base import PAUSED_BY_SMID
from . import marks
from .api import CONFLICT_TRIES, MERGE, STRATEGIC, Api, Object, Refused, pages
from .leases import Leases, is_heartbeat, leases_path

_SLOT = re.compile(r"(cordon|repair|hourly)-(.+-)?\d+")


class Departure:
    """Each method returns what it did, a line for each change. Doing it again changes nothing."""

    def __init__(self, api: Api, settings: KubernetesSettings, own_label: Callable[[str], bool]) -> None:
        self._api = api
        self._own_label = own_label
        self._settings = settings

    def clean(self, name: str, known: Object | None = None) -> list[str]:
        """Compare and set, since taints are replaced whole and a person may be cordoning at this moment."""
        path = f"/api/v1/nodes/{name}"
        for _ in range(CONFLICT_TRIES):
            try:
                node = known or self._api.call("GET", path)
                patch, done = _undoing(node, self._settings.startup_taint, self._own_label)
                if done:
                    self._api.call("PATCH", path, patch, MERGE)
                return done + self._drop_conditions(path, node)
            except Refused as error:
                if error.status == 404:
                    return []
                if error.status != 409:
                    raise
                known = None
        raise Refused(409, f"node {name} keeps changing")

    def _drop_conditions(self, path: str, node: Object) -> list[str]:
        kinds = [
            condition["type"]
            for condition in node.get("status", {}).get("conditions", ())
            if condition["type"].startswith("Smid")
        ]
        if not kinds:
            return []
        patch = {"status": {"conditions": [{"type": kind, "$patch": "delete"} for kind in kinds]}}
        self._api.call("PATCH", f"{path}/status", patch, STRATEGIC)
        return [f"removed {counted(len(kinds), 'condition')}"]

    def leases(self, holder: str | None = None) -> list[Object]:
        """smid's, of one node or of all. The namespace may hold others' too."""
        listed = (lease for page in pages(self._api, leases_path(self._settings.namespace)) for lease in page.items)
        return [lease for lease in listed if _is_ours(lease) and holder in (None, lease["spec"].get("holderIdentity"))]

    def delete(self, lease: Object) -> None:
        Leases(self._api, self._settings.namespace, None).delete(lease)


def _is_ours(lease: Object) -> bool:
    return is_heartbeat(lease) or _SLOT.fullmatch(lease["metadata"]["name"]) is not None


def _undoing(node: Object, startup_taint: str, own_label: Callable[[str], bool]) -> tuple[Object, list[str]]:
    done = ["put the node back in service"] * marks.ours(node)
    spec = (marks.put_back(node) or {}).get("spec", {})
    taints = spec.get("taints", node["spec"].get("taints", []))
    if any(taint["key"] == startup_taint for taint in taints):
        spec["taints"] = [taint for taint in taints if taint["key"] != startup_taint]
        done.append("removed the start-up taint")

    labels: Object = {key: None for key in marks.labels_of(node) if own_label(key)}
    done += [f"removed {counted(len(labels), 'label')}"] * bool(labels)
    if paused := [key for key in marks.GPU_CLIENT_LABELS if marks.labels_of(node).get(key) == PAUSED_BY_SMID]:
        labels |= dict.fromkeys(paused, "true")
        done.append("resumed the GPU Operator's pods")

    annotations: Object = {key: None for key in marks.annotations_of(node) if key.startswith("smid.io/")}
    done += [f"removed {counted(len(annotations), 'annotation')}"] * bool(annotations)
    cordoned, own = marks.cordoned_devices(node)
    if (others := [entry for entry in cordoned if entry not in own]) != cordoned:
        annotations[marks.DEVICE_CORDON] = ",".join(others) or None
        done.append(f"gave {counted(len(cordoned) - len(others), 'GPU')} back to HAMi")

    metadata = {"resourceVersion": node["metadata"]["resourceVersion"], "labels": labels, "annotations": annotations}
    return {"metadata": metadata, "spec": spec}, done
