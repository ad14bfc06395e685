"""The fleet's report: every answer on one page, with plots."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element

import msgspec

from ....fleet.availability import Availability
from ....fleet.drift import Drift
from ....fleet.lemons import Lemons
from ....fleet.past import DAY
from ....fleet.repairs import Repairs
from ....fleet.waste import Waste
from ....model.text import counted, printable, span
from ..fleet import Section, of_drift, of_lemons, of_repairs, of_waste
from .html import document, footer, tag, utc
from .plots import HEIGHT, WIDTH, label

_ROWS = 20
_BARS = 8
_LEFT, _RIGHT, _TOP, _BOTTOM = 48, WIDTH - 6, 8, HEIGHT - 20


class FleetReport(msgspec.Struct, frozen=True):
    availability: Availability
    lemons: Lemons
    drift: Drift
    repairs: Repairs
    waste: Waste


def fleet_page(report: FleetReport) -> str:
    period, waste, recover = report.availability, report.waste, report.repairs.overall.recover
    boxes = (
        (
            "Availability",
            "not known" if period.availability is None else f"{period.availability:.3%}",
            "of the nodes' time",
        ),
        ("Faults", f"{period.faults:,}", "that made a node faulty"),
        ("Time to recover", span(recover.median) if recover else "-", "the median"),
        ("Lost to faults", f"{waste.lost_gpu_hours:,.0f}", "GPU-hours"),
        ("Held, unused", f"{waste.unused_gpu_hours:,.0f}", "GPU-hours"),
    )
    each = (
        "day" if period.step_seconds == DAY else "week" if period.step_seconds == 7 * DAY else span(period.step_seconds)
    )
    figures = {
        f"Time out of service each {each}, %": _columns(
            period, [100 * (1 - (1 if step.availability is None else step.availability)) for step in period.steps]
        ),
        f"Faults each {each}": _columns(period, [step.faults for step in period.steps]),
        "Incidents by reason": _bars([(times.reason, times.faults) for times in report.repairs.times]),
        "GPU-hours lost or unused, by team": _bars([(team.team, team.lost + team.unused) for team in waste.teams]),
    }
    sections = [*of_lemons(report.lemons), *of_drift(report.drift), *of_repairs(report.repairs), *of_waste(waste)]
    return document(
        "Fleet report",
        tag(
            "p",
            f"{counted(period.nodes, 'node')}, from {utc(period.start)[:16]} to {utc(period.end)[:16]} UTC.",
            style="lede",
        ),
        tag(
            "div",
            *(tag("div", name, tag("b", value), tag("span", what, style="quiet")) for name, value, what in boxes),
            style="times",
        ),
        tag(
            "div",
            *(tag("figure", tag("figcaption", name), plot) for name, plot in figures.items() if len(plot)),
            style="plots wide",
        ),
        *(part for section in sections for part in _section(section)),
        footer(),
    )


def _section(section: Section) -> list[Element]:
    styles = ["number" if heading.startswith(">") else "" for heading in section.headings]

    def line(kind: str, cells: Sequence[str]) -> Element:
        return tag("tr", *(tag(kind, cell, style=style) for cell, style in zip(cells, styles, strict=True)))

    parts = [tag("h2", section.title), tag("p", section.lede, style="quiet")]
    if section.rows:
        head = tag("thead", line("th", [heading.removeprefix(">") for heading in section.headings]))
        parts.append(
            tag("table", head, tag("tbody", *(line("td", row) for row in section.rows[:_ROWS])), style="rows wrapped")
        )
    if len(section.rows) > _ROWS:
        parts.append(tag("p", f"{len(section.rows) - _ROWS:,} more; --json has them all.", style="quiet"))
    return parts


def _columns(period: Availability, values: Sequence[float]) -> Element:
    svg, top = tag("svg", viewBox=f"0 0 {WIDTH} {HEIGHT}", role="img"), max(values) or 1
    for value in (0, top):
        y = _BOTTOM - (_BOTTOM - _TOP) * value / top
        svg.extend([tag("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y), label(_number(value), _LEFT - 5, y + 4, "end")])
    width = (_RIGHT - _LEFT) / len(values)
    for at, (step, value) in enumerate(zip(period.steps, values, strict=True)):
        height = (_BOTTOM - _TOP) * value / top
        tip = f"{utc(step.start)[:10]}: {_number(value)}"
        svg.append(_rectangle(_LEFT + at * width, _BOTTOM - height, width * 0.85, height, tip))
    svg.append(label(utc(period.start)[:10], _LEFT, HEIGHT - 5, "start"))
    svg.append(label(utc(period.end)[:10], _RIGHT, HEIGHT - 5, "end"))
    return svg


def _bars(values: Sequence[tuple[str, float]]) -> Element:
    """Of the largest, which come first."""
    svg, shown = tag("svg", viewBox=f"0 0 {WIDTH} {HEIGHT}", role="img"), [pair for pair in values[:_BARS] if pair[1]]
    left, room, height = 110, WIDTH - 165, HEIGHT / _BARS
    for at, (name, value) in enumerate(shown):
        width, y = room * value / shown[0][1], at * height
        svg.append(label(printable(name, 20), left - 5, y + 13, "end"))
        svg.append(_rectangle(left, y + 3, width, height - 5, name))
        svg.append(label(_number(value), left + width + 4, y + 13, "start"))
    return svg


def _rectangle(x: float, y: float, width: float, height: float, tip: str) -> Element:
    return tag("rect", tag("title", tip), x=f"{x:.1f}", y=f"{y:.1f}", width=f"{width:.1f}", height=f"{height:.1f}")


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"
