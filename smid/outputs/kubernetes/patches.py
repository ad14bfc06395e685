"""What must change on the Node for it to show a status. Each function gives a merge patch, or None. No I/O."""

from ...cluster.kubernetes.api import Object
from ...cluster.kubernetes.marks import (
    DEVICE_CORDON,
    OWN_DEVICE_CORDON,
    annotations_of,
    cordoned_devices,
    labels_of,
    lift_startup_taints,
)
from ...inventory.labels import HEALTH, SHARING, is_inventory, settle
from ...model.findings import Verdict
from ...model.settings import Mode
from ...model.snapshot import Sharing
from ...model.status import Status

_HAMI_REGISTER = "hami.io/node-nvidia-register"
_STRATEGY = "nvidia.com/gpu.sharing-strategy"  # GPU Feature Discovery's
_WORKING = (Verdict.HEALTHY, Verdict.DEGRADED)


def label_changes(node: Object, status: Status) -> dict[str, str | None]:
    present = labels_of(node)
    wanted = {key: value for key, value in settle(status.labels, present).items() if is_inventory(key)}
    wanted[HEALTH] = status.verdict.value
    if (strategy := present.get(_STRATEGY)) in (Sharing.TIME_SLICING, Sharing.MPS):
        wanted.pop(SHARING[Sharing.TIME_SLICING], None)  # on the host, the replicas of both look alike
        wanted[SHARING[Sharing(strategy)]] = "true"
    if _HAMI_REGISTER in annotations_of(node):
        wanted[SHARING[Sharing.HAMI]] = "true"
    stale: dict[str, str | None] = {key: None for key in present if is_inventory(key) and key not in wanted}
    return stale | {key: value for key, value in wanted.items() if present.get(key) != value}


def device_cordon(node: Object, status: Status) -> Object | None:
    """HAMi's list is shared with administrators, so an annotation of smid's own records which entries it added."""
    if status.repair.paused:
        return None
    listed, own = cordoned_devices(node)
    verdicts = {gpu.uuid: gpu.verdict for gpu in status.gpus if gpu.uuid and gpu.uuid.startswith("GPU-")}
    # Only a GPU that is seen to work goes back, or one whose place another has taken.
    replaced = bool(verdicts) and status.verdict in _WORKING
    back = [uuid for uuid in own if (verdicts[uuid] in _WORKING if uuid in verdicts else replaced)]
    new = []
    if status.mode is not Mode.OBSERVE and _HAMI_REGISTER in annotations_of(node):
        new = [uuid for uuid, verdict in verdicts.items() if verdict is Verdict.FAULTY and uuid not in listed]
    if not back and not new:
        return None
    changes = {
        key: ",".join(dict.fromkeys(uuid for uuid in entries + new if uuid not in back)) or None
        for key, entries in ((DEVICE_CORDON, listed), (OWN_DEVICE_CORDON, own))
    }
    return {"metadata": {"annotations": changes}}


def startup_taint(node: Object, status: Status, key: str) -> Object | None:
    admitted = status.verdict in _WORKING and status.tested_as in (None, node["metadata"]["uid"])
    return lift_startup_taints(node, key) if admitted else None
