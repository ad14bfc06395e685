"""The tree as Slurm's topology.conf, for the plug-ins topology/tree and topology/block."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby

from ..model.errors import SmidError
from ..model.position import label_value
from .tree import SwitchTree, natural

_NUMBERED = re.compile(r"(|.*[^0-9])([0-9]{1,9})")
BLOCKS_NEED = "This file needs Slurm 24.05 or later: 23.11 does not know BlockSizes, and will not start with it."


def tree_conf(fabric: SwitchTree) -> str:
    lines = ["# For TopologyPlugin=topology/tree. Written by `smid fabric`."]
    lines += [f"SwitchName={leaf.name} Nodes={hostlist(leaf.hosts)}" for leaf in fabric.leaves]
    lines += [f"SwitchName={spine.name} Switches={','.join(spine.children)}" for spine in fabric.spines]
    return "\n".join(lines)


def block_conf(fabric: SwitchTree) -> str:
    blocks = defaultdict(list)
    for node in fabric.nodes:  # leaf by leaf, so blocks that are close in the tree are close in the file
        if node.nvlink_domain:
            blocks[label_value(node.nvlink_domain)].append(node.name)
    if not blocks:
        raise SmidError("blocks are NVLink domains, and no node is known to be in one: see --kubeconfig and --cluster")
    lines = ["# For TopologyPlugin=topology/block, in Slurm 24.05 or later. Written by `smid fabric`."]
    lines += [f"BlockName={domain} Nodes={hostlist(nodes)}" for domain, nodes in blocks.items()]
    lines.append(f"BlockSizes={min(map(len, blocks.values()))}")  # Slurm wants no block smaller than this
    return "\n".join(lines)


def hostlist(names: Iterable[str]) -> str:
    """`gpu[01-04,07],login`"""
    parts, numbered = [], defaultdict(list)
    for name in names:
        if found := _NUMBERED.fullmatch(name):
            numbered[found[1]].append(found[2])
        else:
            parts.append(name)
    for prefix, numbers in numbered.items():
        parts.append(prefix + (f"[{','.join(_ranges(numbers))}]" if len(numbers) > 1 else numbers[0]))
    return ",".join(sorted(parts, key=natural))


def _ranges(numbers: list[str]) -> Iterable[str]:
    """A range keeps to one width, since gpu01 and gpu1 are different hosts."""
    ordered = sorted(numbers, key=lambda digits: (len(digits), digits))
    for _, run in groupby(enumerate(ordered), lambda pair: (len(pair[1]), int(pair[1]) - pair[0])):
        first, *rest = (number for _, number in run)
        yield f"{first}-{rest[-1]}" if rest else first
