"""What a Node object says, and the patches that change it. No I/O."""

import re

from ..base import PAUSED_BY_SMID
from .api import Object

ANNOTATION = "smid.io/cordon"
TAINT = "smid.io/faulty"
DEVICE_CORDON = "hami.io/device-cordon"
OWN_DEVICE_CORDON = "smid.io/device-cordon"  # those of HAMi's entries that smid added

_DEPLOY = "nvidia.com/gpu.deploy."
# What NVIDIA's k8s-driver-manager pauses before it unloads the driver.
GPU_CLIENT_LABELS = frozenset(
    _DEPLOY + client
    for client in (
        "operator-validator",
        "container-toolkit",
        "device-plugin",
        "gpu-feature-discovery",
        "dcgm",
        "dcgm-exporter",
        "mig-manager",
        "nvsm",
    )
)
_UPGRADES = {
    "nvidia.com/gpu-driver-upgrade-state": "the GPU Operator is upgrading the driver",
    "nvidia.com/ofed-driver-upgrade-state": "the Network Operator is upgrading the driver",
}
# From k8s-operator-libs. In `upgrade-required` a node only waits its turn, and in `upgrade-failed` for a person.
_UPGRADING = {
    "cordon-required",
    "wait-for-jobs-required",
    "pod-deletion-required",
    "drain-required",
    "post-maintenance-required",
    "pod-restart-required",
    "validation-required",
    "uncordon-required",
}


def labels_of(found: Object) -> dict[str, str]:
    return found["metadata"].get("labels") or {}


def annotations_of(found: Object) -> dict[str, str]:
    return found["metadata"].get("annotations") or {}


def own_conditions(node: Object) -> list[Object]:
    return [found for found in node.get("status", {}).get("conditions", ()) if found["type"].startswith("Smid")]


def cordoned_devices(node: Object) -> tuple[list[str], list[str]]:
    """The UUIDs on HAMi's list, and those that smid put there."""
    listed, own = (annotations_of(node).get(key, "").split(",") for key in (DEVICE_CORDON, OWN_DEVICE_CORDON))
    return list(filter(None, map(str.strip, listed))), list(filter(None, map(str.strip, own)))


def maintenance(node: Object) -> str:
    labels = labels_of(node)
    for label, clause in _UPGRADES.items():
        if labels.get(label) in _UPGRADING:
            return clause
    if labels.get("nvidia.com/mig.config.state") in ("pending", "rebooting"):
        return "the GPU Operator is changing the MIG layout"
    for label, value in sorted(labels.items()):
        if label.startswith(_DEPLOY) and value != PAUSED_BY_SMID and (pause := re.search("paused-for-(.+)", value)):
            return f"the GPU Operator has paused its pods for a {pause[1].replace('-', ' ')}"
    return ""


def marked(node: Object) -> bool:
    return ANNOTATION in annotations_of(node)


def ours(node: Object) -> bool:
    return _our_cordon(node) or _our_taint(node)


def theirs(node: Object) -> bool:
    cordoned = bool(node["spec"].get("unschedulable"))
    return (cordoned and not _our_cordon(node)) or (_tainted(node) and not marked(node))


def take_out(node: Object, why: str, taint: bool) -> Object | None:
    if ours(node) or theirs(node):
        return None
    taints = [*_other_taints(node), {"key": TAINT, "effect": "NoSchedule"}]
    return {"metadata": {"annotations": {ANNOTATION: why}}, "spec": {"taints": taints} if taint else _CORDON}


def put_back(node: Object) -> Object | None:
    return _unmark(node, {"unschedulable": None} if _our_cordon(node) else {})


def disown(node: Object) -> Object | None:
    return _unmark(node, _CORDON if _our_taint(node) else {})


_CORDON = {"unschedulable": True}


def _unmark(node: Object, spec: Object) -> Object | None:
    if not marked(node):
        return None
    if _tainted(node):
        spec = spec | {"taints": _other_taints(node)}
    return {"metadata": {"annotations": {ANNOTATION: None}}, "spec": spec}


def _tainted(node: Object) -> bool:
    return any(taint["key"] == TAINT for taint in node["spec"].get("taints", ()))


def _other_taints(node: Object) -> list[Object]:
    return [taint for taint in node["spec"].get("taints", ()) if taint["key"] != TAINT]


def _our_taint(node: Object) -> bool:
    return marked(node) and _tainted(node)


def _our_cordon(node: Object) -> bool:
    if not (marked(node) and node["spec"].get("unschedulable")) or _tainted(node):
        return False
    # smid writes both in one patch. A cordon that was lifted and set again has another manager than the annotation.
    fields = [entry.get("fieldsV1", {}) for entry in node["metadata"].get("managedFields", ())]
    cordoners = [owned for owned in fields if "f:unschedulable" in owned.get("f:spec", {})]
    return all(f"f:{ANNOTATION}" in owned.get("f:metadata", {}).get("f:annotations", {}) for owned in cordoners)
