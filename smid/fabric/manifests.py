"""The tree in Kubernetes: Volcano's HyperNodes, a Kueue Topology, and the nodes' labels."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import msgspec

from ..cluster.base import ClusterError
from ..model.errors import SmidError
from ..model.position import LEAF, SPINE, domain_key, switch_keys
from ..model.text import listed
from .inventory import Inventory
from .tree import SwitchTree, natural

if TYPE_CHECKING:
    from ..cluster.kubernetes.api import Api

Object = dict[str, Any]

_PART = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_NODE_NAME = re.compile(rf"{_PART}(\.{_PART})*")
_NO_NODES = "no host of the fabric is a node of the cluster"
_TIER_NAMES = {1: "leaf", 2: "spine", 3: "core"}


def strangers(fabric: SwitchTree, inventory: Inventory) -> list[str]:
    """The hosts that are no Nodes: not in the cluster or, where that is not known, not named as one can be."""
    hosts = (node.name for node in fabric.nodes)
    return [host for host in hosts if (inventory and host not in inventory) or not _NODE_NAME.fullmatch(host.lower())]


def hyper_nodes(fabric: SwitchTree, inventory: Inventory) -> list[Object]:
    left_out, made = set(strangers(fabric, inventory)), {}
    for leaf in fabric.leaves:
        if nodes := dict.fromkeys(host.lower() for host in leaf.hosts if host not in left_out):
            made[leaf.name] = _hyper_node(leaf.name, 1, "Node", nodes)
    for spine in fabric.spines:
        if children := [child for child in spine.children if child in made]:
            made[spine.name] = _hyper_node(spine.name, spine.tier, "HyperNode", children)
    if not made:
        raise SmidError(_NO_NODES)
    return list(made.values())


def _hyper_node(name: str, tier: int, kind: str, members: Iterable[str]) -> Object:
    spec = {
        "tier": tier,
        "tierName": _TIER_NAMES.get(tier, f"tier-{tier}"),
        "members": [{"type": kind, "selector": {"exactMatch": {"name": member}}} for member in members],
    }
    return _object("topology.volcano.sh/v1alpha1", "HyperNode", name, spec)


def kueue_topology(fabric: SwitchTree, inventory: Inventory, *, own_labels: bool) -> Object:
    """Kueue ignores a node that lacks a level's label, so only those that every node has are levels.

    With `own_labels` they are the ones that `--label` sets; otherwise those that the nodes carry now.
    """
    nodes = [node for node in fabric.nodes if node.leaf and (not inventory or node.name in inventory)]
    if not nodes:
        raise SmidError(_NO_NODES)
    labels = [inventory[node.name].labels for node in nodes if node.name in inventory]
    keys = {(LEAF, SPINE)} if own_labels else set(filter(None, map(switch_keys, labels)))
    if len(keys) > 1:
        raise SmidError(
            f"Kueue needs one key for the leaf, and the nodes use {listed(sorted(label for label, _ in keys))}"
        )
    leaf, spine = keys.pop()
    levels = [spine, leaf] if all(node.spine for node in nodes) else [leaf]
    # Levels nest, so a domain is one only while it stays within a leaf.
    domain, *others = set(map(domain_key, labels)) or {None}
    nested = len({(node.nvlink_domain, node.leaf) for node in nodes}) == len({node.nvlink_domain for node in nodes})
    if domain and not others and nested:
        levels.append(domain)
    spec = {"levels": [{"nodeLabel": key} for key in [*levels, "kubernetes.io/hostname"]]}
    return _object("kueue.x-k8s.io/v1beta2", "Topology", "smid", spec)


def _object(api: str, kind: str, name: str, spec: Object) -> Object:
    metadata = {"name": name, "labels": {"app.kubernetes.io/managed-by": "smid"}}
    return {"apiVersion": api, "kind": kind, "metadata": metadata, "spec": spec}


def as_yaml(objects: list[Object]) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        pass

    # Go's YAML reads more words as numbers and booleans than Python's does (`1e3`, `0o7`, `y`), so those get quotes.
    Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[0-9]|[yn]$"), list("0123456789yn"))
    return yaml.dump_all(objects, Dumper=Dumper, sort_keys=False).rstrip()


class Change(msgspec.Struct, frozen=True):
    node: str
    old: dict[str, str | None]  # None: no such label
    new: dict[str, str | None]


def absent(fabric: SwitchTree, inventory: Inventory) -> list[str]:
    """Labelled nodes that the fabric does not show. They may only be switched off, or on another fabric."""
    hosts = {node.name for node in fabric.nodes}
    labelled = (node for node, member in inventory.items() if LEAF in member.labels or SPINE in member.labels)
    return sorted((node for node in labelled if node not in hosts), key=natural)


def label_changes(fabric: SwitchTree, inventory: Inventory, *, prune: bool) -> list[Change]:
    """List the changes that bring the leaf and spine labels in line with the tree. No other label is touched."""
    wanted = {node.name: {LEAF: node.leaf, SPINE: node.spine} for node in fabric.nodes if node.name in inventory}
    if not wanted:
        raise SmidError(_NO_NODES)
    if prune:
        wanted |= {node: {LEAF: None, SPINE: None} for node in absent(fabric, inventory)}
    changes = []
    for node, labels in wanted.items():
        has = inventory[node].labels
        if new := {key: value for key, value in labels.items() if has.get(key) != value}:
            changes.append(Change(node, {key: has.get(key) for key in new}, new))
    return changes


def apply_labels(api: "Api", changes: list[Change]) -> int:
    """How many nodes were labelled. One that has left the cluster meanwhile is passed over."""
    from ..cluster.kubernetes.api import MERGE, NODES, ignoring

    done = 0
    try:
        for change in changes:
            with ignoring(404):
                api.call("PATCH", f"{NODES}/{change.node}", {"metadata": {"labels": change.new}}, MERGE)
                done += 1
    except ClusterError as error:
        raise SmidError(f"labelled {done} of {len(changes)} nodes, then stopped: {error}") from error
    return done
