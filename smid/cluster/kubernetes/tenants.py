"""The owner and the queue of each pod on this node. The API server is asked only when a new pod has a GPU."""

import logging
import math
import threading
import time

from ...model.snapshot import Tenant
from ...model.text import printable
from ..base import ClusterError
from .api import Api, Object
from .marks import annotations_of, labels_of

log = logging.getLogger(__name__)

_RETRY = 60.0


class Tenants:
    def __init__(self, api: Api, node: str) -> None:
        self._api = api
        self._node = node
        self._known: dict[str, Tenant] = {}
        self._wanted: set[str] = set()
        self._fetching = threading.Lock()
        self._failed = -math.inf

    def of(self, uid: str) -> Tenant:
        """It never waits for the server, so a new pod's comes with the next reading."""
        if uid not in self._known:
            self._wanted.add(uid)
            if time.monotonic() - self._failed > _RETRY and self._fetching.acquire(blocking=False):
                threading.Thread(target=self._fetch, name="kube-tenants", daemon=True).start()
        return self._known.get(uid, Tenant())

    def _fetch(self) -> None:
        try:
            wanted, self._wanted = list(self._wanted), set()
            pods = self._api.list("/api/v1/pods", fieldSelector=f"spec.nodeName={self._node}", resourceVersion=0).items
            # A pod that the server does not know is not asked for over and over.
            self._known = dict.fromkeys(wanted, Tenant()) | {pod["metadata"]["uid"]: tenant_of(pod) for pod in pods}
        except ClusterError as error:
            self._failed = time.monotonic()
            log.debug("cannot learn who owns the node's pods: %s", error)
        finally:
            self._fetching.release()


def tenant_of(pod: Object) -> Tenant:
    labels, annotations = labels_of(pod), annotations_of(pod)
    queue = (
        labels.get("kueue.x-k8s.io/local-queue-name")
        or labels.get("kueue.x-k8s.io/queue-name")
        or labels.get("volcano.sh/queue-name")
        or annotations.get("scheduling.volcano.sh/queue-name", "")
    )
    return Tenant(owner=printable(_owner(pod), 400), queue=printable(queue, 253))


def _owner(pod: Object) -> str:
    """What its user made, as far as the pod tells: a Deployment or a JobSet, rather than what stands between."""
    metadata, labels = pod["metadata"], labels_of(pod)
    controller = next((owner for owner in metadata.get("ownerReferences", ()) if owner.get("controller")), None)
    if controller is None:
        return ""
    kind, name = controller["kind"].lower(), controller["name"]
    if job_set := labels.get("jobset.sigs.k8s.io/jobset-name"):
        kind, name = "jobset", job_set
    elif kind == "replicaset" and (digest := labels.get("pod-template-hash")):
        kind, name = "deployment", name.removesuffix(f"-{digest}")
    return f"{kind} {metadata['namespace']}/{name}"
