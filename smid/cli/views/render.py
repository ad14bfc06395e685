"""The status as a person reads it: the GPUs, then what is wrong and what to do."""

import time

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ... import __version__
from ...model.findings import Verdict
from ...model.incident import IncidentReport
from ...model.status import GpuStatus, Status
from ...model.text import counted, listed, printable, span

_COLOURS = {"healthy": "green", "degraded": "yellow", "faulty": "bold red", "unknown": "magenta"}


def word(verdict: str) -> Text:
    """A verdict or a severity, in its colour."""
    return Text(verdict, _COLOURS.get(verdict, "dim"))


def table(*headings: str, right: tuple[str, ...] = ()) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        made.add_column(heading, justify="right" if heading in right else "left", overflow="fold")
    return made


def facts(*rows: tuple[str, str | Text], indent: int = 0) -> Table:
    """Labelled lines that wrap under their own start. Empty ones are left out."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in rows:
        if value:
            grid.add_row(" " * indent + label, printable(value) if isinstance(value, str) else value)
    return grid


def joined(separator: str, *parts: str | None) -> str:
    """The parts that are not empty, as one harmless line."""
    return printable(separator.join(filter(None, parts)))


def when(wall: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(wall))


def print_status(out: Console, status: Status, note: str = "") -> None:
    driver, cuda = status.driver and f"driver {status.driver}", status.cuda and f"CUDA {status.cuda}"
    mode = f"mode {status.mode}" if status.source == "daemon" else ""
    simulated = "SIMULATED" if status.simulated else ""
    out.print(joined("   ", f"smid {__version__}", status.node, driver, cuda, mode, simulated), style="bold")
    if note:
        out.print(printable(note), style="dim")
    if status.gpus:
        out.print()
        out.print(_gpu_table(status.gpus))
    if held := [gpu for gpu in status.gpus if gpu.holders]:
        out.print()
        out.print(_use_table(held))
    out.print()
    out.print(
        facts(("Node", word(status.verdict)), *_check_lines(status), *_past_lines(status.gpus), *_own_lines(status))
    )
    for incident in status.incidents:
        out.print()
        print_incident(out, incident, status)


def _gpu_table(gpus: list[GpuStatus]) -> Table:
    numbers = ("Temp", "Power W", "Memory MiB", "Util")
    made = table("GPU", "Name", "Bus-Id", *numbers, "Health", right=("GPU", *numbers))
    for column in made.columns:
        column.no_wrap = column.header != "Name"
    for gpu in gpus:
        memory = (None if size is None else size / 2**20 for size in (gpu.memory_used, gpu.memory_total))
        made.add_row(
            _number(gpu.index),
            Text(printable(gpu.name.removeprefix("NVIDIA ") or "-"), no_wrap=True, overflow="ellipsis"),
            printable(gpu.id),
            _number(gpu.temperature, "C"),
            _share(gpu.power, gpu.power_limit),
            _share(*memory),
            _number(gpu.utilization, "%"),
            word(gpu.verdict),
        )
    return made


def _use_table(gpus: list[GpuStatus]) -> Table:
    """Allocation beside real use."""
    made = table("GPU", "Held by", "Processes", "Busy", "", right=("GPU", "Processes", "Busy"))
    for gpu in gpus:
        idle = Text("" if gpu.idle_seconds is None else f"idle for {span(gpu.idle_seconds)}", "yellow")
        made.add_row(
            _number(gpu.index), printable(listed(gpu.holders, 3)), str(gpu.processes), _number(gpu.busy, "%"), idle
        )
    return made


def _number(value: float | None, unit: str = "") -> str:
    return "-" if value is None else f"{value:.0f}{unit}"


def _share(used: float | None, of: float | None) -> str:
    return _number(used) if of is None else f"{_number(used)}/{_number(of)}"


def _check_lines(status: Status) -> list[tuple[str, str | Text]]:
    lines: list[tuple[str, str | Text]] = []
    for verdict in reversed(Verdict):
        if names := [check.name for check in status.checks if check.status is verdict]:
            lines.append(("" if lines else "Checks", Text.assemble(word(verdict), ": ", printable(" ".join(names)))))
    causes: dict[str, list[str]] = {}
    for check in status.checks:
        if check.status is Verdict.UNKNOWN:
            causes.setdefault(check.detail, []).append(check.name)
    lines += [("Unknown", f"{' '.join(names)}: {cause}") for cause, names in causes.items()]
    silent: dict[str, list[str]] = {}
    for gpu in status.gpus:
        if gpu.note and gpu.verdict is not Verdict.UNKNOWN:
            silent.setdefault(gpu.note, []).append(gpu.id)
    lines += [("Note", f"{' '.join(ids)}: {note}") for note, ids in silent.items()]
    return lines + [("Note", note) for check in status.checks for note in check.notes]


def _past_lines(gpus: list[GpuStatus]) -> list[tuple[str, str | Text]]:
    lines: list[tuple[str, str | Text]] = []
    for gpu in gpus:
        if gpu.past_faults:
            last = gpu.past_faults[-1]
            name = gpu.id if gpu.index is None else f"GPU {gpu.index}"
            told = f"{last.reason} {span(time.time() - last.opened)} ago, incident {last.incident}"
            lines.append(
                ("" if lines else "Past", f"{name}: {counted(len(gpu.past_faults), 'fault')} in 30 days; {told}")
            )
    return lines


def _own_lines(status: Status) -> list[tuple[str, str | Text]]:
    problems = [("Problem", f"{part}: {problem}") for part, problem in status.problems.items()]
    phase = ("Phase", status.repair.phase_words)
    return [("Maintenance", status.maintenance), phase, ("Repair", status.repair.summary), *problems]


def print_incident(out: Console, incident: IncidentReport, status: Status | None = None) -> None:
    gpu = next((gpu for gpu in status.gpus if gpu.id == incident.subject), None) if status else None
    where = f"GPU {gpu.index} at {gpu.id}" if gpu and gpu.index is not None else incident.subject
    age = f"for {span(time.time() - incident.opened)}" if status and status.source == "daemon" else ""
    id = f"incident {incident.id}" if status and status.source in ("daemon", "cluster") else ""
    rest = joined("  ", incident.reason, where, age, id)
    out.print(Text.assemble(word(incident.severity), "  ", (rest, "bold")))
    others = ", ".join(name for name in incident.reasons if name != incident.reason)
    action = "" if incident.action == "none" else incident.action
    found = (("What", incident.summary), ("Also", others), ("Hit", listed(incident.workloads)))
    out.print(facts(*found, ("Action", action), ("Advice", incident.advice), indent=2))
