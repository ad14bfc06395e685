"""What the cluster knows of its nodes: their names, labels and adapters."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, BinaryIO

import msgspec

from ..model.cluster_file import check_keys
from ..model.errors import SmidError
from ..model.position import LEAF, NVLINK_DOMAIN, SPINE, label_value
from ..model.text import printable
from ..support.streams import text_of
from .tree import HOST_NAME
from .wiring import guid

if TYPE_CHECKING:
    from ..cluster.kubernetes.api import Api

MAX_FILE = 64 << 20


@dataclass(frozen=True)
class Member:
    labels: dict[str, str] = field(default_factory=dict)
    guids: frozenset[str] = frozenset()


Inventory = dict[str, Member]


class _Listed(msgspec.Struct):
    name: str
    leaf: str | None = None
    spine: str | None = None
    nvlink_domain: str | None = None
    guids: list[str] = []


class _ClusterFile(msgspec.Struct):
    nodes: list[_Listed]


def from_kubernetes(api: "Api", namespace: str) -> Inventory:
    from ..cluster.kubernetes.api import METADATA_LIST, NODES, pages
    from ..cluster.kubernetes.leases import leases_path, read_beat

    beats = (read_beat(lease) for page in pages(api, leases_path(namespace)) for lease in page.items)
    published = {beat.node: _guids(beat.vitals.guids) for beat in beats if beat and beat.vitals}
    nodes = (node["metadata"] for page in pages(api, NODES, METADATA_LIST) for node in page.items)
    return {node["name"]: Member(node.get("labels") or {}, published.get(node["name"], frozenset())) for node in nodes}


def _guids(texts: Iterable[str]) -> frozenset[str]:
    return frozenset(filter(None, map(guid, texts)))


def from_file(stream: BinaryIO, name: str, warn: Callable[[str], object]) -> Inventory:
    """The cluster file of `smid place`, in which a node may also list `guids`."""
    if len(data := stream.read(MAX_FILE + 1)) > MAX_FILE:
        raise SmidError(f"{name}: a cluster file may hold at most {MAX_FILE >> 20} MiB")
    if not data.strip():
        raise SmidError(f"{name}: the file is empty")
    try:
        text = text_of(data)
        check_keys(text, lambda problem: warn(f"{name}: {problem}"))
        nodes = msgspec.json.decode(text, type=_ClusterFile).nodes
    except SmidError as error:
        raise SmidError(f"{name}: {error}") from None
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
        inventory[node.name] = Member(labels, _guids(node.guids))
    return inventory
