"""Taking all that smid wrote off Nodes, and deleting its Leases. What others wrote stays."""

import re
from collections.abc import Callable, Iterator

from ..model.settings import KubernetesSettings
from ..model.text import counted
from . import kube_marks as marks
from .kube_api import JSON, MERGE, STRATEGIC, Api, Listing, Object, Refused
from .kube_leases import Leases

DEVICE_CORDON = "hami.io/device-cordon"
OWN_DEVICE_CORDON = "smid.io/device-cordon"  # those of HAMi's entries that smid added

_SLOT = re.compile(r"(cordon|repair|hourly)-(.+-)?\d+")
_PAGE = 250
_CONFLICT_TRIES = 10


def pages(api: Api, path: str, accept: str = JSON, **query: object) -> Iterator[Listing]:
    """A long list in pieces that the API server can afford."""
    while True:
        page = api.list(path, accept, limit=_PAGE, **query)
        yield page
        if not (more := page.metadata.get("continue")):
            return
        query["continue"] = more


def leases_path(namespace: str) -> str:
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"


class Departure:
    """Each method returns what it did, a line for each change. Doing it again changes nothing."""

    def __init__(self, api: Api, settings: KubernetesSettings, own_label: Callable[[str], bool]) -> None:
        self._api = api
        self._own_label = own_label
        self._settings = settings

    def clean(self, name: str, known: Object | None = None) -> list[str]:
        """Compare and set, since taints are replaced whole and a person may be cordoning at this moment."""
        path = f"/api/v1/nodes/{name}"
        for _ in range(_CONFLICT_TRIES):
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
        kinds = [it["type"] for it in node.get("status", {}).get("conditions", ()) if it["type"].startswith("Smid")]
        if not kinds:
            return []
        patch = {"status": {"conditions": [{"type": kind, "$patch": "delete"} for kind in kinds]}}
        self._api.call("PATCH", f"{path}/status", patch, STRATEGIC)
        return [f"removed {counted(len(kinds), 'condition')}"]

    def leases(self, holder: str | None = None) -> list[Object]:
        """smid's, of one node or of all. The namespace may hold others' too."""
        listed = (lease for page in pages(self._api, leases_path(self._settings.namespace)) for lease in page.items)
        return [it for it in listed if _is_ours(it) and holder in (None, it["spec"].get("holderIdentity"))]

    def delete(self, lease: Object) -> None:
        Leases(self._api, self._settings.namespace, None).delete(lease)


def _is_ours(lease: Object) -> bool:
    return "smid.io/lease" in marks.labels_of(lease) or _SLOT.fullmatch(lease["metadata"]["name"]) is not None


def _undoing(node: Object, startup_taint: str, own_label: Callable[[str], bool]) -> tuple[Object, list[str]]:
    done = ["put the node back in service"] * marks.ours(node)
    spec = (marks.put_back(node) or {}).get("spec", {})
    taints = spec.get("taints", node["spec"].get("taints", []))
    if any(taint["key"] == startup_taint for taint in taints):
        spec["taints"] = [taint for taint in taints if taint["key"] != startup_taint]
        done.append("removed the start-up taint")

    labels: Object = {key: None for key in marks.labels_of(node) if own_label(key)}
    done += [f"removed {counted(len(labels), 'label')}"] * bool(labels)
    if paused := [key for key in marks.GPU_CLIENT_LABELS if marks.labels_of(node).get(key) == marks.PAUSED_BY_SMID]:
        labels |= dict.fromkeys(paused, "true")
        done.append("resumed the GPU Operator's pods")

    present = marks.annotations_of(node)
    annotations: Object = {key: None for key in present if key.startswith("smid.io/")}
    done += [f"removed {counted(len(annotations), 'annotation')}"] * bool(annotations)
    cordoned, own = _entries(present.get(DEVICE_CORDON, "")), _entries(present.get(OWN_DEVICE_CORDON, ""))
    if (others := [entry for entry in cordoned if entry not in own]) != cordoned:
        annotations[DEVICE_CORDON] = ",".join(others) or None
        done.append(f"gave {counted(len(cordoned) - len(others), 'GPU')} back to HAMi")

    metadata = {"resourceVersion": node["metadata"]["resourceVersion"], "labels": labels, "annotations": annotations}
    return {"metadata": metadata, "spec": spec}, done


def _entries(text: str) -> list[str]:
    return [entry for entry in map(str.strip, text.split(",")) if entry]
