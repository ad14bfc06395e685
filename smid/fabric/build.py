"""Builds the tree, from the wiring or from the labels that nodes already carry."""

import re
from collections import Counter, defaultdict

from ..model.errors import SmidError
from ..model.position import position_of
from ..model.text import counted, printable
from .cabling import miscabled
from .grouping import climb, find_leaves
from .hosts import Cable, match_adapters
from .inventory import Inventory, Member
from .tree import Leaf, Names, Spine, SwitchTree, TreeHost, Unmatched, natural, slug
from .wiring import Wiring

_MANAGED = re.compile(r"MF\d+;([^:]+):[^/]*(/[LS]\d+)?.*")  # MF0;NAME:MODEL/U1, with /L01 for a director's blade


def from_wiring(wiring: Wiring, inventory: Inventory) -> SwitchTree:
    hosts, reasons = match_adapters(wiring, inventory)
    if not hosts:
        raise SmidError(
            f"found no host among {counted(len(reasons), 'adapter')}: "
            "run rdma-ndd on the hosts to name them, or match their GUIDs with --kubeconfig or --cluster"
        )
    switch, names = _switch_names(wiring), Names()

    def named(guids: list[str]) -> list[str]:
        return sorted((switch[guid] for guid in guids), key=natural)

    leaves, guids = [], {}
    for group in sorted(find_leaves(wiring, hosts), key=lambda leaf: natural(named(leaf.switches)[0])):
        switches = named(group.switches)
        leaves.append(Leaf(names.take(switches[0]), switches, sorted(group.members, key=natural)))
        guids[leaves[-1].name] = group.switches

    spines, top = [], {leaf: leaf for leaf in guids}
    for tier, groups in enumerate(climb(wiring, guids), start=2):
        for group in groups:
            # Every leaf with a switch above it gets a spine to be labelled with. Higher up, only a meeting counts.
            if len(group.members) > 1 or (tier == 2 and group.switches):
                switches = named(group.switches)
                children = sorted((top[member] for member in group.members), key=natural)
                name = names.take(switches[0] if switches else f"above-{children[0]}")
                spines.append(Spine(name, tier, switches, children))
                top[min(group.members)] = name

    spine_of = {child: spine.name for spine in spines if spine.tier == 2 for child in spine.children}
    nodes = [
        TreeHost(
            host, leaf.name, spine_of.get(leaf.name), position_of(inventory.get(host, Member()).labels).nvlink_domain
        )
        for leaf in leaves
        for host in leaf.hosts
    ]
    unmatched = [
        Unmatched(
            guid,
            printable(wiring.adapters[guid], 128),
            sorted(f"{switch[peer]}[{port}]" for peer, port in wiring.uplinks[guid]),
            reason,
        )
        for guid, reason in reasons.items()
    ]
    unmatched.sort(key=lambda stray: natural(stray.cables[0]))
    cables = {host: [Cable(switch[cable.switch], cable.device) for cable in its] for host, its in hosts.items()}
    return SwitchTree(nodes, leaves, spines, unmatched, list(miscabled(leaves, cables)))


def _switch_names(wiring: Wiring) -> dict[str, str]:
    """What the administrator called each switch. One that has no name of its own goes by its GUID."""
    given = {}
    for guid, description in wiring.switches.items():
        found = _MANAGED.fullmatch(description[:128])
        text = found[1] + (found[2] or "") if found else description[:128]
        given[guid] = "" if "Mellanox Technologies" in text else slug(text)
    count, names = Counter(given.values()), Names()
    return {
        guid: names.take(name if name and count[name] == 1 else f"{name[:46] or 'switch'}-{guid}")
        for guid, name in sorted(given.items())
    }


def from_labels(inventory: Inventory) -> SwitchTree:
    positions = {node: position_of(inventory[node].labels) for node in sorted(inventory, key=natural)}
    # A cloud's name for a leaf need only be unique under its spine.
    members = defaultdict(list)
    for node, at in positions.items():
        if at.leaf:
            members[at.leaf, at.spine or ""].append(node)
    names, repeats = Names(), Counter(leaf for leaf, _ in members)
    leaves = {
        (leaf, spine): Leaf(names.take(f"{spine}-{leaf}" if repeats[leaf] > 1 else leaf), [], members[leaf, spine])
        for leaf, spine in sorted(members, key=lambda member: (natural(member[1]), natural(member[0])))
    }
    children = defaultdict(list)
    for (_, spine), leaf in leaves.items():
        if spine:
            children[spine].append(leaf.name)
    spines = {spine: Spine(names.take(spine), 2, [], below) for spine, below in children.items()}

    nodes = [
        TreeHost(node, leaf.name, spines[spine].name if spine else None, positions[node].nvlink_domain)
        for (_, spine), leaf in leaves.items()
        for node in leaf.hosts
    ]
    nodes += [
        TreeHost(node, None, None, at.nvlink_domain)
        for node, at in positions.items()
        if at.nvlink_domain and not at.leaf
    ]
    if not nodes:
        raise SmidError("no node is labelled with a leaf or an NVLink domain: give --from FILE or --ufm URL")
    fabric = SwitchTree(nodes, list(leaves.values()), list(spines.values()))
    # Labels stop at the spine. Without a root, Slurm would never spread a job over two.
    if len(roots := fabric.roots()) > 1:
        fabric.spines.append(Spine(names.take("root"), 3, [], roots))
    return fabric
