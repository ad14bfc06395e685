"""smid's Leases as objects: their names, their creation, and the heartbeats from which nodes are counted."""

import hashlib
import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from ...model.vitals import ANNOTATION, VERSION, Vitals
from ..base import ClusterError
from .api import MERGE, METADATA_LIST, Api, ApiRefusal, Listing, Object, ignoring
from .marks import annotations_of, labels_of

_KIND = "smid.io/lease"
_GROUP = "smid.io/group"


class Beat(NamedTuple):
    node: str
    heard: float | None  # seconds since the epoch
    vitals: Vitals | None


def leases_path(namespace: str) -> str:
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"


def heartbeat_name(node: str) -> str:
    return f"node-{node if len(node) <= 248 else slug(node)}"


def is_heartbeat(lease: Object) -> bool:
    return labels_of(lease).get(_KIND) == "heartbeat"


def read_beat(lease: Object) -> Beat | None:
    """Decode a heartbeat Lease; None for any other. Unreadable or newer vitals leave a heartbeat without them."""
    name, spec, vitals = lease["metadata"]["name"], lease.get("spec", {}), None
    if not name.startswith("node-"):
        return None
    with suppress(msgspec.DecodeError, RecursionError):
        vitals = msgspec.json.decode(annotations_of(lease).get(ANNOTATION, ""), type=Vitals)
    return Beat(
        spec.get("holderIdentity") or name.removeprefix("node-"),
        datetime.fromisoformat(spec["renewTime"]).timestamp() if spec.get("renewTime") else None,
        vitals if vitals and vitals.version <= VERSION else None,
    )


def micro_time(wall: float) -> str:
    return datetime.fromtimestamp(wall, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def owned_by(node: Object) -> list[Object]:
    return [{"apiVersion": "v1", "kind": "Node", "name": node["metadata"]["name"], "uid": node["metadata"]["uid"]}]


def slug(text: str) -> str:
    """Valid in a name and as a label value. The digest keeps `A_b` and `a.b` apart."""
    words = re.sub("[^a-z0-9]+", "-", text.lower())[:40]
    return f"{words}-{hashlib.sha256(text.encode()).hexdigest()[:8]}".lstrip("-")


class Leases:
    def __init__(self, api: Api, namespace: str, group_label: str | None) -> None:
        self._api = api
        self._namespace = namespace
        self._group_label = group_label
        self._path = leases_path(namespace)
        self._tried_namespace = False

    def group_of(self, node: Object) -> str:
        """Nodes without the label form one group, which has no name."""
        value = labels_of(node).get(self._group_label or "")
        return slug(value) if value else ""

    def slots(self) -> Listing:
        """Everything in the namespace but the heartbeats."""
        return self._api.list(self._path, labelSelector=f"{_KIND}!=heartbeat")

    def create(self, lease: Object) -> Object:
        with ignoring(404):
            return self._api.call("POST", self._path, lease)
        if not self._tried_namespace:
            with suppress(ApiRefusal):
                self._api.call("POST", "/api/v1/namespaces", {"metadata": {"name": self._namespace}})
            self._tried_namespace = True
        return self._api.call("POST", self._path, lease)

    def replace(self, lease: Object) -> Object:
        """ApiRefusal with 409 unless the Lease is still at the version that it names."""
        return self._api.call("PUT", f"{self._path}/{lease['metadata']['name']}", lease)

    def delete(self, lease: Object) -> None:
        """This very Lease, and not one that another node has since made under its name."""
        name, uid = lease["metadata"]["name"], lease["metadata"]["uid"]
        with ignoring(404, 409):
            self._api.call("DELETE", f"{self._path}/{name}", {"preconditions": {"uid": uid}})

    def explain(self, error: ApiRefusal) -> ClusterError:
        if error.status == 404:
            return ApiRefusal(404, f"budget slots need a namespace: run `kubectl create namespace {self._namespace}`")
        if error.status == 403:
            return ApiRefusal(403, f"smid may not use Leases in namespace {self._namespace}: apply deploy/rbac.yaml")
        return error

    def beat(self, node: Object, vitals: str | None = None) -> None:
        holder = node["metadata"]["name"]
        name = heartbeat_name(holder)
        labels = {_KIND: "heartbeat", _GROUP: self.group_of(node)}
        lease: Object = {
            "metadata": {"name": name, "labels": labels, "ownerReferences": owned_by(node)},
            "spec": {"holderIdentity": holder, "renewTime": micro_time(time.time())},
        }
        if vitals:
            lease["metadata"]["annotations"] = {ANNOTATION: vitals}
        with ignoring(404):
            self._api.call("PATCH", f"{self._path}/{name}", lease, MERGE)
            return
        self.create(lease)

    def count_nodes(self, group: str) -> int:
        """Never too many, since a budget grows with it."""
        if self._group_label:
            # A selector rules out `remainingItemCount`, so this reads the group's names from the server's cache.
            selector = f"{_KIND}=heartbeat,{_GROUP}={group}"
            return len(self._api.list(self._path, METADATA_LIST, labelSelector=selector, resourceVersion=0).items)
        before = self.slots().items
        page = self._api.list(self._path, METADATA_LIST, limit=1)
        others = {lease["metadata"]["name"] for lease in before + self.slots().items}
        return max(0, len(page.items) + int(page.metadata.get("remainingItemCount", 0)) - len(others))
