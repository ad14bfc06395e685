"""One frame of `smid top`."""

import math

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from ...model.findings import Verdict
from ...model.incident import Sample
from ...model.status import GpuStatus, Status
from ...model.text import headline, printable, span
from .lines import joined
from .render import facts, table, when, word

_BARS, _ASCII_BARS = "▁▂▃▄▅▆▇█", "_.-:=+*#"
_FIXED = 62  # columns that the table takes without its three histories
_COOL, _HOT = 20, 95


def frame(
    status: Status, recording: list[Sample], width: int, hint: str = "", problem: str = "", *, ascii_only: bool = False
) -> RenderableType:
    title = joined("  ", status.node, f"mode {status.mode}", "SIMULATED" if status.simulated else "")
    parts: list[RenderableType] = [Text.assemble((title, "bold"), "  ", word(status.verdict), f"  {when(status.time)}")]
    if problem:
        parts.append(Text(printable(f"This is the last reading: {problem}"), "bold red"))
    times = sorted({sample.time for sample in recording})
    if status.gpus:
        cells = min(max((width - _FIXED) // 3, 1), 40)
        parts += ["", _gpu_table(status.gpus, recording, _slices(times, cells), _ASCII_BARS if ascii_only else _BARS)]
    lines: list[tuple[str, str | Text]] = [
        (
            incident.id,
            Text.assemble(word(incident.severity), " ", printable(headline(incident.subject, incident.reason))),
        )
        for incident in status.incidents
    ]
    lines += [("Unknown", " ".join(check.name for check in status.checks if check.status is Verdict.UNKNOWN))]
    lines += [("Maintenance", status.maintenance), ("smid", status.repair.summary)]
    lines += [("Problem", f"{part}: {text}") for part, text in status.problems.items()]
    if any(text for _, text in lines):
        parts += ["", facts(*lines)]
    history = f"Histories show the peaks of the last {span(times[-1] - times[0])}" if len(times) > 1 else ""
    if footer := joined("; ", history, hint):
        parts += ["", Text(footer, "dim")]
    return Group(*parts)


def _slices(times: list[float], cells: int) -> list[list[float]]:
    """The times that each cell stands for, counted from the newest."""
    size = max(math.ceil(len(times) / cells), 1)
    return [times[max(end - size, 0) : end] for end in range(len(times), 0, -size)][::-1]


def _gpu_table(gpus: list[GpuStatus], recording: list[Sample], slices: list[list[float]], bars: str) -> Table:
    samples = {(sample.gpu, sample.time): sample for sample in recording}
    most_power = max((sample.power or 0 for sample in recording), default=0)

    def cell(gpu: GpuStatus, measure: str, unit: str, low: float, high: float) -> Text:
        history = ""
        for times in slices:
            read = [getattr(samples.get((gpu.id, time)), measure, None) for time in times]
            peak = max((value for value in read if value is not None), default=None)
            level = int(((peak or 0) - low) / (high - low) * len(bars))
            history += " " if peak is None else bars[min(max(level, 0), len(bars) - 1)]
        now = getattr(gpu, measure)
        return Text.assemble(("-" if now is None else f"{now:.0f}{unit}").rjust(4), " ", (history, "cyan"))

    made = table("GPU", "Temp", "Power", "Util", "Mem", "Health", "Held by", right=("GPU", "Mem"))
    for column in made.columns:
        column.no_wrap = column.header != "Held by"
    for gpu in gpus:
        memory = (
            f"{gpu.memory_used / gpu.memory_total:.0%}" if gpu.memory_total and gpu.memory_used is not None else "-"
        )
        idle = f"idle {span(gpu.idle_seconds)} " if gpu.idle_seconds else ""
        made.add_row(
            "-" if gpu.index is None else str(gpu.index),
            cell(gpu, "temperature", "C", _COOL, _HOT),
            cell(gpu, "power", "W", 0, gpu.power_limit or most_power or 1),
            cell(gpu, "utilization", "%", 0, 100),
            memory,
            word(gpu.verdict),
            Text.assemble(
                (idle, "yellow"), printable(", ".join(gpu.holders) or gpu.note), no_wrap=True, overflow="ellipsis"
            ),
        )
    return made
