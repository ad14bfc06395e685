"""The GPUs that NVIDIA's driver for dynamic resource allocation publishes for this node, and which pods have them."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from ..base import ClusterError
from .api import Api, Object, ignoring

DRIVER = "gpu.nvidia.com"
GROUP = "/apis/resource.k8s.io"

_VERSIONS = ("v1", "v1beta1")  # Kubernetes 1.34 and later, and 1.32 and later
_ASK_AGAIN = {False: 60.0, True: 3600.0}  # seconds, by the last answer


class Device(NamedTuple):
    pool: str
    name: str
    gpu: str  # its UUID or, for a MIG slice, its GPU's
    whole: bool


class Dra:
    def __init__(self, api: Api, node: str) -> None:
        self._api = api
        self._selector = f"spec.nodeName={node},spec.driver={DRIVER}"
        self._version = _VERSIONS[0]
        self._serves = False
        self._due = 0.0

    def serves(self) -> bool:
        """A server that does not say leaves the last answer standing."""
        if time.monotonic() >= self._due:
            with suppress(ClusterError):
                self._serves = bool(self._slices())
            self._due = time.monotonic() + _ASK_AGAIN[self._serves]
        return self._serves

    def devices(self) -> list[Device]:
        specs = [found["spec"] for found in self._slices()]
        pools = sorted((spec["pool"]["name"], spec["pool"]["generation"]) for spec in specs)
        latest = [spec for spec in specs if spec["pool"]["generation"] == dict(pools)[spec["pool"]["name"]]]
        return [_device(spec["pool"]["name"], device) for spec in latest for device in spec.get("devices") or ()]

    def claimed(self, pods: Iterable[Object]) -> dict[str, frozenset[str]]:
        """By each pod's UID, the UUIDs of the GPUs in its claims. A pod is left out unless all of them are known."""
        claiming, found = [pod for pod in pods if pod["spec"].get("resourceClaims")], {}
        with suppress(ClusterError):
            gpus = {(device.pool, device.name): device.gpu for device in self.devices()} if claiming else {}
            for pod in claiming if gpus else ():
                with ignoring(404):
                    uuids = frozenset(gpus.get(given, "") for given in self._given(pod))
                    if all(uuids):
                        found[pod["metadata"]["uid"]] = uuids
        return found

    def _given(self, pod: Object) -> Iterator[tuple[str, str]]:
        path = f"{GROUP}/{self._version}/namespaces/{pod['metadata']['namespace']}/resourceclaims"
        # The status names the claims that were made from templates.
        for entry in pod["spec"]["resourceClaims"] + pod.get("status", {}).get("resourceClaimStatuses", []):
            if name := entry.get("resourceClaimName"):
                allocation = self._api.call("GET", f"{path}/{name}").get("status", {}).get("allocation", {})
                results = allocation.get("devices", {}).get("results", ())
                yield from ((result["pool"], result["device"]) for result in results if result["driver"] == DRIVER)

    def _slices(self) -> list[Object]:
        for version in _VERSIONS:
            with ignoring(404):
                path = f"{GROUP}/{version}/resourceslices"
                slices = self._api.list(path, fieldSelector=self._selector, resourceVersion=0).items
                self._version = version
                return slices
        return []


def _device(pool: str, device: Object) -> Device:
    attributes = device.get("basic", device).get("attributes", {})
    uuid, parent = (attributes.get(name, {}).get("string", "") for name in ("uuid", "parentUUID"))
    return Device(pool, device["name"], parent or uuid, whole=not parent)
