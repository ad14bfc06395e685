"""smid's DeviceTaintRules as objects. Each keeps new claims off one GPU."""

from .api import Api, Listing, Object, ignoring
from .dra import DRIVER, GROUP, Device
from .leases import owned_by
from .marks import ANNOTATION, TAINT, annotations_of

_VERSIONS = ("v1", "v1beta2", "v1alpha3")  # Kubernetes 1.37, 1.36 and 1.33
_NODE = "smid.io/node"
_GPU = "smid.io/gpu"


def gpu_of(rule: Object) -> str:
    return annotations_of(rule).get(_GPU, "")


def device_of(rule: Object) -> str:
    return str(rule["spec"]["deviceSelector"]["device"])


def owner_of(rule: Object) -> Object:
    return next(iter(rule["metadata"].get("ownerReferences", ())), {})


def selector(node: str | None) -> str:
    """Of one node's rules, or of all that are smid's. Nodes with long names may share a label."""
    return f"{_NODE}={_label(node)}" if node else _NODE


def _label(node: str) -> str:
    return node[:63].rstrip("-.")


class DeviceRules:
    def __init__(self, api: Api) -> None:
        self.path = ""  # where the server last served them
        self._api = api

    def list(self, node: str | None) -> Listing | None:
        """None where the cluster does not serve them."""
        paths = [self.path, *(f"{GROUP}/{version}/devicetaintrules" for version in _VERSIONS)]
        for path in dict.fromkeys(filter(None, paths)):
            with ignoring(404):
                listing = self._api.list(path, labelSelector=selector(node))
                self.path = path
                return listing
        self.path = ""
        return None

    def create(self, node: Object, device: Device, why: str) -> None:
        label = _label(node["metadata"]["name"])
        metadata = {
            "generateName": f"smid-{label}-{device.name}-",
            "labels": {_NODE: label},
            "annotations": {_GPU: device.gpu, ANNOTATION: why},
            "ownerReferences": owned_by(node),
        }
        spec = {
            "deviceSelector": {"driver": DRIVER, "pool": device.pool, "device": device.name},
            "taint": {"key": TAINT, "effect": "NoSchedule"},  # NoExecute would evict past disruption budgets
        }
        self._api.call("POST", self.path, {"metadata": metadata, "spec": spec})

    def delete(self, rule: Object) -> None:
        with ignoring(404):
            self._api.call("DELETE", f"{self.path}/{rule['metadata']['name']}")
