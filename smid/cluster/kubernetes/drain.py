"""The pods on one node, and their eviction."""

from datetime import datetime

from ..base import Workload
from .api import Api, Listing, Object, Refused
from .marks import GPU_CLIENT_LABELS, annotations_of

_DO_NOT_EVICT = ("karpenter.sh/do-not-disrupt", "karpenter.sh/do-not-evict", "smid.io/do-not-evict")
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_ACCELERATORS = ("nvidia.com/gpu", "nvidia.com/mig-", "huawei.com/Ascend")
_BUSY = "a busy API server"


def workloads(api: Api, node: str, evict: bool) -> list[Workload]:
    listing, found = _running(api, node), []
    obstacle = ""
    for pod in filter(_must_leave, listing.items):
        busy, obstacle, leaving = obstacle == _BUSY, "", False
        if end_of_grace := pod["metadata"].get("deletionTimestamp"):
            leaving = datetime.fromisoformat(end_of_grace).timestamp() <= listing.now
        elif _protected(pod):
            obstacle = "a do-not-evict annotation"
        elif evict:
            obstacle = _BUSY if busy else _evict(api, pod)
        found.append(Workload(_name(pod), _uses_gpu(pod), leaving, obstacle))
    return found


def gpu_client_pods(api: Api, node: str) -> list[str]:
    pods = _running(api, node).items
    return [_name(pod) for pod in pods if GPU_CLIENT_LABELS.intersection(pod["spec"].get("nodeSelector", ()))]


def _running(api: Api, node: str) -> Listing:
    # Not from a stale cache, which could call a node drained that has just been given a pod.
    selector = f"spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed"
    return api.list("/api/v1/pods", fieldSelector=selector)


def _name(pod: Object) -> str:
    return f"pod {pod['metadata']['namespace']}/{pod['metadata']['name']}"


def _must_leave(pod: Object) -> bool:
    owners = pod["metadata"].get("ownerReferences", ())
    daemon = any(owner.get("controller") and owner["kind"] == "DaemonSet" for owner in owners)
    return not daemon and "kubernetes.io/config.mirror" not in annotations_of(pod)


def _protected(pod: Object) -> bool:
    annotations = annotations_of(pod)
    asked = any(annotations.get(name, "false") != "false" for name in _DO_NOT_EVICT)
    return asked or annotations.get(_SAFE_TO_EVICT) == "false"


def _uses_gpu(pod: Object) -> bool:
    """A resource claim counts: what it stands for cannot be told from the pod."""
    containers = pod["spec"]["containers"] + pod["spec"].get("initContainers", [])
    limits = (limit for container in containers for limit in container.get("resources", {}).get("limits", {}).items())
    asks = any(name.startswith(_ACCELERATORS) and amount != "0" for name, amount in limits)
    return asks or bool(pod["spec"].get("resourceClaims"))


def _evict(api: Api, pod: Object) -> str:
    """Returns the obstacle, if there is one."""
    namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": namespace, "name": name},
        # A StatefulSet's next pod has the same name, and may be on another node.
        "deleteOptions": {"preconditions": {"uid": pod["metadata"]["uid"]}},
    }
    try:
        api.ask_once(f"/api/v1/namespaces/{namespace}/pods/{name}/eviction", eviction)
    except Refused as error:
        if error.status == 429:
            return "a disruption budget" if "disruption budget" in str(error) else _BUSY
        if error.status == 500 and "PodDisruptionBudget" in str(error):
            return "more than one disruption budget"
        if error.status not in (404, 409):  # it is gone, or it changed and the next round asks again
            return f"a refusal ({error})"
    return ""
