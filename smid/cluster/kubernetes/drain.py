"""The pods on one node, and their eviction."""

import re
import time
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from ...model.clock import timestamp
from ..base import ClusterError, Workload
from .api import Api, ApiRefusal, Listing, Object
from .dra import Dra
from .events import event_about
from .marks import annotations_of

_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_DO_NOT_EVICT = (_DO_NOT_DISRUPT, "karpenter.sh/do-not-evict", "smid.io/do-not-evict")
_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}  # of Go's durations
_TERM = re.compile(rf"(\d+(?:\.\d*)?|\.\d+)({'|'.join(_UNITS)})")
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_ACCELERATORS = ("nvidia.com/gpu", "nvidia.com/mig-", "huawei.com/Ascend")
_RDMA = ("rdma", "roce", "infiniband", "mellanox", "mlnx", "sriov", "hostdev")  # sites name these resources freely
_BUSY = "a busy API server"


def workloads(api: Api, node: str, dra: Dra) -> list[Workload]:
    listing = running(api, node)
    pods = list(filter(_must_leave, listing.items))
    claimed = dra.claimed(pod for pod in pods if not _asks_plugin(pod))
    return [replace(_workload(pod, listing.now), gpus=claimed.get(pod["metadata"]["uid"], frozenset())) for pod in pods]


def evict(api: Api, node: str, work: list[Workload], why: str) -> list[Workload]:
    answers, obstacle = [], ""
    for pod in work:
        if pod.stopping or pod.obstacle:
            answers.append(pod)
            continue
        obstacle = _BUSY if obstacle == _BUSY else _evict(api, pod)
        answers.append(replace(pod, obstacle=obstacle, stopping=not obstacle))
        if not obstacle:
            with suppress(ClusterError):  # the drain matters more than its note
                _tell(api, node, pod, why)
    return answers


def _workload(pod: Object, now: float) -> Workload:
    end_of_grace, resources = pod["metadata"].get("deletionTimestamp"), _resources(pod)
    claims = bool(pod["spec"].get("resourceClaims"))  # what they stand for cannot be told from the pod
    return Workload(
        name_of(pod),
        uses_gpu=claims or _asks_plugin(pod),
        uses_rdma=claims or any(word in name.lower() for name in resources for word in _RDMA),
        stopping=bool(end_of_grace),
        leaving=bool(end_of_grace) and datetime.fromisoformat(end_of_grace).timestamp() <= now,
        obstacle="a do-not-evict annotation" if _protected(pod, now) and not end_of_grace else "",
        uid=pod["metadata"]["uid"],
    )


def running(api: Api, node: str) -> Listing:
    # Not from a stale cache, which could call a node drained that has just been given a pod.
    selector = f"spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed"
    return api.list("/api/v1/pods", fieldSelector=selector)


def name_of(pod: Object) -> str:
    return f"pod {pod['metadata']['namespace']}/{pod['metadata']['name']}"


def of_daemon_set(pod: Object) -> bool:
    owners = pod["metadata"].get("ownerReferences", ())
    return any(owner.get("controller") and owner["kind"] == "DaemonSet" for owner in owners)


def _must_leave(pod: Object) -> bool:
    return not of_daemon_set(pod) and "kubernetes.io/config.mirror" not in annotations_of(pod)


def _protected(pod: Object, now: float) -> bool:
    annotations = dict(annotations_of(pod))
    if _has_run_for(pod, annotations.get(_DO_NOT_DISRUPT, ""), now):
        del annotations[_DO_NOT_DISRUPT]
    asked = any(annotations.get(name, "false") != "false" for name in _DO_NOT_EVICT)
    return asked or annotations.get(_SAFE_TO_EVICT) == "false"


def _has_run_for(pod: Object, duration: str, now: float) -> bool:
    """Never, if `duration` is none."""
    started = pod.get("status", {}).get("startTime")
    if not (started and 0 < len(duration) < 100) or _TERM.sub("", duration):
        return False
    seconds = sum(float(amount) * _UNITS[unit] for amount, unit in _TERM.findall(duration))
    return now - datetime.fromisoformat(started).timestamp() >= seconds


def _asks_plugin(pod: Object) -> bool:
    return any(name.startswith(_ACCELERATORS) for name in _resources(pod))


def _resources(pod: Object) -> list[str]:
    containers = pod["spec"]["containers"] + pod["spec"].get("initContainers", [])
    limits = (limit for container in containers for limit in container.get("resources", {}).get("limits", {}).items())
    return [name for name, amount in limits if amount != "0"]


def _address(pod: Workload) -> tuple[str, str]:
    namespace, _, name = pod.name.removeprefix("pod ").partition("/")
    return namespace, name


def _evict(api: Api, pod: Workload) -> str:
    """Returns the obstacle, if there is one."""
    namespace, name = _address(pod)
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": namespace, "name": name},
        # A StatefulSet's next pod has the same name, and may be on another node.
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    }
    try:
        api.ask_once(f"/api/v1/namespaces/{namespace}/pods/{name}/eviction", eviction)
    except ApiRefusal as error:
        if error.status == 429:
            return "a disruption budget" if "disruption budget" in str(error) else _BUSY
        if error.status == 500 and "PodDisruptionBudget" in str(error):
            return "more than one disruption budget"
        # If it is gone, or has changed, the next round will show.
        return "a change of the pod" if error.status in (404, 409) else f"a refusal ({error})"
    return ""


def _tell(api: Api, node: str, pod: Workload, why: str) -> None:
    namespace, name = _address(pod)
    event = event_about(
        {"kind": "Pod", "namespace": namespace, "name": name, "uid": pod.uid},
        id=pod.uid,
        node=node,
        reason="EvictedForRepair",
        message=f"smid evicted this pod from {node} for {why}",
        time=timestamp(time.time()),
        warning=True,
    )
    api.call("POST", f"/api/v1/namespaces/{namespace}/events", event)
