"""`smid topo`: how the GPUs and adapters of one node reach each other."""

import shutil
from collections.abc import Iterator, Sequence

import click

from ..captures.snapshots import load_capture
from ..inventory.paths import Endpoint, devices_of
from ..model.control import GetSnapshot
from ..model.errors import SmidError
from ..model.gpu import DriverState, Nvidia
from ..model.pci import Kind
from ..model.reading import Unknown
from ..model.settings import Settings
from ..model.snapshot import Snapshot
from ..model.text import printable
from .client import NoDaemon, ask
from .common import json_option, opened, print_json, with_settings

_PATIENCE = 15
_GAP = "  "
_LEGEND = {
    "X": "the device itself",
    "NV#": "that many NVLinks",
    "HCCS": "Ascend's own links",
    "PIX": "PCIe, within one switch",
    "PXB": "PCIe, through several switches but no host bridge",
    "PHB": "PCIe, through one host bridge (the CPU)",
    "NODE": "PCIe, between host bridges of one NUMA node",
    "SYS": "PCIe, and the link between NUMA nodes",
    "N/A": "not known",
    "!": "a link on the way is down or narrow",
}

Column = tuple[str, dict[str, str]]  # a heading, and the cells by the label of their row


@click.command()
@with_settings
@json_option
@click.option("--tree", "as_tree", is_flag=True, help="Print the PCIe tree, by NUMA node.")
@click.option("-m", "--matrix", is_flag=True, expose_value=False, help="Print the matrix, which is the default.")
@click.option("--from", "source", metavar="FILE", help="Read a `smid snapshot` instead of this host.")
def topo(settings: Settings, as_json: bool, as_tree: bool, source: str | None) -> None:
    """Show how GPUs and NICs are wired, and which links are broken."""
    snapshot, origin = _snapshot(settings, source)
    devices, gaps = devices_of(snapshot), list(_gaps(snapshot))
    if not devices:
        raise SmidError("; ".join(["no GPU, NPU or RDMA adapter was found", *gaps]))
    if as_json:
        print_json({"source": origin, "devices": devices, "unread": gaps})
        return
    body = _tree(devices) if as_tree else _matrix(devices, shutil.get_terminal_size().columns)
    problems = [f"  {device.label}: {problem}" for device in devices for problem in device.problems]
    unread = _section("Not read:", [f"  {gap}" for gap in gaps])
    for line in (*body, *_section("Link groups:", _groups(devices)), *_section("Broken:", problems), *unread):
        click.echo(printable(line.rstrip()))


def _snapshot(settings: Settings, source: str | None) -> tuple[Snapshot, str]:
    if source is not None:
        with opened(source) as stream:
            return load_capture(stream, source).snapshot, "file"
    try:
        return ask(settings, GetSnapshot(), Snapshot, _PATIENCE), "daemon"
    except NoDaemon:
        from .check import look_now

        return look_now(settings)[1], "host"


def _gaps(snapshot: Snapshot) -> Iterator[str]:
    readings = {"PCIe": snapshot.pci, "NVLink": snapshot.nvidia, "NICs": snapshot.nics, "NPUs": snapshot.npus}
    for what, reading in readings.items():
        if isinstance(reading, Unknown):
            yield f"{what}: {reading.cause}"
        elif isinstance(reading, Nvidia) and reading.state is not DriverState.OK and snapshot.on_bus(Kind.GPU):
            yield f"{what}: {reading.detail or reading.state}"


def _section(title: str, lines: Sequence[str]) -> list[str]:
    return ["", title, *lines] if lines else []


def _groups(devices: list[Endpoint]) -> list[str]:
    groups: dict[int, list[str]] = {}
    for device in devices:
        if device.link_group is not None:
            groups.setdefault(device.link_group, []).append(device.label)
    return [
        f"  {f'{number}:' if start == 0 else '':3} {' '.join(labels[start : start + 8])}"
        for number, labels in groups.items()
        for start in range(0, len(labels), 8)
    ]


def _matrix(devices: list[Endpoint], width: int) -> Iterator[str]:
    chips, nics = ([device for device in devices if (device.kind is Kind.NIC) is wanted] for wanted in (False, True))

    def links(targets: list[Endpoint], rows: list[Endpoint]) -> list[Column]:
        return [(to.label, {row.label: _link(row, to) for row in rows}) for to in targets]

    affinity: list[Column] = [
        ("CPU Affinity", {chip.label: chip.cpus or "N/A" for chip in chips}),
        ("NUMA Affinity", {chip.label: "N/A" if chip.numa is None else str(chip.numa) for chip in chips}),
    ]
    if not chips:
        affinity = []
    margin = max(len(device.label) for device in devices)
    blocks = _fitted(links(devices, devices) + affinity, width - margin)
    if len(blocks) > 1:  # the rows of NICs under GPUs only mirror their columns
        parts = (links(chips, chips), links(nics, devices), affinity)
        blocks = [block for part in parts for block in _fitted(part, width - margin)]
    for place, block in enumerate(blocks):
        if place:
            yield ""
        yield " " * margin + "".join(_GAP + column[0].ljust(_width(column)) for column in block)
        for label in block[0][1]:
            yield label.ljust(margin) + "".join(
                _GAP + column[1].get(label, "").ljust(_width(column)) for column in block
            )

    used = {"NV#" if link.startswith("NV") else link for device in devices for link in device.links.values()}
    used |= {"!" for device in devices if device.broken}
    yield from _section("Legend:", [f"  {word:4} = {meaning}" for word, meaning in _LEGEND.items() if word in used])
    yield from _section("NIC Legend:", [f"  {nic.label}: {nic.name}" for nic in nics])


def _link(one: Endpoint, other: Endpoint) -> str:
    return one.links[other.label] + ("!" if other.label in one.broken else "")


def _width(column: Column) -> int:
    return max(map(len, (column[0], *column[1].values())))


def _fitted(columns: list[Column], room: int) -> list[list[Column]]:
    blocks: list[list[Column]] = []
    left = 0
    for column in columns:
        if (needed := len(_GAP) + _width(column)) > left:
            blocks.append([])
            left = room
        blocks[-1].append(column)
        left -= needed
    return blocks


Branches = dict[str, "Branches"]


def _tree(devices: list[Endpoint]) -> Iterator[str]:
    top: Branches = {}
    for device in sorted(
        devices, key=lambda device: (device.numa is None, device.numa or 0, device.bridges, device.pci or "")
    ):
        numa = "NUMA node unknown" if device.numa is None else f"NUMA node {device.numa}"
        path = [f"{numa} (CPUs {device.cpus})" if device.cpus else numa]
        if device.bridges:
            # Below the root port, bridges come in pairs: a switch's upstream port, and one of its downstream ports.
            path += [f"host bridge {device.host_bridge}", f"root port {device.bridges[0]}"]
            path += [f"switch {bridge}" for bridge in device.bridges[1::2]]
        label = f"{device.label}!" if device.problems else device.label
        path.append(" ".join(filter(None, (label, device.pci, device.name))))
        branches = top
        for name in path:
            branches = branches.setdefault(name, {})
    for name, below in top.items():
        yield name
        yield from _branches(below, "")


def _branches(branches: Branches, indent: str) -> Iterator[str]:
    for place, (name, below) in enumerate(branches.items(), 1):
        last = place == len(branches)
        yield f"{indent}{'└─' if last else '├─'} {name}"
        yield from _branches(below, indent + ("   " if last else "│  "))
