"""The answers about a fleet's past as tables, for the terminal and the page alike."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console

from ...fleet.blame import Blame
from ...fleet.drift import Difference, Drift
from ...fleet.lemons import Lemons
from ...fleet.repairs import BACK_WITHIN, Repairs, Spread
from ...fleet.waste import Waste
from ...model.text import counted, listed, printable, span
from .render import table, when


@dataclass(frozen=True)
class Section:
    title: str
    lede: str = ""
    headings: tuple[str, ...] = ()  # one that starts with > is of numbers
    rows: Sequence[Sequence[str]] = ()


def print_sections(out: Console, sections: list[Section], most: int | None) -> None:
    for number, section in enumerate(sections):
        out.print(("\n" if number else "") + printable(section.title), style="bold")
        if section.lede:
            out.print(printable(section.lede))
        if section.rows:
            numbers = tuple(heading[1:] for heading in section.headings if heading.startswith(">"))
            made = table(*(heading.removeprefix(">") for heading in section.headings), right=numbers)
            for row in section.rows[:most]:
                made.add_row(*(printable(cell, 300) for cell in row))
            out.print(made)
        if most and len(section.rows) > most:
            out.print(f"{len(section.rows) - most:,} more; --all lists them.", style="dim")


def of_lemons(found: Lemons) -> list[Section]:
    if not found.nodes:
        return [Section("Lemons", "No fault is on record in this period.")]
    nodes = [(node.name, f"{node.score:.2f}", node.why, node.incidents[0]) for node in found.nodes]
    gpus = [
        (gpu.serial or gpu.uuid or "", gpu.node, f"{gpu.score:.2f}", gpu.why, gpu.incidents[0]) for gpu in found.gpus
    ]
    clusters = [(f"{_word(cluster.what)} {cluster.value}", cluster.why) for cluster in found.clusters]
    rates = [
        (rate.model, f"{rate.gpu_years:,.0f}", f"{rate.faults:,}", f"{rate.per_gpu_year:.2f}") for rate in found.rates
    ]
    lede = "A fault counts 1, and half as much every three weeks. For an RMA: smid report INCIDENT --node NODE"
    sections = [
        Section("Faults that cluster", "Look at these before you blame a node.", ("On", "Why"), clusters),
        Section("Nodes that keep failing", lede, ("Node", ">Score", "Why", "Incident"), nodes),
        Section("GPUs that keep failing", "", ("Serial", "Node", ">Score", "Why", "Incident"), gpus),
        Section("Faults by model", "", ("Model", ">GPU-years", ">Faults", ">Per GPU-year"), rates),
    ]
    return [section for section in sections if section.rows]


def of_drift(found: Drift) -> list[Section]:
    alike: dict[tuple[str, ...], list[Difference]] = defaultdict(list)
    for one in found.differences:
        alike[
            _word(one.what), one.has, f"{one.most_have} ({one.peers:,})", (one.model or "-").removeprefix("NVIDIA ")
        ].append(one)
    rows = [(*key, listed((one.node for one in some), 4)) for key, some in alike.items()]
    odd = len({one.node for one in found.differences})
    lede = f"Unlike most nodes with the same GPUs: {odd:,} of {counted(found.nodes, 'node')}."
    if found.without_inventory:
        lede += f" {found.without_inventory:,} recorded no inventory, so only their drivers are compared."
    return [Section("Drift", lede, ("What", "Has", "Most have", "Model", "Nodes"), rows)]


def of_repairs(found: Repairs) -> list[Section]:
    records = [
        (one.reason, one.repair, f"{one.tried:,}", _part(one.worked, one.tried), _part(one.came_back, one.worked))
        for one in found.repairs
    ]
    times = [
        (one.reason, f"{one.faults:,}", *map(_spread, (one.detect, one.isolate, one.recover)))
        for one in (found.overall, *found.times)
        if one.faults
    ]
    back = f"Came back: the same part failed again within {span(BACK_WITHIN)}."
    return [
        Section(
            "Repairs",
            back if records else "None is on record in this period.",
            ("Reason", "Repair", ">Tried", ">Worked", ">Came back"),
            records,
        ),
        Section(
            "Times",
            "The median, and the 90th percentile." if times else "No fault is on record in this period.",
            ("Reason", ">Faults", ">To detect", ">To isolate", ">To recover"),
            times,
        ),
    ]


def of_waste(found: Waste) -> list[Section]:
    lede = f"Faults cost {_hours(found.lost_gpu_hours)} GPU-hours ({_hours(found.lost_node_hours)} node-hours)."
    if found.uncounted_node_hours:
        lede += f" The GPU-hours leave out {_hours(found.uncounted_node_hours)} node-hours of nodes with no inventory."
    lede += (
        f" Of {_hours(found.held_gpu_hours)} GPU-hours that jobs held, {_hours(found.unused_gpu_hours)} went unused."
    )
    teams = [
        (
            team.team,
            *map(_hours, (team.lost, team.held, team.unused)),
            f"{team.unused / team.held:.0%}" if team.held else "-",
        )
        for team in found.teams
    ]
    fits = [
        (
            fit.owner or fit.team,
            fit.model.removeprefix("NVIDIA "),
            _hours(fit.gpu_hours),
            f"{fit.peak_memory_mib:,} MiB" + ("" if fit.peak_busy is None else f", {fit.peak_busy}%"),
            f"{fit.hami_gpumem}" + ("" if fit.hami_gpucores is None else f", {fit.hami_gpucores}"),
            fit.mig_profile or "-",
        )
        for fit in found.fits
    ]
    sections = [Section("Waste, in GPU-hours", lede, ("Team", ">Lost to faults", ">Held", ">Unused", ">Share"), teams)]
    headings = ("Owner", "Model", ">GPU-hours", ">Peak use", ">gpumem, gpucores", "MIG")
    shared = Section("Shared GPUs", "The smallest HAMi share and MIG profile that would have fitted.", headings, fits)
    return [*sections, shared] if fits else sections


def of_blame(found: Blame) -> list[Section]:
    rows = [
        (hit.time, hit.node, f"{hit.reason} ({hit.severity or 'fault'})", hit.subject, hit.id)
        for hit in found.incidents
    ]
    rows += [(hit.time, hit.node, f"evicted for {hit.reason}", hit.subject, hit.id) for hit in found.evictions]
    rows += [
        (one.time, one.node, f"{one.reason}, {counted(one.count, 'time')}", one.subject, None) for one in found.xids
    ]
    cells = [
        (when(time), node, what, subject or "-", id or "-")
        for time, node, what, subject, id in sorted(rows, key=lambda row: row[0])
    ]
    lede = f"It is on record on {listed(found.nodes)}." if found.nodes else ""
    if found.incidents:
        lede += f" For more: smid explain {found.incidents[0].id} --node {found.incidents[0].node}"
    elif found.xids:
        lede += f" For more: smid explain {found.xids[0].reason}"
    return [Section(f"{found.job}: {found.verdict}", lede, ("Time", "Node", "What", "Device", "Incident"), cells)]


def _word(name: str) -> str:
    return {
        "vbios": "VBIOS",
        "nic_firmware": "NIC firmware",
        "ecc": "ECC",
        "gpus": "GPUs",
        "gpu_memory": "GPU memory",
    }.get(name, name.replace("_", " "))


def _part(count: int, whole: int) -> str:
    return f"{count:,} ({count / whole:.0%})" if whole else "-"


def _hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 10 or not hours else f"{hours:.1f}"


def _spread(spread: Spread | None) -> str:
    return (
        " / ".join(f"{seconds:.2g}s" if seconds < 10 else span(seconds) for seconds in (spread.median, spread.p90))
        if spread
        else "-"
    )
