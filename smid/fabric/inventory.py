"""What the cluster knows of its nodes: their names, labels and adapters."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, BinaryIO

import msgspec

from ..cluster.base import ClusterError
from ..model import vitals
from ..model.errors import SmidError
from ..model.position import LEAF, NVLINK_DOMAIN, SPINE, label_value
from ..model.text import printable
from .tree import HOST_NAME
from .wiring import guid

if TYPE_CHECKING:
    from ..cluster.kube_api import Api

MAX_FILE = 64 << 20
_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


@dataclass(frozen=True)
class Member:
    labels: dict[str, str] = field(default_factory=dict)
    guids: frozenset[str] = frozenset()


Inventory = dict[str, Member]


class _Published(msgspec.Struct):
    version: int = vitals.VERSION
    guids: list[str] = []


class _Listed(msgspec.Struct):
    name: str
    leaf: str | None = None
    spine: str | None = None
    nvlink_domain: str | None = None
    guids: list[str] = []


class _ClusterFile(msgspec.Struct):
    nodes: list[_Listed]


def from_kubernetes(api: "Api", namespace: str) -> Inventory:
    published = {}
    leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
    for lease in _everything(api, leases, "application/json"):
        if lease["metadata"]["name"].startswith("node-"):
            node = lease.get("spec", {}).get("holderIdentity") or lease["metadata"]["name"].removeprefix("node-")
            published[node] = _guids(lease["metadata"].get("annotations", {}).get(vitals.ANNOTATION, ""))
    nodes = (node["metadata"] for node in _everything(api, "/api/v1/nodes", _METADATA))
    return {it["name"]: Member(it.get("labels") or {}, published.get(it["name"], frozenset())) for it in nodes}


def _everything(api: "Api", path: str, accept: str) -> Iterator[dict[str, Any]]:
    token = ""
    while True:
        try:
            page = api.list(path, accept, limit=500, **{"continue": token})
        except ClusterError as error:
            raise SmidError(str(error)) from error
        yield from page.items
        if not (token := page.metadata.get("continue", "")):
            return


def _guids(annotation: str) -> frozenset[str]:
    """One node's unreadable vitals leave its adapters unmatched, and stop nothing else."""
    try:
        found = msgspec.json.decode(annotation, type=_Published)
    except (msgspec.DecodeError, RecursionError):
        return frozenset()
    return frozenset(filter(None, map(guid, found.guids))) if found.version <= vitals.VERSION else frozenset()


def from_file(stream: BinaryIO, name: str) -> Inventory:
    """The cluster file of `smid place`, in which a node may also list `guids`."""
    if len(data := stream.read(MAX_FILE + 1)) > MAX_FILE:
        raise SmidError(f"{name}: a cluster file may hold at most {MAX_FILE >> 20} MiB")
    try:
        nodes = msgspec.json.decode(data.decode("utf-8-sig"), type=_ClusterFile).nodes
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise SmidError(f"{name} is no cluster file: {printable(str(error), 200)}") from None
    inventory: Inventory = {}
    for node in nodes:
        if not HOST_NAME.fullmatch(node.name):
            raise SmidError(f"{name}: {printable(node.name, 80)!r} is no host name")
        if node.name in inventory:
            raise SmidError(f"{name} lists {node.name} twice")
        if bad := [text for text in node.guids if not guid(text)]:
            raise SmidError(f"{name}: {printable(bad[0], 80)!r} of {node.name} is no GUID")
        position = {LEAF: node.leaf, SPINE: node.spine, NVLINK_DOMAIN: node.nvlink_domain}
        labels = {key: label_value(value) for key, value in position.items() if value}
        inventory[node.name] = Member(labels, frozenset(filter(None, map(guid, node.guids))))
    return inventory
