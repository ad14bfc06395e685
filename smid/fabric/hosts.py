"""Which host each adapter is in: by a GUID that a node published, or else by the adapter's description."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from .inventory import Inventory
from .tree import HOST_NAME
from .wiring import Wiring

MAX_CABLES = 64  # more under one name are several hosts

# `gpu1 mlx5_0`, `gpu1 HCA-1` or `gpu1`. The factory's `MT4129 ConnectX7 Mellanox Technologies` does not fit.
_DESCRIPTION = re.compile(rf"({HOST_NAME.pattern})(?: (HCA-[0-9]+|[a-z][a-z_]*[0-9][a-z0-9_]*)(?: \(.*\))?)?")
_NO_HOST = re.compile(r"localhost[46]?(\..*)?|MT[0-9]{4,5}", re.IGNORECASE)
_PART_OF_A_SWITCH = "Aggregation Node"  # SHARP


class Cable(NamedTuple):
    switch: str
    device: str | None  # what the host calls the adapter


def match_adapters(wiring: Wiring, inventory: Inventory) -> tuple[dict[str, list[Cable]], dict[str, str]]:
    """Each host's cables, and for every other adapter the reason that it has no host."""
    owners = defaultdict(list)
    for node, member in inventory.items():
        for guid in member.guids:
            owners[guid].append(node)
    cabled = (guid for guid in sorted(wiring.uplinks) if _PART_OF_A_SWITCH not in wiring.adapters[guid])
    described = {guid: _describe(wiring.adapters[guid]) for guid in cabled}
    # A host has one mlx5_0, so two of them under one name are two hosts, such as fresh installs of one image.
    shared = {name for (name, device), count in Counter(described.values()).items() if device and count > 1}
    nodes = _NodeNames(inventory)

    adapters, reasons = defaultdict(list), {}
    for guid, (name, _) in described.items():
        if len(owners[guid]) == 1:
            adapters[owners[guid][0]].append(guid)
        elif owners[guid]:
            reasons[guid] = "several nodes publish the GUID"
        elif name is None:
            reasons[guid] = "no host name, and no node publishes the GUID"
        elif name in shared:
            reasons[guid] = f"several hosts call themselves {name}"
        else:
            adapters[nodes.resolve(name)].append(guid)

    hosts = {}
    for host, guids in adapters.items():
        cables = [
            Cable(switch, described[adapter][1]) for adapter in guids for switch, _ in sorted(wiring.uplinks[adapter])
        ]
        if len(cables) <= MAX_CABLES:
            hosts[host] = cables
        else:
            reasons |= dict.fromkeys(guids, f"several hosts call themselves {host}")
    return hosts, reasons


def _describe(description: str) -> tuple[str | None, str | None]:
    found = _DESCRIPTION.fullmatch(" ".join(description.split()))
    if not found:
        return None, None
    return None if _NO_HOST.fullmatch(found[1]) else found[1], found[2]


class _NodeNames:
    """The kubelet writes a host's name in lower case, and with or without its domain."""

    def __init__(self, inventory: Inventory) -> None:
        self._exact = {node.lower(): node for node in inventory}
        self._by_first_part = defaultdict(list)
        for node in inventory:
            self._by_first_part[node.lower().partition(".")[0]].append(node)

    def resolve(self, name: str) -> str:
        first, _, domain = name.lower().partition(".")
        if node := self._exact.get(name.lower()) or self._exact.get(first):
            return node
        longer = self._by_first_part.get(first, [])
        return longer[0] if len(longer) == 1 and not domain else name
