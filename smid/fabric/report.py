"""The tree and its flaws, for a person."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..model.text import counted, listed
from .slurm import hostlist
from .tree import SwitchTree

if TYPE_CHECKING:
    from rich.table import Table


def table(fabric: SwitchTree) -> "Table":
    """A row for each leaf, indented under its spines."""
    from rich.table import Table

    shown = Table(box=None, pad_edge=False)
    shown.add_column("TREE", overflow="fold")
    shown.add_column("SWITCHES", justify="right")
    shown.add_column("HOSTS", justify="right")
    shown.add_column("NAMES", overflow="fold")
    leaves, spines = {group.name: group for group in fabric.leaves}, {group.name: group for group in fabric.spines}

    def size(name: str) -> int:
        return len(leaves[name].hosts) if name in leaves else sum(map(size, spines[name].children))

    def add(name: str, depth: int) -> None:
        switches = (leaves.get(name) or spines[name]).switches
        hosts = hostlist(leaves[name].hosts) if name in leaves else ""
        shown.add_row("  " * depth + name, str(len(switches) or "-"), str(size(name)), hosts)
        for child in spines[name].children if name in spines else ():
            add(child, depth + 1)

    for root in fabric.roots():
        add(root, 0)
    return shown


def domains(fabric: SwitchTree) -> Iterator[str]:
    members = defaultdict(list)
    for node in fabric.nodes:
        if node.nvlink_domain:
            members[node.nvlink_domain].append(node.name)
    for domain, hosts in members.items():
        yield f"NVLink domain {domain}: {hostlist(hosts)}"


def flaws(fabric: SwitchTree) -> Iterator[str]:
    if len(roots := fabric.roots()) > 1:
        yield f"No cable joins {listed(roots)}, so no job can span them."
    for mistake in fabric.miscabled:
        yield f"{mistake.host} is cabled unlike its neighbours: {mistake.detail}."
    for reason, count in Counter(stray.reason for stray in fabric.unmatched).items():
        where = listed((stray.cables[0] for stray in fabric.unmatched if stray.reason == reason), most=2)
        yield f"Left out {counted(count, 'adapter')} ({reason}), on {where}; --json lists each."
