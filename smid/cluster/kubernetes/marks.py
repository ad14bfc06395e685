"""What a Node object says, and the patches that change it. No I/O."""

import re

from ..base import PAUSED_BY_SMID
from .api import Object

ANNOTATION = "smid.io/cordon"  # why; it makes the taint and the cordon flag smid's
ADVICE = "smid.io/advice"
NO_SLOT = "smid.io/no-slot"  # why the taint is outside the budget
HELD, CORDONED = "held", "cordoned"
TAINT = "smid.io/faulty"
WITHDRAWN = "smid.io/withdrawn"  # the UUIDs that DeviceTaintRules keep work off; once empty, rules may be left
# Cluster Autoscaler takes any other taint on a new node for a lasting one, and does not scale that pool up.
STARTUP_TAINT = "startup-taint.cluster-autoscaler.kubernetes.io/smid"
PINS = ("cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt")
OWN_PINS = "smid.io/pinned"  # those of them that smid added
DEVICE_CORDON = "hami.io/device-cordon"
OWN_DEVICE_CORDON = "smid.io/device-cordon"  # those of HAMi's entries that smid added

DEPLOY = "nvidia.com/gpu.deploy."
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
        if label.startswith(DEPLOY) and value != PAUSED_BY_SMID and (pause := re.search("paused-for-(.+)", value)):
            return f"the GPU Operator has paused its pods for a {pause[1].replace('-', ' ')}"
    return ""


def marked(node: Object) -> bool:
    return ANNOTATION in annotations_of(node)


def has_leftovers(node: Object) -> bool:
    return any(key in annotations_of(node) for key in (ANNOTATION, WITHDRAWN, OWN_PINS))


def has_device_plugin(node: Object) -> bool:
    capacity = node.get("status", {}).get("capacity", {})
    return any(name.startswith("nvidia.com/") and amount != "0" for name, amount in capacity.items())


def why(node: Object) -> str:
    return annotations_of(node).get(ANNOTATION, "")


def ours(node: Object) -> bool:
    return closed(node) or bool(withdrawn(node))


def withdrawn(node: Object) -> tuple[str, ...]:
    return () if closed(node) else tuple(filter(None, annotations_of(node).get(WITHDRAWN, "").split(",")))


def closed(node: Object) -> bool:
    """Whether smid keeps work off the whole node. Release 0.1.0 used the cordon flag alone, and left no advice."""
    return marked(node) and (_tainted(node) or (flagged(node) and ADVICE not in annotations_of(node)))


def flagged(node: Object) -> bool:
    """Whether the cordon flag is smid's. One that someone else set has another manager than the annotation."""
    if not (marked(node) and node["spec"].get("unschedulable")):
        return False
    fields = [entry.get("fieldsV1", {}) for entry in node["metadata"].get("managedFields", ())]
    cordoners = [owned for owned in fields if "f:unschedulable" in owned.get("f:spec", {})]
    annotated = [f"f:{ANNOTATION}" in owned.get("f:metadata", {}).get("f:annotations", {}) for owned in cordoners]
    return bool(annotated) and all(annotated)


def theirs(node: Object) -> bool:
    return (bool(node["spec"].get("unschedulable")) and not flagged(node)) or tainted_by_hand(node)


def tainted_by_hand(node: Object) -> bool:
    return _tainted(node) and not marked(node)


def no_slot(node: Object) -> str:
    return annotations_of(node).get(NO_SLOT, "") if ours(node) else ""


def take_out(node: Object, cause: str, *, flag: bool = False, no_slot: str = "") -> Object | None:
    spec: Object = {} if _tainted(node) else {"taints": [*_other_taints(node), {"key": TAINT, "effect": "NoSchedule"}]}
    if flag and not node["spec"].get("unschedulable"):
        spec["unschedulable"] = True
    notes = {ANNOTATION: why(node) if closed(node) else cause, ADVICE: _OVERRULE, NO_SLOT: no_slot or None}
    return _patch(node, notes | ({WITHDRAWN: ""} if WITHDRAWN in annotations_of(node) else {}), spec)


def withdraw(node: Object, gpus: tuple[str, ...], cause: str, *, no_slot: str = "") -> Object | None:
    uuids, cause = ",".join(sorted({*withdrawn(node), *gpus})), why(node) if ours(node) else cause
    return _patch(node, {ANNOTATION: cause, ADVICE: _OVERRULE_RULES, NO_SLOT: no_slot or None, WITHDRAWN: uuids}, {})


def end_withdrawal(node: Object) -> Object | None:
    return _patch(node, {WITHDRAWN: ""}, {}) if withdrawn(node) else None


def add_missing_taint(node: Object) -> Object | None:
    """For a node that release 0.1.0 has cordoned."""
    return take_out(node, "") if closed(node) and not _tainted(node) else None


def lift_flag(node: Object) -> Object | None:
    if not flagged(node):
        return None
    patch = add_missing_taint(node) or {"metadata": {}, "spec": {}}
    patch["spec"]["unschedulable"] = None
    return patch


def put_back(node: Object) -> Object | None:
    notes = {ADVICE: _READY} if flagged(node) else {ADVICE: None, ANNOTATION: None}
    spec = {"taints": _other_taints(node)} if _tainted(node) and marked(node) else {}
    return _patch(node, {NO_SLOT: None, WITHDRAWN: None, **notes}, spec)


def pin(node: Object) -> Object | None:
    """An autoscaler would take the drained node for a spare one."""
    absent = [key for key in PINS if key not in annotations_of(node)]
    own = ",".join(sorted({*_own_pins(node), *absent}))
    return _patch(node, dict.fromkeys(absent, "true") | {OWN_PINS: own or None}, {})


def unpin(node: Object) -> Object | None:
    own = [key for key in _own_pins(node) if annotations_of(node).get(key) == "true"]
    return _patch(node, dict.fromkeys([*own, OWN_PINS]), {})


def lift_startup_taints(node: Object, key: str) -> Object | None:
    taints = node["spec"].get("taints", [])
    others = [taint for taint in taints if taint["key"] not in (key, STARTUP_TAINT)]
    return _patch(node, {}, {"taints": others} if others != taints else {})


_OVERRULE = f"An uncordon leaves smid's taint. To overrule smid, remove the taint {TAINT}, or run `smid clear`."
_OVERRULE_RULES = "To overrule smid, delete its DeviceTaintRules for this node, or run `smid clear`."
_READY = "The node is good again. Uncordon it, or run `smid resume`."


def _patch(node: Object, annotations: Object, spec: Object) -> Object | None:
    changed = {key: value for key, value in annotations.items() if annotations_of(node).get(key) != value}
    return {"metadata": {"annotations": changed}, "spec": spec} if changed or spec else None


def _own_pins(node: Object) -> list[str]:
    return [key for key in annotations_of(node).get(OWN_PINS, "").split(",") if key in PINS]


def _tainted(node: Object) -> bool:
    return any(taint["key"] == TAINT for taint in node["spec"].get("taints", ()))


def _other_taints(node: Object) -> list[Object]:
    return [taint for taint in node["spec"].get("taints", ()) if taint["key"] != TAINT]
