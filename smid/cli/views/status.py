"""The status as a person reads it: the GPUs, then what is wrong and what to do."""

import time
from collections.abc import Iterator

from ... import __version__
from ...model.findings import Verdict
from ...model.incident import IncidentReport
from ...model.status import GpuStatus, Status
from ...model.text import counted, listed, printable, span
from .lines import Line, Span, coloured, joined, labelled, tabulated, wrapped

Row = tuple[str, str] | tuple[str, str, Span]


def status_lines(status: Status, note: str, width: int) -> Iterator[Line]:
    driver, cuda = status.driver and f"driver {status.driver}", status.cuda and f"CUDA {status.cuda}"
    mode = f"mode {status.mode}" if status.source == "daemon" else ""
    simulated = "SIMULATED" if status.simulated else ""
    yield from wrapped(joined("   ", f"smid {__version__}", status.node, driver, cuda, mode, simulated), "bold", width)
    if note:
        yield from wrapped(note, "dim", width)
    if status.gpus:
        yield []
        headings = (">GPU", "Name", "Bus-Id", ">Temp", ">Power W", ">Memory MiB", ">Util", "Health")
        yield from tabulated(headings, [_gpu_cells(gpu) for gpu in status.gpus], width)
    if held := [_use_cells(gpu) for gpu in status.gpus if gpu.holders]:
        yield []
        yield from tabulated((">GPU", "Held by", ">Processes", ">Busy", ""), held, width, wrap=True)
    yield []
    verdict: Row = "Node", "", coloured(status.verdict)
    yield from labelled([verdict, *_check_rows(status), *_past_rows(status.gpus), *_own_rows(status)], width)
    for incident in status.incidents:
        yield []
        yield from incident_lines(incident, status, width)


def _gpu_cells(gpu: GpuStatus) -> list[Span]:
    memory = (None if size is None else size / 2**20 for size in (gpu.memory_used, gpu.memory_total))
    texts = (
        _number(gpu.index),
        printable(gpu.name.removeprefix("NVIDIA ") or "-"),
        printable(gpu.id),
        _number(gpu.temperature, "C"),
        _share(gpu.power, gpu.power_limit),
        _share(*memory),
        _number(gpu.utilization, "%"),
    )
    return [*((text, "") for text in texts), coloured(gpu.verdict)]


def _use_cells(gpu: GpuStatus) -> list[Span]:
    """Allocation beside real use."""
    texts = (_number(gpu.index), printable(listed(gpu.holders, 3)), str(gpu.processes), _number(gpu.busy, "%"))
    idle = "" if gpu.idle_seconds is None else f"idle for {span(gpu.idle_seconds)}"
    return [*((text, "") for text in texts), (idle, "yellow")]


def _number(value: float | None, unit: str = "") -> str:
    return "-" if value is None else f"{value:.0f}{unit}"


def _share(used: float | None, of: float | None) -> str:
    return _number(used) if of is None else f"{_number(used)}/{_number(of)}"


def _check_rows(status: Status) -> list[Row]:
    lines: list[Row] = []
    for verdict in reversed(Verdict):
        if names := [check.name for check in status.checks if check.status is verdict]:
            lines.append(("" if lines else "Checks", f": {' '.join(names)}", coloured(verdict)))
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


def _past_rows(gpus: list[GpuStatus]) -> list[Row]:
    lines: list[Row] = []
    for gpu in gpus:
        if gpu.past_faults:
            last = gpu.past_faults[-1]
            name = gpu.id if gpu.index is None else f"GPU {gpu.index}"
            told = f"{last.reason} {span(time.time() - last.opened)} ago, incident {last.incident}"
            lines.append(
                ("" if lines else "Past", f"{name}: {counted(len(gpu.past_faults), 'fault')} in 30 days; {told}")
            )
    return lines


def _own_rows(status: Status) -> list[Row]:
    problems = [("Problem", f"{part}: {problem}") for part, problem in status.problems.items()]
    phase = ("Phase", status.repair.phase_words)
    return [("Maintenance", status.maintenance), phase, ("Repair", status.repair.summary), *problems]


def incident_lines(incident: IncidentReport, status: Status | None, width: int) -> Iterator[Line]:
    gpu = next((gpu for gpu in status.gpus if gpu.id == incident.subject), None) if status else None
    where = f"GPU {gpu.index} at {gpu.id}" if gpu and gpu.index is not None else incident.subject
    age = f"for {span(time.time() - incident.opened)}" if status and status.source == "daemon" else ""
    id = f"incident {incident.id}" if status and status.source in ("daemon", "cluster") else ""
    rest = joined("  ", incident.reason, where, age, id)
    yield from wrapped(f"  {rest}", "bold", width, coloured(incident.severity))
    others = ", ".join(name for name in incident.reasons if name != incident.reason)
    action = "" if incident.action == "none" else incident.action
    found = (("What", incident.summary), ("Also", others), ("Hit", listed(incident.workloads)))
    yield from labelled([*found, ("Action", action), ("Advice", incident.advice)], width, indent=2)
