"""What the views that print through rich share."""

import time
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ...model.incident import IncidentReport
from ...model.status import Status
from ...model.text import printable
from .lines import Line, coloured
from .status import incident_lines, status_lines


def word(verdict: str) -> Text:
    """A verdict or a severity, in its colour."""
    return Text(*coloured(verdict))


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


def when(wall: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(wall))


def print_status(out: Console, status: Status, note: str = "") -> None:
    _print(out, status_lines(status, note, out.width))


def print_incident(out: Console, incident: IncidentReport) -> None:
    _print(out, incident_lines(incident, None, out.width))


def _print(out: Console, lines: Iterable[Line]) -> None:
    for line in lines:
        out.print(Text.assemble(*line), soft_wrap=True)
