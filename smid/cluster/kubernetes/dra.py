"""Whether NVIDIA's driver for dynamic resource allocation publishes this node's GPUs."""

import time
from contextlib import suppress

from ..base import ClusterError
from .api import Api

_VERSIONS = ("v1", "v1beta1")  # Kubernetes 1.34 and later, and 1.32 and later
_ASK_AGAIN = {False: 60.0, True: 3600.0}  # seconds, by the last answer


class Dra:
    def __init__(self, api: Api, node: str) -> None:
        self._api = api
        self._selector = f"spec.nodeName={node},spec.driver=gpu.nvidia.com"
        self._serves = False
        self._due = 0.0

    def serves(self) -> bool:
        """A server that does not say leaves the last answer standing."""
        if time.monotonic() >= self._due:
            for version in _VERSIONS:
                with suppress(ClusterError):
                    path = f"/apis/resource.k8s.io/{version}/resourceslices"
                    self._serves = bool(self._api.list(path, fieldSelector=self._selector, resourceVersion=0).items)
                    break
            self._due = time.monotonic() + _ASK_AGAIN[self._serves]
        return self._serves
