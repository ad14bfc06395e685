"""Brings the nodes' leaf and spine labels in line with the tree. No other label is touched."""

import msgspec

from ..cluster.base import ClusterError
from ..cluster.kubernetes.api import MERGE, NODES, Api, ignoring
from ..model.errors import SmidError
from ..model.position import LEAF, SPINE
from .inventory import Inventory
from .tree import Fabric, natural


class Change(msgspec.Struct, frozen=True):
    node: str
    old: dict[str, str | None]  # None: no such label
    new: dict[str, str | None]


def absent(fabric: Fabric, inventory: Inventory) -> list[str]:
    """Labelled nodes that the fabric does not show. They may only be switched off, or on another fabric."""
    hosts = {node.name for node in fabric.nodes}
    labelled = (node for node, member in inventory.items() if LEAF in member.labels or SPINE in member.labels)
    return sorted((node for node in labelled if node not in hosts), key=natural)


def plan(fabric: Fabric, inventory: Inventory, *, prune: bool) -> list[Change]:
    wanted = {node.name: {LEAF: node.leaf, SPINE: node.spine} for node in fabric.nodes if node.name in inventory}
    if not wanted:
        raise SmidError("no host of the fabric is a node of the cluster")
    if prune:
        wanted |= {node: {LEAF: None, SPINE: None} for node in absent(fabric, inventory)}
    changes = []
    for node, labels in wanted.items():
        has = inventory[node].labels
        if new := {key: value for key, value in labels.items() if has.get(key) != value}:
            changes.append(Change(node, {key: has.get(key) for key in new}, new))
    return changes


def apply(api: Api, changes: list[Change]) -> int:
    """How many nodes were labelled. One that has left the cluster meanwhile is passed over."""
    done = 0
    try:
        for change in changes:
            with ignoring(404):
                api.call("PATCH", f"{NODES}/{change.node}", {"metadata": {"labels": change.new}}, MERGE)
                done += 1
    except ClusterError as error:
        raise SmidError(f"labelled {done} of {len(changes)} nodes, then stopped: {error}") from error
    return done
