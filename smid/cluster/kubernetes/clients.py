"""The pods that hold a node's GPUs without being its work: device plugins, exporters and the like."""

from collections.abc import Callable

from ..base import Client, Workload
from . import drain
from .api import Api, Object
from .marks import DEPLOY, TAINT, annotations_of, labels_of

# What NVIDIA's k8s-driver-manager pauses before it unloads the driver.
GPU_CLIENT_LABELS = frozenset(
    DEPLOY + client
    for client in (
        "operator-validator",
        "container-toolkit",
        "device-plugin",
        "gpu-feature-discovery",
        "dcgm",
        "dcgm-exporter",
        "mig-manager",
        "nvsm",
        "client",
        "dra-driver",
        "dra-validator",
        "dcgm-dra",
        "dcgm-exporter-dra",
    )
)


class KubernetesClients:
    def __init__(self, api: Api, node: str, fetch_node: Callable[[], Object]) -> None:
        self._api = api
        self._node = node
        self._fetch_node = fetch_node

    def labels(self) -> dict[str, str]:
        labels = labels_of(self._fetch_node())
        return {label: value for label, value in labels.items() if label in GPU_CLIENT_LABELS and value == "true"}

    def pods(self) -> list[Client]:
        return [_client(pod) for pod in drain.running(self._api, self._node).items if drain.of_daemon_set(pod)]


def _client(pod: Object) -> Client:
    metadata, selector = pod["metadata"], pod["spec"].get("nodeSelector", {})
    fixed = ""
    if any(label.startswith(DEPLOY) for label in selector):  # the driver's own pod is one of these
        fixed = "belongs to the GPU Operator"
    elif any(map(_tolerates_smid, pod["spec"].get("tolerations", ()))):
        fixed = "tolerates smid's taint, so it would be back at once"
    elif annotations_of(pod).get("smid.io/do-not-evict", "false") != "false":
        fixed = "has a do-not-evict annotation"
    work = Workload(drain.name_of(pod), stopping="deletionTimestamp" in metadata, uid=metadata["uid"])
    return Client(work, GPU_CLIENT_LABELS.intersection(selector), fixed)


def _tolerates_smid(toleration: Object) -> bool:
    """The taint has no value. A toleration with no key, or no effect, matches every one."""
    matches = toleration.get("operator") == "Exists" or not toleration.get("value")
    return matches and toleration.get("key", TAINT) == TAINT and toleration.get("effect", "NoSchedule") == "NoSchedule"
