"""The pods that hold a node's GPUs without being its work: device plugins, exporters and the like."""

from collections.abc import Callable

from . import drain
from .api import Api, Object
from .marks import DEPLOY, labels_of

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

    def pods(self) -> list[str]:
        pods = drain.running(self._api, self._node).items
        selected = (pod for pod in pods if GPU_CLIENT_LABELS.intersection(pod["spec"].get("nodeSelector", ())))
        return [drain.name_of(pod) for pod in selected]
